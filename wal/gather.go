package wal

import (
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

const (
	// minGathered is the fewest waiters that are worth waiting for.
	minGathered = 4
	// A block waits for gatherPerWaiter for each waiter and for half of what the last commit took, but at most for maxGather.
	gatherPerWaiter = 50 * time.Microsecond
	maxGather       = 3 * time.Millisecond
	// It does not wait for the last of every stragglerShare waiters.
	stragglerShare = 16
)

// gathering keeps the open block open for the waiters that the last commit released: clients that send one message at a time, and
// the next as soon as that is confirmed. Left alone, they split into groups that take turns, so each waits for two or three syncs,
// and every block's fixed costs are shared by few messages.
type gathering struct {
	// missing counts the waiters that have yet to return. Their last messages are the records in (after, upTo].
	missing     int
	after, upTo uint64
	// began is zero if the open block has had no wait.
	began, until time.Time
	trial        gatherTrial
}

// release notes that a block with the records in (after, upTo] has been committed. In a cluster, that can happen twice in one wait.
func (w *gathering) release(b inFlightBlock, after, upTo uint64, now time.Time) {
	if w.trial.committed(b, now); !w.trial.on || b.waiters < minGathered {
		return
	}
	if w.began.IsZero() {
		w.after, w.began = after, now
	}
	w.missing, w.upTo = w.missing+b.waiters-b.waiters/stragglerShare, upTo
	w.until = w.began.Add(min(now.Sub(w.began)+time.Duration(w.missing)*gatherPerWaiter+now.Sub(b.sealedAt)/2, maxGather))
}

// arrive notes a waiter whose message before this one was the record previous.
func (w *gathering) arrive(previous uint64) {
	if w.missing > 0 && w.after < previous && previous <= w.upTo {
		w.missing--
	}
}

// end is called when the open block is sealed.
func (w *gathering) end(now time.Time) {
	if w.missing > 0 && !now.Before(w.until) {
		w.trial.run.timeouts++
	}
	w.missing, w.began = 0, time.Time{}
}

// RequestSharedCommit is RequestCommit for a client that has just appended one message or transaction, and has no other in the open
// block. previous is the last record of the one before. The block may wait for other such clients, until there is a request of
// another kind.
func (g *Group) RequestSharedCommit(previous uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.count == 0 {
		// The message has been sealed since it was appended.
		return
	}
	g.gathering.arrive(previous)
	if g.open.waiters++; g.gathering.missing == 0 || g.open.waiters == 1 {
		notify.Signal(g.work)
	}
}
