package engine

import (
	"context"
	"time"
)

// maxSleep bounds how long an idle broker takes to notice that the wall clock has been set.
const maxSleep = time.Second

// runTimers gives the broker a step whenever something has fallen due.
func (e *Engine) runTimers(ctx context.Context) error {
	for {
		e.mu.Lock()
		e.nextTimer = e.broker.NextAlarm()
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
