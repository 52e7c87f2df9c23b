package broker

import (
	"slices"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) get(ch *channel, m *wire.BasicGet) *wire.Error {
	q, err := ch.useQueue(m.Queue, read)
	if err != nil {
		return err
	}
	if q.kind == stream {
		return errNotForStreams("basic.get", q)
	}
	if q.kind == quorum && q.singleActive {
		return wire.Errorf(wire.ResourceLocked, "cannot obtain access to locked %s. basic.get would bypass its single active consumer", q)
	}
	q.used = b.now
	b.tend(q)
	b.touch(q)
	if !b.holdGet(ch, q, m.NoAck) && !b.answerGet(ch, q, m.NoAck) {
		return errAgain
	}
	return nil
}

// answerGet reports false if the answer has to wait for further slices of expiry, since "empty" would be untrue.
func (b *Broker) answerGet(ch *channel, q *queue, noAck bool) bool {
	e, found := b.firstSound(q)
	if !found || q.deleted {
		ch.traffic.GotNothing++
		q.traffic.GotNothing++
		b.reply(ch, false, &wire.BasicGetEmpty{})
		return true
	}
	if b.isStale(&e) {
		return false
	}
	if e.Attempts < freeRetries {
		ch.gotFresh = b.now
	}
	ch.traffic.countDelivery(&e, true, noAck)
	q.traffic.countDelivery(&e, true, noAck)
	if !noAck {
		ch.countUnowned(q, 1)
	}
	it, content := b.handOver(ch, q, &e, noAck, q.ackTimeout), q.content(&e, noAck)
	ch.lastGot, content.Tag = it.Tag, it.Tag
	b.emit(&record.Deliver{Items: record.Items{it}})
	b.sendContent(ch.connection, ch.id, &wire.BasicGetOk{DeliveryTag: uint64(it.Tag), Redelivered: content.Redelivered, Messages: q.ready()}, content)
	return true
}

// A heldGet is a basic.get whose answer waits for a slowed message. Any
// other answer would be untrue: a later message, or that there is none.
// One whose first answer was damaged is held too, until its queue is tended.
type heldGet struct {
	queue *queue
	noAck bool
}

// holdGet puts off the answer to a basic.get if its message is slowed, and reports whether it did.
func (b *Broker) holdGet(ch *channel, q *queue, noAck bool) bool {
	if q.getsToHold() <= len(q.gets) {
		return false
	}
	// A visit cannot wait, and a client that has other work must not.
	if ch.connection.isVisit() || ch.gotFresh > q.slowed.delivered {
		b.cutSlowdownShort(q)
		return false
	}
	ch.queueGet(q, noAck)
	return true
}

func (ch *channel) queueGet(q *queue, noAck bool) {
	ch.get, q.gets = heldGet{q, noAck}, append(q.gets, ch)
}

// getsToHold returns how many basic.gets would each be given a slowed message.
func (q *queue) getsToHold() int {
	if q.slowed == nil || q.deleted {
		return 0
	}
	e, found := first(q.view.Ready(0))
	if !found {
		return q.slowedButReady()
	}
	_, unplaced := q.rankPast(q.slowedAhead(e.Place.Level()))
	return unplaced
}

// answerHeldGets answers those of q's that need wait no longer.
func (b *Broker) answerHeldGets(q *queue) {
	for len(q.gets) > 0 {
		held := q.getsToHold()
		if held >= len(q.gets) {
			return
		}
		ch := q.gets[held]
		if !ch.connection.closed && !b.answerGet(ch, q, ch.get.noAck) {
			return
		}
		q.used = b.now
		ch.dropGet()
	}
}

// mayOvertakeGet reports whether m has no answer, and means the same before and after that to a basic.get.
func (ch *channel) mayOvertakeGet(m wire.Method) bool {
	var tag uint64
	switch m := m.(type) {
	case *wire.BasicPublish:
		return true
	case *wire.BasicAck:
		tag = m.DeliveryTag
	case *wire.BasicNack:
		tag = m.DeliveryTag
	case *wire.BasicReject:
		tag = m.DeliveryTag
	}
	return tag != 0 && tag <= uint64(ch.lastTag)
}

// answerGetBefore has ch's held basic.get answered now, if the answer to a later
// method or its meaning depends on that. It reports whether the method can go on.
func (b *Broker) answerGetBefore(ch *channel, m wire.Method) bool {
	if ch.mayOvertakeGet(m) {
		return true
	}
	q := ch.get.queue
	if q.suspensions > 0 {
		b.await(func() bool { return q.suspensions == 0 || ch.connection.closed })
		return false
	}
	if q.slowed != nil && !q.deleted {
		b.cutSlowdownShort(q)
	}
	b.tend(q)
	return ch.get.queue == nil
}

// dropGet forgets ch's held basic.get, if it has one.
func (ch *channel) dropGet() {
	if q := ch.get.queue; q != nil {
		q.gets = slices.DeleteFunc(q.gets, func(other *channel) bool { return other == ch })
		ch.get = heldGet{}
	}
}
