package cluster

import (
	"cmp"
	"context"
	"io"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/wal"
)

// Manual is a node without a port, for the simulation, which carries its messages and copies, and drives its replica.
type Manual struct{ *Cluster }

// NewManual needs config.Peers sorted, with this node among them. fetchClock reads another node's clock.
func NewManual(config Config, fetchClock func(ctx context.Context, address string) (ClockReport, error)) Manual {
	c := newCluster(config)
	c.clocks.fetch = fetchClock
	return Manual{c}
}

// TakeCopy replaces this node's log with what SendCopy wrote. A node that had no log gets the given id.
func (m Manual) TakeCopy(ctx context.Context, id uint64, from string, stream io.Reader) error {
	own, err := inspectLog(m.dataDir)
	if err != nil {
		return err
	}
	own.vote.Node = cmp.Or(own.vote.Node, id)
	return m.takeCopy(ctx, from, own, func(read func(io.Reader) error) error { return read(stream) })
}

// Load gives the node its replica and log, and the engine its state.
func (m Manual) Load(r *replica.Replica, log *wal.Replica, state *index.State) {
	m.update(func() { m.member = &member{Replica: r, log: log, ctx: context.Background()} })
	m.engine.Load(log.Store, state)
}

// NextRole is the Cluster's, but leaves the replica and the log to the caller.
func (m Manual) NextRole(ctx context.Context) (*RoleRun, error) { return m.switchRole(ctx) }
