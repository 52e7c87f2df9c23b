package cluster

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/internal/cluster/replica"
)

// leaderWait is how long a client waits for a leader before it is told that there is none.
const leaderWait = 4 * time.Second

// A leaderTerm is one leader's term, as this node sees it.
type leaderTerm struct {
	leader string
	term   uint64
	// ctx ends with the term. A leader that has only gone silent gets a grace period, in which it may tell its clients why.
	ctx    context.Context
	end    context.CancelFunc
	silent *time.Timer
}

// leaderTracker knows which leader this node's clients and requests go to.
type leaderTracker struct {
	// changes counts the terms after the first.
	changes atomic.Uint64

	mu     sync.Mutex
	latest *leaderTerm
}

// observe takes each change of the replica's status. A term's context ends with ctx at the latest.
func (t *leaderTracker) observe(ctx context.Context, m *member, status replica.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch last := t.latest; {
	case status.Leader == 0:
		if last != nil && last.silent == nil {
			last.silent = time.AfterFunc(peerTimeout, last.end)
		}
	case last != nil && last.term == status.Term && (last.silent == nil || last.silent.Stop()):
		last.silent = nil
	default:
		if last != nil {
			last.end()
		}
		if last != nil && last.term != status.Term {
			t.changes.Add(1)
		}
		t.latest = &leaderTerm{leader: m.leaderOf(status), term: status.Term}
		t.latest.ctx, t.latest.end = context.WithCancel(ctx)
	}
}

// last returns the latest term that had a leader, or nil, and whether that leader is still heard.
func (t *leaderTracker) last() (_ *leaderTerm, heard bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest, t.latest != nil && t.latest.silent == nil
}

// remoteLeader returns the term of a leader that is heard and is another node, or nil.
func (c *Cluster) remoteLeader() *leaderTerm {
	if t, heard := c.leaders.last(); heard && t.leader != c.config.Address {
		return t
	}
	return nil
}

// toLeader calls here if this node leads, or there if another does, until one reports true. It fails if that takes too long.
func (c *Cluster) toLeader(ctx context.Context, here func(*RoleRun) bool, there func(*leaderTerm) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	for ctx.Err() == nil {
		changed := c.changed.Next()
		if r := c.leading(); r != nil && here(r) {
			return true
		}
		if t := c.remoteLeader(); t != nil && there(t) {
			return true
		}
		select {
		case <-changed:
		case <-time.After(retryEvery):
		case <-ctx.Done():
		}
	}
	return false
}

// whyUnavailable says why toLeader has failed.
func (c *Cluster) whyUnavailable() string {
	return cmp.Or(c.UnavailableReason(), "the cluster's leader is not serving yet")
}
