package broker

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// Closing takes as many steps as there is to give back. From its first step
// the connection or channel takes no commands and gets no deliveries.

// Lose ends a connection whose socket has gone. The text says how.
func (b *Broker) Lose(c *Connection, text string) {
	b.Run(func() { b.closeConnection(c, closing(record.ConnectionLost, 0, text)) })
}

// Disconnect closes a connection at an operator's request. The client is sent the text.
func (b *Broker) Disconnect(connection record.Number, text string, by record.Actor) error {
	c := b.connections[connection]
	if c == nil || c.closed {
		return fmt.Errorf("connection %d %w", connection, ErrNotFound)
	}
	if len(text) > 200 {
		return fmt.Errorf("the reason %w: it may have up to 200 bytes", ErrInvalid)
	}
	err := errForced("%s", text)
	how := closingFor(record.Requested, err)
	how.By = by
	b.closeConnection(c, how)
	b.send(c, event.Event{Body: event.Failed{Err: err}})
	return nil
}

// refuseAll closes the chosen connections, which all stop at once.
func (b *Broker) refuseAll(chosen func(*Connection) bool, reason record.Reason, err *status.Error) {
	open := map[record.Number]*Connection{}
	var others []*Connection
	for n, c := range b.connections {
		switch {
		case !chosen(c):
		case c.closed:
			others = append(others, c)
		default:
			open[n], c.closed = c, true
		}
	}
	for c := range inSlices(b, open) {
		b.endConnection(c, closingFor(reason, err))
		b.send(c, event.Event{Body: event.Failed{Err: err}})
	}
	b.await(func() bool {
		return !slices.ContainsFunc(others, func(c *Connection) bool { return b.connections[c.number] != nil })
	})
}

func closing(reason record.Reason, code uint16, text string) record.Closing {
	return record.Closing{End: record.End{Reason: reason}, Code: code, Text: status.Redact(text)}
}

func closingFor(reason record.Reason, err *status.Error) record.Closing {
	code, text := err.Logged()
	return closing(reason, code, text)
}

// isRestart reports whether something ends only because the broker does. That
// is no fault of a message or a queue, and costs neither anything.
func isRestart(reason record.Reason) bool { return reason == record.Crash || reason == record.Shutdown }

// closeConnection does nothing if another task has begun that.
func (b *Broker) closeConnection(c *Connection, how record.Closing) {
	if !c.closed {
		c.closed = true
		b.endConnection(c, how)
	}
}

func (b *Broker) endConnection(c *Connection, how record.Closing) {
	release := b.suspendQueues(c.queues())
	b.await(func() bool { return c.task == nil || c.task == b.tasks.running })
	for ch := range inSlices(b, c.channels) {
		b.endChannel(ch, closing(how.Reason, 0, ""))
	}
	for q := range inSlices(b, c.owned) {
		b.deleteQueue(q, record.OwnerGone, record.Actor{})
	}
	how.Of = c.number
	b.emit(&record.ConnectionClose{Closing: how})
	c.channels, c.starved = nil, nil
	delete(b.connections, c.number)
	c.vhost.connections--
	c.user.connections--
	release()
}

// failChannel closes a channel from the broker's side.
func (b *Broker) failChannel(ch *channel, reason record.Reason, err *status.Error) {
	b.closeChannel(ch, closingFor(reason, err))
	b.notify(ch, event.Failed{Err: err})
}

func (b *Broker) closeChannel(ch *channel, how record.Closing) {
	release := b.suspendQueues(ch.queues())
	b.endChannel(ch, how)
	release()
}

func (b *Broker) endChannel(ch *channel, how record.Closing) {
	ch.closing = true
	ch.dropGet()
	b.rollBack(ch, how.Reason)
	b.eachHeld(ch, math.MaxUint64, func(entries []entry) bool { b.giveBack(ch, entries, how.Reason); return true })
	for c := range inSlices(b, ch.consumers) {
		b.cancel(c, how.Reason)
	}
	b.clearAlarm(&ch.overdue)
	how.Of = ch.number
	b.emit(&record.ChannelClose{Closing: how})
	delete(ch.connection.channels, ch.id)
	b.channels--
	ch.connection.user.channels--
	b.reportTraffic(ch)
}

// suspendQueues hides a task's work on some queues until it calls release. From its first pause they deliver
// nothing, and commands that name them wait. So no message overtakes one that is still to be given back.
// Publishes go on.
func (b *Broker) suspendQueues(queues iter.Seq[*queue]) (release func()) {
	var suspended []*queue
	var released bool
	b.beforePause(func() {
		if released {
			return
		}
		for q := range queues {
			q.suspensions++
			suspended = append(suspended, q)
		}
	})
	return func() {
		released = true
		// Their order is a map's, which must not show in the records.
		slices.SortFunc(suspended, compareQueues)
		for _, q := range suspended {
			q.suspensions--
			b.touch(q)
		}
	}
}

// queues returns those that ch consumes from or holds messages of, some more than once.
func (ch *channel) queues() iter.Seq[*queue] {
	return func(yield func(*queue) bool) {
		for _, c := range ch.consumers {
			if c.queue != nil && !yield(c.queue) {
				return
			}
		}
		maps.Keys(ch.unowned)(yield)
	}
}

// queues returns those of c's channels, and those that it owns.
func (c *Connection) queues() iter.Seq[*queue] {
	return func(yield func(*queue) bool) {
		for _, ch := range c.channels {
			for q := range ch.queues() {
				if !yield(q) {
					return
				}
			}
		}
		maps.Values(c.owned)(yield)
	}
}

// awaitTurn holds a command back while a task is at work on what it names.
// It reports false if the channel's connection has been closed meanwhile.
func (b *Broker) awaitTurn(ch *channel, op command.Op) bool {
	if len(b.tasks.suspended) > 0 {
		b.await(func() bool { return ch.connection.closed || !ch.mustWait(op) })
	}
	return !ch.connection.closed
}

func (ch *channel) mustWait(op command.Op) bool {
	v := ch.connection.vhost
	var name string
	switch op := op.(type) {
	case *command.DeclareExchange:
		return v.deleting[resource{"exchange", command.CleanName(op.Exchange)}]
	case *command.DeleteExchange:
		// Its last binding may be one that is going with its destination.
		return op.IfUnused && len(v.deleting) > 0
	case *command.Bind:
		if !op.ToQueue || op.Remove {
			return false
		}
		name = op.Destination
	case *command.DeclareQueue:
		name = op.Queue
	case *command.PurgeQueue:
		name = op.Queue
	case *command.DeleteQueue:
		name = op.Queue
	case *command.Consume:
		name = op.Queue
	case *command.Get:
		name = op.Queue
	default:
		return false
	}
	name = command.CleanName(name)
	q := v.queues[name]
	return q != nil && q.suspensions > 0 || v.deleting[resource{"queue", name}]
}
