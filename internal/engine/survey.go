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

// Survey is Read for lists that grow with the topology or the clients. f is called without the lock,
// which the survey takes for a slice at a time.
func (e *Engine) Survey(ctx context.Context, f func(*broker.Survey)) error {
	if e.Follows() {
		if err := e.catchUp(ctx); err != nil {
			return err
		}
		return e.PeekSurvey(ctx, f)
	}
	if err := e.PeekSurvey(ctx, f); err != nil {
		return err
	}
	return e.Look(ctx, func(*broker.Broker) {})
}

// PeekSurvey is Survey without the wait: what it sees may not be committed yet.
func (e *Engine) PeekSurvey(ctx context.Context, f func(*broker.Survey)) error {
	s := e.broker.Survey(surveyLock{e, ctx})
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

// A surveyLock makes surveys queue among themselves, so that a step waits for one slice however many there are.
type surveyLock struct {
	e   *Engine
	ctx context.Context
}

func (l surveyLock) Lock() error {
	l.e.surveying.Lock()
	l.e.mu.Lock()
	// A step that has failed may have left the broker half changed.
	err := cmp.Or(context.Cause(l.e.working), context.Cause(l.ctx))
	if err != nil {
		l.Unlock()
	}
	return err
}

func (l surveyLock) Unlock() {
	l.e.mu.Unlock()
	l.e.surveying.Unlock()
}
