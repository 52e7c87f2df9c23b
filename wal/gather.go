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
	maxGather       = 4 * time.Millisecond
	// It does not wait for the last of every stragglerShare waiters.
	stragglerShare = 16
	// Each wait in vain doubles the number of commits after which there is none, up to maxGatherPause.
	maxGatherPause = 1024
)

// gathering keeps the open block open for the waiters that the last commit released: clients that send one message at a time, and
// the next as soon as that is confirmed. Left alone, they split into groups that take turns, so each waits for two or three syncs,
// and every block's fixed costs are shared by few messages.
type gathering struct {
	// missing counts the waiters that have yet to return. Their last messages are the records in (after, upTo].
	missing     int
	after, upTo uint64
	until       time.Time
	// begun says that the open block has had a wait.
	begun bool
	// pause counts the commits that still begin no wait, and backoff is what it was last set to.
	pause, backoff int
}

// release notes that the records in (after, upTo] have been committed, which took a while and ends the wait of some waiters.
func (w *gathering) release(waiters int, after, upTo uint64, now time.Time, took time.Duration) {
	if w.pause > 0 {
		w.pause--
		return
	}
	if waiters < minGathered {
		return
	}
	if !w.begun {
		w.after, w.begun = after, true
	}
	w.missing, w.upTo = w.missing+waiters-waiters/stragglerShare, upTo
	w.until = now.Add(min(time.Duration(w.missing)*gatherPerWaiter+took/2, maxGather))
}

// arrive notes a waiter whose message before this one was the record previous.
func (w *gathering) arrive(previous uint64) {
	if w.missing > 0 && w.after < previous && previous <= w.upTo {
		w.missing--
	}
}

// end is called when the open block is sealed. A wait that something else has cut short proves nothing.
func (w *gathering) end(now time.Time) {
	switch {
	case w.begun && w.missing == 0:
		w.backoff /= 2
	case w.begun && !now.Before(w.until):
		w.backoff = min(2*w.backoff+1, maxGatherPause)
		w.pause = w.backoff
	}
	w.begun, w.missing = false, 0
}

// RequestSharedCommit is RequestCommit for a client that has just appended one message or transaction, and has no other in the open
// block. previous is the last record of the one before. The block may wait a few milliseconds for other such clients, unless anyone else requests it.
func (g *Group) RequestSharedCommit(previous uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.count == 0 {
		// The message has been sealed since it was appended.
		return
	}
	g.open.waiters++
	if g.gathering.arrive(previous); g.gathering.missing == 0 || g.open.waiters == 1 {
		notify.Signal(g.work)
	}
}
