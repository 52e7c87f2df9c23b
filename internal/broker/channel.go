package broker

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

type channel struct {
	number record.Number
	id     command.ChannelID
	// label is the number by which history and monitoring show it.
	label      uint16
	connection *Connection
	// closing means that it has begun to end, which may take several steps.
	closing bool
	// writable is the exchange that it last published to, and the grant that allowed it.
	writable struct {
		exchange string
		by       *grant
	}

	confirms bool
	// published counts its publishes in confirm mode, and unconfirmed has the
	// latest of them, whose confirm is put off.
	published   record.Tag
	unconfirmed []record.Number
	transaction *transaction

	consumers map[string]*consumer
	replyTo   *consumer
	// lastGot is the tag of the latest basic.get-ok, until a later request is taken up or answered.
	lastGot record.Tag
	lastTag record.Tag
	// prefetch is the limit for each later consumer, and shared the limit for
	// all together, of which they use held. 0 is no limit.
	prefetch, shared, held int
	// stalled has the consumers that wait for room under the shared limit.
	stalled []*consumer
	// overdue rings when a delivery may have gone too long without its ack.
	overdue         alarm
	checkingOverdue bool
	// unowned counts, by queue, the deliveries that it holds for no consumer: from basic.get, or after a cancel.
	unowned map[*queue]int
	// reported is the part of its traffic that the totals have.
	traffic, reported Traffic
	// get is a basic.get that has yet to be answered, and gotFresh when one last got a message that is in no loop.
	get      heldGet
	gotFresh record.Time
	progress progress
}

func (ch *channel) countUnowned(q *queue, change int) {
	switch n := ch.unowned[q] + change; {
	case n <= 0:
		delete(ch.unowned, q)
	case ch.unowned == nil:
		ch.unowned = map[*queue]int{q: n}
	default:
		ch.unowned[q] = n
	}
}

func (ch *channel) actor() record.Actor { return record.Actor{Channel: ch.number} }

func (b *Broker) openChannel(c *Connection, id command.ChannelID, label uint16) *status.Error {
	if id == 0 || c.channels[id] != nil {
		return status.Errorf(status.NotAllowed, "channel %d is open already", label)
	}
	if err := cmp.Or(b.admitChannel(c), b.checkChannelLimit(c.user)); err != nil {
		return err
	}
	b.installChannel(b.emit(&record.ChannelOpen{Connection: c.number, Channel: label}), c, id, label)
	return nil
}

func (b *Broker) installChannel(n record.Number, c *Connection, id command.ChannelID, label uint16) *channel {
	ch := &channel{number: n, id: id, label: label, connection: c, consumers: map[string]*consumer{}}
	ch.overdue.ring = func() { b.Run(func() { b.checkOverdue(ch) }) }
	c.channels[id] = ch
	b.channels++
	c.user.channels++
	return ch
}

// notify sends an event on ch that is no reply to the present command.
func (b *Broker) notify(ch *channel, body event.Body) {
	ch.lastGot = 0
	b.send(ch.connection, event.Event{Channel: ch.id, Body: body})
}

// sendMessage sends an event on ch that has a message.
func (b *Broker) sendMessage(ch *channel, body event.Body, content event.Content) {
	b.send(ch.connection, event.Event{Channel: ch.id, Body: body, Content: content})
}
