package broker

import (
	"container/list"
	"math"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

type consumer struct {
	number  record.Number
	tag     string
	channel *channel
	// queue is nil for a consumer of direct replies, which has an address.
	queue     *queue
	address   string
	autoAck   bool
	exclusive bool
	consumerSettings

	// prefetch is how many deliveries it may hold, or 0 for any number.
	prefetch, held int
	// turn is its place among the consumers of its rank, or nil while it has no room.
	rank *rank
	turn *list.Element
	// served is the serial of its latest delivery.
	served uint64
	// stalled and starved say whether it is in its channel's and its connection's list of that name.
	stalled, starved bool
	// revoked means that its user may no longer read its queue.
	revoked, cancelled bool
	// doubts counts the grants of which that is not known yet.
	doubts int
	weight int
}

// isEnding reports whether c is only waiting for a task to cancel it, or to decide on that.
func (c *consumer) isEnding() bool {
	return c.revoked || c.doubts > 0 || c.channel.closing || c.channel.connection.closed
}

type consumerSettings struct {
	priority int64
	// ackTimeout is in milliseconds.
	ackTimeout int64
	reading
}

func (b *Broker) parseConsumer(q *queue, arguments field.Table) (consumerSettings, *status.Error) {
	a := argumentReader{table: withPlainNumbers(arguments), of: q.String()}
	s := consumerSettings{
		priority:   a.integer("x-priority", math.MinInt64, math.MaxInt64, 0),
		ackTimeout: a.integer("x-consumer-timeout", 1, message.MaxTTL, q.ackTimeout),
	}
	foreign := []string{"x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"}
	if q.kind == stream {
		s.reading, foreign = b.parseReading(q, &a), []string{"x-priority"}
	}
	for _, name := range foreign {
		if _, given := a.get(name); given {
			a.refuse(name, "it is for another type of queue")
		}
	}
	return s, a.problem
}

func (b *Broker) consume(ch *channel, m *command.Consume) (event.Body, *status.Error) {
	if ch.consumers[m.Tag] != nil {
		return nil, status.Errorf(status.NotAllowed, "attempt to reuse consumer tag '%s'", m.Tag)
	}
	r := &record.Consume{
		Channel: ch.number, Tag: m.Tag, AutoAck: m.AutoAck, Exclusive: m.Exclusive,
		Prefetch: uint16(ch.prefetch), Arguments: encodeArguments(m.Arguments),
	}
	var err *status.Error
	if m.ReplyAddress != "" {
		err = ch.checkReplyConsumer(m)
	} else {
		r.Queue, err = b.checkConsumer(ch, m)
	}
	if err == nil {
		err = b.allowance.admitConsumer(ch.connection, weigh(consumerWeight, r.Arguments))
	}
	if err != nil {
		return nil, err
	}
	ch.progress = progress{}
	if r.Tag == "" {
		r.Tag = b.generateName("amq.ctag-")
	}
	if c := b.installConsumer(b.emit(r), r, ch); c.queue == nil {
		c.address = m.ReplyAddress
		ch.replyTo, b.replies[c.address] = c, c
	}
	return event.ConsumerStarted{Tag: r.Tag}, nil
}

func (b *Broker) checkConsumer(ch *channel, m *command.Consume) (record.Number, *status.Error) {
	q, err := ch.useQueue(m.Queue, read)
	if err != nil {
		return 0, err
	}
	if _, err = b.parseConsumer(q, m.Arguments); err == nil && q.kind == stream {
		err = ch.checkStreamConsumer(q, m)
	}
	if err != nil {
		return 0, err
	}
	if len(q.consumers) > 0 && (m.Exclusive || q.consumers[0].exclusive) || m.Exclusive && q.singleActive {
		return 0, status.Errorf(status.AccessRefused, "%s in exclusive use", q)
	}
	return q.number, nil
}

func (b *Broker) installConsumer(n record.Number, r *record.Consume, ch *channel) *consumer {
	c := &consumer{
		number: n, tag: r.Tag, channel: ch, queue: b.queues[r.Queue],
		autoAck: r.AutoAck, exclusive: r.Exclusive, prefetch: int(r.Prefetch), weight: weigh(consumerWeight, r.Arguments),
	}
	b.allowance.consumers += c.weight
	ch.connection.consumerWeight += c.weight
	b.consumers[n], ch.consumers[r.Tag] = c, c
	if q := c.queue; q != nil {
		c.consumerSettings, _ = b.parseConsumer(q, decodeArguments(r.Arguments))
		q.join(c)
		b.touch(q)
	}
	return c
}

// cancel ends a consumer. What it holds stays with its channel.
func (b *Broker) cancel(c *consumer, reason record.Reason) {
	b.emit(&record.Cancel{End: record.End{Of: c.number, Reason: reason}})
	c.cancelled = true
	b.allowance.consumers -= c.weight
	c.channel.connection.consumerWeight -= c.weight
	delete(b.consumers, c.number)
	delete(c.channel.consumers, c.tag)
	q := c.queue
	if q == nil {
		c.channel.replyTo = nil
		delete(b.replies, c.address)
		return
	}
	q.leave(c)
	c.channel.countUnowned(q, c.held)
	q.used = b.now
	b.touch(q)
	if len(q.consumers) == 0 && q.declared.AutoDelete && !q.deleted && !isRestart(reason) {
		b.deleteQueue(q, record.AutoDeleted, c.channel.actor())
	}
}

// cancelAndNotify ends a consumer whose client did not ask for that.
func (b *Broker) cancelAndNotify(c *consumer, reason record.Reason) {
	if ch := c.channel; !ch.closing && !ch.connection.closed {
		b.notify(ch, event.ConsumerCancelled{Tag: c.tag})
	}
	b.cancel(c, reason)
}
