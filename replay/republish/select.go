package republish

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// chooseCandidates makes two passes over the messages that the filter selects: one to find their earlier replays and acks, and one
// to decide on each. Call it inside index.Guard.
func (p *planner) chooseCandidates(ctx context.Context, state *index.State) error {
	candidates, total, err := p.candidates(ctx)
	if err != nil {
		return err
	}
	each := func(task string, visit func(index.Entry) error) error {
		var done uint64
		for e := range candidates {
			if done++; done%progressStep == 0 {
				report(p.options, task, done, total)
			}
			if err := cmp.Or(throttle.Yield(ctx), visit(e)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := each("reading messages", func(e index.Entry) error { return p.prior.add(e.Message) }); err != nil {
		return err
	}
	if err := p.readPriorActivity(ctx, state); err != nil {
		return err
	}
	err = each("choosing messages", func(e index.Entry) error {
		if p.source != nil {
			return p.considerDeadLetter(&e)
		}
		return p.consider(e.Message, uint64(e.Message), "")
	})
	// If the only filter is the queue that the messages were dead-lettered from, no search has checked that name yet.
	if f := p.request.Filter; err == nil && p.source != nil && p.plan.Selected == 0 && len(p.plan.LeftOut) == 0 {
		f.VHost = p.plan.VHost
		return p.history.CheckNames(ctx, f)
	}
	return err
}

// candidates returns the matching messages or, with a source queue, its matching Ready entries. total is an upper bound.
func (p *planner) candidates(ctx context.Context) (_ iter.Seq[index.Entry], total uint64, err error) {
	var found *roaring64.Bitmap
	// For dead letters, the filter's queue is the one that they were dead-lettered from.
	f := p.request.Filter
	if f.Queue = ""; p.source == nil || !SelectsAll(f) {
		if found, err = p.matching(ctx); err != nil {
			return nil, 0, err
		}
	}
	if p.source == nil {
		return func(yield func(index.Entry) bool) {
			for n := range roaring64.Values(found) {
				if !yield(index.Entry{Message: record.Number(n)}) {
					return
				}
			}
		}, found.GetCardinality(), nil
	}
	return func(yield func(index.Entry) bool) {
		for e := range p.source.Ready(0) {
			if (found == nil || found.Contains(uint64(e.Message))) && !yield(e) {
				return
			}
		}
	}, p.source.Counts().Ready, nil
}

func (p *planner) considerDeadLetter(e *index.Entry) error {
	if e.Stream {
		return errors.New("nothing can be moved out of a stream; replay its messages to a queue instead")
	}
	if e.Overlay == 0 {
		p.plan.LeftOut[record.NotDeadLetter.String()]++
		return nil
	}
	diedIn, err := lastDiedIn(p.log, e.Overlay)
	if err != nil {
		return p.leaveOut(err)
	}
	if wanted := p.request.Filter.Queue; wanted != "" && wanted != p.request.BackFrom && wanted != diedIn {
		return nil
	}
	return p.consider(e.Message, uint64(e.Position), diedIn)
}

func lastDiedIn(log *wal.Reader, deadLetter record.Number) (string, error) {
	overlay, err := log.Payload(uint64(deadLetter))
	if err != nil {
		return "", err
	}
	return message.LastDiedIn(overlay)
}

// consider adds a message to the plan, unless it must be left out. key is its number, or its position in the source queue.
func (p *planner) consider(n record.Number, key uint64, diedIn string) error {
	publish, at, err := readPublish(p.log, &p.decoder, n)
	if err == nil {
		err = p.kept.check(n)
	}
	if err != nil {
		return p.leaveOut(err)
	}
	if publish.RolledBack {
		p.plan.LeftOut[record.RolledBack.String()]++
		return nil
	}
	to, err := p.destinations(&p.job, n, publish, diedIn)
	if err != nil {
		return p.leaveOut(err)
	}
	original, err := p.prior.original(n)
	if err != nil {
		return err
	}
	if reason := p.repeats(n, original, to); reason != "" {
		p.plan.LeftOut[reason]++
		return nil
	}
	if p.source != nil {
		p.queues[diedIn] = true
	} else if p.request.OriginalExchange && publish.Exchange != "" {
		p.exchanges[publish.Exchange] = true
	}
	p.chosen.Add(key)
	p.count(original, to)
	p.plan.Selected++
	p.plan.Bytes += uint64(publish.Size)
	if publish.CopyOf != 0 {
		p.plan.Copies++
	}
	if !publish.Persistent {
		p.plan.Transient++
	}
	if len(p.plan.First) < previewSize {
		p.plan.First = append(p.plan.First, Message{uint64(n), p.periods.Wall(at), publish.MessageID, publish.Exchange, publish.RoutingKey, publish.Size, diedIn})
	}
	return nil
}

// repeats returns why sending message n would be a repeat, or "". A message and its copies count as one message. But a copy that
// has itself been dead-lettered is a new dead letter, which may move back.
func (p *planner) repeats(n, original record.Number, to []destination) string {
	if p.source == nil {
		if n = original; !p.originals.CheckedAdd(uint64(original)) {
			return Duplicate
		}
	}
	switch {
	case p.request.Again:
		return ""
	case p.prior.sent.hasAny(to, n):
		return AlreadySent
	case p.prior.sending.hasAny(to, n):
		return BeingSent
	}
	return ""
}

// leaveOut counts the message as left out if err only means that it cannot be sent. It returns any other error.
func (p *planner) leaveOut(err error) error {
	if reason := unsendable(err); reason != 0 {
		p.plan.LeftOut[reason.String()]++
		return nil
	}
	return err
}
