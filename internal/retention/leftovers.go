package retention

import (
	"context"
	"errors"
)

// Leftovers are payloads that retention has passed, and that are still on disk: between the messages of a
// backlog, or in a file that is kept for a pin. They differ from node to node, and an erasure cannot list
// those that the leader's log no longer has. So each erasure ends by removing all of them, on every node.

// removeLeftovers may fail with errGaveWay or ErrHeld.
func (k *Keeper) removeLeftovers(ctx context.Context) error {
	kept := k.log.Kept()
	if kept.Payloads == 0 {
		return nil
	}
	if s := &k.retention.sweeps; !s.exact {
		s.exactWithin(0)
		if err := k.shorten(ctx, kept, "", true); err != nil {
			return err
		}
	}
	return k.log.RemovePinned()
}

// removeLeftoversAsTold does so after a cluster's erasure, once this node has shortened its log as far as the leader.
func (k *Keeper) removeLeftoversAsTold(ctx context.Context) error {
	d := &k.duties
	if !d.leftovers || d.shorten != nil || len(k.Holds()) > 0 {
		return nil
	}
	err := k.removeLeftovers(ctx)
	if d.leftovers = err != nil; errors.Is(err, errGaveWay) {
		return nil
	}
	return ignoreHeld(err)
}
