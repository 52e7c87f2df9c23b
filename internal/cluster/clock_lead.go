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

// A node whose clock is far off stands for election and votes like any other, since it may have
// the longest log. It then passes the lead on. If nobody takes that, it leads by the cluster's time.

const (
	// After a handover that nobody took, the next waits for leastYieldPause, and then twice as long each time.
	leastYieldPause = 10 * time.Second
	mostYieldPause  = 10 * time.Minute
	// vetoTimeouts is for how many of the cluster's timeouts an older version with a wrong clock gets no vote.
	vetoTimeouts = 4
)

// yielding keeps clocks from leaving a cluster without a leader.
type yielding struct {
	mu sync.Mutex
	// The last handover for the sake of the clock began at triedAt, and no other may for pause.
	triedAt time.Time
	pause   time.Duration
	// Votes have been withheld from vetoBegan to vetoedAt.
	vetoBegan, vetoedAt time.Time
}

// try reports whether a handover may begin now, and takes it to fail.
func (y *yielding) try() bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	if time.Since(y.triedAt) < y.pause {
		return false
	}
	y.triedAt, y.pause = time.Now(), min(max(2*y.pause, leastYieldPause), mostYieldPause)
	return true
}

func (y *yielding) succeeded() {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.pause = 0
}

// veto reports whether a vote may be withheld, which it may for so long in one election.
func (y *yielding) veto(patience time.Duration) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	if time.Since(y.vetoedAt) > patience {
		y.vetoBegan = time.Now()
	}
	y.vetoedAt = time.Now()
	return time.Since(y.vetoBegan) < patience
}

// withholdsVote keeps a version that would lead by its own wrong clock from winning, while another node may.
func (c *Cluster) withholdsVote(from string, m *pb.Message) bool {
	if m.GetType() != pb.MsgPreVote && m.GetType() != pb.MsgVote {
		return false
	}
	s := c.clocks.standings()[from]
	return s.unaware && s.farOff() && c.yielding.veto(vetoTimeouts*c.timeout())
}

func (c *Cluster) timeout() time.Duration { return max(c.config.Timeout, replica.DefaultTimeout) }

// heirWithRightClock returns, on the leader, the voter that has most of the log among those that keep up and would lead.
func (c *Cluster) heirWithRightClock(m *member) (heir record.Member) {
	view, _ := m.View()
	standings, synced := c.clocks.standings(), m.Synced()
	for _, v := range view.Members.Voters() {
		if s := standings[v.Address]; s.answers && !s.farOff() && !s.FarOff && synced[v.ID] > synced[heir.ID] {
			heir = v
		}
	}
	return heir
}

// heirForClock returns the node to hand over to now because this one's clock is far off, or 0.
func (c *Cluster) heirForClock(m *member) uint64 {
	own := c.clocks.standings()[c.config.Address]
	if !own.farOff() {
		return 0
	}
	heir := c.heirWithRightClock(m)
	if heir.ID == 0 || !c.yielding.try() {
		return 0
	}
	c.logger.Warn("this node hands the lead over, as "+own.problem(), "to", heir.Address)
	return heir.ID
}

// passOnLead reports whether a node that has won an election has asked another to lead in its place.
func (c *Cluster) passOnLead(ctx context.Context, m *member) bool {
	view, _ := m.View()
	if c.clocks.ownError() != 0 || !c.clocks.knowsAll(view.Members) {
		c.clocks.compare(ctx, view.Members)
	}
	heir := c.heirForClock(m)
	if heir != 0 {
		c.handOver(m, heir, view.Term)
	}
	return heir != 0
}

// handOver asks a node to lead after a term, or with 0 the fittest, and waits for the outcome.
func (c *Cluster) handOver(m *member, to, term uint64) {
	if to == 0 {
		to = c.heirWithRightClock(m).ID
	}
	if !m.HandOver(to) {
		return
	}
	patience, cancel := context.WithTimeout(m.ctx, 2*c.timeout())
	defer cancel()
	m.await(patience, func(v replica.View) bool { return v.Term != term && v.Leader != 0 || v.CanLead })
	if view, _ := m.View(); view.Leader != 0 && view.Leader != m.ID() {
		c.yielding.succeeded()
	}
}

// watchClocks compares clocks until the spell ends, and ends that of a leader whose clock is far off.
func (c *Cluster) watchClocks(r *RoleRun) {
	for told := false; ; {
		c.noteLastEvent()
		view, _ := c.membership().View()
		if c.clocks.compare(r.ctx, view.Members); r.ctx.Err() != nil {
			return
		}
		own := c.clocks.standings()[c.config.Address]
		if own.farOff() && !told {
			c.logger.Warn("this node leads only if no other can, as " + own.problem() + "; set its clock")
		}
		if told = own.farOff(); r.term != 0 {
			if heir := c.heirForClock(c.membership()); heir != 0 {
				r.cancel(handOver{heir})
			}
		}
		if notify.Sleep(r.ctx, compareEvery) != nil {
			return
		}
	}
}

func (c *Cluster) noteLastEvent() {
	var at time.Time
	c.engine.PeekState(func(state *index.State) { at = state.ClockPeriods().Wall(state.Time()) })
	c.clocks.noteLastEvent(at)
}
