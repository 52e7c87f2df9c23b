package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// stopped is a data directory that no broker runs on.
type stopped struct {
	dataDir string
	options Options
}

// perform fails with wal.ErrLocked, and has told nothing, if the directory is in use.
func (s stopped) perform(ctx context.Context, e errand) error {
	// A mistyped directory must not be created.
	history, err := replay.Open(s.dataDir, e.options)
	if err == nil {
		err = history.Close()
	}
	if err != nil {
		return err
	}
	switch e.Verb {
	case PlanReplay:
		return e.tellPlan(republish.PlanStopped(ctx, s.dataDir, e.Request, e.options))
	case ListReplays, ShowReplay, AwaitReplay:
		return s.inspect(ctx, func(in *recovery.Inspection) error {
			jobs, err := e.choose(republish.JobsIn(ctx, in.State, lookup.Open(s.dataDir, in.Log)))
			if err == nil && e.Verb == AwaitReplay && jobs[0].State == republish.Running {
				err = fmt.Errorf("%w; replay %q goes on when it starts", ErrStopped, e.Name)
			}
			return e.tellJobs(jobs, err)
		})
	case ListHolds:
		return s.inspect(ctx, func(in *recovery.Inspection) error { return e.tellHolds(retention.HoldsIn(in.State)) })
	case ShowRetention, ApplyRetention:
		return s.retention(ctx, e)
	case PlanSalvage, Salvage:
		return fmt.Errorf("%w; run this again", ErrStopped)
	case PlanErasure, Erase:
		return s.erase(ctx, e)
	}
	return s.start(ctx, func(services Services) error {
		e.reads = readLog{node: services.node, operator: e.Operator}
		return e.perform(ctx, services)
	})
}

func (s stopped) erase(ctx context.Context, e errand) error {
	selected, err := e.selectMessages(ctx)
	if err != nil {
		return err
	}
	if e.Verb == Erase {
		return s.start(ctx, func(services Services) error { return e.erase(ctx, services, selected) })
	}
	return s.inspect(ctx, func(in *recovery.Inspection) error {
		plan, err := retention.PlanErasure(ctx, in.Log, in.State, e.eraseRequest(selected))
		if err != nil {
			return err
		}
		return e.tellErasure(plan, selected)
	})
}

func (s stopped) inspect(ctx context.Context, f func(*recovery.Inspection) error) error {
	in, err := recovery.Inspect(ctx, datadir.At(s.dataDir), task("folding the log", s.options.Progress))
	if err != nil {
		return err
	}
	return errors.Join(f(in), in.Close())
}

// start runs a broker without ports while f does. It does nothing unasked:
// its keeper has no settings and so neither records limits nor removes history, and a
// replay that is to be cancelled would send more.
func (s stopped) start(ctx context.Context, f func(Services) error) error {
	return s.withNode(ctx, func(n *engine.Node) error {
		lookups := lookup.Open(s.dataDir, n.Log())
		replays := republish.New(n, republish.Config{DataDir: s.dataDir, Lookups: lookups, Logger: s.options.Logger})
		defer replays.Close()
		return f(Services{Lookups: lookups, Keeper: retention.New(n, retention.Options{Logger: s.options.Logger}), Replays: replays, node: n})
	})
}
