package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func quorum(args amqp.Table) amqp.Table { return with(args, amqp.Table{"x-queue-type": "quorum"}) }

// failRepeatedly nacks the next message of the queue n times.
func (ch *channel) failRepeatedly(queue, id string, first, n int) {
	ch.t.Helper()
	for attempt := first; attempt < first+n; attempt++ {
		ch.must(ch.take(queue, starred(id, attempt > 1)).Nack(false, true))
	}
}

func TestQuorumQueueCountsDeliveries(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", quorum(amqp.Table{"x-quorum-initial-group-size": 1}))
		ch.queue("classic", amqp.Table{"x-queue-type": "classic"})
		ch.fill("jobs", "a")
		ch.fill("classic", "b")
		counted := func(want int64) amqp.Delivery {
			t.Helper()
			d := ch.take("jobs", "a*")
			require.Equal(t, want, d.Headers["x-delivery-count"])
			return d
		}
		d := ch.take("jobs", "a")
		require.NotContains(t, d.Headers, "x-delivery-count")
		ch.must(d.Nack(false, true))
		ch.must(counted(1).Reject(true))
		counted(2)
		ch.must(ch.Recover(true))
		counted(3)
		ch.take("classic", "b")

		ch = interrupt(ch)
		counted(4)
		require.Empty(t, ch.take("classic", "b*").Headers)
	})
}

func TestDeliveryLimit(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		cases := map[string]struct {
			args       amqp.Table
			deliveries int
		}{
			"quorum-default": {quorum(nil), 21},
			"quorum":         {quorum(amqp.Table{"x-delivery-limit": 2}), 3},
			"classic":        {amqp.Table{"x-delivery-limit": 3}, 4},
		}
		ch := b.channel()
		for name, c := range cases {
			ch.deadLetteringQueue(name, c.args)
			ch.fill(name, name)
			ch.failRepeatedly(name, name, 1, 2)
		}

		ch = interrupt(ch)
		for name, c := range cases {
			ch.failRepeatedly(name, name, 3, c.deliveries-2)
			d := ch.take("dead", name)
			require.Equal(t, name+":delivery_limit×1", deaths(t, d))
			require.NotContains(t, d.Headers, "x-delivery-count")
			ch.requireHolds(name, "")
		}
		require.Equal(t, "delivery_limit", b.requireLogged("quorum", "dead-letter").Reason)
	})
}

func TestQueuesWithoutADeliveryLimit(t *testing.T) {
	ch := start(t).channel()
	for name, args := range map[string]amqp.Table{"classic": nil, "quorum": quorum(amqp.Table{"x-delivery-limit": -1})} {
		ch.queue(name, args)
		ch.fill(name, "a")
		ch.failRepeatedly(name, "a", 1, 25)
		ch.take(name, "a*")
	}
}

func TestLostChannelUsesUpADeliveryButARestartNeverDeadLetters(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", quorum(amqp.Table{"x-delivery-limit": 0}))
	ch.fill("jobs", "a", "b")
	ch.take("jobs", "a")
	b.Crash()
	b.channel().take("jobs", "a*")
	b.Restart()

	ch = b.channel()
	require.Equal(t, int64(2), ch.take("jobs", "a*").Headers["x-delivery-count"])
	ch.must(ch.Close())
	ch.conn.channel().requireHolds("jobs", "b")
	require.Equal(t, "delivery_limit", b.requireLogged("a", "drop").Reason)
}
