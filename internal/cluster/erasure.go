package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

// erasePatience is how long a node that answers is given to erase.
const erasePatience = 30 * time.Second

// NoteErased sets what this node tells the others as [Report.Erased].
func (c *Cluster) NoteErased(record uint64) {
	if m := c.membership(); m != nil {
		m.erased.Store(record)
	}
}

// AwaitErasures waits until each member has carried out the erasures that are in the
// log now, and returns those that have not. It does not wait for one that is unreachable.
func (c *Cluster) AwaitErasures(ctx context.Context) []string {
	own := c.Report()
	pending := addressesOf(slices.DeleteFunc(slices.Clone(own.Members), func(m record.Member) bool { return m.ID == 0 }))
	for deadline := time.Now().Add(erasePatience); ; {
		answers, working := c.survey(ctx, pending, answerTime), false
		pending = nil
		for _, a := range answers {
			if a.err != nil || a.Log != own.Log || a.Erased < own.Record {
				pending, working = append(pending, a.address), working || a.err == nil
			}
		}
		if !working || time.Now().After(deadline) || notify.Sleep(ctx, retryEvery/2) != nil {
			return pending
		}
	}
}
