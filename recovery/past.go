package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Past is the state after some record. Close removes any temporary index.
type Past struct {
	*index.State
	log *wal.Reader
}

// StateAt returns the state after record n, folded from the nearest undamaged snapshot, or else from the first record. The
// log may be a running broker's. Nothing in the data directory changes: a fold that does not fit in memory uses an index
// under [os.TempDir]. progress may be nil. If n is before the retained history, the error matches [wal.ErrNotKept].
func StateAt(ctx context.Context, log *wal.Reader, n uint64, progress func(done, total uint64)) (*Past, error) {
	if end := log.End().Record; n > end {
		return nil, fmt.Errorf("record %d is %w, which ends at record %d", n, wal.ErrNotFound, end)
	}
	state, _, err := nearestSnapshot(log, n)
	if state == nil && err == nil {
		state, err = index.OpenTemporary()
	}
	if err != nil {
		return nil, err
	}
	if err := fold(ctx, log, state, n, progress); err != nil {
		return nil, errors.Join(withRemedy(err), state.Close())
	}
	return &Past{state, log}, nil
}

// Apply applies a record to the state, and takes a checkpoint if memory is full.
func (p *Past) Apply(n record.Number, t record.Time, r record.Record) error {
	if err := p.State.Apply(n, t, r); err != nil {
		return err
	}
	return checkpointIfFull(p.log, p.State)
}

// Advance applies the following records, up to record n.
func (p *Past) Advance(ctx context.Context, n uint64) error {
	return fold(ctx, p.log, p.State, n, nil)
}

// CheckpointAt is StateAt for a record that ends a command and has no snapshot. The result can be written as a snapshot.
func CheckpointAt(ctx context.Context, log *wal.Reader, n uint64) (*Past, error) {
	var end wal.Position
	err := log.ScanBlocks(ctx, n, func(wal.Record) error { return nil }, func(at wal.Position) error {
		end = at
		return errStopScan
	})
	if !errors.Is(err, errStopScan) {
		return nil, cmp.Or(err, fmt.Errorf("record %d is %w", n, wal.ErrNotFound))
	}
	p, err := StateAt(ctx, log, n, nil)
	if err != nil {
		return nil, err
	}
	if err := p.Checkpoint(end); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}
