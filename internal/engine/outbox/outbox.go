package outbox

import (
	"context"
	"sync"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/notify"
)

// maxEvents is how many events may be queued before the client's own commands wait. Credit keeps
// deliveries well below it, so it stops only a client that sends requests and does not read the responses.
const maxEvents = 4 * event.CreditWindow / 512

// FewEvents replaces that limit, and a front end's limit on a batch of commands, during congestion.
const FewEvents = 16

// An Outbox queues one client's committed events until its front end has sent them. It is also a lease
// on their payloads: retention keeps each from Post until Release, even if its message has left its queue.
//
// It runs at most one sender, and none while it is idle: the next Post starts another.
type Outbox struct {
	// Draining ends when the engine stops taking clients. Serving ends later, and the front end must then drop this client.
	Draining, Serving context.Context

	set *Set
	// filled and emptied each buffer one signal.
	filled, emptied chan struct{}
	senders         sync.WaitGroup

	mu sync.Mutex
	// send is nil before Start and after Close.
	send func()
	// hasSender means that a sender is running, or that one has failed.
	hasSender bool
	// woken means that the sender has been signalled since the last Take.
	woken  bool
	closed bool
	// trySend is as in SendDirectly, or nil.
	trySend func() bool
	// inRound means that a Round has yet to send what it has posted here.
	inRound bool

	batches [][]event.Event
	count   int
	// taken has the batches that the sender is working on.
	taken [][]event.Event
	// unsent counts the queued and the taken events, as a part of the set's count.
	unsent int
}

// Start runs send in a goroutine, now and whenever an event finds no sender.
// send returns when the connection ends, or after Idle has reported true.
func (o *Outbox) Start(send func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.send, o.hasSender = send, true
	o.senders.Go(send)
}

// SendDirectly lets a [Round] call trySend instead of waking the sender. trySend must never wait, or call the engine.
// It reports false if it leaves anything for the sender to do. The front end keeps the two from sending at once.
func (o *Outbox) SendDirectly(trySend func() bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.trySend = trySend
}

// Close waits for the sender, which the front end must have interrupted, and ends the lease.
func (o *Outbox) Close() {
	o.mu.Lock()
	o.send, o.trySend, o.closed = nil, nil, true
	o.account(0)
	o.mu.Unlock()
	o.senders.Wait()

	o.set.mu.Lock()
	defer o.set.mu.Unlock()
	delete(o.set.outboxes, o)
	o.set.open.Done()
}

func (o *Outbox) account(unsent int) {
	if o.closed {
		unsent = 0
	}
	o.set.unsent.Add(int64(unsent - o.unsent))
	o.unsent = unsent
}

// Post implements event.Outbox.
func (o *Outbox) Post(events []event.Event) {
	o.mu.Lock()
	o.add(events)
	o.mu.Unlock()
	o.wake()
}

func (o *Outbox) add(events []event.Event) {
	o.batches = append(o.batches, events)
	o.count += len(events)
	o.account(o.unsent + len(events))
}

func (o *Outbox) wake() {
	o.mu.Lock()
	o.woken = true
	if !o.hasSender && o.send != nil {
		o.hasSender = true
		o.senders.Go(o.send)
	}
	o.mu.Unlock()
	notify.Signal(o.filled)
}

// Filled receives after a Post.
func (o *Outbox) Filled() <-chan struct{} { return o.filled }

// Take returns all that has been posted, and reuses spare for later posts.
func (o *Outbox) Take(spare [][]event.Event) [][]event.Event {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.count >= FewEvents {
		notify.Signal(o.emptied)
	}
	o.taken, o.batches, o.count, o.woken = o.batches, spare[:0], 0, false
	return o.taken
}

// Release ends the lease on the events of the last Take, whose payloads have been read.
func (o *Outbox) Release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.taken)
	o.taken = nil
	o.account(o.count)
}

// PutBack undoes the last Take, none of whose events has been sent. The outbox keeps the slice.
func (o *Outbox) PutBack() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, events := range o.taken {
		o.count += len(events)
	}
	o.taken, o.batches = nil, append(o.taken, o.batches...)
}

// Idle reports whether the sender has nothing to do. If so, the sender must return.
func (o *Outbox) Idle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasSender = o.count > 0 || o.woken; !o.hasSender {
		o.batches = nil
	}
	return !o.hasSender
}

// Congested is the Set's Congested.
func (o *Outbox) Congested() bool { return o.set.Congested() }

// OverLimit reports whether this outbox has many events while the set has far too many. Congestion
// pauses deliveries and commands, but not direct replies, which have no queue to wait in.
func (o *Outbox) OverLimit() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unsent > 4*FewEvents && o.set.unsent.Load() > 3*o.set.maxUnsent
}

// WaitForRoom returns once the client's next commands may be submitted.
func (o *Outbox) WaitForRoom(ctx context.Context) error {
	for {
		o.mu.Lock()
		full := o.count >= maxEvents || o.count >= FewEvents && o.Congested()
		o.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-o.emptied:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
