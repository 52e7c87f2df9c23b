//go:build differential

package differential

import (
	"slices"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// queue is what a client knows of a queue that exists.
type queue struct {
	name      string
	arguments field.Table
	exclusive bool
	// probe is the channel on which it is inspected, on the connection that declared it.
	probe address
	ready uint32
	// places orders its messages by their first delivery, and returned lists those that have
	// been given back and not delivered again.
	places   map[string]int
	returned []int
}

func (q *queue) argument(name string) any {
	if q == nil {
		return nil
	}
	value, _ := q.arguments.Get(name)
	return value
}

func (q *queue) quorum() bool { return q.argument("x-queue-type") == "quorum" }

// channel is what a client knows of one of the sequence's channels.
type channel struct {
	confirming, transacted   bool
	prefetch, globalPrefetch uint16
	lastQueue                string
	consumers                map[string]consumer
	lastTag, lastSettled     uint64
	held                     []delivery
	uncommitted              []delivery
	unsent                   []operation // publishes that await a commit
	outlivedQueue            bool        // a queue has gone since the first of them
}

type consumer struct {
	queue    *queue
	noAck    bool
	prefetch uint16
}

// delivery is a message that awaits its acknowledgement.
type delivery struct {
	tag      uint64
	identity string // the same for both brokers, which tag is not
	consumer string // its tag; empty for a get
	queue    *queue
	place    int
	size     int
	expired  bool
	// In a transaction, verdict numbers the method that settled it, and requeue is that method's flag.
	verdict int
	requeue bool
}

// covered returns the held deliveries that a settlement names, in order of arrival, and its tag.
func (ch *channel) covered(op operation) (deliveries []delivery, tag uint64) {
	multiple, _, _ := op.settlement()
	switch {
	case op.held == settledBefore:
		return nil, ch.lastSettled
	case op.held == 0 && multiple:
		return slices.Clone(ch.held), 0
	case op.held == 0 || len(ch.held) == 0:
		return nil, ch.lastTag + 1
	}
	byIdentity := slices.Clone(ch.held)
	slices.SortStableFunc(byIdentity, func(a, b delivery) int { return strings.Compare(a.identity, b.identity) })
	tag = byIdentity[(op.held-1)%len(byIdentity)].tag
	for _, d := range ch.held {
		if d.tag == tag || multiple && d.tag < tag {
			deliveries = append(deliveries, d)
		}
	}
	return deliveries, tag
}

// settle lets go of the deliveries that op names, and returns the method to send.
func (ch *channel) settle(op operation) wire.Method {
	deliveries, tag := ch.covered(op)
	_, requeue, _ := op.settlement()
	ch.held = slices.DeleteFunc(ch.held, func(d delivery) bool { return slices.Contains(deliveries, d) })
	verdict := 1 + len(ch.uncommitted)
	for _, d := range deliveries {
		ch.lastSettled = d.tag
		if ch.transacted {
			d.verdict, d.requeue = verdict, requeue
			ch.uncommitted = append(ch.uncommitted, d)
		}
	}
	if requeue && !ch.transacted {
		giveBack(deliveries)
	}
	return op.withTag(tag)
}

func (ch *channel) commit() {
	giveBack(slices.DeleteFunc(ch.uncommitted, func(d delivery) bool { return !d.requeue }))
	ch.unsent, ch.uncommitted, ch.outlivedQueue = nil, nil, false
}

func (ch *channel) rollBack() {
	ch.held = ch.unsettled()
	for i := range ch.held {
		ch.held[i].verdict = 0
	}
	ch.unsent, ch.uncommitted, ch.outlivedQueue, ch.lastSettled = nil, nil, false, 0
}

// unsettled returns what the channel would give back if it closed, in order of arrival.
func (ch *channel) unsettled() []delivery {
	all := slices.Concat(ch.held, ch.uncommitted)
	slices.SortFunc(all, func(a, b delivery) int { return int(a.tag) - int(b.tag) })
	return all
}

// full reports whether a running consumer holds as much as its own prefetch allows.
func (ch *channel) full(tag string) bool {
	others := func(d delivery) bool { return d.consumer != tag }
	limit := int(ch.consumers[tag].prefetch)
	return limit > 0 && len(slices.DeleteFunc(ch.unsettled(), others)) >= limit
}

func (ch *channel) close() {
	giveBack(ch.unsettled())
	*ch = channel{}
}

func giveBack(deliveries []delivery) {
	for _, d := range deliveries {
		if d.queue != nil {
			d.queue.returned = append(d.queue.returned, d.place)
		}
	}
}
