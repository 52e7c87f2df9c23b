package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/wal"
)

// The names of the tasks that remove records or payloads.
const (
	retaining = "a round of retention"
	erasing   = "an erasure"
)

// startBackgroundWork begins a task, which goes on while clients are served.
func (w *world) startBackgroundWork() {
	if w.task != nil || !w.serving() {
		return
	}
	if w.chance(20) || w.damage != nil {
		w.begin("a checkpoint", w.node.Checkpoint)
		return
	}
	if w.manager == nil {
		w.manager = w.newManager(pick(w.rng, 200*time.Millisecond, 3*time.Second, 0))
	}
	k, ctx := w.manager, w.working
	known := slices.Sorted(maps.Keys(w.checker.messages))
	if w.chance(75) || len(known) == 0 || w.node.Follows() || uint64(w.checker.record) > w.node.Log().End().Record {
		w.begin(retaining, func() error { return k.Round(ctx) })
		return
	}
	request := retention.EraseRequest{Execute: true}
	for range 5 {
		n := pick(w.rng, known...)
		w.checker.messages[n].toErase = true
		request.Messages = append(request.Messages, uint64(n))
	}
	w.begin(erasing, func() error {
		_, err := k.Erase(ctx, request)
		return err
	})
}

func (w *world) newManager(maxAge time.Duration) *retention.Manager {
	if w.shortRetention && maxAge != 0 {
		maxAge = time.Microsecond
	}
	options := retention.Options{
		LowerAtOnce: true, SnapshotEvery: 100, ArchiveAfter: pick(w.rng, 1, 3, 8), MaxAge: maxAge, PayloadMaxSize: pick[int64](w.rng, 0, 0, 8<<10),
		// No run comes near these, so the real machine has no say. They keep the reserve small.
		MaxSize: 16 << 20,
	}
	if w.peer != nil {
		options.FetchSnapshot, options.Peers = w.peer.fetchSnapshot, w.peer.others
	}
	return retention.New(w.node, options)
}

// readRetention applies the records of retention and erasure.
func (l *model) readRetention(r record.Record) {
	switch r := r.(type) {
	case *record.Snapshot:
		l.totals["snapshots"]++
	case *record.Shorten:
		l.totals["history removed by retention"]++
	case *record.EraseSelect:
		for _, n := range r.Records {
			_, givenUp := l.flipped[n]
			l.require(r.Overlays || r.Searches || givenUp || l.messages[n].mayBeErased(), 1, "nobody asked to erase %v", l.messages[n])
		}
		l.erasures[r.Erasure] = append(l.erasures[r.Erasure], r.Records...)
	case *record.EraseEnd:
		l.erased = append(l.erased, l.erasures[r.Of]...)
		l.totals["payloads erased"] += len(l.erasures[r.Of])
	}
}

// mayBeErased reports whether an operator has asked to erase p, or a message that it is a copy of.
func (p *publish) mayBeErased() bool { return p != nil && (p.toErase || p.editOf.mayBeErased()) }

// checkErased requires that no crash has brought back a payload whose erasure had ended.
func (w *world) checkErased() {
	for _, n := range w.checker.erased {
		switch _, err := w.node.Log().Payload(uint64(n)); {
		case err == nil:
			violate(2, "the payload of record %d has been erased, and can still be read", n)
		case !errors.Is(err, wal.ErrErased) && !errors.Is(err, wal.ErrNotKept):
			w.failedWith("reading an erased payload", err)
		}
	}
}
