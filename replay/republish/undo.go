package republish

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// isUndo reports whether a request sends the messages of one purge, or of the discards between two records, unchanged to where they
// were removed from. Such a replay selects entries instead of messages, and each copy gets its entry's overlay.
func (r *Request) isUndo() bool {
	f := &r.Filter
	switch {
	case len(f.Types) != 1 || f.Since.Record == 0 || f.Until.Record == 0:
		return false
	case r.source() != "" || r.URL != "" || !r.Edit.IsZero() || cmp.Or(f.VHost, r.vhost()) != r.vhost() || r.Queue != f.Queue:
		return false
	case f.Types[0] == replay.Purge:
		return f.Queue != "" && f.Since.Record == f.Until.Record
	}
	return f.Types[0] == replay.Discard && (f.Queue != "" || f.Exchange != "")
}

// An undo has the entries that a purge or a discard has removed from one queue or exchange. The record that put an entry there
// identifies it.
type undo struct {
	// since is the first record of the removal. A replay that began earlier is no repeat.
	since record.Number
	// plain has the entries that are just as they were published, and changed the others, by their Entered.
	plain   *roaring64.Bitmap
	changed []removedEntry
	// restored has the entries that another undo has put back, and restoring those that a running one has yet to.
	restored, restoring messageSets
	// recorded means that the log's format can say which entry a copy restores.
	recorded bool
}

type removedEntry struct {
	record.Restoration
	message record.Number
	// due is the end of a delay.
	due record.Time
}

// removedCandidates returns the entries that the undo's filter matches.
func (p *planner) removedCandidates(ctx context.Context, state *index.State) (iter.Seq[candidate], uint64, error) {
	f := p.eventFilter()
	u := &undo{
		since: record.Number(f.Since.Record), plain: roaring64.New(), restored: messageSets{}, restoring: messageSets{},
		recorded: state.Format() >= record.Format2,
	}
	err := replay.ListRemoved(ctx, p.history, f, func(e *index.Entry) {
		removed := removedEntry{Restoration: record.Restoration{Entered: e.Position.EnqueuedBy(), Overlay: e.Overlay, Delayed: e.Delayed}, message: e.Message}
		if p.job.Exchange != "" {
			removed.due = e.Due
		}
		if removed == plainEntry(e.Message) {
			u.plain.Add(uint64(e.Message))
		} else {
			u.changed = append(u.changed, removed)
		}
	})
	slices.SortFunc(u.changed, func(a, b removedEntry) int { return cmp.Compare(a.Entered, b.Entered) })
	p.undo, p.plan.Undo = u, true
	return func(yield func(candidate) bool) {
		for e := range u.entries() {
			if !yield(candidate{Entry: index.Entry{Message: e.message, Position: record.PositionOf(0, e.Entered), Overlay: e.Overlay}}) {
				return
			}
		}
	}, u.plain.GetCardinality() + uint64(len(u.changed)), err
}

func plainEntry(n record.Number) removedEntry {
	return removedEntry{Restoration: record.Restoration{Entered: n}, message: n}
}

// entries returns them in the order in which they had arrived.
func (u *undo) entries() iter.Seq[removedEntry] {
	return func(yield func(removedEntry) bool) {
		plain, changed := u.plain.Iterator(), u.changed
		for plain.HasNext() || len(changed) > 0 {
			var e removedEntry
			if len(changed) == 0 || plain.HasNext() && plain.PeekNext() < uint64(changed[0].Entered) {
				e = plainEntry(record.Number(plain.Next()))
			} else {
				e, changed = changed[0], changed[1:]
			}
			if !yield(e) {
				return
			}
		}
	}
}

// checkFormat fails if the job could not restore the entries as they were.
func (u *undo) checkFormat() error {
	if u != nil && !u.recorded && len(u.changed) > 0 {
		return fmt.Errorf("undoing a purge of dead letters or delayed messages %w", broker.ErrNeedsUpgrade)
	}
	return nil
}

// items returns the job's list, given the chosen entries.
func (u *undo) items(chosen *roaring64.Bitmap) iter.Seq[listItem] {
	return func(yield func(listItem) bool) {
		for e := range u.entries() {
			item := listItem{Item: record.Item{Message: e.message, Due: e.due}}
			if u.recorded {
				item.restores = e.Restoration
			}
			if chosen.Contains(uint64(e.Entered)) && !yield(item) {
				return
			}
		}
	}
}

// undoDestination is where an undo's job puts its copies.
func undoDestination(job *record.ReplayStart) destination {
	return destination{queue: job.Queue, exchange: job.Exchange}
}
