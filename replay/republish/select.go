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
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// chooseCandidates makes two passes over the messages that the filter selects: one to find their earlier replays and acks, and one
// to decide on each. Call it inside index.Guard.
func (p *planner) chooseCandidates(ctx context.Context, state *index.State) error {
	candidates, total, err := p.candidates(ctx, state)
	if err != nil {
		return err
	}
	each := func(task string, visit func(candidate) error) error {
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
	if err := each("reading messages", func(e candidate) error { return p.prior.add(e.Message) }); err != nil {
		return err
	}
	if err := p.readPriorActivity(ctx, state); err != nil {
		return err
	}
	return each("choosing messages", p.consider)
}

// candidates returns the messages that match, and their number.
func (p *planner) candidates(ctx context.Context, state *index.State) (iter.Seq[candidate], uint64, error) {
	if p.source != nil {
		return p.heldCandidates(ctx, state)
	}
	if p.request.isUndo() {
		return p.removedCandidates(ctx, state)
	}
	found, err := p.matching(ctx)
	return func(yield func(candidate) bool) {
		for n := range roaring64.Values(found) {
			if !yield(candidate{Entry: index.Entry{Message: record.Number(n)}}) {
				return
			}
		}
	}, found.GetCardinality(), err
}

// consider adds a message to the plan, unless it must be left out.
func (p *planner) consider(c candidate) error {
	n := c.Message
	publish, at, err := readPublish(p.log, &p.decoder, n)
	if err == nil {
		err = p.kept.check(n)
	}
	if err == nil && c.imported && !publishedInto(c.Position, n, publish) {
		err = errNotDeadLetter
	}
	if err == nil && p.undo != nil {
		// Without its overlay, a dead letter might expire again, and could not move back.
		err = p.kept.checkOverlay(c.Overlay)
	}
	if err != nil {
		return p.leaveOut(err)
	}
	if publish.RolledBack {
		p.plan.LeftOut[record.RolledBack.String()]++
		return nil
	}
	to, err := p.destinations(&p.job, p.editor, n, publish, c.source)
	if err != nil {
		return p.leaveOut(err)
	}
	original, err := p.prior.original(n)
	if err != nil {
		return err
	}
	reason := p.refusal(&c, to)
	if reason == "" {
		reason, err = p.repeats(&c, original, to)
	}
	size := publish.Size
	if err == nil && reason == "" && p.editor != nil && len(p.plan.First) < previewSize {
		size, err = p.tryEdit(n, publish)
	}
	if err != nil {
		return p.leaveOut(err)
	}
	if reason != "" {
		p.plan.LeftOut[reason]++
		return nil
	}
	if c.source != "" {
		p.queues[c.source] = true
	} else if name := cmp.Or(p.job.Exchange, publish.Exchange); p.request.OriginalExchange && name != "" {
		p.exchanges[name] = true
	}
	switch {
	case p.source != nil:
		p.chosen.Add(uint64(c.Position))
	case p.undo != nil:
		p.chosen.Add(uint64(c.Position.EnqueuedBy()))
	default:
		p.chosen.Add(uint64(n))
	}
	p.count(original, to)
	p.plan.Selected++
	p.plan.Bytes += uint64(size)
	p.plan.Copies += oneIf(publish.CopyOf != 0)
	p.plan.Transient += oneIf(!publish.Persistent && !p.keepTransient(to))
	p.plan.Parked += oneIf(c.parked)
	p.plan.Imported += oneIf(c.imported)
	p.plan.OtherVersions += oneIf(p.prior.otherVersions.hasAny(to, n))
	if len(p.plan.First) < previewSize {
		p.plan.First = append(p.plan.First, Message{uint64(n), p.periods.Wall(at), publish.MessageID, publish.Exchange, publish.RoutingKey, size, c.source})
	}
	return nil
}

// keepTransient reports whether the destinations are known to keep a transient message through a restart.
func (p *planner) keepTransient(to []destination) bool {
	return p.job.Target != record.ToBroker && !slices.ContainsFunc(to, func(d destination) bool {
		q := p.local.queues[d.queue]
		return q == nil || !broker.KeepsTransient(q.Declared)
	})
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}

// tryEdit edits a message as the job would, so that the plan can say what that does. It returns the size of the copy's body.
func (p *planner) tryEdit(n record.Number, publish *record.Publish) (uint32, error) {
	// A new body for several messages is refused later, with a better reason than any that one of them may give.
	if p.editor.HasBody && p.plan.Selected > 0 {
		return publish.Size, nil
	}
	payload, err := p.payloads.Payload(uint64(n))
	if err != nil {
		return 0, err
	}
	m, err := message.CopyChanged(payload, message.Lineage{Replay: p.job.Name, Of: n, OfCopy: publish.CopyOf != 0}, message.Salt{}, p.editor.apply)
	if err != nil {
		return 0, err
	}
	defer m.Release()
	if p.editor.HasBody && p.maxBody > 0 && m.Size > p.maxBody && p.job.Target != record.ToBroker {
		return 0, fmt.Errorf("the new body has %d bytes, and the broker's --max-message-size is %d", m.Size, p.maxBody)
	}
	return uint32(m.Size), nil
}

// refusal returns why a message may not go to its destinations, or "". Anyone who can publish to a dead-letter queue can write an
// x-death header, so a queue that it names is no more than a suggestion: if it is missing, that must not stop the other messages.
func (p *planner) refusal(c *candidate, to []destination) string {
	if rights := p.request.Rights; rights != nil && (c.imported || p.editor != nil) {
		if !rights.ReadsPayloads || slices.ContainsFunc(to, func(d destination) bool { return d.queue != "" && !rights.Writes(d.queue) }) {
			return NotAllowed
		}
	}
	if c.imported && c.source == "" {
		return record.NoRoute.String()
	}
	return ""
}

// repeats returns why sending message n would be a repeat, or "". A message and its copies count as one message, but what was sent
// with one edit is no repeat of what is sent with another, or with none. Each message that a queue holds, or that an undo
// restores, counts by itself: a copy that has been dead-lettered is a new dead letter, which may move back.
func (p *planner) repeats(c *candidate, original record.Number, to []destination) (_ string, err error) {
	n, u := c.Message, p.undo
	if p.source == nil && u == nil {
		if n, err = p.prior.version(n); err != nil {
			return "", err
		}
		if !p.originals.CheckedAdd(uint64(original)) {
			if n != original {
				return EditedCopy, nil
			}
			return Duplicate, nil
		}
	}
	switch {
	case p.request.Again:
		return "", nil
	case p.prior.sent.hasAny(to, n), u != nil && u.restored.hasAny(to, c.Position.EnqueuedBy()):
		return AlreadySent, nil
	case p.prior.sending.hasAny(to, n), u != nil && u.restoring.hasAny(to, c.Position.EnqueuedBy()):
		return BeingSent, nil
	}
	return "", nil
}

// leaveOut counts the message as left out if err only means that it cannot be sent. It returns any other error.
func (p *planner) leaveOut(err error) error {
	if reason := unsendable(err); reason != 0 {
		p.plan.LeftOut[reason.String()]++
		return nil
	}
	return err
}
