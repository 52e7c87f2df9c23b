package broker

import (
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/record"
)

// maxWanted is about how many messages are asked for at a time.
const maxWanted = 2048

// fetching is how the broker gets payloads without waiting for a disk. Routing
// a message again needs its properties; if they are not at hand, the broker
// asks for them, leaves that work, and takes it up again when they are supplied.
type fetching struct {
	wanted []Stored
	// hungry has the alarms to ring then, in order, and isHungry the same as a set.
	hungry   []*alarm
	isHungry map[*alarm]bool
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
	hungry := b.fetch.hungry
	b.fetch = fetching{supplied: payloads}
	for _, a := range hungry {
		a.ring()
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
	f.hungry, f.isHungry[resume] = append(f.hungry, resume), true
	// Each takes a share of what is left, and at least one.
	share := (maxWanted - len(f.wanted)) / 4
	for e := range ahead {
		f.wanted = append(f.wanted, Stored{e.Message, e.Overlay})
		if share--; share <= 0 {
			return
		}
	}
}
