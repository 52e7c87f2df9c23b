package broker

import (
	"strings"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// Direct reply-to: a requester consumes from a pseudo-queue, and gets an
// address that lasts as long as that consumer. A reply to the address is
// logged like any message, but is never in a queue.

func isReplyName(name string) bool {
	rest, ok := strings.CutPrefix(name, message.DirectReplyTo)
	return ok && (rest == "" || rest[0] == '.')
}

func (ch *channel) checkReplyConsumer(m *command.Consume) *status.Error {
	switch {
	case ch.replyTo != nil:
		return status.Errorf(status.Invalid, "reply consumer already set")
	case !m.AutoAck:
		return status.Errorf(status.Invalid, "reply consumer cannot acknowledge")
	}
	return nil
}

// findRequester returns the consumer at a reply address, or nil if there is none.
func (b *Broker) findRequester(v *vhost, address string) *consumer {
	if c := b.replies[address]; c != nil && c.channel.connection.vhost == v && !c.isEnding() {
		return c
	}
	return nil
}

// declareReplyQueue lets a responder ask whether the requester is still there.
func (b *Broker) declareReplyQueue(ch *channel, name string) (event.Body, *status.Error) {
	if v := ch.connection.vhost; name != message.DirectReplyTo && b.findRequester(v, name) == nil {
		return nil, status.Errorf(status.NotFound, "no %s", v.describe("queue", name))
	}
	return event.QueueDeclared{Queue: name, Consumers: 1}, nil
}

func (b *Broker) deliverReply(c *consumer, n record.Number, size uint32) {
	b.flushConfirms()
	ch := c.channel
	ch.lastTag++
	b.emit(&record.Deliver{Items: record.Items{{Message: n, Channel: ch.number, Consumer: c.number, Tag: ch.lastTag, AutoAck: true}}})
	// A reply cannot wait for credit, since there is no queue to wait in.
	content := event.Content{Message: n, Size: size, Consumer: c.tag, Tag: ch.lastTag}
	ch.connection.credit -= content.Cost()
	b.sendMessage(ch, event.Delivery{}, content)
}
