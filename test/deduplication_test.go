package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func keyed(id, key string) amqp.Publishing {
	return messageWith(id, amqp.Table{"x-deduplication-header": key})
}

func TestQueueDropsADuplicateWhileTheOriginalIsQueued(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-message-deduplication": true})
		ch.must(ch.QueueBind("jobs", "", "amq.fanout", false, nil))
		ch.boundQueue("plain", "amq.fanout", "", nil)
		ch.send("", "jobs", keyed("acked", "k1"))
		ch.send("", "jobs", keyed("first", "k2"))
		ch.must(ch.take("jobs", "acked").Ack(false))
		ch.take("jobs", "first")
		ch.send("", "jobs", keyed("while-held", "k2"))

		ch = interrupt(ch)
		require.True(t, ch.offer("amq.fanout", "", true, keyed("while-ready", "k2")))
		ch.send("", "jobs", keyed("after-ack", "k1"))
		ch.fill("jobs", "unkeyed", "unkeyed")
		ch.requireHolds("jobs", "first* after-ack unkeyed unkeyed")
		ch.requireHolds("plain", "while-ready")
		require.Empty(t, ch.returns)
		for _, id := range []string{"while-held", "while-ready"} {
			require.Equal(t, "duplicate", b.requireLogged(id, "drop").Reason)
			b.requireLogged(id, "confirm")
		}
	})
}

func TestEveryWayOutOfAQueueFreesTheKey(t *testing.T) {
	ch := start(t).channel()
	args := amqp.Table{"x-message-deduplication": true, "x-max-length": 1}
	for name, remove := range map[string]func(queue string){
		"get":      func(queue string) { ch.requireHolds(queue, "first") },
		"reject":   func(queue string) { ch.must(ch.take(queue, "first").Reject(false)) },
		"purge":    func(queue string) { ch.must(purging(queue)(ch)) },
		"overflow": func(queue string) { ch.fill(queue, "pusher") },
		"delete": func(queue string) {
			ch.must(deleting(queue, false, false)(ch))
			ch.queue(queue, args)
		},
	} {
		ch.queue(name, args)
		ch.send("", name, keyed("first", "key"))
		remove(name)
		ch.send("", name, keyed("second", "key"))
		ch.requireHolds(name, "second")
	}
}

func TestTransientMessageLostInARestartFreesItsKey(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", amqp.Table{"x-message-deduplication": true})
	first := keyed("first", "key")
	first.DeliveryMode = amqp.Transient
	ch.send("", "jobs", first)
	b.Crash()
	ch = b.channel()
	ch.send("", "jobs", keyed("resent", "key"))
	ch.requireHolds("jobs", "resent")
}

func TestDeduplicationWindowOutlastsTheAck(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-deduplication-window": anHour})
		ch.queue("brief", amqp.Table{"x-deduplication-window": 600})
		ch.fill("jobs", "a", "b", "a")
		ch.requireHolds("jobs", "a b")
		began := now()
		ch.fill("brief", "z")
		ch.requireHolds("brief", "z")

		ch = interrupt(ch)
		ch.fill("jobs", "b", "c", "", "")
		ch.requireReady("jobs", 3) // messages without an id are never duplicates
		ch.take("jobs", "c")
		harness.Await(t, "the window to pass", func() bool {
			ch.fill("brief", "z")
			return ch.drain("brief") == "z"
		})
		began.requireElapsed(t, 600)
		require.Equal(t, "duplicate", b.requireLogged("b", "drop").Reason)
	})
}

func TestDuplicatesInOneTransaction(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", amqp.Table{"x-deduplication-window": anHour})
	tx := ch.transacted()
	tx.post("jobs", "undone")
	tx.must(tx.TxRollback())
	tx.post("jobs", "a", "undone", "a")
	tx.must(tx.TxCommit())
	ch.requireHolds("jobs", "a undone")
}

func TestRefusedMessageMayBeResent(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", amqp.Table{"x-deduplication-window": anHour, "x-max-length": 1, "x-overflow": "reject-publish"})
	ch.fill("jobs", "a")
	require.False(t, ch.offer("", "jobs", false, message("b")))
	ch.requireHolds("jobs", "a")
	ch.fill("jobs", "b")
	ch.requireHolds("jobs", "b")
}

func TestResendingAfterACrashLeavesOneCopy(t *testing.T) {
	b := start(t)
	ids := numbered("m", 1000)
	ch := b.channel()
	ch.queue("jobs", amqp.Table{"x-deduplication-window": anHour})
	ch.fill("jobs", ids[:100]...)
	ch.post("jobs", ids[100:]...)
	b.Crash()

	ch = b.channel()
	ch.fill("jobs", ids...)
	ch.requireReady("jobs", len(ids))
	worker := ch.consumeAutoAck("jobs", "worker")
	for _, id := range ids {
		worker.expect(id)
	}
}

func TestDeduplicatingExchange(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.exchange("once", "x-message-deduplication", amqp.Table{"x-cache-size": 2})
		ch.boundQueue("left", "once", "any", nil)
		ch.boundQueue("right", "once", "other", nil)
		ch.send("once", "", keyed("a", "k1"))
		ch.send("once", "", keyed("b", "k2"))
		ch.requireHolds("left", "a b")

		ch = interrupt(ch)
		ch.send("once", "", keyed("duplicate", "k1"))
		ch.send("once", "", message("unkeyed"))
		ch.send("once", "", keyed("c", "k3"))
		ch.send("once", "", keyed("d", "k4"))
		ch.send("once", "", keyed("evicted", "k1"))
		ch.requireHolds("left", "unkeyed c d evicted")
		ch.requireHolds("right", "a b unkeyed c d evicted")
		require.Equal(t, "duplicate", b.requireLogged("duplicate", "drop").Reason)
	})
}

func TestDeduplicatingExchangeForgetsAfterItsTTL(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.exchange("once", "x-message-deduplication", amqp.Table{"x-cache-size": 100, "x-cache-ttl": 600})
		ch.boundQueue("jobs", "once", "", nil)
		began := now()
		ch.send("once", "", messageWith("lasting", amqp.Table{"x-deduplication-header": "k1", "x-cache-ttl": anHour}))
		ch.send("once", "", keyed("brief", "k2"))
		ch.requireHolds("jobs", "lasting brief")

		ch = interrupt(ch)
		harness.Await(t, "the key to be forgotten", func() bool {
			ch.send("once", "", keyed("brief", "k2"))
			return ch.drain("jobs") == "brief"
		})
		began.requireElapsed(t, 600)
		ch.send("once", "", keyed("lasting", "k1"))
		ch.requireHolds("jobs", "")
	})
}
