package broker

import (
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// One round asks for about maxWanted messages, on behalf of at most maxHungry queues, lanes and
// exchanges. One step can use that many, and what it does not use has to be read again.
const (
	maxWanted = 2048
	maxHungry = 256
)

// fetching is how the broker gets payloads without waiting for a disk. Routing
// a message again needs its properties; if they are not at hand, the broker
// asks for them, leaves that work, and takes it up again when they are supplied.
type fetching struct {
	wanted []Stored
	// hungry has the alarms to ring then, and queued those that wait for a later round, both in order. isHungry has all of them.
	hungry, queued []*alarm
	isHungry       map[*alarm]bool
	// called has the queued ones whose turn has come, and due rings in case none of them asks.
	called map[*alarm]bool
	due    alarm
	// supplied lasts for one step.
	supplied map[record.Number][]byte
}

// Stored names the payloads of one copy of a message.
type Stored struct{ Message, Overlay record.Number }

// Wanted returns the messages whose payloads the broker waits for. It may be
// called outside a step, and the result stays as it is.
func (b *Broker) Wanted() []Stored { return b.fetch.wanted }

// Supply gives the broker some of the payloads that it wanted, and has it ask
// anew for the rest. A publish's payload may have been cut by message.Head.
func (b *Broker) Supply(payloads map[record.Number][]byte) {
	f := &b.fetch
	hungry := f.hungry
	f.wanted, f.hungry, f.supplied = nil, nil, payloads
	b.ringHungry(hungry)
	b.callQueued()
}

func (b *Broker) ringHungry(alarms []*alarm) {
	for _, a := range alarms {
		delete(b.fetch.isHungry, a)
	}
	for _, a := range alarms {
		a.ring()
	}
}

// callQueued has those that have waited longest for a round ask again.
func (b *Broker) callQueued() {
	f := &b.fetch
	if len(f.queued) == 0 {
		f.called = nil
		return
	}
	n := min(len(f.queued), maxHungry)
	next := f.queued[:n]
	f.queued, f.called = f.queued[n:], map[*alarm]bool{}
	for _, a := range next {
		f.called[a] = true
	}
	b.setAlarm(&f.due, b.now)
	b.ringHungry(next)
}

// callQueuedIfIdle stands in for a Supply that will not come.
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

// restoreMessage returns e's message for routing. If it returns nil, the
// caller must leave its work until resume rings. ahead has the entries that
// the caller will ask for next, beginning with e.
func (b *Broker) restoreMessage(e *entry, delayed bool, resume *alarm, ahead iter.Seq[entry]) *message.Message {
	// The commands that caused it may have used up one budget, and still expect it done.
	if b.work()-b.stepBegan >= 2*b.budget || b.effort > stepEffort {
		b.setAlarm(resume, b.now)
		return nil
	}
	payload, havePayload := b.payload(e.Message)
	overlay, haveOverlay := b.payload(e.Overlay)
	if !havePayload || !haveOverlay {
		b.want(resume, ahead)
		return nil
	}
	m, err := message.Restore(payload, message.Changes{Overlay: overlay, Delayed: delayed})
	if err != nil {
		panic(unapplied{fmt.Errorf("message %d: %w", e.Message, err)})
	}
	return m
}

// spend takes the routing of a restored message from the step's budget. A large
// overlay or a wide fan-out counts as many, since the step must fit in a block.
func (b *Broker) spend(m *message.Message, p *path) {
	b.charged += 1 + len(m.Payload)/2048 + (len(p.queues)+len(p.stops))/8
}

func (b *Broker) want(resume *alarm, ahead iter.Seq[entry]) {
	f := &b.fetch
	if f.isHungry[resume] {
		return
	}
	if f.isHungry == nil {
		f.isHungry = map[*alarm]bool{}
	}
	if f.isHungry[resume] = true; len(f.hungry) == maxHungry || len(f.queued) > 0 && !f.called[resume] {
		f.queued = append(f.queued, resume)
		f.due.ring = b.callQueuedIfIdle
		b.setAlarm(&f.due, b.now)
		return
	}
	f.hungry = append(f.hungry, resume)
	delete(f.called, resume)
	// Each takes a share of what is left, and at least one.
	share := (maxWanted - len(f.wanted)) / 4
	for e := range ahead {
		f.wanted = append(f.wanted, Stored{e.Message, e.Overlay})
		if share--; share <= 0 {
			return
		}
	}
}
