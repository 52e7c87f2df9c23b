package wal

import (
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

const (
	// minGathered is the fewest waiters that are worth waiting for.
	minGathered = 4
	// A block waits for gatherPerWaiter for each waiter and for half of what the last commit took, but at most for maxGather.
	gatherPerWaiter = 35 * time.Microsecond
	maxGather       = 3 * time.Millisecond
	// It does not wait for the last of every stragglerShare waiters.
	stragglerShare = 16
	// A wait is in vain if it runs out, or if it holds a waiter for half a commit, and at least for minLull, while no other returns:
	// slower clients would then set the pace for all.
	minLull = 300 * time.Microsecond
	// Each wait in vain doubles the number of commits after which there is none, up to maxGatherPause. Any other wait takes an
	// eighth off that number, so the waits go on only while five in six succeed.
	maxGatherPause = 1024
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
	// progress is the time of the last release or return, and lull how long after that the next is late.
	progress time.Time
	lull     time.Duration
	late     bool
	// pause counts the commits that still begin no wait, and backoff is what it is set to.
	pause   int
	backoff float64
}

// release notes that a block with the records in (after, upTo] has been committed. In a cluster, that can happen twice in one wait.
func (w *gathering) release(b inFlightBlock, after, upTo uint64, now time.Time) {
	if w.pause > 0 {
		w.pause--
		return
	}
	if b.waiters < minGathered {
		return
	}
	if w.began.IsZero() {
		w.after, w.began = after, now
	}
	half := now.Sub(b.sealedAt) / 2
	w.missing, w.upTo = w.missing+b.waiters-b.waiters/stragglerShare, upTo
	w.until = w.began.Add(min(now.Sub(w.began)+time.Duration(w.missing)*gatherPerWaiter+half, maxGather))
	w.progress, w.lull = now, max(half, minLull)
}

// arrive notes a waiter whose message before this one was the record previous. holding says that the block already has a waiter.
func (w *gathering) arrive(previous uint64, holding bool, now time.Time) {
	if w.missing > 0 && w.after < previous && previous <= w.upTo {
		w.late = w.late || holding && now.Sub(w.progress) > w.lull
		w.missing, w.progress = w.missing-1, now
	}
}

// end is called when the open block is sealed. A wait that something else has cut short proves nothing.
func (w *gathering) end(now time.Time) {
	switch {
	case w.late, w.missing > 0 && !now.Before(w.until):
		w.backoff = min(2*w.backoff+1, maxGatherPause)
		w.pause = int(w.backoff)
	case !w.began.IsZero() && w.missing == 0:
		w.backoff = w.backoff * 7 / 8
	}
	*w = gathering{pause: w.pause, backoff: w.backoff}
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
	g.gathering.arrive(previous, g.open.waiters > 0, time.Now())
	if g.open.waiters++; g.gathering.missing == 0 || g.open.waiters == 1 {
		notify.Signal(g.work)
	}
}
