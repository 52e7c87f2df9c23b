package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// Resume returns the state at the end of a data directory's log, which the caller
// has locked. A node of a cluster calls it when it has to reload its state.
func Resume(ctx context.Context, dataDir datadir.Dir, log *wal.Reader, options Options) (*index.State, Report, error) {
	dir := indexDir{path: dataDir.Index(), memory: options.Memory}
	state, report, err := loadState(ctx, log, dir, options)
	if err != nil {
		return nil, report, err
	}
	if err := dir.setOwner(log.ID()); err != nil {
		return nil, report, errors.Join(fmt.Errorf("recover %s: %w", dataDir, err), state.Close())
	}
	return state, report, nil
}

// loadState returns the state at the end of a log. It resumes from the checkpoint if it can, and else rebuilds the index.
func loadState(ctx context.Context, log *wal.Reader, dir indexDir, options Options) (*index.State, Report, error) {
	tail := log.Tail()
	report := Report{Fresh: log.End().Record == 0, CleanStop: tail.CleanStop, TornBytes: tail.TornBytes}
	foldToEnd := func(state *index.State) error {
		// Read the end anew: in a cluster, a checkpoint or a snapshot may show that more of the log is committed.
		end := log.End().Record
		report.Replayed = end - uint64(state.Record())
		return fold(ctx, log, state, end, options.Progress)
	}

	state, why, err := dir.load(log)
	if err != nil {
		return nil, report, err
	}
	if state != nil {
		if err = foldToEnd(state); err == nil {
			return state, report, nil
		}
		_ = state.Close() // the state is discarded, so an error in closing it does not matter
		if !errors.Is(err, index.ErrDamaged) && !errors.Is(err, index.ErrMisfit) {
			return nil, report, withRemedy(err)
		}
		why = "the index cannot be brought up to date: " + err.Error()
	}

	if !report.Fresh {
		report.Rebuilt = why
	}
	if options.Copied {
		options.logger().Info("building the index of the copied log", "records", log.End().Record)
	} else if report.Rebuilt != "" {
		options.logger().Warn("rebuilding the index from the log", "why", why, "records", log.End().Record)
	}
	if state, err = dir.recreate(log.ID()); err != nil {
		return nil, report, err
	}
	if err = restoreSnapshot(log, state, log.End().Record); err == nil {
		err = foldToEnd(state)
	}
	if err == nil && !report.Fresh {
		err = state.Checkpoint(log.End())
	}
	if err != nil {
		_ = state.Close()
		return nil, report, withRemedy(err)
	}
	return state, report, nil
}
