package engine

import "github.com/spoormq/spoor/internal/resource/memory"

// Memory returns the process's budget.
func (n *Node) Memory() *memory.Budget { return n.memory }

// trackMemory reports the broker's use of the budget, in place of an earlier node's.
func (n *Node) trackMemory() {
	n.server.TrackMemory()
	for _, p := range []memory.Part{memory.Topology, memory.Consumers, memory.Connections, memory.Transactions} {
		n.memory.Track(p, func() int {
			n.mu.Lock()
			defer n.mu.Unlock()
			if n.broker == nil {
				return 0
			}
			return n.broker.MemoryUsed(p)
		})
	}
}
