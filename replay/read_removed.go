package replay

import (
	"context"
	"fmt"
	"iter"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// event returns the event for each removed message. own is the record's own event.
func (w bulkRemoval) event(own *Event) Event {
	return Event{Type: w.eventType, Reason: w.reason, VHost: own.VHost, Queue: own.Queue, Exchange: own.Exchange, Client: own.Client, Operator: own.Operator}
}

// covers reports whether the record removes an entry that is Ready, waiting, parked or delayed.
func (w bulkRemoval) covers(e *index.Entry) bool { return e.Transient || w.reason != reasonTransient }

// readRemoved emits an event for each message of a bulk removal. It finds them in the state just before the record.
func (l *listing) readRemoved(ctx context.Context, w bulkRemoval, own *Event) {
	e, f := w.event(own), &l.filter
	if l.err != nil || w.count == 0 || !f.wants(e.Type) || !f.matchesQueue(&e, nil) || !f.matchesUser(&e) || f.Consumer != "" {
		return
	}
	state, err := l.past.at(ctx, l.number-1)
	if err != nil {
		l.err = err
		return
	}
	var found uint64
	err = index.Guard(func() {
		for _, entries := range w.removable(state) {
			for entry := range entries {
				if l.err != nil || throttle.Yield(ctx) != nil {
					return
				}
				if w.covers(&entry) {
					found++
					l.emit(&e, l.origin(entry.Message))
				}
			}
		}
	})
	switch {
	case l.err != nil:
	case err != nil:
		l.err = err
	case ctx.Err() != nil:
		l.err = ctx.Err()
	case found != w.count && state.Gap() == 0: // after lost records, counts may be off
		l.err = fmt.Errorf("record %d %w: it removes %d messages where there are %d; run spoor verify", l.number, index.ErrMisfit, w.count, found)
	}
}

// removable returns the entries that the record can remove from its queue or exchange.
func (w bulkRemoval) removable(state *index.State) []iter.Seq[index.Entry] {
	if q := state.Queue(w.from); q != nil && w.reason == reasonTransient {
		return []iter.Seq[index.Entry]{q.Ready(0), q.Waiting()}
	} else if q != nil {
		return []iter.Seq[index.Entry]{q.Ready(0), q.Waiting(), q.Parked(0), q.Damaged(0)}
	}
	if x := state.Exchange(w.from); x != nil {
		return []iter.Seq[index.Entry]{x.Delayed(), x.Damaged(0)}
	}
	return nil
}
