package engine

import (
	"sync"
	"time"
)

// A timedLock is a mutex that reports how long it was held each time.
type timedLock struct {
	// onHeld, if set, is called just before the lock is released.
	onHeld func(from time.Time, took time.Duration)

	mu    sync.Mutex
	since time.Duration // from lockEpoch
}

// lockEpoch makes a reading cost one clock call, where time.Now makes two.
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
