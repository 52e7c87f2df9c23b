package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

func deadLetterTo(queue string, args amqp.Table) amqp.Table {
	return with(args, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
}

// deadLetteringQueue declares a queue whose dead letters go to the queue "dead".
func (ch *channel) deadLetteringQueue(name string, args amqp.Table) {
	ch.t.Helper()
	ch.queue("dead", nil)
	ch.queue(name, deadLetterTo("dead", args))
}

// deaths sums up a delivery's x-death header, such as "wait:expired×2 jobs:rejected×2".
func deaths(t *testing.T, d amqp.Delivery) string {
	t.Helper()
	require.IsType(t, []any{}, d.Headers["x-death"])
	var words []string
	for _, entry := range d.Headers["x-death"].([]any) {
		death := entry.(amqp.Table)
		words = append(words, fmt.Sprintf("%s:%s×%d", death["queue"], death["reason"], death["count"]))
	}
	return strings.Join(words, " ")
}

func TestDeadLetterHeadersGiveTheReason(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.exchange("morgue", "direct", nil)
		ch.boundQueue("dead", "morgue", "late", nil)
		ch.queue("jobs", amqp.Table{"x-dead-letter-exchange": "morgue", "x-dead-letter-routing-key": "late"})
		ch.must(ch.QueueBind("jobs", "work", "amq.direct", false, nil))
		sent := everyProperty()
		sent.Headers["CC"] = []any{"copy"}
		ch.send("amq.direct", "work", sent)
		ch.must(ch.take("jobs", "a").Reject(true))
		began := time.Now().Truncate(time.Second)
		ch.must(ch.take("jobs", "a*").Reject(false))

		ch = interrupt(ch)
		d := ch.take("dead", "a")
		require.Equal(t, "morgue late", d.Exchange+" "+d.RoutingKey)
		require.Equal(t, "jobs:rejected×1", deaths(t, d))
		died := d.Headers["x-death"].([]any)[0].(amqp.Table)["time"].(time.Time)
		require.WithinRange(t, died, began, time.Now())
		sent.Expiration = ""
		sent.Headers = with(sent.Headers, amqp.Table{
			"x-death": []any{amqp.Table{
				"count": int64(1), "reason": "rejected", "queue": "jobs", "exchange": "amq.direct", "time": died,
				"routing-keys": []any{"work", "copy"}, "original-expiration": "3600000",
			}},
			"x-first-death-queue": "jobs", "x-first-death-reason": "rejected", "x-first-death-exchange": "amq.direct",
			"x-last-death-queue": "jobs", "x-last-death-reason": "rejected", "x-last-death-exchange": "amq.direct",
		})
		require.Equal(t, sent, published(d))
		ch.requireHolds("jobs", "")
		ch.requireHolds("dead", "")
		b.requireHistory(map[string]string{"a": "publish confirm deliver reject requeue deliver reject dead-letter:rejected deliver"})
	})
}

func TestRetryLoopOfTwoQueuesCountsItsDeaths(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", deadLetterTo("wait", nil))
		ch.queue("wait", deadLetterTo("jobs", amqp.Table{"x-message-ttl": 100}))
		ch.fill("jobs", "a")
		ch.must(ch.take("jobs", "a").Nack(false, false))
		ch.must(ch.take("jobs", "a").Nack(false, false))

		ch = interrupt(ch)
		ch.must(ch.take("jobs", "a").Nack(false, false))
		d := ch.take("jobs", "a")
		require.Equal(t, "wait:expired×3 jobs:rejected×3", deaths(t, d))
		require.Equal(t, "jobs", d.Headers["x-first-death-queue"])
		require.Equal(t, "wait", d.Headers["x-last-death-queue"])
		require.Len(t, b.Log("--type", "dead-letter"), 6)
	})
}

