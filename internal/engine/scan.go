package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// Scan is Read for lists that grow with the topology or the clients. f is called without the lock,
// which the scan takes for a slice at a time.
func (e *Engine) Scan(ctx context.Context, f func(*broker.Scan)) error {
	if e.Follows() {
		if err := e.catchUp(ctx); err != nil {
			return err
		}
		return e.PeekScan(ctx, f)
	}
	if err := e.PeekScan(ctx, f); err != nil {
		return err
	}
	return e.Read(ctx, func(*broker.Broker) {})
}

// PeekScan is Scan without the wait: what it sees may not be committed yet.
func (e *Engine) PeekScan(ctx context.Context, f func(*broker.Scan)) error {
	s := e.broker.Scan(scanLock{e, ctx})
	damage := e.failState(index.Guard(func() { f(s) }))
	return errors.Join(damage, s.Err())
}

// disconnectSlice is how many connections one step closes.
const disconnectSlice = 32

// Disconnect closes the given connections, if they are still open.
func (e *Engine) Disconnect(ctx context.Context, clients []broker.ConnectionInfo, text string, by record.Actor) error {
	for some := range slices.Chunk(clients, disconnectSlice) {
		err := e.Do(ctx, func(b *broker.Broker) error {
			for i := range some {
				if err := b.Disconnect(some[i].Number, text, by); err != nil && !errors.Is(err, broker.ErrNotFound) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// A scanLock makes scans queue among themselves, so that a step waits for one slice however many there are.
type scanLock struct {
	e   *Engine
	ctx context.Context
}

func (l scanLock) Lock() error {
	l.e.scanning.Lock()
	l.e.mu.Lock()
	// A step that has failed may have left the broker half changed.
	err := cmp.Or(context.Cause(l.e.working), context.Cause(l.ctx))
	if err != nil {
		l.Unlock()
	}
	return err
}

func (l scanLock) Unlock() {
	l.e.mu.Unlock()
	l.e.scanning.Unlock()
}
