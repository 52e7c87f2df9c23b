package engine

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

// maxSleep bounds how long an idle broker takes to notice that the wall clock has been set.
const maxSleep = time.Second

// startWorkers runs the role's background workers, unless a simulation does their work. An error from one fails the role.
func (e *Engine) startWorkers(workers ...func(context.Context) error) {
	if e.config.Manual {
		return
	}
	var ctx context.Context
	ctx, e.stopWorkers = context.WithCancel(e.working)
	for _, work := range workers {
		e.workers.Go(func() {
			if err := work(ctx); ctx.Err() == nil && !errors.Is(err, errStopped) {
				e.fail(err)
			}
		})
	}
}

// onSignal returns a worker that calls work after each signal, until that fails.
func onSignal(signal <-chan struct{}, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		for err == nil {
			select {
			case <-signal:
				err = work(ctx)
			case <-ctx.Done():
				return nil
			}
		}
		return err
	}
}

// runTimers gives the broker a step whenever something has fallen due.
func (e *Engine) runTimers(ctx context.Context) error {
	for {
		e.mu.Lock()
		e.nextTimer = e.broker.NextTimer()
		now, wasSet := e.readClock(time.Now())
		wait := maxSleep
		if e.nextTimer != 0 {
			wait = min(wait, e.nextTimer.UTC().Sub(now.UTC()))
		}
		e.mu.Unlock()

		if wait <= 0 || wasSet != nil {
			if err := e.waitForRoom(ctx); err != nil {
				return err
			}
			if err := e.runDue(ctx); err != nil {
				return err
			}
			continue
		}
		select {
		case <-time.After(wait):
		case <-e.timerMoved:
		case <-ctx.Done():
			return nil
		}
	}
}

// doOffloaded does the work that the broker's tasks need done outside the lock.
func (e *Engine) doOffloaded(context.Context) error {
	e.mu.Lock()
	work := e.broker.TakeOffloaded()
	if e.broker.HasOffloaded() {
		notify.Signal(e.offloaded)
	}
	e.mu.Unlock()
	if work == nil {
		return nil
	}
	work.Work()
	_, err := e.step(func() { e.broker.FinishOffloaded(work) })
	return err
}
