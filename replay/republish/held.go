package republish

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// A candidate is a message that matches a request's filter.
type candidate struct {
	index.Entry
	// failure is set only if the job takes its messages off a queue.
	failure
}

// A failure is where a message that a queue holds has failed.
type failure struct {
	// source is a parked message's own queue. It is empty unless the message is to move back, and for an imported one that names no
	// existing queue.
	source string
	// imported means that only a header which its publisher wrote names the source.
	imported, parked bool
}

// heldCandidates returns the matching messages of the queue that the job takes them off. The filter is evaluated once, and the
// result takes about four bytes for each.
func (p *planner) heldCandidates(ctx context.Context, state *index.State) (_ iter.Seq[candidate], total uint64, _ error) {
	// The filter's queue is the one that they were dead-lettered from.
	f := p.request.Filter
	if f.Queue != p.request.source() {
		f.Source = cmp.Or(f.Source, f.Queue)
	}
	f.VHost, f.Queue, f.CheckNames = p.plan.VHost, p.request.source(), true
	f.CountUnread(&p.plan.Unread)
	f.IncludeUnacked()
	movesBack := p.job.Target == record.BackToSource
	var failures []failure
	var ofEach []uint32
	found, numbered := roaring64.New(), map[failure]uint32{}
	err := replay.ListHeld(ctx, p.history, state, f, func(h *replay.Held) error {
		switch {
		case h.Stream:
			return errors.New("nothing can be moved out of a stream; replay its messages to a queue instead")
		case h.State == replay.HeldDamaged, h.Overlay != 0 && h.Source == "":
			p.plan.LeftOut[record.Damaged.String()]++
		case h.Source == "" && movesBack:
			p.plan.LeftOut[record.NotDeadLetter.String()]++
		case h.State == replay.HeldUnacked, h.State == replay.HeldWaiting && state.Format() < record.Format2:
			p.plan.LeftOut[record.NotReady.String()]++
		default:
			how := failure{parked: h.State == replay.HeldParked}
			// A publisher can name any number of queues, so only those that exist are told apart.
			if how.imported = movesBack && h.Imported && !how.parked; movesBack && (!how.imported || p.local.queues[h.Source] != nil) {
				how.source = h.Source
			}
			if _, known := numbered[how]; !known {
				numbered[how], failures = uint32(len(failures)), append(failures, how)
			}
			found.Add(uint64(h.Position))
			ofEach = append(ofEach, numbered[how])
		}
		return nil
	})
	return func(yield func(candidate) bool) {
		i := 0
		for e := range p.heldAt(found) {
			if i++; !yield(candidate{e, failures[ofEach[i-1]]}) {
				return
			}
		}
	}, uint64(len(ofEach)), err
}

// heldAt returns the source queue's entries at some positions, in the order of [replay.ListHeld], and whether each is parked.
func (p *planner) heldAt(positions *roaring64.Bitmap) iter.Seq2[index.Entry, bool] {
	return func(yield func(index.Entry, bool) bool) {
		left := positions.GetCardinality()
		if left == 0 {
			return
		}
		from := record.Position(positions.Minimum())
		for i, part := range []iter.Seq[index.Entry]{p.source.Ready(from), p.source.Waiting(), p.source.Parked(from)} {
			for e := range part {
				if !positions.Contains(uint64(e.Position)) {
					continue
				}
				if left--; !yield(e, i == 2) || left == 0 {
					return
				}
			}
		}
	}
}