func TestCycleWithoutARejectionIsCut(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("first", deadLetterTo("second", amqp.Table{"x-message-ttl": 50}))
		ch.queue("second", amqp.Table{"x-message-ttl": 400, "x-dead-letter-exchange": "amq.fanout"})
		ch.must(ch.QueueBind("first", "", "amq.fanout", false, nil))
		ch.boundQueue("witness", "amq.fanout", "", nil)
		ch.fill("first", "a")

		ch = interrupt(ch)
		require.Equal(t, "second:expired×1 first:expired×1", deaths(t, ch.take("witness", "a")))
		for _, name := range []string{"first", "second", "witness"} {
			ch.requireHolds(name, "")
		}
		require.Len(t, b.Log("--type", "dead-letter"), 2)
	})
}

func TestFullQueueThatDeadLettersToItselfDoesNotSpin(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", deadLetterTo("jobs", amqp.Table{"x-max-length": 2}))
	ch.fill("jobs", "a", "b", "c")
	ch.must(ch.take("jobs", "b").Reject(false)) // a rejection does go round
	ch.awaitHolds("jobs", "c b")
}

func TestDeadLetterKeepsItsKeysWithoutADeadLetterKey(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-dead-letter-exchange": "amq.direct"})
		keys := []string{"jobs", "cc", "bcc"}
		for _, key := range keys {
			ch.boundQueue("dead "+key, "amq.direct", key, nil)
		}
		ch.send("", "jobs", messageWith("a", amqp.Table{"CC": []any{"cc"}, "BCC": []any{"bcc"}}))

		ch = interrupt(ch)
		ch.must(ch.take("jobs", "a").Reject(false))
		for _, key := range keys {
			d := ch.take("dead "+key, "a")
			require.Equal(t, "jobs", d.RoutingKey)
			require.NotContains(t, fmt.Sprint(d.Headers), "bcc")
		}
	})
}

func TestDeadLettersRouteByTheirHeaders(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-dead-letter-exchange": "amq.headers"})
		ch.boundQueue("orders", "amq.headers", "", amqp.Table{"kind": "order"})
		ch.boundQueue("expired", "amq.headers", "", amqp.Table{"x-match": "all-with-x", "x-first-death-reason": "expired"})
		ch.send("", "jobs", messageWith("order", amqp.Table{"kind": "order"}))
		ch.send("", "jobs", messageWith("refund", amqp.Table{"kind": "refund"}))

		ch = interrupt(ch)
		ch.take("jobs", "order")
		ch.must(ch.take("jobs", "refund").Nack(true, false))
		ch.send("", "jobs", expiring("stale", "1"))
		ch.awaitHolds("orders", "order")
		ch.awaitHolds("expired", "stale")
	})
}

func TestDeadLetterThatGoesNowhereLeavesARecord(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	cases := map[string]amqp.Table{
		"no dead-letter exchange": nil,
		"missing exchange":        {"x-dead-letter-exchange": "missing"},
		"no route":                deadLetterTo("missing", nil),
		"refusing target":         deadLetterTo("full", nil),
	}
	for name, args := range cases {
		ch.queue(name, args)
		ch.fill(name, name)
		ch.must(ch.take(name, name).Reject(false))
		ch.requireHolds(name, "")
	}
	b.Crash()
	for _, q := range b.State().Queues {
		require.Equal(t, harness.Queue{Vhost: "/", Name: q.Name}, q)
	}
	for name, args := range cases {
		events := b.Log("--message-id", name)
		last := events[len(events)-1]
		if args == nil {
			require.Contains(t, []string{"reject", "drop"}, last.Type, name)
		} else {
			require.Contains(t, []string{"dead-letter", "drop"}, last.Type, name)
			require.NotEmpty(t, last.Reason, name)
		}
	}
}

func TestPurgeAndDeleteDoNotDeadLetter(t *testing.T) {
	ch := start(t).channel()
	ch.deadLetteringQueue("jobs", nil)
	ch.fill("jobs", "purged")
	ch.must(errorOf(ch.QueuePurge("jobs", false)))
	ch.fill("jobs", "deleted")
	ch.must(errorOf(ch.QueueDelete("jobs", false, false, false)))
	ch.requireHolds("dead", "")
}

