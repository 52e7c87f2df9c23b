package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

// eraseTimeout is how long a reachable node is given to erase.
const eraseTimeout = 30 * time.Second

// SetErased sets what this node reports as [Report.Erased].
func (c *Cluster) SetErased(upTo uint64) {
	if m := c.currentMember(); m != nil {
		m.erased.Store(upTo)
	}
}

// AwaitErasures waits until each member has carried out the erasures that are in the
// log now, and returns those that have not. It does not wait for one that is unreachable.
func (c *Cluster) AwaitErasures(ctx context.Context) []string {
	own := c.Report()
	pending := addressesOf(slices.DeleteFunc(slices.Clone(own.Members), func(m record.Member) bool { return m.ID == 0 }))
	for deadline := time.Now().Add(eraseTimeout); ; {
		reports, working := c.pollNodes(ctx, pending, peerTimeout), false
		pending = nil
		for _, a := range reports {
			if a.err != nil || a.Log != own.Log || a.Erased < own.Record {
				pending, working = append(pending, a.address), working || a.err == nil
			}
		}
		if !working || time.Now().After(deadline) || notify.Sleep(ctx, retryEvery/2) != nil {
			return pending
		}
	}
}
