package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// listing is spoor state --messages on one line. An unacked message reads
// id@consumer/channel/tag, a waiting one (id), and a ready one as its label.
func (b *broker) listing(queue string) string {
	b.t.Helper()
	var words []string
	for _, m := range b.Messages(queue) {
		switch m.State {
		case "unacked":
			words = append(words, fmt.Sprintf("%s@%s/%d/%d", m.MessageID, m.Consumer, m.Channel, m.DeliveryTag))
		case "waiting":
			words = append(words, "("+m.MessageID+")")
		default:
			require.Equal(b.t, "ready", m.State)
			words = append(words, starred(m.MessageID, m.Redelivered))
		}
	}
	return strings.Join(words, " ")
}

func transient(id string) amqp.Publishing {
	m := message(id)
	m.DeliveryMode = amqp.Transient
	return m
}

func TestOnlyPersistentMessagesInDurableQueuesSurvive(t *testing.T) {
	withEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		ch := b.channel()
		ch.boundQueue("durable", "amq.fanout", "", nil)
		ch.must(errorOf(ch.QueueDeclare("fleeting", false, false, false, false, nil)))
		ch.must(ch.QueueBind("fleeting", "", "amq.fanout", false, nil))
		for _, m := range []amqp.Publishing{
			transient("t1"), message("p1"), transient("t2"), message("p2"), {MessageId: "no mode"}, message("p3"),
		} {
			ch.send("amq.fanout", "", m)
		}
		ch.take("durable", "t1")
		ch.take("durable", "p1")
		restart()

		ch = b.channel()
		require.False(t, ch.conn.hasQueue("fleeting"))
		ch.must(errorOf(ch.QueueDeclare("fleeting", false, false, false, false, nil)))
		ch.send("amq.fanout", "", transient("t3"))
		ch.requireHolds("fleeting", "")
		ch.requireReady("durable", 4)
		require.Equal(t, "p1* p2 p3 t3", b.listing("durable"))
		ch.requireHolds("durable", "p1* p2 p3 t3")
		b.requireLogged("t2", "publish")
	})
}

func TestOnlyDurableExchangesAndTheirBindingsSurvive(t *testing.T) {
	withEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		declareFleeting := func(ch *channel) {
			ch.must(ch.ExchangeDeclare("fleeting", "fanout", false, false, false, false, nil))
		}
		ch := b.channel()
		ch.exchange("durable", "topic", nil)
		ch.exchange("upstream", "headers", nil)
		ch.exchange("deleted", "fanout", nil)
		declareFleeting(ch)
		ch.boundQueue("jobs", "durable", "kept.*", nil)
		ch.boundQueue("jobs", "durable", "unbound", nil)
		ch.boundQueue("jobs", "fleeting", "", nil)
		ch.must(ch.ExchangeBind("durable", "", "upstream", false, amqp.Table{"kind": "order"}))
		ch.must(ch.ExchangeBind("fleeting", "side", "durable", false, nil))
		ch.must(ch.QueueUnbind("jobs", "unbound", "durable", nil))
		ch.must(ch.ExchangeDelete("deleted", false, false))
		ch.send("fleeting", "", message("before"))
		restart()

		ch = b.channel()
		require.False(t, ch.conn.hasExchange("fleeting"))
		require.False(t, ch.conn.hasExchange("deleted"))
		declareFleeting(ch)
		ch.boundQueue("side", "fleeting", "", nil)
		ch.send("fleeting", "", message("by fleeting"))
		ch.send("durable", "side", message("to fleeting"))
		ch.send("durable", "unbound", message("unbound"))
		ch.send("durable", "kept.1", message("direct"))
		ch.send("upstream", "kept.2", messageWith("chained", amqp.Table{"kind": "order"}))
		ch.send("upstream", "kept.3", messageWith("unmatched", amqp.Table{"kind": "refund"}))
		ch.requireHolds("jobs", "before direct chained")
		ch.requireHolds("side", "by fleeting")
	})
}

