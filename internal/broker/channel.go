package broker

import (
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record"
)

type channel struct {
	number     record.Number
	id         uint16
	connection *Connection
	// closing means that it has ended, and only waits for the client's close-ok.
	closing bool
	// lastQueue is what an empty queue name stands for.
	lastQueue string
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

func (b *Broker) openChannel(c *Connection, command *Command) *wire.Error {
	if _, ok := command.Method.(*wire.ChannelOpen); !ok {
		return wire.Errorf(wire.ChannelError, "expected 'channel.open'")
	}
	if len(c.channels) >= c.channelMax {
		return wire.Errorf(wire.NotAllowed, "number of channels opened (%d) has reached the negotiated channel_max (%d)", len(c.channels), c.channelMax)
	}
	if err := b.admitChannel(c); err != nil {
		return err
	}
	if err := b.checkChannelLimit(c.user); err != nil {
		return err
	}
	n := b.emit(&record.ChannelOpen{Connection: c.number, Channel: command.Channel})
	b.reply(b.installChannel(n, c, command.Channel), false, &wire.ChannelOpenOk{})
	return nil
}

func (b *Broker) installChannel(n record.Number, c *Connection, id uint16) *channel {
	ch := &channel{number: n, id: id, connection: c, consumers: map[string]*consumer{}}
	ch.overdue.ring = func() { b.Run(func() { b.checkOverdue(ch) }) }
	c.channels[id] = ch
	b.channels++
	c.user.channels++
	return ch
}

// errAgain means that a command has made some headway, and is to be tried again.
var errAgain = &wire.Error{}

// handleInTurn is handleOnChannel for a command that may have to wait for other tasks, or
// for a pattern. Outside a task it cannot, and returns errAgain.
func (b *Broker) handleInTurn(ch *channel, command *Command) *wire.Error {
	c := ch.connection
	if ch.lastGot != 0 && !ch.mayOvertakeGet(command.Method) {
		ch.lastGot = 0
	}
	for b.awaitTurn(ch, command.Method) {
		if err := b.handleOnChannel(ch, command); err != errAgain {
			c.slow = nil
			return err
		}
		if b.tasks.running == nil {
			return errAgain
		}
		b.finishMatches(c)
		b.pause()
	}
	return nil
}

func (b *Broker) handleOnChannel(ch *channel, command *Command) *wire.Error {
	if ch.get.queue != nil && !b.answerGetBefore(ch, command.Method) {
		return errAgain
	}
	switch m := command.Method.(type) {
	case *wire.BasicPublish:
		return b.publish(ch, m, command.Message)
	case *wire.BasicAck:
		return b.settle(ch, record.Tag(m.DeliveryTag), m.Multiple, verdict{ack: true})
	case *wire.BasicNack:
		return b.settle(ch, record.Tag(m.DeliveryTag), m.Multiple, verdict{requeue: m.Requeue})
	case *wire.BasicReject:
		return b.settle(ch, record.Tag(m.DeliveryTag), false, verdict{reject: true, requeue: m.Requeue})
	case *wire.BasicRecover:
		return b.recover(ch, m.Requeue, false)
	case *wire.BasicRecoverAsync:
		return b.recover(ch, m.Requeue, true)
	case *wire.BasicQos:
		return b.qos(ch, m, command.ReachConsumers)
	case *wire.BasicConsume:
		return b.consume(ch, m, command.ReplyAddress)
	case *wire.BasicCancel:
		if c := ch.consumers[m.ConsumerTag]; c != nil {
			b.cancel(c, record.Requested)
		}
		b.reply(ch, m.NoWait, &wire.BasicCancelOk{ConsumerTag: m.ConsumerTag})
	case *wire.BasicCancelOk:
		// Some clients answer the broker's basic.cancel, though it asks for no answer.
	case *wire.BasicGet:
		return b.get(ch, m)

	case *wire.QueueDeclare:
		return b.declareQueue(ch, m)
	case *wire.QueuePurge:
		return b.purge(ch, m)
	case *wire.QueueDelete:
		return b.handleQueueDelete(ch, m)
	case *wire.QueueBind:
		return b.changeBinding(ch, bindingChange{
			add: true, toQueue: true, source: m.Exchange, destination: m.Queue, key: m.RoutingKey, arguments: m.Arguments,
		}, m.NoWait, &wire.QueueBindOk{})
	case *wire.QueueUnbind:
		return b.changeBinding(ch, bindingChange{
			toQueue: true, source: m.Exchange, destination: m.Queue, key: m.RoutingKey, arguments: m.Arguments,
		}, false, &wire.QueueUnbindOk{})
	case *wire.ExchangeDeclare:
		return b.declareExchange(ch, m)
	case *wire.ExchangeDelete:
		return b.handleExchangeDelete(ch, m)
	case *wire.ExchangeBind:
		return b.changeBinding(ch, bindingChange{
			add: true, source: m.Source, destination: m.Destination, key: m.RoutingKey, arguments: m.Arguments,
		}, m.NoWait, &wire.ExchangeBindOk{})
	case *wire.ExchangeUnbind:
		return b.changeBinding(ch, bindingChange{
			source: m.Source, destination: m.Destination, key: m.RoutingKey, arguments: m.Arguments,
		}, m.NoWait, &wire.ExchangeUnbindOk{})

	case *wire.ConfirmSelect:
		return b.selectConfirms(ch, m)
	case *wire.TxSelect:
		return b.selectTransactions(ch)
	case *wire.TxCommit:
		return b.commit(ch)
	case *wire.TxRollback:
		return b.handleRollback(ch)

	case *wire.ChannelClose:
		b.closeChannel(ch, closing(record.ChannelClosed, m.Code, m.Text))
		delete(ch.connection.channels, ch.id)
		b.reply(ch, false, &wire.ChannelCloseOk{})
	case *wire.ChannelFlow:
		if !m.Active {
			return wire.Errorf(wire.NotImplemented, "active=false")
		}
		b.reply(ch, false, &wire.ChannelFlowOk{Active: true})
	case *wire.AccessRequest:
		b.reply(ch, false, &wire.AccessRequestOk{Ticket: 1})
	case *wire.ChannelOpen:
		return wire.Errorf(wire.ChannelError, "second 'channel.open' seen")
	default:
		return wire.Errorf(wire.CommandInvalid, "unexpected %s on channel %d", wire.MethodName(m), ch.id)
	}
	return nil
}

// handleWhileClosing ignores all that the client sent before it saw the close.
func (b *Broker) handleWhileClosing(ch *channel, m wire.Method) {
	switch m.(type) {
	case *wire.ChannelClose:
		b.reply(ch, false, &wire.ChannelCloseOk{})
	case *wire.ChannelCloseOk:
		delete(ch.connection.channels, ch.id)
	}
}
