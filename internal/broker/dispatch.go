package broker

import (
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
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
			if b.isDamaged(&e) {
				if b.passOver(q.number, &e) {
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
		b.parkPassed(&q.due)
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

	content := c.queue.content(e, c.autoAck)
	content.Consumer, content.Tag, content.Throttled = c.tag, it.Tag, b.allowance.congested
	ch.connection.credit -= content.Cost()
	b.sendMessage(ch, event.Delivery{}, content)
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

func (q *queue) content(e *entry, autoAck bool) event.Content {
	c := event.Content{
		Message: e.Message, Overlay: e.Overlay, Offset: e.Place, Size: e.Size, Delayed: e.Delayed, Redelivered: e.Attempts > 0,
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
func (b *Broker) SetCongested(congested bool) { b.allowance.congested = congested }
