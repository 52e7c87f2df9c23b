package wal

import (
	"context"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

const (
	// fullBlock is the size at which a block stops lingering.
	fullBlock = 1 << 20

	defaultLinger = 5 * time.Millisecond
	defaultIdle   = time.Second
	// commitSpacing is the least time from one block to the next that RequestCommitSoon allows.
	commitSpacing = 500 * time.Microsecond
)

// RequestCommit has the records appended so far sealed as soon as the disk is free. It does not wait.
func (g *Group) RequestCommit() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.await(g.appended)
}

// RequestCommitSoon is RequestCommit for a client that will append more meanwhile. On a fast disk it would cause a sync for each
// message, so the block waits until commitSpacing after the previous one. The next request then usually seals it. If none comes,
// the alarm does, which Go may delay by a millisecond.
func (g *Group) RequestCommitSoon() {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch now := time.Now(); {
	case now.Sub(g.sealedAt) >= commitSpacing:
		g.await(g.appended)
	case g.open.count > 0 && !g.open.soon:
		g.open.soon = true
		g.setAlarm(now, g.sealedAt.Add(commitSpacing*3/2))
	}
}

func (g *Group) await(record uint64) {
	if record > g.awaited {
		g.awaited = record
		notify.Signal(g.work)
	}
}

// Sealed returns the number of the last record that is in a sealed block, and whether RequestCommitSoon would delay the next block.
func (g *Group) Sealed() (last uint64, early bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.appended - uint64(g.open.count), time.Since(g.sealedAt) < commitSpacing
}

// RunSealLoop calls take whenever the open block is due, until take or the Group fails. take must call Seal, and return once the
// next block can be accepted. When ctx ends, the loop takes what has been appended and returns nil.
//
// A log that falls idle gets one empty block, so that no record stays in the last block, where later corruption would look like a
// torn write.
func (g *Group) RunSealLoop(ctx context.Context, take func() error) error {
	stopPacking := make(chan struct{})
	var packer sync.WaitGroup
	packer.Go(func() { g.packAhead(stopPacking) })
	defer packer.Wait()
	defer close(stopPacking)

	defer context.AfterFunc(ctx, g.wake)()
	defer g.alarm.Stop()
	for busy := false; ; {
		for free := time.Now(); ctx.Err() == nil && !g.isDue(free, busy); {
			<-g.work
		}
		stopping := ctx.Err() != nil
		g.mu.Lock()
		records, err := g.open.count, g.failure
		g.mu.Unlock()
		if err != nil || (stopping && records == 0) {
			return err
		}
		if err := take(); err != nil || stopping {
			return err
		}
		if busy = g.last.Count > 0; !busy {
			g.releaseMemory()
		}
	}
}

// isDue reports whether the open block is awaited, is full, has lingered, or is the empty block of a log that has fallen idle. If
// not, it sets the alarm to ring by the time that it will be. free is when the disk became free.
func (g *Group) isDue(free time.Time, busy bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	open := g.open
	awaited := g.awaited > g.appended-uint64(open.count) || open.waiters > 0 && g.gathering.missing == 0
	var due time.Time
	switch {
	case g.failure != nil, g.blockWanted.Load(), open.count > 0 && (awaited || open.size >= fullBlock):
		return true
	case open.soon:
		due = g.sealedAt.Add(commitSpacing)
	case open.waiters > 0:
		due = g.gathering.until
	case open.count > 0 && open.since.After(free):
		due = open.since.Add(g.linger)
	case open.count > 0:
		due = free.Add(g.linger)
	case busy:
		due = free.Add(g.idle)
	default:
		return false
	}
	now := time.Now()
	if due.After(now) && !g.alarmRings(now, due.Add(commitSpacing/2)) {
		g.setAlarm(now, due)
	}
	return !due.After(now)
}

func (g *Group) wake() { notify.Signal(g.work) }

func (g *Group) setAlarm(now, at time.Time) {
	g.alarmAt = at
	g.alarm.Reset(at.Sub(now))
}

// alarmRings reports whether the alarm is set to ring within a period. An alarm that is early is left alone: setting it for each
// block, or waking the loop to set it, would cost a busy log more than an occasional wake-up in vain.
func (g *Group) alarmRings(after, until time.Time) bool {
	return g.alarmAt.After(after) && !g.alarmAt.After(until)
}
