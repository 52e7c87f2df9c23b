package engine

import (
	"slices"

	"github.com/spoormq/spoor/internal/broker"
)

// Unsent visits the effects that are on their way to a socket. The state may
// have let go of a message that one of them has yet to read, as with auto-ack.
// It holds no lock that more than one connection needs while it visits.
func (n *Node) Unsent(visit func([]broker.Effect)) {
	// The gate comes first, since effects move on from there.
	n.gate.mu.Lock()
	queue := slices.Clone(n.gate.queue)
	n.gate.mu.Unlock()
	for _, w := range queue {
		visit(w.effects)
	}
	n.server.Unsent(visit)
	for _, effects := range n.gate.sendings.Range {
		visit(effects.([]broker.Effect))
	}
}

// A Sending has effects that do not pass the gate, such as those of an HTTP request, count as [Node.Unsent].
type Sending struct{ gate *gate }

// NewSending returns a Sending without effects.
func (n *Node) NewSending() *Sending { return &Sending{&n.gate} }

// Set is called within the step that made the effects, which must not change until Done.
func (s *Sending) Set(effects []broker.Effect) { s.gate.sendings.Store(s, effects) }

// Done says that the effects' payloads are no longer needed.
func (s *Sending) Done() { s.gate.sendings.Delete(s) }
