package cluster

import (
	"context"
	"errors"
	"sync"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
)

// A Spell is the time for which a node leads, or follows. Each has its own
// node.Node, recovered from the log, so nothing uncommitted outlives a term.
type Spell struct {
	*Cluster
	Node *engine.Node
	// Vitals, if set before Open, adds to the node's Report.
	Vitals func() Vitals
	member *member

	// ctx ends when the spell should. A handOver as its cause names the next leader.
	ctx context.Context
	end context.CancelCauseFunc
	// door lets clients in to a leader.
	door  *door
	desks desks
	// changing is full during a change of members.
	changing chan struct{}
}

type handOver struct{ to uint64 }

func (handOver) Error() string { return "the lead is being handed over" }

// takeTurns follows and leads until ctx ends or something fails. It closes the state.
func (c *Cluster) takeTurns(ctx context.Context, m *member, state *index.State, serve Serve) error {
	config := c.config.Node
	for {
		follower := c.newSpell(ctx, m, engine.Follow(m.log.Store, state, config))
		err := follower.run(serve, follower.watchClocks, func() {
			m.await(follower.ctx, func(v replica.View) bool { return v.CanLead })
			follower.end(nil)
		})
		if err == nil && ctx.Err() == nil {
			err = c.lead(ctx, m, serve)
		}
		if view, _ := m.View(); view.Failure != nil {
			return view.Failure
		}
		if err != nil || ctx.Err() != nil {
			return err
		}
		if state, _, err = recovery.Resume(ctx, datadir.At(config.DataDir), m.log.Reader(), config.Recovery()); err != nil {
			return err
		}
	}
}

// lead serves one term, if this node may.
func (c *Cluster) lead(ctx context.Context, m *member, serve Serve) error {
	if c.passOnLead(ctx, m) {
		return nil
	}
	term := m.Lead()
	if term == nil {
		return nil
	}
	n, err := engine.Lead(ctx, m.log.Store, engine.Term{Node: c.config.Address, Number: term.Number, Group: term.Group, Run: term.Run}, c.config.Node)
	var next handOver
	if err == nil {
		s := c.newSpell(ctx, m, n)
		err = s.run(serve, s.promoteLearners, s.upgradeFormat, s.watchClocks)
		next, _ = errors.AsType[handOver](context.Cause(s.ctx))
	}
	if errors.Is(err, engine.ErrDeposed) {
		c.logger.Warn("this node has lost the lead, and has dropped its clients and what was not committed", "term", term.Number)
		return nil
	}
	if err == nil {
		c.handOver(m, next.to, term.Number)
	}
	return err
}

func (c *Cluster) newSpell(ctx context.Context, m *member, n *engine.Node) *Spell {
	s := &Spell{Cluster: c, Node: n, member: m, door: newDoor(), changing: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.desks.open, s.desks.shut = context.WithCancel(context.Background())
	return s
}

// run serves the spell beside its chores, and closes its node.
func (s *Spell) run(serve Serve, chores ...func()) error {
	var running sync.WaitGroup
	for _, chore := range chores {
		running.Go(chore)
	}
	err := serve(s.ctx, s)
	s.end(nil)
	s.Shut()
	running.Wait()
	return errors.Join(err, s.Node.Close())
}

// Open begins to take clients, and requests from other nodes. Call it after Route.
func (s *Spell) Open() {
	if !s.Node.Follows() {
		s.Node.ServeAMQP(s.door, nil)
	}
	s.update(func() { s.spell = s })
}

// Shut takes no more clients, and ends the requests that are under way. It may be called more than once.
func (s *Spell) Shut() {
	s.update(func() { s.spell = nil })
	_ = s.door.Close()
	s.desks.close()
}

// await returns once the view is as wanted, the replica has stopped, or ctx ends.
func (m *member) await(ctx context.Context, wanted func(replica.View) bool) {
	for {
		view, changed := m.View()
		if wanted(view) || view.Failure != nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
