package engine

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// foldEvery lets a follower's blocks accumulate, since each round begins with a search of the log.
const foldEvery = 20 * time.Millisecond

// tailLog is a follower's background worker: it folds blocks as they are committed.
func (e *Engine) tailLog(ctx context.Context) error {
	for log := e.store.Reader(); ; {
		next := log.End().Record + 1
		if err := e.catchUp(ctx); err != nil {
			return err
		}
		if err := log.Wait(ctx, next); err != nil {
			return err
		}
		_ = notify.Sleep(ctx, foldEvery)
	}
}

// catchUp folds all that is committed now.
func (e *Engine) catchUp(ctx context.Context) error {
	e.folding.Lock()
	defer e.folding.Unlock()
	return e.fold(ctx)
}

var errInterrupted = errors.New("the fold was interrupted")

// fold is catchUp for a caller that holds e.folding. It locks the engine for a block at a time, and not while it reads
// the log. It returns only between blocks, but takes a checkpoint inside a block that changes more than fits into memory.
func (e *Engine) fold(ctx context.Context) error {
	ctx = throttle.Without(ctx)
	e.mu.Lock()
	from := uint64(e.state.Record()) + 1
	e.mu.Unlock()
	if err := e.Err(); err != nil {
		return err
	}
	locked := false
	unlock := func() {
		if locked {
			e.mu.Unlock()
		}
		locked = false
	}
	defer unlock()
	err := e.store.Reader().ScanBlocks(context.Background(), from, func(r wal.Record) error {
		if !locked {
			e.mu.Lock()
			locked = true
		}
		if err := e.state.Fold(r); err != nil || e.state.CheckpointLag() < index.CheckpointLagFull {
			return err
		}
		unlock()
		return e.checkpoint(true)
	}, func(wal.Position) error {
		due := locked && e.state.CheckpointDue()
		if unlock(); ctx.Err() != nil {
			return errInterrupted
		} else if due {
			return e.checkpoint(true)
		}
		return nil
	})
	if errors.Is(err, errInterrupted) {
		return ctx.Err()
	}
	// If a record failed to apply, the lock is still held, so no checkpoint can store that state.
	return e.failState(err)
}
