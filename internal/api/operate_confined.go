package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay/republish"
)

// perform does an errand in the user's name, if the user may.
func (c *confined) perform(ctx context.Context, e errand, s Services) error {
	e.Operator, e.source, e.reads = c.login.Name, c.all, c.reads
	switch e.Verb {
	case PlanReplay, StartReplay, RunReplay:
		return c.replay(ctx, e, s)
	case ListReplays, ShowReplay, AwaitReplay, CancelReplay:
		return c.within(ctx, record.MayReplay, "", func(ctx context.Context, r *reach) error {
			e.hidden = func(job republish.Job) bool { return !r.sees(job.VHost, job.Job) }
			tell := e.tell
			e.tell = func(report Report) error {
				job := report.Job
				job.Selection = r.redactSelection(job.Selection, job.VHost, job.Job)
				return tell(report)
			}
			if e.Verb == CancelReplay {
				// Only one job of a name runs at a time.
				if jobs, err := e.choose(s.Replays.Jobs(ctx)); err != nil || jobs[0].State != republish.Running {
					return cmp.Or(err, fmt.Errorf("replay %q has ended already", e.Name))
				}
			}
			return e.perform(ctx, s)
		})
	case Unpark:
		return c.within(ctx, record.MayReplay, e.Filter.VHost, func(ctx context.Context, _ *reach) error { return e.perform(ctx, s) })
	case PlanSalvage, Salvage:
		return c.salvage(ctx, e, s)
	case PlanErasure, Erase:
		return c.erase(ctx, e, s)
	}
	if !c.login.Administrator {
		return fmt.Errorf("%w: legal holds and retention limits are for administrators", errRefused)
	}
	return e.perform(ctx, s)
}

// replay asks for the right to payloads too wherever the user could have them sent to a queue of their own,
// by its name or by a binding. Only dead letters go where nobody chooses.
func (c *confined) replay(ctx context.Context, e errand, s Services) error {
	if e.URL != "" && !c.login.Administrator {
		return fmt.Errorf("%w: only an administrator may have the broker connect to another", errRefused)
	}
	f := &e.Filter
	f.VHost = cmp.Or(f.VHost, e.VHost)
	needed, crosses := record.MayReplay|needs(f), e.VHost != "" && e.VHost != f.VHost
	if e.BackFrom == "" {
		needed |= record.MayReadPayloads
	}
	return c.within(ctx, needed, f.VHost, func(ctx context.Context, r *reach) error {
		if crosses {
			target, err := c.reach(ctx, record.MayReplay)
			if err = cmp.Or(err, target.admit(e.VHost)); err != nil {
				return err
			}
		}
		// What narrows the filter to the user's rights is no choice of the user's.
		if err := e.CheckScope(); err != nil && e.Verb != PlanReplay {
			return err
		}
		if r.whole() {
			f.VHost = cmp.Or(f.VHost, "/")
		}
		if err := c.confine(r, f); err != nil {
			return err
		}
		return e.perform(ctx, s)
	})
}

func (c *confined) erase(ctx context.Context, e errand, s Services) error {
	return c.within(ctx, record.MayErase|needs(&e.Filter), e.Filter.VHost, func(ctx context.Context, r *reach) error {
		// An erasure always looks at what is earlier, so that narrows nothing.
		if e.Filter.Earlier = false; e.Verb == Erase && reflect.ValueOf(e.Filter).IsZero() {
			return errors.New("with no filter this would erase every message; add one, or name the vhost if you mean it")
		}
		if err := c.confine(r, &e.Filter); err != nil {
			return err
		}
		return e.perform(ctx, s)
	})
}
