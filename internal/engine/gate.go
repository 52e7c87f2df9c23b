package engine

import (
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/engine/outbox"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The gate is the only way from the broker to an outbox. Events pass it in order: each step's, once
// all records up to that step's last are committed.
type gate struct {
	onConfirm func(time.Duration, int)
	// limit is how many events may wait before steps do. Requests such as a passive declare add events and
	// no records, so the log's own limit misses them.
	limit int

	// released belongs to the goroutine that calls release.
	released outbox.Round

	mu        sync.Mutex
	committed record.Number
	queue     []stepEvents
	// events counts the events in the queue.
	events int
}

// stepEvents is one step's events.
type stepEvents struct {
	last     record.Number
	events   []event.Event
	since    time.Time
	confirms int
}

// add takes a step's events, and reports whether they have to wait. If not, it posts them in the caller's round.
func (g *gate) add(w stepEvents, round *outbox.Round) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.last <= g.committed {
		g.post(&w, round)
		return false
	}
	g.queue = append(g.queue, w)
	g.events += len(w.events)
	return true
}

// release posts the events that were waiting for a newly committed block, and has them sent.
func (g *gate) release(at wal.Position) {
	defer g.released.Send()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.committed = record.Number(at.Record)
	n := 0
	for ; n < len(g.queue) && g.queue[n].last <= g.committed; n++ {
		g.events -= len(g.queue[n].events)
		g.post(&g.queue[n], &g.released)
	}
	g.queue = slices.Delete(g.queue, 0, n)
}

func (g *gate) post(w *stepEvents, round *outbox.Round) {
	for events := w.events; len(events) > 0; {
		n := 1
		for n < len(events) && events[n].To == events[0].To {
			n++
		}
		own := events[:n]
		if len(w.events) > max(2*n, 4) {
			// A client that does not read must not keep all the other clients' events in memory.
			own = slices.Clone(own)
		}
		round.Post(own)
		events = events[n:]
	}
	if w.confirms > 0 && g.onConfirm != nil {
		g.onConfirm(time.Since(w.since), w.confirms)
	}
}

// full reports whether too many events are waiting, and the last record that they wait for.
func (g *gate) full() (record.Number, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.events < g.limit {
		return 0, false
	}
	return g.queue[len(g.queue)-1].last, true
}
