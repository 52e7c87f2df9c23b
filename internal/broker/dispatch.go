package broker

import (
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wire"
)

// dispatch delivers Ready messages for as long as a consumer has room. It
// reports false if that is more than a slice, and the rest is postponed.
func (b *Broker) dispatch(q *queue) bool {
	began := b.work()
	for more := len(q.consumers) > 0 && q.suspensions == 0; more; {
		if b.work()-began >= b.budget && q.expiresAt != b.now {
			b.postpone(q)
			return false
		}
		r := &b.scratch.deliver
		r.Items = r.Items[:0]
		for e := range q.view.ReadyInMemory(0) {
			if len(r.Items) == record.MaxItems || b.isStale(&e) {
				break
			}
			c := q.nextConsumer()
			if c == nil {
				break
			}
			r.Items = append(r.Items, b.deliver(c, &e))
		}
		if len(r.Items) > 0 {
			b.emit(r)
			q.served = b.now
		}
		more = len(r.Items) == record.MaxItems
	}
	q.lagging = b.now < q.served.AddMillis(lagWindow) && q.view.Counts().Ready > lagDepth
	return true
}

// A queue lags if it holds more than lagDepth, though it has served a consumer within lagWindow milliseconds.
const (
	lagDepth  = 256
	lagWindow = 10
)

// Outruns reports whether c has published to a lagging queue since it was last
// asked.
func (c *Connection) Outruns() bool {
	outruns := c.outruns
	c.outruns = false
	return outruns
}

// isStale reports whether e expired before this step, and only waits for its slice of expiry.
func (b *Broker) isStale(e *entry) bool { return e.Deadline != 0 && e.Deadline < b.now }

func (b *Broker) deliver(c *consumer, e *entry) record.Item {
	ch := c.channel
	it := b.handOver(ch, c.queue, e, c.autoAck, c.ackTimeout)
	it.Consumer = c.number
	ch.traffic.countDelivery(e, false, c.autoAck)
	c.queue.traffic.countDelivery(e, false, c.autoAck)
	if !c.autoAck {
		c.held++
		ch.held++
	}
	b.charged++
	b.serial++
	c.served = b.serial

	content := c.queue.content(e)
	content.Consumer, content.Tag, content.Rationed = c.tag, it.Tag, b.allowance.congested
	ch.connection.credit -= content.Cost()
	b.sendContent(ch.connection, ch.id, nil, content)
	return it
}

// handOver gives e the channel's next delivery tag.
func (b *Broker) handOver(ch *channel, q *queue, e *entry, autoAck bool, ackTimeout int64) record.Item {
	ch.lastTag++
	it := e.Item(q.number)
	it.Channel, it.Tag, it.AutoAck = ch.number, ch.lastTag, autoAck
	if !autoAck {
		b.setAlarm(&ch.overdue, b.now.AddMillis(ackTimeout))
	}
	return it
}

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
	e, found := first(q.view.Ready(0))
	if found && b.isStale(&e) {
		// The answer waits for further slices of expiry: "empty" would be untrue.
		return errAgain
	}
	if !found {
		ch.traffic.GotNothing++
		q.traffic.GotNothing++
		b.reply(ch, false, &wire.BasicGetEmpty{})
		return nil
	}
	ch.traffic.countDelivery(&e, true, m.NoAck)
	q.traffic.countDelivery(&e, true, m.NoAck)
	if !m.NoAck {
		ch.countUnowned(q, 1)
	}
	it, content := b.handOver(ch, q, &e, m.NoAck, q.ackTimeout), q.content(&e)
	b.emit(&record.Deliver{Items: record.Items{it}})
	b.sendContent(ch.connection, ch.id, &wire.BasicGetOk{DeliveryTag: uint64(it.Tag), Redelivered: content.Redelivered, Messages: q.ready()}, content)
	return nil
}