// Messages circle through a ring of queues by rejection, expiry and delivery
// limit. At every kill, each must be in exactly one of them.
func TestCrashNeitherLosesNorDoublesADeadLetter(t *testing.T) {
	b := start(t)
	ring := []string{"rejecting", "expiring", "limiting"}
	ids := numbered("m", 300)
	ch := b.channel()
	ch.queue("rejecting", deadLetterTo("expiring", nil))
	ch.queue("expiring", deadLetterTo("limiting", amqp.Table{"x-message-ttl": 3}))
	ch.queue("limiting", deadLetterTo("rejecting", amqp.Table{"x-delivery-limit": 0}))
	ch.fill("rejecting", ids...)

	random := seeded(t)
	for range rounds(8, 2) {
		ch.prefetch(50)
		rejecting, limiting := ch.consume("rejecting", "rejecting", nil), ch.consume("limiting", "limiting", nil)
		for range 400 + random.IntN(400) {
			select {
			case d := <-rejecting.deliveries:
				ch.must(d.Reject(false))
			case d := <-limiting.deliveries:
				ch.must(d.Nack(false, true))
			case <-time.After(harness.Timeout):
				t.Fatal("the ring stopped turning")
			}
		}
		b.Kill()
		var found []string
		for _, queue := range ring {
			for _, m := range b.Messages(queue) {
				found = append(found, m.MessageID)
			}
		}
		require.ElementsMatch(t, ids, found)
		b.Start()
		ch = b.channel()
	}
}

func TestAtLeastOnceDeadLetterWaitsForARoute(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", quorum(deadLetterTo("dead", amqp.Table{
			"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-max-length": 1,
		})))
		ch.fill("jobs", "a")
		ch.must(ch.take("jobs", "a").Reject(false))

		ch = interrupt(ch)
		ch.requireHolds("jobs", "")
		require.False(t, ch.offer("", "jobs", false, message("b")), "it counts against the limit while it waits")
		ch.queue("dead", nil)
		require.Equal(t, "jobs:rejected×1", deaths(t, ch.take("dead", "a")))
		ch.fill("jobs", "b")
		ch.requireHolds("dead", "")
	})
}

// Celery republishes a task with the headers that it received.
func TestClientSuppliedXDeathIsIgnored(t *testing.T) {
	ch := start(t).channel()
	ch.deadLetteringQueue("wait", amqp.Table{"x-message-ttl": 1})
	ch.fill("wait", "a")
	ch.send("", "wait", published(ch.take("dead", "a")))
	require.Equal(t, "wait:expired×1", deaths(t, ch.take("dead", "a")))
}

// After a restart the broker must read a message back before it can
// dead-letter it, and the client's next method does not wait for that.
func TestDeadLetterOutlivesTheQueueItDiedIn(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ends := map[string]wire.Method{
			"deleted":     &wire.QueueDelete{Queue: "deleted"},
			"purged":      &wire.QueuePurge{Queue: "purged"},
			"auto-delete": &wire.BasicCancel{ConsumerTag: "worker"},
		}
		ch := b.channel()
		ch.queue("dead", nil)
		for name := range ends {
			ch.must(declaringFlags(name, true, name == "auto-delete", false, deadLetterTo("dead", nil))(ch))
			ch.fill(name, name)
		}

		ch = interrupt(ch)
		for name, end := range ends {
			c := b.rawChannel()
			c.send(1, &wire.BasicConsume{Queue: name, ConsumerTag: "worker"})
			expect[*wire.BasicConsumeOk](c)
			expect[*wire.BasicDeliver](c)
			c.write(wire.AppendMethod(wire.AppendMethod(nil, 1, &wire.BasicReject{DeliveryTag: 1}), 1, end))
			ch.take("dead", name)
		}
	})
}
