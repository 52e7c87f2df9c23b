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
type Manual struct{ c *Cluster }

// NewManual takes Peers in order, with the node among them. askClock reads another node's clock.
func NewManual(config Config, askClock func(ctx context.Context, address string) (ClockReport, error)) Manual {
	c := &Cluster{config: config, logger: config.Node.Logger, changed: make(chan struct{})}
	c.compareClocksBy(askClock)
	return Manual{c}
}

// Found makes this node the only voter of a new cluster.
func (m Manual) Found(ctx context.Context, id uint64) error { return m.c.found(ctx, id) }

// SendCopy answers a node that asks for a copy.
func (m Manual) SendCopy(ctx context.Context, stream io.Writer) error {
	return m.c.sendCopy(ctx, stream)
}

// TakeCopy puts what SendCopy has sent in the place of this node's log. Without one, the node gets that id.
func (m Manual) TakeCopy(ctx context.Context, id uint64, from string, stream io.Reader) error {
	own, err := inspect(m.c.config.Node.DataDir)
	if err != nil {
		return err
	}
	own.vote.Node = cmp.Or(own.vote.Node, id)
	return m.c.takeCopy(ctx, from, own, func(read func(io.Reader) error) error { return read(stream) })
}

// TakeTurns follows and leads until ctx ends or something fails. It closes the state.
func (m Manual) TakeTurns(ctx context.Context, r *replica.Replica, log *wal.Replica, state *index.State, serve Serve) error {
	m.c.update(func() { m.c.member = &member{Replica: r, log: log, ctx: context.WithoutCancel(ctx)} })
	return m.c.takeTurns(ctx, m.c.membership(), state, serve)
}
