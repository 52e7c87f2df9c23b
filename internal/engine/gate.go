package engine

import (
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The gate is the only way from the broker to a socket. Effects pass it in
// order, each step's once all records up to that step's last are committed.
type gate struct {
	onConfirm func(time.Duration, int)
	// limit is how many effects may wait before steps do. Questions such as a
	// passive declare add effects and no records, so the log's own bound misses them.
	limit int

	mu        sync.Mutex
	committed record.Number
	queue     []waiting
	// effects counts those in the queue.
	effects int
}

// waiting is one step's effects.
type waiting struct {
	last     record.Number
	effects  []event.Event
	since    time.Time
	confirms int
}

// hold takes a step's effects, and reports whether they have to wait.
func (g *gate) hold(w waiting) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.last <= g.committed {
		g.pass(&w)
		return false
	}
	g.queue = append(g.queue, w)
	g.effects += len(w.effects)
	return true
}

// release lets through what a newly committed block was holding up.
func (g *gate) release(at wal.Position) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.committed = record.Number(at.Record)
	n := 0
	for ; n < len(g.queue) && g.queue[n].last <= g.committed; n++ {
		g.effects -= len(g.queue[n].effects)
		g.pass(&g.queue[n])
	}
	g.queue = slices.Delete(g.queue, 0, n)
}

func (g *gate) pass(w *waiting) {
	for effects := w.effects; len(effects) > 0; {
		n := 1
		for n < len(effects) && effects[n].To == effects[0].To {
			n++
		}
		own := effects[:n]
		if len(w.effects) > max(2*n, 4) {
			// A client that does not read must not keep all the others' effects in memory.
			own = slices.Clone(own)
		}
		own[0].To.Post(own)
		effects = effects[n:]
	}
	if w.confirms > 0 && g.onConfirm != nil {
		g.onConfirm(time.Since(w.since), w.confirms)
	}
}

// crowded reports whether too much is waiting, and for which record.
func (g *gate) crowded() (record.Number, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.effects < g.limit {
		return 0, false
	}
	return g.queue[len(g.queue)-1].last, true
}
