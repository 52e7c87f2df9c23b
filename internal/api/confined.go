package api

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
)

// confined is the Source that answers within one user's rights. An answer is
// either sifted item by item, or its question is narrowed to one virtual host.
// An error must tell no more of other virtual hosts than an answer would.
type confined struct {
	// all is not embedded, so that a new question has to be confined before it compiles.
	all   *local
	host  host
	login Login
	reads readLog
	// progress takes the notes.
	progress func(replay.Progress)
}

var errOnlyLocal = fmt.Errorf("%w: this is answered only on the broker's own machine", errRefused)

func (*confined) Head(context.Context) (*attest.Head, error) { return nil, errOnlyLocal }
func (*confined) Verify(context.Context, ...attest.Head) (*recovery.Verification, error) {
	return nil, errOnlyLocal
}

var errOnlyAdministrators = fmt.Errorf("%w: users and vhosts are for administrators", errRefused)

func (c *confined) Access(ctx context.Context) (*replay.Access, error) {
	if !c.login.Administrator {
		return nil, errOnlyAdministrators
	}
	return c.all.Access(ctx)
}

func (c *confined) Apply(ctx context.Context, change Change) error {
	if !c.login.Administrator {
		return errOnlyAdministrators
	}
	change.Operator = c.login.Name
	return c.all.Apply(ctx, change)
}

// needs returns the rights that a filter adds: a search of payloads reads them.
func needs(f *replay.Filter) record.Powers {
	if f.Where != "" {
		return record.MayReadPayloads
	}
	return 0
}

// before reports whether a point lies before a virtual host was added, in what is kept.
func (c *confined) before(w replay.When, began uint64) bool {
	log := c.host.Log()
	switch {
	case w.IsZero() || began <= log.Kept().Base:
		return false
	case w.Record != 0:
		return w.Record < began
	}
	clock, err := c.host.Clock(context.Background())
	if err != nil {
		return true
	}
	n, err := log.RecordAt(int64(clock.LogTime(w.Time)))
	return err != nil || n < began
}

func errTooEarly(vhost string, began uint64) error {
	return fmt.Errorf("that part of the history of vhost %q %w: it was added at record %d", vhost, replay.ErrNotFound, began)
}

// narrow keeps a filter to one virtual host, and to the time since that was added.
func (c *confined) narrow(r *reach, f *replay.Filter) (err error) {
	if f.VHost, err = r.one(f.VHost); err != nil || r.whole() {
		return err
	}
	f.LimitNames(r.seesEvent)
	began := r.vhosts[f.VHost]
	if c.before(f.Until, began) {
		return errTooEarly(f.VHost, began)
	}
	// Since is not enough: an earlier namesake's message may be read or erased later, or be older than history.
	f.SkipMessagesBefore(began)
	if c.before(f.Since, began) || f.Since.IsZero() && began > c.host.Log().Kept().Base {
		f.Since = replay.When{Record: began}
	}
	return nil
}

// confine validates a filter and narrows it.
func (c *confined) confine(r *reach, f *replay.Filter) error {
	return errors.Join(f.Validate(), c.narrow(r, f))
}

// prepare confines a filter, and logs its search of payloads.
func (c *confined) prepare(ctx context.Context, r *reach, f *replay.Filter) error {
	if err := c.confine(r, f); err != nil {
		return err
	}
	_, err := c.reads.search(ctx, f)
	return err
}

// narrowed calls ask with a filter that selects only what the user may see.
func (c *confined) narrowed(ctx context.Context, f replay.Filter, ask func(context.Context, replay.Filter) error) error {
	return c.within(ctx, record.MayReadHistory|needs(&f), f.VHost, func(ctx context.Context, r *reach) error {
		if err := c.prepare(ctx, r, &f); err != nil {
			return err
		}
		return ask(ctx, f)
	})
}

func (c *confined) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return c.sift(ctx, f, visit, c.all.Events)
}

func (c *confined) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return c.sift(ctx, f, visit, c.all.Follow)
}

// sift judges no event by rights that are older than it, so none that follows a revocation gets out.
func (c *confined) sift(ctx context.Context, f replay.Filter, visit func(replay.Event) error,
	list func(context.Context, replay.Filter, func(replay.Event) error) error,
) error {
	return c.within(ctx, record.MayReadHistory|needs(&f), f.VHost, func(ctx context.Context, r *reach) error {
		if f.Where != "" {
			if err := c.prepare(ctx, r, &f); err != nil {
				return err
			}
		}
		if !r.whole() {
			f.LimitNames(r.seesEvent)
		}
		return list(ctx, f, func(e replay.Event) (err error) {
			if e.Record > uint64(r.asOf) {
				r, err = c.renew(ctx, r, f.VHost)
			}
			if err != nil || !r.seesEvent(e) {
				return err
			}
			return visit(r.redact(e))
		})
	})
}

func (c *confined) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	return c.narrowed(ctx, f, func(ctx context.Context, f replay.Filter) error { return c.all.Deliveries(ctx, f, visit) })
}

func (c *confined) Top(ctx context.Context, f replay.Filter, by replay.Ranking) (ranks []replay.Rank, err error) {
	err = c.narrowed(ctx, f, func(ctx context.Context, f replay.Filter) (err error) {
		ranks, err = c.all.Top(ctx, f, by)
		return err
	})
	return ranks, err
}

