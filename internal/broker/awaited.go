package broker

import (
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

// A step's events wait for all the records so far, since they may show the effect of any. The reply to a declaration that
// changes nothing is the exception. It shows nothing of other connections' acks, so it does not wait for those at the end of
// the log. Nothing else waits for an ack, so a client that declares before each publish would cause a second sync.

// declarationReplies is about the replies to declarations in the present step.
type declarationReplies struct {
	count int
	// ownAck is the latest ack of their connections, which a reply makes final.
	ownAck record.Number
}

// noteReply is called for each reply that is sent on ch.
func (b *Broker) noteReply(ch *channel, op command.Op) {
	c := ch.connection
	switch op := op.(type) {
	case *command.DeclareExchange, *command.Bind:
	case *command.DeclareQueue:
		// Whether a slowed message counts as Ready depends on what consumers have acked.
		if q := c.vhost.queues[command.CleanName(op.Queue)]; q == nil || q.slowed != nil {
			return
		}
	default:
		return
	}
	if c.outbox != nil {
		b.declarations.count++
		b.declarations.ownAck = max(b.declarations.ownAck, c.lastAck)
	}
}

// Awaited returns the last record that must be committed before the events of the latest step are sent. It takes their
// number.
func (b *Broker) Awaited(events int) record.Number {
	if b.declarations.count != events {
		return b.state.Record()
	}
	return max(b.lastNonAck, b.declarations.ownAck)
}
