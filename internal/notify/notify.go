// Package notify has the two ways in which a goroutine that rests goes on: it is told to, or its time is up.
package notify

import (
	"context"
	"time"
)

// Signal wakes whoever waits on c, now or next. c has room for one, and Signal never blocks.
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
