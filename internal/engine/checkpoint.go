package engine

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// checkpointEvery is how long a quiet broker's index may stay behind the log. A busy broker takes a
// checkpoint whenever the index says that one is due.
const checkpointEvery = 5 * time.Second

func (e *Engine) takeCheckpoints(ctx context.Context) error {
	ticker := time.NewTicker(checkpointEvery)
	defer ticker.Stop()
	for {
		select {
		case <-e.checkpointDue:
			// The signal may be older than the last checkpoint.
			e.mu.Lock()
			due := e.state.CheckpointDue()
			e.mu.Unlock()
			if !due {
				continue
			}
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		if err := e.checkpoint(true); err != nil {
			return err
		}
		ticker.Reset(checkpointEvery)
	}
}

// checkpoint brings Pebble up to the present record. The engine is locked only for a slice at a time, as the changes
// are copied out and their pages freed. A checkpoint that has begun must finish, so only a failure interrupts it.
func (e *Engine) checkpoint(flush bool) error {
	e.checkpointing.Lock()
	defer e.checkpointing.Unlock()

	var c *index.Checkpoint
	e.mu.Lock()
	// After a failed step, the state may have records that the log never got.
	failure := e.Err()
	if failure == nil && (e.state.RecordsSinceCheckpoint() > 0 || e.state.CheckpointDue()) {
		c = e.state.Freeze()
	}
	e.mu.Unlock()
	if failure != nil {
		return failure
	}
	if c != nil {
		e.inSlices(c.Copy)
		witness, err := e.witness(c.Record())
		if err == nil {
			err = c.Commit(witness)
		}
		if err != nil {
			e.fail(err)
			return err
		}
		e.inSlices(c.Release)
	}
	if flush {
		return e.state.Flush()
	}
	return nil
}

// inSlices calls slice under the lock until it reports that there is no more to do.
func (e *Engine) inSlices(slice func() (more bool)) {
	for more := true; more; runtime.Gosched() {
		e.mu.Lock()
		more = slice()
		e.pagesChanged()
		e.mu.Unlock()
	}
}

// witness waits for a committed block that ends at or after record n.
func (e *Engine) witness(n record.Number) (wal.Position, error) {
	if e.Follows() {
		return e.store.Reader().End(), nil
	}
	return e.log.Commit(e.working, uint64(n))
}

// ReadOnlyState returns the committed state at this moment, which the caller must close before the
// engine's role ends. Reading it does not delay the broker.
func (e *Engine) ReadOnlyState(ctx context.Context) (*index.State, error) {
	if e.Follows() {
		// No other checkpoint may come between the fold and this one, since it could be in the middle of a command.
		e.folding.Lock()
		defer e.folding.Unlock()
		if err := e.fold(ctx); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(ctx.Err(), e.checkpoint(false)); err != nil {
		return nil, err
	}
	return e.state.ReadOnlyState()
}
