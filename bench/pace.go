package bench

import (
	"context"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

// timerSlack covers the runtime's timers, which wake an idle process up to a
// millisecond late: more than the whole latency of a fast broker.
const timerSlack = 2 * time.Millisecond

// sleepUntil returns at t, or earlier if ctx ends.
func sleepUntil(ctx context.Context, t time.Time) {
	if d := time.Until(t) - timerSlack; d > 0 && notify.Sleep(ctx, d) != nil {
		return
	}
	for d := time.Until(t); d > 0; d = time.Until(t) {
		preciseSleep(d)
	}
}
