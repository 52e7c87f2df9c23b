package engine

import (
	"cmp"
	"context"

	"github.com/spoormq/spoor/internal/record"
)

// run takes f as a task of the broker, which may take many steps, and returns the last record at its end.
// It waits for that end even if ctx has ended, since f may still use the caller's variables.
func (e *Engine) run(f func()) (record.Number, error) {
	var done <-chan struct{}
	last, err := e.step(func() { done = e.broker.Run(f) })
	if err != nil || done == nil {
		return last, err
	}
	err = e.awaitTask(e.working, done)
	// After a failure too, the step that f is in must be over.
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state.Record(), cmp.Or(err, context.Cause(e.working))
}

// awaitTask waits until done is closed. The slices of all tasks are taken by ringAlarms,
// so however many there are, other clients compete with one goroutine for the lock.
func (e *Engine) awaitTask(ctx context.Context, done <-chan struct{}) error {
	for e.config.Manual && !isClosed(done) {
		// Another caller may have ended it meanwhile, and with it the run.
		if err := e.ringByHand(ctx); err != nil && !isClosed(done) {
			return err
		}
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-e.working.Done():
		return context.Cause(e.working)
	}
}

// ringByHand stands in for ringAlarms in a simulation. Each slice gets a block of its own, so that a crash can fall between any two.
func (e *Engine) ringByHand(ctx context.Context) error {
	last, err := e.step(func() {})
	if err == nil {
		_, err = e.log.Commit(ctx, uint64(last))
	}
	if err == nil {
		_, err = e.step(e.broker.Ring)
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
