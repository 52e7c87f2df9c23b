package engine

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
)

// With Config.Manual, a simulation does the chores itself, so that its seed
// decides when they happen. It rings the alarms through Step.

// Step takes one step, and waits for nothing.
func (e *Engine) Step(f func(*broker.Broker)) error {
	_, err := e.step(func() { f(e.broker) })
	return err
}

// Supply gives the broker one round of the payloads that it wants.
func (e *Engine) Supply() (unread, err error) { return e.supplyOnce() }

// Hurry has the open block committed without lingering.
func (e *Engine) Hurry() { e.log.Hurry() }

// Checkpoint takes and flushes a checkpoint now.
func (e *Engine) Checkpoint() error { return e.checkpoint(true) }

// Peek calls f between two steps. What it sees may not be committed yet.
func (e *Engine) Peek(f func(*broker.Broker, *index.State)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f(e.broker, e.state)
}

// PeekState is Peek without the broker.
func (e *Engine) PeekState(f func(*index.State)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f(e.state)
}
