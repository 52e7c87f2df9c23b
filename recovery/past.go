package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/wal"
)

// Past is the state after some record. More records may be folded onto it, in memory.
type Past struct {
	*index.State
	scratch scratch
}

// StateAt returns the state after record n, folded from the nearest snapshot
// that is sound, or else from the start. The log may be a running broker's.
// Nothing in the data directory changes: a fold too long for memory goes into
// an index under [os.TempDir]. progress may be nil. Before the history that is
// kept, the error matches [wal.ErrNotKept].
func StateAt(ctx context.Context, log *wal.Reader, n uint64, progress func(done, total uint64)) (*Past, error) {
	return stateAt(ctx, log, n, progress, 2*maxLagInMemory)
}

// CheckpointAt is StateAt for a record that ends a command and has no snapshot. One can be written of the result.
func CheckpointAt(ctx context.Context, log *wal.Reader, n uint64) (*Past, error) {
	var end wal.Position
	err := log.ScanBlocks(ctx, n, func(wal.Record) error { return nil }, func(at wal.Position) error {
		end = at
		return errFolded
	})
	if !errors.Is(err, errFolded) {
		return nil, cmp.Or(err, fmt.Errorf("record %d is %w", n, wal.ErrNotFound))
	}
	p, err := stateAt(ctx, log, n, nil, 0)
	if err != nil {
		return nil, err
	}
	if err := p.Checkpoint(end); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func stateAt(ctx context.Context, log *wal.Reader, n uint64, progress func(done, total uint64), maxLag uint64) (*Past, error) {
	if end := log.End().Record; n > end {
		return nil, fmt.Errorf("record %d is %w, which ends at record %d", n, wal.ErrNotFound, end)
	}
	p := &Past{}
	state, from, err := nearestSnapshot(log, n)
	if err != nil {
		return nil, err
	}
	writable := state == nil || n-from.Record > maxLag
	if p.State = state; writable {
		if state != nil {
			_ = state.Close() // it was only read
		}
		if p.State, err = p.scratch.open(nil); err != nil {
			return nil, errors.Join(err, p.scratch.remove())
		}
		if state != nil {
			err = p.Restore(from.Path)
		}
	}
	if err == nil {
		err = fold(ctx, log, p.State, n, writable, progress)
	}
	if err != nil {
		return nil, errors.Join(explain(err), p.Close())
	}
	return p, nil
}

// Close releases the state, and removes any temporary index.
func (p *Past) Close() error { return errors.Join(p.State.Close(), p.scratch.remove()) }
