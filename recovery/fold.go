package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// progressStep is the least number of records between two progress reports.
const progressStep = 50_000

// A resumer gets the state at the end of a log: from the checkpoint if it can,
// and else from the latest snapshot or the first record.
type resumer struct {
	log      *wal.Reader
	dir      indexDir
	progress func(done, total uint64)
	// load opens the checkpoint.
	load func() (*index.State, error)
	// restart returns an empty, writable state. why is "" for a fresh log.
	restart func(why string) (*index.State, error)
}

func (r *resumer) resume(ctx context.Context) (*index.State, Report, error) {
	tail := r.log.Tail()
	report := Report{Fresh: r.log.End().Record == 0, CleanStop: tail.CleanStop, TornBytes: tail.TornBytes}

	state, why, err := r.dir.load(r.log, r.load)
	if err != nil {
		return nil, report, err
	}
	// In a cluster, a checkpoint or a snapshot may show that more of the log is committed.
	end := r.log.End()
	if state != nil {
		report.Replayed = end.Record - uint64(state.Record())
		if err = fold(ctx, r.log, state, end.Record, r.progress); err == nil {
			return state, report, nil
		}
		// The state is of no use, so neither is an error in closing it.
		_ = state.Close()
		if !errors.Is(err, index.ErrDamaged) && !errors.Is(err, index.ErrMisfit) {
			return nil, report, explain(err)
		}
		why = "the index cannot be brought up to date: " + err.Error()
	}

	if !report.Fresh {
		report.Rebuilt = why
	}
	if state, err = r.restart(report.Rebuilt); err != nil {
		return nil, report, err
	}
	if err = seed(r.log, state, end.Record); err == nil {
		end = r.log.End()
		report.Replayed = end.Record - uint64(state.Record())
		err = fold(ctx, r.log, state, end.Record, r.progress)
	}
	if err == nil && !report.Fresh {
		err = state.Checkpoint(end)
	}
	if err != nil {
		_ = state.Close()
		return nil, report, explain(err)
	}
	return state, report, nil
}

var errFolded = errors.New("the fold has reached its record")

// fold applies the records after the state's own, up to the given one.
// Checkpoints on the way bound its memory, and let an interrupted rebuild carry
// on from where it was.
func fold(ctx context.Context, log *wal.Reader, state *index.State, to uint64, progress func(done, total uint64)) error {
	meter := meter{report: progress, from: uint64(state.Record()), to: to}
	if meter.from >= to {
		return nil
	}
	err := log.ScanBlocks(ctx, meter.from+1, func(r wal.Record) error {
		if r.Number > to {
			return errFolded
		}
		if err := state.Fold(r); err != nil {
			return err
		}
		return checkpointIfFull(log, state)
	}, func(at wal.Position) error {
		meter.reached(at.Record)
		if state.Due() {
			return state.Checkpoint(at)
		}
		return nil
	})
	if errors.Is(err, errFolded) {
		meter.reached(to)
		return nil
	}
	return err
}

// checkpointIfFull is for the middle of a block, which may change any number of pages.
// A fold can go on from there as well, since the log has the rest of the block.
func checkpointIfFull(log *wal.Reader, state *index.State) error {
	if state.Backlog() < index.BacklogFull {
		return nil
	}
	return state.Checkpoint(log.End())
}

// explain adds the remedy for a log whose bytes are sound and whose records are not.
func explain(err error) error {
	if errors.Is(err, index.ErrMisfit) || errors.Is(err, record.ErrMalformed) {
		return fmt.Errorf("%w: %w; keep a copy of the data directory as it is, and restore a backup from before that record", wal.ErrDamaged, err)
	}
	return err
}

// meter reports the progress through the records after from, up to to.
type meter struct {
	report   func(done, total uint64)
	from, to uint64
	reported uint64
}

func (m *meter) reached(record uint64) {
	done, total := max(min(record, m.to), m.from)-m.from, m.to-m.from
	if m.report != nil && done > m.reported && (done == total || done-m.reported >= progressStep) {
		m.reported = done
		m.report(done, total)
	}
}