func TestRestartDeletesConnectionBoundQueues(t *testing.T) {
	withEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		ch := b.channel()
		ch.must(errorOf(ch.QueueDeclare("exclusive", true, false, true, false, nil)))
		ch.must(errorOf(ch.QueueDeclare("auto-delete, unused", true, true, false, false, nil)))
		ch.fill("exclusive", "a")
		restart()
		require.Equal(t, []harness.Queue{{Vhost: "/", Name: "auto-delete, unused"}}, b.State().Queues)
		require.False(t, b.connect(guest).hasQueue("exclusive"))
	})
}

func TestStateAtTheCrashAndItsConsequences(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b", "c", "d", "e", "f")
		ch.must(ch.take("jobs", "a").Ack(false))
		ch.take("jobs", "b")
		second := ch.conn.channel()
		second.prefetch(2)
		second.consume("jobs", "worker", nil).expect("c d")
		ch.must(ch.take("jobs", "e").Nack(false, true))
		ch.sync()
		live := b.State()
		b.Kill()

		atCrash := b.State()
		require.Equal(t, live.Digest, atCrash.Digest)
		require.Equal(t, []harness.Queue{{Vhost: "/", Name: "jobs", Ready: 2, Unacked: 3}}, atCrash.Queues)
		require.Equal(t, "b@/1/2 c@worker/2/1 d@worker/2/2 e* f", b.listing("jobs"))

		b.Start()
		require.NotEqual(t, atCrash.Digest, b.State().Digest)
		require.Equal(t, "b* c* d* e* f", b.listing("jobs"))
		requeue := b.requireLogged("c", "requeue")
		require.Greater(t, requeue.Record, atCrash.Record)
		require.NotEmpty(t, requeue.Reason)

		b.Crash() // a crash straight after recovery changes nothing more
		b.channel().requireHolds("jobs", "b* c* d* e* f")
		b.requireHistory(map[string]string{"c": "publish confirm deliver requeue deliver ack"})
	})
}

func TestPurgeAndDeleteAreDurable(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("purged", nil)
		ch.queue("reused", nil)
		ch.fill("purged", "held", "gone1", "gone2")
		ch.fill("reused", "old1", "old2", "old3")
		ch.take("purged", "held")
		ch.take("reused", "old1")
		purged, err := ch.QueuePurge("purged", false)
		require.NoError(t, err)
		require.Equal(t, 2, purged)
		deleted, err := ch.QueueDelete("reused", false, false, false)
		require.NoError(t, err)
		require.Equal(t, 2, deleted)
		ch.queue("reused", nil)
		ch.fill("purged", "later")
		ch.fill("reused", "new")

		ch = interrupt(ch)
		ch.awaitHolds("purged", "held* later")
		ch.requireHolds("reused", "new")
	})
}

func TestDeepQueueKeepsItsOrder(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		const depth, held = 10_000, 700
		ids := numbered("m", depth)
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", ids...)
		ch.prefetch(held)
		worker := ch.consume("jobs", "worker", nil)
		worker.expect(strings.Join(ids[:held], " "))
		ch.must(ch.Cancel("worker", false))
		var want []string
		for i, id := range ids {
			if i < held && i%3 == 0 {
				ch.must(ch.Ack(uint64(i+1), false))
			} else {
				want = append(want, starred(id, i < held))
			}
		}

		ch = interrupt(ch)
		ch.awaitReady("jobs", len(want))
		ch.consumeAutoAck("jobs", "reader").expect(strings.Join(want, " "))
		require.Zero(t, ch.inspect("jobs").Messages)
	})
}

func TestCleanStopClosesConnectionsWith320(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		ch, idle := b.channel(), b.connect(guest)
		b.socket() // never says a word, and must not hold up the stop
		ch.queue("jobs", nil)
		ch.fill("jobs", "acked", "held", "ready")
		ch.must(ch.take("jobs", "acked").Ack(false))
		ch.take("jobs", "held")
		b.Stop()
		ch.conn.requireForcedClose()
		idle.requireForcedClose()
		b.Start()
		b.channel().requireHolds("jobs", "held* ready")
	})
}

func TestQuorumQueueKeepsTransientMessages(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", quorum(nil))
		ch.send("", "jobs", transient("held"))
		ch.send("", "jobs", transient("ready"))
		ch.take("jobs", "held")
		interrupt(ch).awaitHolds("jobs", "held* ready")
	})
}
