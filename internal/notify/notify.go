// Package notify wakes goroutines: one with [Signal], any number with a [Broadcast], or after a delay with [Sleep].
package notify

import (
	"context"
	"time"
)

// Signal wakes the goroutine that receives from c, now or at its next receive. c must have capacity 1. Signal never blocks.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep returns nil after d, or the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
