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
	// positions orders its messages by their first delivery. returned lists the positions of those that
	// were requeued and not yet delivered again.
	positions map[string]int
	returned  []int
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
	unacked                  []delivery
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
	// In a transaction, settledBy numbers the method that settled the delivery, and requeue is that
	// method's flag.
	settledBy int
	requeue   bool
}

// covered returns the unacked deliveries that an ack, nack or reject applies to, in order of arrival, and
// the tag to send.
func (ch *channel) covered(op operation) (deliveries []delivery, tag uint64) {
	multiple, _, _ := op.settlement()
	switch {
	case op.unackedIndex == settledBefore:
		return nil, ch.lastSettled
	case op.unackedIndex == 0 && multiple:
		return slices.Clone(ch.unacked), 0
	case op.unackedIndex == 0 || len(ch.unacked) == 0:
		return nil, ch.lastTag + 1
	}
	byIdentity := slices.Clone(ch.unacked)
	slices.SortStableFunc(byIdentity, func(a, b delivery) int { return strings.Compare(a.identity, b.identity) })
	tag = byIdentity[(op.unackedIndex-1)%len(byIdentity)].tag
	for _, d := range ch.unacked {
		if d.tag == tag || multiple && d.tag < tag {
			deliveries = append(deliveries, d)
		}
	}
	return deliveries, tag
}

// settle removes the deliveries that op applies to, and returns the method to send.
func (ch *channel) settle(op operation) wire.Method {
	deliveries, tag := ch.covered(op)
	_, requeue, _ := op.settlement()
	ch.unacked = slices.DeleteFunc(ch.unacked, func(d delivery) bool { return slices.Contains(deliveries, d) })
	number := 1 + len(ch.uncommitted)
	for _, d := range deliveries {
		ch.lastSettled = d.tag
		if ch.transacted {
			d.settledBy, d.requeue = number, requeue
			ch.uncommitted = append(ch.uncommitted, d)
		}
	}
	if requeue && !ch.transacted {
		markRequeued(deliveries)
	}
	return op.withTag(tag)
}

func (ch *channel) commit() {
	markRequeued(slices.DeleteFunc(ch.uncommitted, func(d delivery) bool { return !d.requeue }))
	ch.unsent, ch.uncommitted, ch.outlivedQueue = nil, nil, false
}

func (ch *channel) rollBack() {
	ch.unacked = ch.unsettled()
	for i := range ch.unacked {
		ch.unacked[i].settledBy = 0
	}
	ch.unsent, ch.uncommitted, ch.outlivedQueue, ch.lastSettled = nil, nil, false, 0
}

// unsettled returns the deliveries that closing the channel would requeue, in order of arrival.
func (ch *channel) unsettled() []delivery {
	all := slices.Concat(ch.unacked, ch.uncommitted)
	slices.SortFunc(all, func(a, b delivery) int { return int(a.tag) - int(b.tag) })
	return all
}

// full reports whether a running consumer has reached its own prefetch limit.
func (ch *channel) full(tag string) bool {
	others := func(d delivery) bool { return d.consumer != tag }
	limit := int(ch.consumers[tag].prefetch)
	return limit > 0 && len(slices.DeleteFunc(ch.unsettled(), others)) >= limit
}

func (ch *channel) close() {
	markRequeued(ch.unsettled())
	*ch = channel{}
}

func markRequeued(deliveries []delivery) {
	for _, d := range deliveries {
		if d.queue != nil {
			d.queue.returned = append(d.queue.returned, d.place)
		}
	}
}
