// Package notify wakes goroutines: one with [Signal], any number with a [Broadcast], or after a delay with [Sleep].
package notify

import (
	"context"
	"sync"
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

// A Broadcast wakes any number of goroutines when some state changes. Unlike a sync.Cond, it can be used
// in a select. The zero value is ready, and it allocates nothing while nobody waits.
type Broadcast struct {
	mu     sync.Mutex
	next   chan struct{} // nil while nobody waits
	closed error
}

// Next returns a channel that the next Notify or Close closes. To miss no change, call it
// before reading the state, or under the lock that guards the state.
func (b *Broadcast) Next() <-chan struct{} {
	next, _ := b.subscribe()
	return next
}

func (b *Broadcast) subscribe() (next <-chan struct{}, closed error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next, b.closed
}

// Notify wakes all waiters. Call it after changing the state.
func (b *Broadcast) Notify() { b.Close(nil) }

// Close wakes all waiters and declares the state final: from now on, WaitUntil
// returns err instead of waiting. The first error stays.
func (b *Broadcast) Close(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed == nil {
		b.closed = err
	}
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// WaitUntil returns nil once done is true, checking it after each Notify. Otherwise it returns ctx's error or Close's.
func (b *Broadcast) WaitUntil(ctx context.Context, done func() bool) error {
	for !done() {
		next, closed := b.subscribe()
		if done() {
			break
		}
		if closed != nil {
			return closed
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
