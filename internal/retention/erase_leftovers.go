package retention

import (
	"context"
)

// Leftovers are payloads behind the horizon that are still on disk: between the messages of a backlog, or in a file that is kept for
// a pin. They differ from node to node, and an erasure cannot list those that the leader's log no longer has. So each erasure ends
// by removing all leftovers, on every node.

// removeLeftovers may fail with errYielded or ErrHeld.
func (m *Manager) removeLeftovers(ctx context.Context) error {
	kept := m.log.Kept()
	if kept.Payloads == 0 {
		return nil
	}
	if s := &m.retention.sweeps; !s.exact {
		s.exactWithin(0)
		if err := m.truncate(ctx, kept, "", true); err != nil {
			return err
		}
	}
	return m.log.RemovePinned()
}

// removePendingLeftovers removes them after a cluster's erasure, once this node has truncated its log as far as the leader.
func (m *Manager) removePendingLeftovers(ctx context.Context) error {
	d := &m.leaderActions
	if !d.leftovers || d.truncation != nil || len(m.Holds()) > 0 {
		return nil
	}
	err := m.removeLeftovers(ctx)
	d.leftovers = err != nil
	return ignore(err, errYielded, ErrHeld)
}
