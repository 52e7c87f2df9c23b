package engine

import (
	"github.com/spoormq/spoor/internal/broker"
)

// With Config.Manual, a simulation does the background workers' jobs itself, so that its seed decides
// when they happen. It runs the broker's timers through Step, and calls Supply.

// Step takes one step, and waits for nothing.
func (e *Engine) Step(f func(*broker.Broker)) error {
	_, err := e.step(func() { f(e.broker) })
	return err
}

// Hurry has the open block committed without lingering.
func (e *Engine) Hurry() { e.log.RequestCommit() }

// Checkpoint takes and flushes a checkpoint now.
func (e *Engine) Checkpoint() error { return e.checkpoint(true) }
