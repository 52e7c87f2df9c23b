package engine

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
)

// With Config.Manual, a simulation does the chores itself, so that its seed
// decides when they happen. It rings the alarms through Step.

// Step takes one step, and waits for nothing.
func (n *Node) Step(f func(*broker.Broker)) error {
	_, err := n.step(func() { f(n.broker) })
	return err
}

// Supply gives the broker one round of the payloads that it wants.
func (n *Node) Supply() (unread, err error) { return n.supplyOnce() }

// Hurry has the open block committed without lingering.
func (n *Node) Hurry() { n.log.Hurry() }

// Checkpoint takes and flushes a checkpoint now.
func (n *Node) Checkpoint() error { return n.checkpoint(true) }

// Peek calls f between two steps. What it sees may not be committed yet.
func (n *Node) Peek(f func(*broker.Broker, *index.State)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f(n.broker, n.state)
}

// PeekState is Peek without the broker.
func (n *Node) PeekState(f func(*index.State)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f(n.state)
}
