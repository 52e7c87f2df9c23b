package engine

import (
	"cmp"
	"context"

	"github.com/spoormq/spoor/internal/record"
)

// run runs f as a task of the broker, which may take many steps, and returns the last record at its
// end. It takes no context, since f may use the caller's variables until it ends.
func (e *Engine) run(f func()) (record.Number, error) {
	var done <-chan struct{}
	last, err := e.step(func() { done = e.broker.Run(f) })
	if err != nil || done == nil {
		return last, err
	}
	err = e.awaitTask(e.working, done)
	// Even after a failure, the step that is running f must be over.
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state.Record(), cmp.Or(err, e.Err())
}

// awaitTask waits until done is closed. runTimers runs the slices of all tasks, so however many there
// are, other clients compete with one goroutine for the lock.
func (e *Engine) awaitTask(ctx context.Context, done <-chan struct{}) error {
	for e.config.Manual && !isClosed(done) {
		// Another caller may have finished the task meanwhile, and the task may have stopped the broker.
		if err := e.runDueManually(ctx); err != nil && !isClosed(done) {
			return err
		}
	}
	return e.await(ctx, done)
}

// await waits until done is closed, ctx ends or the role fails.
func (e *Engine) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-e.working.Done():
		return e.Err()
	}
}

// runDueManually replaces runTimers in a simulation. Each slice gets a block of its own, so that a crash can fall between any two.
func (e *Engine) runDueManually(ctx context.Context) error {
	last, err := e.step(func() {})
	if err == nil {
		_, err = e.log.Commit(ctx, uint64(last))
	}
	if err == nil {
		_, err = e.step(e.broker.RunTimers)
	}
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
