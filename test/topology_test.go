package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestQueueNames(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		declare := func(name string) string {
			q, err := ch.QueueDeclare(name, true, false, false, false, nil)
			require.NoError(t, err)
			return q.Name
		}
		require.Equal(t, "a b/ü", declare("a b\r\n/ü"))
		first, generated := declare(""), declare("")
		require.Regexp(t, `^amq\.gen-[\w-]{22}$`, generated)
		require.NotEqual(t, first, generated)

		// An empty name means the last declared queue, and with an empty name, an empty key means that queue's name.
		ch.must(ch.QueueBind("", "", "amq.direct", false, nil))
		ch.send("amq.direct", generated, message("a"))
		ch.requireHolds("", "a")

		b.Crash()
		ch = b.channel()
		require.NotContains(t, []string{first, generated}, declare(""), "a restart must not repeat a generated name")
	})
}

func TestEquivalentRedeclaresSucceed(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-max-length": int16(10), "unknown": "one", "x-queue-mode": "lazy"})
		ch.exchange("orders", "topic", amqp.Table{"unknown": "one"})
		ch.fill("jobs", "a")

		ch = interrupt(ch)
		q, err := ch.QueueDeclare("jobs", true, false, false, false, amqp.Table{
			"x-max-length": int64(10), "unknown": "two", "x-queue-mode": "lazy", "x-queue-type": "classic", "x-consumer-timeout": 60_000,
		})
		require.NoError(t, err)
		require.Equal(t, amqp.Queue{Name: "jobs", Messages: 1}, q)
		ch.exchange("orders", "topic", nil)
		ch.exchange("amq.topic", "topic", nil)
		requireReply(t, ch.tryQueue("jobs", amqp.Table{"x-queue-mode": "lazy"}), 406, "inequivalent arg 'x-max-length'")
	})
}

func TestRemovingWhatDoesNotExistSucceeds(t *testing.T) {
	ch := start(t).channel()
	n, err := ch.QueueDelete("missing", true, true, false)
	require.NoError(t, err)
	require.Zero(t, n)
	ch.must(ch.ExchangeDelete("missing", true, false))
	ch.must(ch.QueueUnbind("missing", "key", "missing", nil))
	ch.must(ch.ExchangeUnbind("missing", "key", "missing too", false, nil))
	ch.must(ch.Cancel("missing", false))
	ch.must(ch.Ack(0, true))
	ch.must(ch.Flow(true))
}

func TestNoWaitMethodsGetNoReply(t *testing.T) {
	ch := start(t).channel()
	ch.must(ch.ExchangeDeclare("orders", "fanout", true, false, false, true, nil))
	ch.must(errorOf(ch.QueueDeclare("jobs", true, false, false, true, nil)))
	ch.must(errorOf(ch.QueueDeclare("spare", true, false, false, true, nil)))
	ch.must(ch.QueueBind("jobs", "", "orders", true, nil))
	ch.must(ch.ExchangeBind("orders", "", "amq.fanout", true, nil))
	ch.must(errorOf(ch.QueuePurge("jobs", true)))
	worker := ch.started(ch.Consume("jobs", "worker", true, false, false, true, nil))
	ch.must(ch.Publish("amq.fanout", "", false, false, message("a")))
	worker.expect("a")
	ch.must(ch.Cancel("worker", true))
	ch.must(ch.ExchangeUnbind("orders", "", "amq.fanout", true, nil))
	ch.must(ch.ExchangeDelete("orders", false, true))
	ch.must(errorOf(ch.QueueDelete("spare", false, false, true)))

	// A stray reply to any of those would be taken for the answer to this.
	require.Equal(t, amqp.Queue{Name: "jobs"}, ch.inspect("jobs"))
	require.False(t, ch.conn.hasExchange("orders"))
	require.False(t, ch.conn.hasQueue("spare"))
}

func TestExclusiveQueueBelongsToItsConnection(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		owner, dying, other := b.channel(), b.channel(), b.channel()
		owner.must(errorOf(owner.QueueDeclare("mine", false, false, true, false, nil)))
		dying.must(errorOf(dying.QueueDeclare("orphan", false, false, true, false, nil)))
		owner.must(owner.Close())
		other.fill("mine", "a")
		owner.conn.channel().requireHolds("mine", "a")

		owner.conn.close()
		require.False(t, other.conn.hasQueue("mine"))
		dying.conn.die()
		harness.Await(t, "the dead connection's queue to go", func() bool {
			return other.conn.channel().tryQueue("orphan", nil) == nil
		})
	})
}

func TestAutoDeleteQueueIsDeletedWithItsLastConsumer(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch, second := b.channel(), b.channel()
		ch.must(errorOf(ch.QueueDeclare("cancelled", true, true, false, false, nil)))
		ch.must(errorOf(ch.QueueDeclare("abandoned", true, true, false, false, nil)))
		ch.requireHolds("cancelled", "") // basic.get is no consumer
		ch.consume("cancelled", "one", nil)
		ch.consume("cancelled", "two", nil)
		second.consume("abandoned", "three", nil)

		ch.must(ch.Cancel("one", false))
		require.True(t, ch.conn.hasQueue("cancelled"))
		ch.must(ch.Cancel("two", false))
		require.False(t, ch.conn.hasQueue("cancelled"))
		second.conn.die()
		harness.Await(t, "the abandoned queue to go", func() bool { return !ch.conn.hasQueue("abandoned") })
	})
}

func TestAutoDeleteExchangeIsDeletedWithItsLastBinding(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		for _, name := range []string{"upper", "lower", "unused"} {
			ch.must(ch.ExchangeDeclare(name, "fanout", true, true, false, false, nil))
		}
		ch.must(ch.ExchangeBind("lower", "", "upper", false, nil))
		ch.boundQueue("one", "lower", "", nil)
		ch.boundQueue("two", "lower", "", nil)
		ch.must(ch.QueueUnbind("one", "", "lower", nil))

		ch = interrupt(ch)
		require.True(t, ch.conn.hasExchange("lower"))
		ch.must(errorOf(ch.QueueDelete("two", false, false, false)))
		require.False(t, ch.conn.hasExchange("lower"))
		require.False(t, ch.conn.hasExchange("upper"))
		require.True(t, ch.conn.hasExchange("unused"))
	})
}

func TestDeletingRemovesBindings(t *testing.T) {
	ch := start(t).channel()
	ch.exchange("orders", "fanout", nil)
	ch.boundQueue("jobs", "orders", "", nil)
	ch.must(errorOf(ch.QueueDelete("jobs", false, false, false)))
	ch.queue("jobs", nil)
	ch.send("orders", "", message("after the queue"))

	ch.boundQueue("jobs", "orders", "", nil)
	ch.must(ch.ExchangeDelete("orders", false, false))
	ch.exchange("orders", "fanout", nil)
	ch.send("orders", "", message("after the exchange"))
	ch.requireHolds("jobs", "")
}
