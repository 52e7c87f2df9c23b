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

// runOperation runs an operation in the user's name, if the user has the permissions for it.
func (a *authorizedSource) runOperation(ctx context.Context, o operationRun, b *backend) error {
	o.Operator = a.login.name
	switch o.Verb {
	case PlanReplay, StartReplay, RunReplay:
		return a.runReplay(ctx, o, b)
	case ListReplays, ShowReplay, AwaitReplay, CancelReplay:
		return a.withPermissions(ctx, record.MayReplay, "", func(ctx context.Context, p *permissions) error {
			o.hidden = func(job republish.Job) bool { return !p.canSee(job.VHost, job.Job) }
			send := o.report
			o.report = func(report Report) error {
				job := report.Job
				job.Selection = p.redactSelection(job.Selection, job.VHost, job.Job)
				return send(report)
			}
			if o.Verb == CancelReplay {
				// Only one job of a name runs at a time.
				if jobs, err := o.selectJobs(b.services.Replays.Jobs(ctx)); err != nil || jobs[0].State != republish.Running {
					return cmp.Or(err, fmt.Errorf("replay %q has ended already", o.Name))
				}
			}
			return o.run(ctx, b)
		})
	case PlanDiscard, Discard:
		return a.runDiscard(ctx, o, b)
	case Unpark:
		return a.withPermissions(ctx, record.MayReplay, o.Filter.VHost, func(ctx context.Context, _ *permissions) error { return o.run(ctx, b) })
	case Pause, Resume:
		return a.runPauseOrResume(ctx, o, b)
	case PlanSalvage, Salvage:
		return a.runSalvage(ctx, o, b)
	case PlanErasure, Erase:
		return a.runErasure(ctx, o, b)
	}
	if !a.login.administrator {
		return fmt.Errorf("%w: legal holds and retention limits are for administrators", errAccessRefused)
	}
	return o.run(ctx, b)
}

func (a *authorizedSource) runErasure(ctx context.Context, o operationRun, b *backend) error {
	return a.withPermissions(ctx, record.MayErase|powersFor(&o.Filter), o.Filter.VHost, func(ctx context.Context, p *permissions) error {
		// An erasure always includes earlier messages, so Earlier does not count as a filter.
		if o.Filter.Earlier = false; o.Verb == Erase && reflect.ValueOf(o.Filter).IsZero() {
			return errors.New("with no filter this would erase every message; add one, or name the vhost if you mean it")
		}
		if err := a.validateAndRestrict(p, &o.Filter); err != nil {
			return err
		}
		return o.run(ctx, b)
	})
}

func (a *authorizedSource) runSalvage(ctx context.Context, o operationRun, b *backend) error {
	return a.withPermissions(ctx, record.MayErase, "", func(ctx context.Context, p *permissions) error {
		if !p.unrestricted() {
			return fmt.Errorf("%w: a salvage is for an administrator who may erase in every vhost", errAccessRefused)
		}
		return o.run(ctx, b)
	})
}
