// Package outbox has the queues that carry committed events from the engine to its clients' front ends.
//
// An outbox is all that the engine knows of a front end. Through its outboxes the engine learns that
// clients are congested, knows which payloads have yet to be read, and disconnects clients when it stops leading.
//
// It is not a promised API.
package outbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// eventWeight is the memory that one queued event takes, in bytes.
const eventWeight = 160

// A Set is all the outboxes of one engine. It hands them out from Accept until Drain, and may then accept again.
type Set struct {
	// unsent counts the events in all outboxes, which are congested above maxUnsent.
	unsent    atomic.Int64
	maxUnsent int64
	// open counts the outboxes that have not been closed.
	open sync.WaitGroup

	mu       sync.Mutex
	outboxes map[*Outbox]struct{}
	// draining ends when Drain begins, and serving when its time is up.
	draining, serving context.Context
	drain, drop       context.CancelFunc
}

// NewSet returns a set that hands out no outbox yet.
func NewSet(budget *memory.Budget) *Set {
	s := &Set{maxUnsent: int64(budget.Size(memory.Outgoing) / 4 / eventWeight), outboxes: map[*Outbox]struct{}{}}
	s.Accept()
	s.drop()
	return s
}

// Accept lets New succeed.
func (s *Set) Accept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving, s.drop = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.serving)
}

// New returns an outbox for a new client, or nil if the engine takes no clients now. A front
// end gets the outbox before its first call to the engine for that client, and closes it after the last.
func (s *Set) New() *Outbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return nil
	}
	o := &Outbox{set: s, Draining: s.draining, Serving: s.serving, filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
	s.outboxes[o] = struct{}{}
	s.open.Add(1)
	return o
}

// Drain hands out no more outboxes, and returns once all are closed. It posts any last
// events to each, and when ctx ends it has the front ends drop the clients that are left.
func (s *Set) Drain(ctx context.Context, last ...event.Event) {
	s.mu.Lock()
	s.drain()
	drop := s.drop
	s.mu.Unlock()
	if len(last) > 0 {
		for _, o := range s.all() {
			o.Post(slices.Clone(last))
		}
	}
	defer drop()
	defer context.AfterFunc(ctx, drop)()
	s.open.Wait()
}

func (s *Set) all() []*Outbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.outboxes))
}

// EachLeased visits the events that have been posted and not yet released. It locks one outbox at a time.
func (s *Set) EachLeased(visit func([]event.Event)) {
	for _, o := range s.all() {
		o.mu.Lock()
		for _, events := range slices.Concat(o.taken, o.batches) {
			visit(events)
		}
		o.mu.Unlock()
	}
}

// Congested reports whether so many events wait for their sockets that each client should get only a few.
func (s *Set) Congested() bool { return s.unsent.Load() > s.maxUnsent }

// MemoryUsed returns the bytes that queued events take.
func (s *Set) MemoryUsed() int { return eventWeight * int(s.unsent.Load()) }
