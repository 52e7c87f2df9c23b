package engine

import (
	"sync"
	"time"
)

// A timedLock is a mutex that tells how long each holder has kept it.
type timedLock struct {
	// onHeld, if set, is called before the lock is given up.
	onHeld func(from time.Time, took time.Duration)

	mu    sync.Mutex
	since time.Duration // from lockEpoch
}

// lockEpoch makes a reading cost one look at the clock, where time.Now takes two.
var lockEpoch = time.Now()

func (l *timedLock) Lock() {
	l.mu.Lock()
	l.since = time.Since(lockEpoch)
}

func (l *timedLock) Unlock() {
	defer l.mu.Unlock()
	if l.onHeld != nil {
		l.onHeld(lockEpoch.Add(l.since), time.Since(lockEpoch)-l.since)
	}
}
