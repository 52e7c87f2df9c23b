package broker

import (
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// One round requests about maxWanted messages, for at most maxWaiters queues, lanes and exchanges. One step can use that
// many, and a payload that it does not use has to be read again.
const (
	maxWanted  = 2048
	maxWaiters = 256
)

// payloadFetch is how the broker gets payloads without waiting for a disk. Routing a message again needs its properties.
// If they are not in memory, the broker requests them, and resumes that work when they are supplied.
type payloadFetch struct {
	wanted []Stored
	// largest is the size of their largest body.
	largest uint32
	// waiters has the timers to fire when this round is supplied, and queued those of later rounds, both in order.
	// isWaiting has all of them.
	waiters, queued []*timer
	isWaiting       map[*timer]bool
	// called has the queued timers whose turn has come. due fires in case none of them requests anything.
	called map[*timer]bool
	due    timer
	// supplied lasts for one step.
	supplied map[record.Number][]byte
}

// Stored names the payloads of one copy of a message.
type Stored struct{ Message, Overlay record.Number }

// Wanted returns the messages whose payloads the broker waits for. It may be
// called outside a step, and the result stays as it is.
func (b *Broker) Wanted() []Stored { return b.fetch.wanted }

// LargestWanted returns the size of the largest body among [Broker.Wanted].
func (b *Broker) LargestWanted() uint32 { return b.fetch.largest }

// Supply gives the broker some of the payloads that it wanted. It will request the rest again. A publish's payload may
// have been cut by message.WithoutBody.
func (b *Broker) Supply(payloads map[record.Number][]byte) {
	f := &b.fetch
	waiters := f.waiters
	f.wanted, f.largest, f.waiters, f.supplied = nil, 0, nil, payloads
	b.fireWaiters(waiters)
	b.callQueued()
}

func (b *Broker) fireWaiters(timers []*timer) {
	for _, a := range timers {
		delete(b.fetch.isWaiting, a)
	}
	for _, a := range timers {
		a.fire()
	}
}

// callQueued fires the timers that have waited longest for a round, so that their owners request payloads again.
func (b *Broker) callQueued() {
	f := &b.fetch
	if len(f.queued) == 0 {
		f.called = nil
		return
	}
	n := min(len(f.queued), maxWaiters)
	next := f.queued[:n]
	f.queued, f.called = f.queued[n:], map[*timer]bool{}
	for _, a := range next {
		f.called[a] = true
	}
	b.setTimer(&f.due, b.now)
	b.fireWaiters(next)
}

// callQueuedIfIdle starts the next round if nothing was requested, since no Supply will come then.
func (b *Broker) callQueuedIfIdle() {
	if len(b.fetch.wanted) == 0 {
		b.callQueued()
	}
}

func (b *Broker) payload(n record.Number) ([]byte, bool) {
	if payload, ok := b.fetch.supplied[n]; ok || n == 0 {
		return payload, true
	}
	return b.log.Payload(n)
}

// restoreMessage returns e's message for routing. If it returns nil, the caller must stop until resume fires. ahead has
// the entries that the caller will need next, beginning with e.
func (b *Broker) restoreMessage(e *entry, delayed bool, resume *timer, ahead iter.Seq[entry]) *message.Message {
	// The limit is twice the budget, since the commands that caused this work may have used one and still expect it
	// done.
	if b.work()-b.stepBegan >= 2*b.budget || b.effort > stepEffort {
		b.setTimer(resume, b.now)
		return nil
	}
	payload, havePayload := b.payload(e.Message)
	overlay, haveOverlay := b.payload(e.Overlay)
	if !havePayload || !haveOverlay {
		b.requestPayloads(resume, ahead)
		return nil
	}
	m, err := message.Restore(payload, message.Changes{Overlay: overlay, Delayed: delayed})
	if err != nil {
		panic(applyFailure{fmt.Errorf("message %d: %w", e.Message, err)})
	}
	return m
}

// chargeRouting charges the routing of a restored message to the step's budget. A large overlay or a wide fan-out costs
// more, since the step must fit in a block.
func (b *Broker) chargeRouting(m *message.Message, p *path) {
	b.charged += 1 + len(m.Payload)/2048 + (len(p.queues)+len(p.stops))/8
}

func (b *Broker) requestPayloads(resume *timer, ahead iter.Seq[entry]) {
	f := &b.fetch
	if f.isWaiting[resume] {
		return
	}
	if f.isWaiting == nil {
		f.isWaiting = map[*timer]bool{}
	}
	if f.isWaiting[resume] = true; len(f.waiters) == maxWaiters || len(f.queued) > 0 && !f.called[resume] {
		f.queued = append(f.queued, resume)
		f.due.fire = b.callQueuedIfIdle
		b.setTimer(&f.due, b.now)
		return
	}
	f.waiters = append(f.waiters, resume)
	delete(f.called, resume)
	// Each waiter gets a share of what is left of the round, and at least one payload.
	share := (maxWanted - len(f.wanted)) / 4
	for e := range ahead {
		f.wanted, f.largest = append(f.wanted, Stored{e.Message, e.Overlay}), max(f.largest, e.Size)
		if share--; share <= 0 {
			return
		}
	}
}
