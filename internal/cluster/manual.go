package cluster

import (
	"cmp"
	"context"
	"io"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/wal"
)

// Manual is a node without a port, for a simulation. That carries its messages
// and its copies, and gives its replica the ticks and the disk.
type Manual struct{ *Cluster }

// NewManual takes Peers in order, with the node among them. askClock reads another node's clock.
func NewManual(config Config, askClock func(ctx context.Context, address string) (ClockReport, error)) Manual {
	c := newCluster(config)
	c.compareClocksBy(askClock)
	return Manual{c}
}

// Found makes this node the only voter of a new cluster.
func (m Manual) Found(ctx context.Context, id uint64) error { return m.found(ctx, id) }

// SendCopy answers a node that asks for a copy.
func (m Manual) SendCopy(ctx context.Context, stream io.Writer) error {
	return m.sendCopy(ctx, stream)
}

// TakeCopy puts what SendCopy has sent in the place of this node's log. Without one, the node gets that id.
func (m Manual) TakeCopy(ctx context.Context, id uint64, from string, stream io.Reader) error {
	own, err := inspect(m.dataDir)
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