func (c *confined) Consumers(ctx context.Context, f replay.Filter) (consumers []replay.Consumer, err error) {
	err = c.narrowed(ctx, f, func(ctx context.Context, f replay.Filter) (err error) {
		consumers, err = c.all.Consumers(ctx, f)
		return err
	})
	return consumers, err
}

// scoped calls ask with a scope that names a virtual host if it names a queue.
func (c *confined) scoped(ctx context.Context, scope replay.Scope, ask func(context.Context, *reach, replay.Scope) error) error {
	return c.within(ctx, record.MayReadHistory, scope.VHost, func(ctx context.Context, r *reach) (err error) {
		if scope.Queue != "" {
			if scope.VHost, err = r.one(scope.VHost); err != nil {
				return err
			}
		}
		if began := r.vhosts[scope.VHost]; !r.whole() && c.before(scope.At, began) {
			return errTooEarly(scope.VHost, began)
		}
		return ask(ctx, r, scope)
	})
}

func (c *confined) State(ctx context.Context, scope replay.Scope) (s *replay.State, err error) {
	err = c.scoped(ctx, scope, func(ctx context.Context, r *reach, scope replay.Scope) (err error) {
		if s, err = c.all.State(ctx, scope); err == nil {
			r.siftState(s)
		}
		return err
	})
	return s, err
}

func (r *reach) siftState(s *replay.State) {
	s.Queues = slices.DeleteFunc(s.Queues, func(q replay.Queue) bool { return !r.sees(q.VHost, s.Record) })
	s.Delays = slices.DeleteFunc(s.Delays, func(d replay.Delayed) bool { return !r.sees(d.VHost, s.Record) })
}

func (c *confined) Messages(ctx context.Context, scope replay.Scope, visit func(replay.Message) error) error {
	return c.scoped(ctx, scope, func(ctx context.Context, _ *reach, scope replay.Scope) error {
		return c.all.Messages(ctx, scope, visit)
	})
}

// unlessSeen gives the same error for a message that is out of reach as for one that there never was.
func (r *reach) unlessSeen(seen bool, s replay.Selector, err error) error {
	if seen || r.whole() || err != nil && !errors.Is(err, replay.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%s %w in what is kept of the vhosts where user %q has the right %s", s, replay.ErrNotFound, r.Name, r.needed.Names()[0])
}

func (c *confined) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) (copies []replay.Copy, err error) {
	err = c.within(ctx, record.MayReadHistory, "", func(ctx context.Context, r *reach) (err error) {
		seen := false
		copies, err = c.all.Trace(ctx, s, func(e replay.Event) error {
			if !r.seesEvent(e) {
				return nil
			}
			seen = true
			return visit(e)
		})
		copies = slices.DeleteFunc(copies, func(at replay.Copy) bool { return !r.seesMessage(at.VHost, at.Message.Message) })
		return r.unlessSeen(seen, s, err)
	})
	return copies, err
}

func (c *confined) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	if err := c.reads.check(ctx); err != nil {
		return err
	}
	return c.within(ctx, record.MayReadPayloads, "", func(ctx context.Context, r *reach) error {
		seen := false
		err := c.all.Contents(ctx, s, func(m replay.Content) error {
			if !r.seesMessage(m.VHost, m.Message) {
				return nil
			}
			seen = true
			if err := c.reads.message(ctx, &m); err != nil {
				return err
			}
			return visit(m)
		})
		return r.unlessSeen(seen, s, err)
	})
}

func (c *confined) Postmortem(ctx context.Context, at replay.When) (p *replay.Postmortem, err error) {
	err = c.within(ctx, record.MayReadHistory, "", func(ctx context.Context, r *reach) (err error) {
		if p, err = c.all.Postmortem(ctx, at); err != nil {
			return err
		}
		if !r.whole() {
			r.siftPostmortem(p)
		}
		r.redactAll(p.LastEvents)
		r.redactAll(p.Timeline.Milestones)
		return nil
	})
	return p, err
}

// siftPostmortem leaves out the timeline's sums, which are over all virtual hosts.
func (r *reach) siftPostmortem(p *replay.Postmortem) {
	hidden := func(e replay.Event) bool { return !r.seesEvent(e) }
	r.siftState(&p.State)
	p.Holders = slices.DeleteFunc(p.Holders, func(h replay.Holder) bool { return !r.sees(h.VHost, p.Record) })
	p.LastEvents = slices.DeleteFunc(p.LastEvents, hidden)
	t := p.Timeline
	p.Timeline = replay.Timeline{
		Start: t.Start, Step: t.Step, Milestones: slices.DeleteFunc(t.Milestones, hidden),
		Depths: slices.DeleteFunc(t.Depths, func(d replay.Depth) bool {
			// A depth has no record, so it is shown only if its queue is.
			return !slices.ContainsFunc(p.Queues, func(q replay.Queue) bool { return q.VHost == d.VHost && q.Name == d.Queue })
		}),
	}
	if a := p.Aftermath; a != nil {
		a.Effects = slices.DeleteFunc(a.Effects, func(e replay.Effect) bool { return !r.sees(e.VHost, p.Record) })
	}
}
