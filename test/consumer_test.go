package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestConsumersTakeTurns(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", nil)
	first, second, third := ch.consume("jobs", "1", nil), ch.consume("jobs", "2", nil), ch.consume("jobs", "3", nil)
	ch.fill("jobs", "a", "b", "c", "d", "e", "f")
	first.expect("a d")
	second.expect("b e")
	third.expect("c f")
}

func TestDeletingAQueueCancelsItsConsumers(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		cancels := ch.NotifyCancel(make(chan string, 1))
		ch.queue("jobs", nil)
		ch.consume("jobs", "worker", nil)
		ch.must(errorOf(b.channel().QueueDelete("jobs", false, false, false)))
		require.Equal(t, "worker", harness.Receive(t, "basic.cancel", cancels))

		// The channel lives on and the tag is free.
		ch.queue("jobs", nil)
		ch.fill("jobs", "a")
		ch.consume("jobs", "worker", nil).expect("a")
	})
}

func TestExclusiveConsumer(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		const refusal = "ACCESS_REFUSED - queue 'jobs' in vhost '/' in exclusive use"
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b")
		ch.prefetch(1)
		ch.started(ch.Consume("jobs", "owner", false, true, false, false, nil)).expect("a")
		requireReply(t, errorOf(b.channel().Consume("jobs", "rival", false, false, false, false, nil)), 403, refusal)
		b.channel().requireHolds("jobs", "b")

		ch = interrupt(ch)
		ch.consume("jobs", "heir", nil).expect("a*")
		requireReply(t, errorOf(b.channel().Consume("jobs", "rival", false, true, false, false, nil)), 403, refusal)
	})
}

func TestLowerPriorityConsumersGetOnlyTheOverflow(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		consumeAll := func(ch *channel) (low, normal, high consumer) {
			ch.prefetch(2)
			return ch.consume("jobs", "low", amqp.Table{"x-priority": -1}),
				ch.consume("jobs", "normal", nil),
				ch.consume("jobs", "high", amqp.Table{"x-priority": 10})
		}
		ch := b.channel()
		ch.queue("jobs", nil)
		consumeAll(ch)

		ch = interrupt(ch)
		low, normal, high := consumeAll(ch)
		ch.fill("jobs", "a", "b", "c", "d", "e")
		held := high.expect("a b")
		normal.expect("c d")
		low.expect("e")
		ch.must(held.Ack(false))
		ch.fill("jobs", "f")
		high.expect("f")
		require.Equal(t, "low", b.requireLogged("e", "deliver").Consumer)
	})
}

func TestSingleActiveConsumer(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-single-active-consumer": true})
		ch.fill("jobs", "a", "b", "c")
		ch.prefetch(1)
		ch.consume("jobs", "earlier", nil).expect("a")

		ch = interrupt(ch)
		ch.prefetch(1)
		ch.consume("jobs", "first", nil).expect("a*")
		standby := b.channel()
		standby.prefetch(1)
		second := standby.consume("jobs", "second", amqp.Table{"x-priority": 5})
		third := ch.consume("jobs", "third", nil)
		require.Equal(t, amqp.Queue{Name: "jobs", Messages: 2, Consumers: 3}, ch.inspect("jobs"), "the others wait, though the first has no room")

		ch.must(ch.Cancel("first", false))
		second.expect("b")
		ch.requireReady("jobs", 1)
		standby.conn.die()
		third.expect("b*")
		require.Len(t, b.Log("--type", "deliver", "--consumer", "second"), 1)
	})
}
