package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// newestFormat returns the newest format that a node can read. A node that reads only the first leaves the field out.
func (r *Report) newestFormat() uint32 { return max(r.NewestFormat, record.Format1) }

// format returns the log's format, as far as this node has applied the log.
func (c *Cluster) format() (format uint32) {
	c.engine.PeekState(func(state *index.State) { format = state.Format() })
	return format
}

// upgradeFormat moves the log to the newest format, once all members report in one poll that they can read it.
func (c *Cluster) upgradeFormat(r *RoleRun) {
	if c.format() == record.NewestFormat {
		return
	}
	if c.retry(r.ctx, "waiting to upgrade the log's format", func() error { return c.tryUpgrade(r.ctx) }) == nil {
		c.logger.Info("upgraded the log's format, which older versions cannot read", "format", record.NewestFormat)
	}
}

func (c *Cluster) tryUpgrade(ctx context.Context) error {
	members, number := c.loggedMembers()
	for _, a := range c.pollNodes(ctx, addressesOf(members.Nodes), peerTimeout) {
		if a.err != nil {
			return fmt.Errorf("%s does not answer; start it, or run spoor cluster remove", a.address)
		}
		if a.newestFormat() < record.NewestFormat {
			return fmt.Errorf("%s runs the older version %s", a.address, a.Version)
		}
	}
	return c.engine.Do(ctx, func(b *broker.Broker) error {
		if !b.InForce(number) {
			return errors.New("the members have changed")
		}
		b.Upgrade()
		return nil
	})
}
