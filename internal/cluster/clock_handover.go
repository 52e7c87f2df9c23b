package cluster

import (
	"context"
	"sync"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

// A node whose clock is far off campaigns and votes like any other, since it may have the longest log.
// If it wins, it hands leadership over. If no other node takes over, it leads by the cluster's time.

const (
	// After a failed handover, the next waits for minHandOverPause, and then twice as long each time.
	minHandOverPause = 10 * time.Second
	maxHandOverPause = 10 * time.Minute
	// vetoTimeouts is how long, in cluster timeouts, a node with an older version and a wrong clock gets no vote.
	vetoTimeouts = 4
)

// clockBackoff limits the handovers and withheld votes that clocks cause, so that they never leave a cluster without a leader.
type clockBackoff struct {
	mu sync.Mutex
	// The last handover began at triedAt, and the next must wait for pause.
	triedAt time.Time
	pause   time.Duration
	// Votes have been withheld from vetoBegan to vetoedAt.
	vetoBegan, vetoedAt time.Time
}

// try reports whether a handover may begin now. It assumes failure until succeeded is called.
func (b *clockBackoff) try() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.triedAt) < b.pause {
		return false
	}
	b.triedAt, b.pause = time.Now(), min(max(2*b.pause, minHandOverPause), maxHandOverPause)
	return true
}

func (b *clockBackoff) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pause = 0
}

// veto reports whether a vote may be withheld. In one election, that is allowed only for the given time.
func (b *clockBackoff) veto(timeout time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.vetoedAt) > timeout {
		b.vetoBegan = time.Now()
	}
	b.vetoedAt = time.Now()
	return time.Since(b.vetoBegan) < timeout
}

// withholdsVote keeps a node with an older version, which would lead by its own wrong clock, from winning while another node can.
func (c *Cluster) withholdsVote(from string, m *pb.Message) bool {
	if m.GetType() != pb.MsgPreVote && m.GetType() != pb.MsgVote {
		return false
	}
	s := c.clocks.statuses()[from]
	return s.legacy && s.farOff() && c.clockBackoff.veto(vetoTimeouts*c.timeout())
}

func (c *Cluster) timeout() time.Duration { return max(c.config.Timeout, replica.DefaultTimeout) }

// successorWithGoodClock returns, on the leader, the voter with the longest log among those that keep up and have a good clock.
func (c *Cluster) successorWithGoodClock(m *member) (successor record.Member) {
	statuses, synced := c.clocks.statuses(), m.Synced()
	for _, v := range m.Status().Members.Voters() {
		if s := statuses[v.Address]; s.fresh && !s.farOff() && !s.FarOff && synced[v.ID] > synced[successor.ID] {
			successor = v
		}
	}
	return successor
}

// successorForClock returns the node to hand over to now because this node's clock is far off, or 0.
func (c *Cluster) successorForClock(m *member) uint64 {
	own := c.clocks.statuses()[c.config.Address]
	if !own.farOff() {
		return 0
	}
	successor := c.successorWithGoodClock(m)
	if successor.ID == 0 || !c.clockBackoff.try() {
		return 0
	}
	c.logger.Warn("this node hands the lead over, as "+own.problem(), "to", successor.Address)
	return successor.ID
}

// declineLeadership is called after winning an election. It reports whether it has asked another node to lead instead.
func (c *Cluster) declineLeadership(ctx context.Context, m *member) bool {
	status := m.Status()
	if c.clocks.ownError() != 0 || !c.clocks.knowsAll(status.Members) {
		c.clocks.compare(ctx, status.Members)
	}
	successor := c.successorForClock(m)
	if successor != 0 {
		c.handOver(m, successor, status.Term)
	}
	return successor != 0
}

// handOver asks a node to lead after the given term, or with 0 the best successor, and waits for the outcome.
func (c *Cluster) handOver(m *member, to, term uint64) {
	if to == 0 {
		to = c.successorWithGoodClock(m).ID
	}
	if !m.HandOver(to) {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, 2*c.timeout())
	defer cancel()
	status := m.Await(ctx, func(s replica.Status) bool { return s.Term != term && s.Leader != 0 || s.CanLead })
	if status.Leader != 0 && status.Leader != m.ID() {
		c.clockBackoff.succeeded()
	}
}

// watchClocks compares clocks until the role ends. It ends a leader's role if this node's clock is far off.
func (c *Cluster) watchClocks(r *RoleRun) {
	for warned := false; ; {
		c.engine.PeekState(func(state *index.State) { c.clocks.setLastEvent(state.ClockPeriods().Wall(state.Time())) })
		if c.clocks.compare(r.ctx, c.currentMember().Status().Members); r.ctx.Err() != nil {
			return
		}
		own := c.clocks.statuses()[c.config.Address]
		if own.farOff() && !warned {
			c.logger.Warn("this node leads only if no other can, as " + own.problem() + "; set its clock")
		}
		if warned = own.farOff(); r.term != 0 {
			if successor := c.successorForClock(c.currentMember()); successor != 0 {
				r.cancel(handOver{successor})
			}
		}
		if notify.Sleep(r.ctx, compareEvery) != nil {
			return
		}
	}
}
