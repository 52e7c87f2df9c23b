package broker

import (
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// Command is what a client sent.
type Command struct {
	Channel uint16
	Method  wire.Method
	// Message is the content of a basic.publish. The broker keeps its payload, but not it.
	Message *message.Message
	// Err, if set, is what is wrong with it: the channel or the connection closes.
	Err *wire.Error
	// ReplyAddress is what to call the consumer, in a basic.consume of direct replies.
	ReplyAddress string
	// ReachConsumers makes a basic.qos apply to running consumers too.
	ReachConsumers bool
}

// An Outbox takes the effects for one connection, in order, without blocking.
// The broker only names it: whoever calls Step posts, when the time has come.
type Outbox interface {
	Post([]Effect)
}

// Effect is something to send to a client.
type Effect struct {
	To      Outbox
	Channel uint16
	// Method is nil for a basic.deliver. The sender fills in the exchange and
	// routing key of a basic.get-ok or basic.return.
	Method wire.Method
	Content
}

// Content says which message follows a method, if any. The sender reads it
// from the log, so the broker never waits for a payload.
type Content struct {
	Message, Overlay record.Number
	// These are as in message.Changes.
	Offset          record.Place
	DeliveryCount   uint32
	Delayed, Stream bool

	// The fields of a basic.deliver.
	Redelivered bool
	// Rationed means that it was made while the outboxes were congested.
	Rationed bool
	Consumer string
	Tag      record.Tag

	// Size is the body's length.
	Size uint32

	// With Offset, which is its place, these let the entry be parked if its payload turns out to be damaged.
	Attempts           uint32
	Queue              record.Number
	Deadline           record.Time
	AutoAck, Transient bool
}

// Cost returns the credit that a basic.deliver took, to be given back once it is written.
func (c *Content) Cost() int {
	if c.Rationed {
		return max(int(c.Size)+deliveryCost, CreditWindow/rationedDeliveries)
	}
	return int(c.Size) + deliveryCost
}

// rationedDeliveries is how many may be on their way to one connection while the outboxes are congested.
const rationedDeliveries = 16

// SetCongested says whether too many effects are waiting for their sockets. It may be called outside a step.
func (b *Broker) SetCongested(congested bool) { b.allowance.congested = congested }

func (q *queue) content(e *index.Entry, autoAck bool) Content {
	c := Content{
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

func (b *Broker) send(c *Connection, channel uint16, m wire.Method) {
	b.sendContent(c, channel, m, Content{})
}

func (b *Broker) sendContent(c *Connection, channel uint16, m wire.Method, content Content) {
	// A connection of an earlier run has no outbox.
	if e := (Effect{To: c.outbox, Channel: channel, Method: m, Content: content}); c.outbox != nil {
		b.effects = append(b.effects, e)
	} else if c.answers != nil {
		*c.answers = append(*c.answers, e)
	}
}

// reply answers a method on its channel, unless the client asked for no answer.
func (b *Broker) reply(ch *channel, noWait bool, m wire.Method) {
	if !noWait {
		ch.lastGot = 0
		b.send(ch.connection, ch.id, m)
	}
}
