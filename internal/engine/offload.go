package engine

import (
	"context"

	"github.com/spoormq/spoor/internal/notify"
)

// doOffloaded does the work that the broker's tasks need done outside the lock.
func (e *Engine) doOffloaded(ctx context.Context) error {
	for {
		select {
		case <-e.offloaded:
		case <-ctx.Done():
			return nil
		}
		e.mu.Lock()
		work := e.broker.TakeOffloaded()
		if e.broker.HasOffloaded() {
			notify.Signal(e.offloaded)
		}
		e.mu.Unlock()
		if work == nil {
			continue
		}
		work.Work()
		if _, err := e.step(func() { e.broker.FinishOffloaded(work) }); err != nil {
			return err
		}
	}
}
