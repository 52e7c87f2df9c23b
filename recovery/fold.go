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

var errStopScan = errors.New("the scan has reached its last record")

// fold reads the records after the state's own from the log, up to record to, and applies each to the state. Checkpoints on
// the way bound its memory, and let an interrupted rebuild continue where it stopped.
func fold(ctx context.Context, log *wal.Reader, state *index.State, to uint64, progress func(done, total uint64)) error {
	meter := progressMeter{report: progress, from: uint64(state.Record()), to: to}
	if meter.from >= to {
		return nil
	}
	err := log.ScanBlocks(ctx, meter.from+1, func(r wal.Record) error {
		if r.Number > to {
			return errStopScan
		}
		if err := state.Fold(r); err != nil {
			return err
		}
		return checkpointIfFull(log, state)
	}, func(at wal.Position) error {
		meter.reached(at.Record)
		if state.CheckpointDue() {
			return state.Checkpoint(at)
		}
		return nil
	})
	if errors.Is(err, errStopScan) {
		meter.reached(to)
		return nil
	}
	return err
}

// checkpointIfFull bounds memory in the middle of a block, which may change any number of pages. A fold can resume from such
// a checkpoint too, since the log has the rest of the block.
func checkpointIfFull(log *wal.Reader, state *index.State) error {
	if state.CheckpointLag() < index.CheckpointLagFull {
		return nil
	}
	return state.Checkpoint(log.End())
}

// withRemedy adds advice to the error for a log whose checksums pass but whose records are invalid.
func withRemedy(err error) error {
	if errors.Is(err, index.ErrMisfit) || errors.Is(err, record.ErrMalformed) {
		return fmt.Errorf("%w: %w; keep a copy of the data directory as it is, and restore a backup from before that record", wal.ErrDamaged, err)
	}
	return err
}

// progressMeter reports progress through the records after from, up to record to.
type progressMeter struct {
	report   func(done, total uint64)
	from, to uint64
	reported uint64
}

func (m *progressMeter) reached(record uint64) {
	done, total := max(min(record, m.to), m.from)-m.from, m.to-m.from
	if m.report != nil && done > m.reported && (done == total || done-m.reported >= progressStep) {
		m.reported = done
		m.report(done, total)
	}
}
