package broker

import (
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

// dispatch delivers Ready messages for as long as a consumer has room. It reports false if that exceeded the budget, and
// the rest is postponed.
func (b *Broker) dispatch(q *queue) bool {
	began := b.work()
	for more := len(q.consumers) > 0 && q.suspensions == 0 && !q.paused(); more; {
		if b.work()-began >= b.budget && q.expiresAt != b.now {
			b.postpone(q)
			return false
		}
		r := &b.scratch.deliver
		r.Items = r.Items[:0]
		for e := range q.indexed.ReadyInMemory(0) {
			if len(r.Items) == record.MaxItems || b.isExpired(&e) {
				break
			}
			if b.isDamaged(&e) {
				if b.skipDamaged(q.number, &e) {
					continue
				}
				break
			}
			c := q.consumerFor(&e)
			if c == nil {
				break
			}
			r.Items = append(r.Items, b.deliver(c, &e))
		}
		if len(r.Items) > 0 {
			b.emit(r)
			q.served = b.now
		}
		b.parkSkipped(&q.due)
		more = len(r.Items) == record.MaxItems
	}
	q.lagging = b.now < q.served.AddMillis(lagWindow) && q.indexed.Counts().Ready > lagDepth
	return true
}

// A queue lags if it has more than lagDepth Ready messages, though it has delivered one within lagWindow milliseconds.
const (
	lagDepth  = 256
	lagWindow = 10
)

// Outruns reports whether c has published to a lagging queue since the last call.
func (c *Connection) Outruns() bool {
	outruns := c.outruns
	c.outruns = false
	return outruns
}

// isExpired reports whether e expired before this step, and has yet to be removed.
func (b *Broker) isExpired(e *entry) bool { return e.Deadline != 0 && e.Deadline < b.now }

func (b *Broker) deliver(c *consumer, e *entry) record.Item {
	ch := c.channel
	it := b.assignTag(ch, c.queue, e, c.autoAck, c.ackTimeout)
	it.Consumer = c.number
	ch.traffic.countDelivery(e, false, c.autoAck)
	c.queue.traffic.countDelivery(e, false, c.autoAck)
	if !c.autoAck {
		c.unacked++
		ch.unacked++
	}
	b.charged++
	b.serial++
	c.served = b.serial

	content := c.queue.content(e, c.autoAck)
	content.Consumer, content.Tag, content.Throttled = c.tag, it.Tag, b.memory.congested
	ch.connection.credit -= content.Cost()
	b.sendMessage(ch, event.Delivery{}, content)
	return it
}

// assignTag gives e the channel's next delivery tag, and starts its ack timeout.
func (b *Broker) assignTag(ch *channel, q *queue, e *entry, autoAck bool, ackTimeout int64) record.Item {
	ch.lastTag++
	b.hold(ch.connection, e.Message, autoAck)
	it := e.Item(q.number)
	it.Channel, it.Tag, it.AutoAck = ch.number, ch.lastTag, autoAck
	if !autoAck {
		b.setTimer(&ch.ackTimer, b.now.AddMillis(ackTimeout))
	}
	return it
}

func (q *queue) content(e *entry, autoAck bool) event.Content {
	c := event.Content{
		Message: e.Message, Overlay: e.Overlay, Offset: e.Position, Size: e.Size, Delayed: e.Delayed, Redelivered: e.Attempts > 0,
		Attempts: e.Attempts, Queue: q.number, Deadline: e.Deadline, AutoAck: autoAck, Transient: e.Transient,
	}
	switch q.kind {
	case quorum:
		c.DeliveryCount = e.Attempts
	case stream:
		c.Stream = true
	}
	return c
}

// SetCongested says whether too many events are waiting for their sockets. It may be called outside a step.
func (b *Broker) SetCongested(congested bool) { b.memory.congested = congested }
