package api

import (
	"context"
	"fmt"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// runOperation fails with wal.ErrLocked, before it has reported anything, if the directory is in use.
func (s stoppedDir) runOperation(ctx context.Context, o operationRun) error {
	if err := o.checkDiscard(); err != nil {
		return err
	}
	// A mistyped directory must not be created.
	history, err := replay.Open(s.dataDir, o.options)
	if err == nil {
		err = history.Close()
	}
	if err != nil {
		return err
	}
	switch o.Verb {
	case PlanReplay:
		return o.reportPlan(republish.PlanStopped(ctx, s.dataDir, o.Request, o.options))
	case ListReplays, ShowReplay, AwaitReplay:
		return s.inspect(ctx, func(in *recovery.Inspection) error {
			lookups := lookup.Open(s.dataDir, in.Log)
			jobs, err := o.selectJobs(republish.JobsIn(ctx, in.State, lookups))
			if err == nil && o.Verb == AwaitReplay && jobs[0].State == republish.Running {
				err = fmt.Errorf("%w; replay %q resumes when it starts", ErrStopped, o.Name)
			}
			return o.reportJobsWithOutcomes(jobs, err, func(j *republish.Job) error { return republish.AddOutcomesIn(ctx, j, in.Log, lookups) })
		})
	case PlanDiscard:
		return o.discard(ctx, nil)
	case ListHolds:
		return s.inspect(ctx, func(in *recovery.Inspection) error { return o.reportHolds(retention.HoldsIn(in.State)) })
	case ShowRetention, ApplyRetention:
		return s.retention(ctx, o)
	case PlanSalvage, Salvage:
		return fmt.Errorf("%w; run this again", ErrStopped)
	case PlanErasure, Erase:
		return s.erase(ctx, o)
	}
	return s.withServices(ctx, func(b *backend) error {
		o.audit, o.source = auditLog{engine: b.engine, operator: o.Operator}, engineSource(b, s.options.Progress)
		return o.run(ctx, b)
	})
}

func (s stoppedDir) erase(ctx context.Context, o operationRun) error {
	selected, err := o.selectMessages(ctx)
	if err != nil {
		return err
	}
	if o.Verb == Erase {
		return s.withServices(ctx, func(b *backend) error { return o.erase(ctx, b, selected) })
	}
	return s.inspect(ctx, func(in *recovery.Inspection) error {
		plan, err := retention.PlanErasure(ctx, in.Log, in.State, o.eraseRequest(selected))
		if err != nil {
			return err
		}
		return o.reportErasure(plan, selected)
	})
}

// withServices runs an engine without ports while f runs. It starts no background work: its retention manager has no
// settings, so it neither logs limits nor removes history, and replays are not resumed, since one that is about to be
// cancelled would send more messages.
func (s stoppedDir) withServices(ctx context.Context, f func(*backend) error) error {
	return s.withEngine(ctx, func(n *engine.Engine) error {
		lookups := lookup.Open(s.dataDir, n.Log())
		replays := republish.New(n, republish.Config{DataDir: s.dataDir, Lookups: lookups, Logger: s.options.Logger})
		defer replays.Close()
		services := Services{Lookups: lookups, Retention: retention.New(n, retention.Options{Logger: s.options.Logger}), Replays: replays}
		return f(&backend{engine: n, services: services})
	})
}

// retention starts an engine only if there are limits to apply, and uses those limits as its settings.
func (s stoppedDir) retention(ctx context.Context, o operationRun) error {
	var plan retention.Retention
	err := s.inspect(ctx, func(in *recovery.Inspection) (err error) {
		plan, err = retention.StoppedRetention(in.Log, in.State)
		return err
	})
	if err != nil || o.Verb == ShowRetention || plan.Removal == nil {
		return o.reportRetention(plan, err)
	}
	return s.withEngine(ctx, func(n *engine.Engine) error {
		options := retention.OptionsFor(*plan.Wanted())
		options.Logger = s.options.Logger
		return o.reportRetention(retention.New(n, options).ApplyLimits(ctx, o.actor()))
	})
}
