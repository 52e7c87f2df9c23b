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
	b.resumeAll(&ch.stalled)
}

// takeTurn reports whether c has room, and sends it to the back of its rank.
// Without room it leaves the turns, and is noted where room will next come from.
func (c *consumer) takeTurn() bool {
	switch ch := c.channel; {
	case c.isEnding():
	case !c.autoAck && c.prefetch > 0 && c.held >= c.prefetch:
	case !c.autoAck && ch.shared > 0 && ch.held >= ch.shared:
		c.waitIn(&ch.stalled)
	case ch.connection.credit <= 0:
		c.waitIn(&ch.connection.starved)
	default:
		c.rank.turns.MoveToBack(c.turn)
		return true
	}
	c.rank.turns.Remove(c.turn)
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
	if waiting == &c.channel.stalled {
		return &c.stalled
	}
	return &c.starved
}

// resume gives c its turns again, since it may have room.
func (b *Broker) resume(c *consumer) {
	if c.rejoin() {
		b.touch(c.queue)
	}
}

// rejoin puts c back among the turns, and reports whether it still has a queue to read.
func (c *consumer) rejoin() bool {
	if c.cancelled || c.queue == nil {
		return false
	}
	if c.turn == nil {
		c.turn = c.rank.turns.PushBack(c)
	}
	return true
}

// resumeAll resumes the consumers that wait for the same room. Those of one
// queue keep the order of their turns. The queue of the one that has waited
// longest for a message is served first, so no queue starves another.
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

// makeRoom notes that deliveries are no longer held.
func (b *Broker) makeRoom(ch *channel, entries []entry) {
	b.resumeAll(&ch.stalled)
	for i := range entries {
		e := &entries[i]
		if e.Consumer != 0 {
			ch.held--
		}
		if c := b.consumers[e.Consumer]; c != nil {
			c.held--
			b.resume(c)
		} else {
			q := b.queues[e.Queue]
			ch.countUnowned(q, -1)
			b.touch(q)
		}
	}
}
