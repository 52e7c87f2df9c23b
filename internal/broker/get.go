package broker

import (
	"slices"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) get(ch *channel, m *command.Get) *status.Error {
	q, err := ch.useQueue(m.Queue, read)
	if err != nil {
		return err
	}
	if q.kind == stream {
		return errNotForStreams("basic.get", q)
	}
	if q.kind == quorum && q.singleActive {
		return status.Errorf(status.Locked, "cannot obtain access to locked %s. basic.get would bypass its single active consumer", q)
	}
	q.used = b.now
	b.tend(q)
	b.touch(q)
	if !b.holdGet(ch, q, m.AutoAck) && !b.answerGet(ch, q, m.AutoAck) {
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
		b.notify(ch, event.Empty{})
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
	b.sendMessage(ch, event.Got{Remaining: q.ready()}, content)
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
	if ch.connection.isRequest() || ch.gotFresh > q.slowed.delivered {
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

// mayOvertakeGet reports whether op has no reply, and means the same before and after the reply to a Get.
func (ch *channel) mayOvertakeGet(op command.Op) bool {
	switch op := op.(type) {
	case command.Publish:
		return true
	case *command.Settle:
		return op.Tag != 0 && op.Tag <= ch.lastTag
	}
	return false
}

// answerGetBefore has ch's held basic.get answered now, if the answer to a later
// method or its meaning depends on that. It reports whether the method can go on.
func (b *Broker) answerGetBefore(ch *channel, op command.Op) bool {
	if ch.mayOvertakeGet(op) {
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
