package replay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
)

// ListRemoved visits the entries whose purge or discard events match f, each as it was just before its removal. f's Since and Until
// are record numbers. If both are records of one discard, other discards between them are left out. If f names no queue, only the
// entries of f.Exchange are visited. It is not a promised API.
func ListRemoved(ctx context.Context, h *History, f Filter, visit func(*index.Entry)) error {
	if base := h.log.Kept().Base; f.Since.Record <= base {
		return fmt.Errorf("this can no longer be undone: retention has removed record %d, and history now begins at record %d", f.Since.Record, base+1)
	}
	var l *listing
	l, err := h.newListing(ctx, f, func(Event) error {
		visit(l.copy.entry)
		return nil
	})
	if err != nil {
		return err
	}
	only := l.discardAt(f.Since.Record)
	if only != l.discardAt(f.Until.Record) {
		only = 0
	}
	l.reader = func(ctx context.Context, r record.Record) {
		switch r := r.(type) {
		case *record.Purge:
			l.read(ctx, r)
		case *record.Discard:
			if r.Reason == record.Requested && (only == 0 || only == cmp.Or(r.First, l.number)) {
				l.readDiscarded(ctx, r)
			}
		}
	}
	// Unlike scan, this visits each event while it is the current one.
	return l.runToEnd(ctx, l.scanRecords)
}

// discardAt returns the first record of the discard that record n is a step of, or 0.
func (l *listing) discardAt(n uint64) record.Number {
	if n <= l.log.Kept().Base || n > l.log.End().Record {
		return 0
	}
	r, _, err := lookup.Read(l.log, new(record.Decoder), record.Number(n))
	l.err = cmp.Or(l.err, err)
	if d, ok := r.(*record.Discard); ok && d.Reason == record.Requested {
		return cmp.Or(d.First, record.Number(n))
	}
	return 0
}

// readDiscarded emits a discard's events with their entries, which only the state before it has in full.
func (l *listing) readDiscarded(ctx context.Context, r *record.Discard) {
	f := &l.filter
	if len(r.Items) == 0 || !f.wants(Discard) {
		return
	}
	if from := l.subject(r.Items[0].Queue); from.queue != f.Queue || f.Queue == "" && from.exchange != f.Exchange {
		return
	}
	state, err := l.past.at(ctx, l.number-1)
	if err == nil {
		err = index.Guard(func() {
			for i, it := range r.Items {
				e := index.Entry{Message: it.Message, Position: it.Position, Due: it.Due}
				// After lost records, the state may lack it.
				if found, ok := state.Locate(it.Queue, &e); ok {
					e = found
				}
				l.copy = eventCopy{item: it, entry: &e}
				l.readItems(r, r.Items[i:i+1], Discard)
			}
		})
	}
	l.err = cmp.Or(l.err, err)
}
