package api

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// A search expression reveals what was looked for in payloads, so only users who may read payloads see it.
const (
	reasonHidden = "hidden"
	whereHidden  = "where=(hidden)"
)

// canSeeExpression reports whether the user may read the expression in record n. If the record has no virtual host, or
// a deleted one, the user needs the permission in every virtual host.
func (p *permissions) canSeeExpression(vhost string, n uint64) bool {
	began, ok := p.payloadsAllowed[vhost]
	return ok && n >= began || p.administrator && len(p.payloadsAllowed) == len(p.allowed)+len(p.denied)
}

// redact removes an event's expression if the user may not read it.
func (p *permissions) redact(e replay.Event) replay.Event {
	switch {
	case e.Type == replay.ReplayStart:
		e.Text = p.redactSelection(e.Text, e.VHost, e.Record)
	case e.Type == replay.Read && record.IsExpression(e.Text) && !p.canSeeExpression(e.VHost, e.Record):
		e.Text, e.Reason = "", reasonHidden
	}
	return e
}

// redactSelection does the same for a replay's selection, in which the expression follows the other filters.
func (p *permissions) redactSelection(selection, vhost string, n uint64) string {
	before, found := record.CutExpression(selection)
	if !found || p.canSeeExpression(vhost, n) {
		return selection
	}
	return before + whereHidden
}

func (p *permissions) redactAll(events []replay.Event) {
	for i := range events {
		events[i] = p.redact(events[i])
	}
}

func (p *permissions) filterState(s *replay.State) {
	s.Queues = slices.DeleteFunc(s.Queues, func(q replay.Queue) bool { return !p.canSee(q.VHost, s.Record) })
	s.Delays = slices.DeleteFunc(s.Delays, func(d replay.Delayed) bool { return !p.canSee(d.VHost, s.Record) })
}

// filterPostmortem also removes the timeline's totals, which cover all virtual hosts.
func (p *permissions) filterPostmortem(report *replay.Postmortem) {
	hidden := func(e replay.Event) bool { return !p.canSeeEvent(e) }
	p.filterState(&report.State)
	report.Holders = slices.DeleteFunc(report.Holders, func(h replay.Holder) bool { return !p.canSee(h.VHost, report.Record) })
	report.LastEvents = slices.DeleteFunc(report.LastEvents, hidden)
	t := report.Timeline
	report.Timeline = replay.Timeline{
		Start: t.Start, Step: t.Step, Milestones: slices.DeleteFunc(t.Milestones, hidden),
		Depths: slices.DeleteFunc(t.Depths, func(d replay.Depth) bool {
			// A depth has no record number, so it is shown only if its queue is.
			return !slices.ContainsFunc(report.Queues, func(q replay.Queue) bool { return q.VHost == d.VHost && q.Name == d.Queue })
		}),
	}
	if a := report.Aftermath; a != nil {
		a.Effects = slices.DeleteFunc(a.Effects, func(e replay.Effect) bool { return !p.canSee(e.VHost, report.Record) })
	}
}

// notFoundIfHidden gives the same error for a message that the user may not see as for one that never existed.
func (p *permissions) notFoundIfHidden(seen bool, s fmt.Stringer, err error) error {
	if seen || p.unrestricted() || err != nil && !errors.Is(err, replay.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%s %w in the retained history of the vhosts where user %q has the permission %s", s, replay.ErrNotFound, p.name, p.needed.Names()[0])
}
