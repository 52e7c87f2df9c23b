// Package processors says how many processors work may use, and keeps the Go runtime from wasting them on a busy log.
//
// The runtime's monitor thread sleeps whenever all of the scheduler's processors are idle. The next system call wakes
// it, and it then polls every few dozen microseconds. A log that falls idle between thousands of syncs a second pays a
// sixth of its CPU time for that. While any processor is in use, the monitor slows down to a poll every 10 ms.
//
// It is not a promised API.
package processors

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Every syncsPerHold syncs hold the spare processor for holdTime. So a slow log pays little, and an idle one nothing.
	syncsPerHold = 50
	holdTime     = 100 * time.Millisecond
	// The runtime takes a processor back from a system call that lasts 10 ms.
	napMillis = 5
)

var (
	mu sync.Mutex
	// spares is the part of GOMAXPROCS that is not for work.
	spares int
)

// Count returns how many goroutines can usefully run at once. Use it instead of GOMAXPROCS.
func Count() int {
	mu.Lock()
	defer mu.Unlock()
	return runtime.GOMAXPROCS(0) - spares
}

func addSpares(n int) {
	mu.Lock()
	defer mu.Unlock()
	spares += n
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + n)
}

// A Spare is an extra processor of the scheduler's, which sleeps in a system call and so is never idle.
type Spare struct {
	syncs   atomic.Uint64
	wanted  chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// AddSpare raises GOMAXPROCS by one, until Close.
func AddSpare() *Spare {
	addSpares(1)
	ctx, stop := context.WithCancel(context.Background())
	s := &Spare{wanted: make(chan struct{}, 1), stop: stop}
	s.running.Go(func() {
		for {
			select {
			case <-s.wanted:
				hold(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return s
}

func hold(ctx context.Context) {
	for began := time.Now(); time.Since(began) < holdTime && ctx.Err() == nil; {
		// Unlike time.Sleep, this keeps its processor. An interruption only shortens the nap.
		_, _ = unix.Poll(nil, napMillis)
		// Otherwise the monitor would preempt a goroutine that has run for so long.
		runtime.Gosched()
	}
}

// Synced notes that the log has been synced. It never waits.
func (s *Spare) Synced() {
	if s.syncs.Add(1)%syncsPerHold == 0 {
		select {
		case s.wanted <- struct{}{}:
		default:
		}
	}
}

// Close removes the processor.
func (s *Spare) Close() {
	s.stop()
	s.running.Wait()
	addSpares(-1)
}
