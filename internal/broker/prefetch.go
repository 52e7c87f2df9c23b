package broker

import (
	"cmp"
	"slices"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) setPrefetch(ch *channel, op *command.SetPrefetch) {
	b.emit(&record.Qos{Channel: ch.number, Prefetch: op.Limit, Global: op.Shared})
	if limit := int(op.Limit); op.Shared {
		ch.shared = limit
	} else {
		// As in RabbitMQ, this ends a shared limit.
		ch.prefetch, ch.shared = limit, 0
	}
	if op.Running && !op.Shared {
		for _, c := range inOrder(ch.consumers) {
			c.prefetch = ch.prefetch
			b.resume(c)
		}
	}
	b.resumeAll(&ch.awaitingPrefetch)
}

// takeTurn reports whether c can take a delivery, and if so moves it to the back of the round-robin. Otherwise it
// removes c from the round-robin, and lists it with the channel or connection whose limit stopped it.
func (c *consumer) takeTurn() bool {
	switch ch := c.channel; {
	case c.isEnding():
	case !c.autoAck && c.prefetch > 0 && c.unacked >= c.prefetch:
	case !c.autoAck && ch.shared > 0 && ch.unacked >= ch.shared:
		c.waitIn(&ch.awaitingPrefetch)
	case ch.connection.credit <= 0:
		c.waitIn(&ch.connection.awaitingCredit)
	default:
		c.group.turns.MoveToBack(c.turn)
		return true
	}
	c.group.turns.Remove(c.turn)
	c.turn = nil
	return false
}

func (c *consumer) waitIn(waiting *[]*consumer) {
	if listed := c.listedIn(waiting); !*listed {
		*listed, *waiting = true, append(*waiting, c)
	}
}

// listedIn returns c's flag for one of the two lists that it may wait in.
func (c *consumer) listedIn(waiting *[]*consumer) *bool {
	if waiting == &c.channel.awaitingPrefetch {
		return &c.awaitingPrefetch
	}
	return &c.awaitingCredit
}

// resume puts c back into the round-robin, since it may have room.
func (b *Broker) resume(c *consumer) {
	if c.rejoin() {
		b.markDirty(c.queue)
	}
}

// rejoin puts c back into the round-robin, and reports whether it still has a queue to read.
func (c *consumer) rejoin() bool {
	if c.cancelled || c.queue == nil {
		return false
	}
	if c.turn == nil {
		c.turn = c.group.turns.PushBack(c)
	}
	return true
}

// resumeAll resumes the consumers that wait for the same limit. Consumers of one queue keep their round-robin order. The
// queue of the consumer that has waited longest is serviced first, so no queue starves another.
func (b *Broker) resumeAll(waiting *[]*consumer) {
	for _, c := range *waiting {
		c.rejoin()
		*c.listedIn(waiting) = false
	}
	slices.SortStableFunc(*waiting, func(c, d *consumer) int { return cmp.Compare(c.served, d.served) })
	for _, c := range *waiting {
		b.resume(c)
	}
	*waiting = nil
}

// releasePrefetch frees the prefetch slots of deliveries that are no longer unacked.
func (b *Broker) releasePrefetch(ch *channel, entries []entry) {
	ch.connection.holding.release(entries)
	b.resumeAll(&ch.awaitingPrefetch)
	for i := range entries {
		e := &entries[i]
		if e.Consumer != 0 {
			ch.unacked--
		}
		if c := b.consumers[e.Consumer]; c != nil {
			c.unacked--
			b.resume(c)
		} else {
			q := b.queues[e.Queue]
			ch.countUnowned(q, -1)
			b.markDirty(q)
		}
	}
}
