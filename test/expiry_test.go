package test

import (
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// anHour, in milliseconds, outlasts any test.
const anHour = 3_600_000

// A stopwatch checks that something did not happen early. How late it may be
// depends on the machine, so no test bounds that more tightly than by Timeout.
type stopwatch time.Time

func now() stopwatch { return stopwatch(time.Now()) }

func (s stopwatch) requireElapsed(t *testing.T, milliseconds int64) {
	t.Helper()
	// A deadline kept in whole milliseconds may round down by one.
	require.GreaterOrEqual(t, time.Since(time.Time(s)).Milliseconds(), milliseconds-1, "too early")
}

func (s stopwatch) requireWithinTimeout(t *testing.T) {
	t.Helper()
	require.Less(t, time.Since(time.Time(s)), harness.Timeout, "too late")
}

// outwait returns once the time has passed, for tests that check that nothing happens by then.
func (s stopwatch) outwait(milliseconds int64) {
	time.Sleep(time.Until(time.Time(s).Add(time.Duration(milliseconds) * time.Millisecond)))
}

func expiring(id, expiration string) amqp.Publishing {
	m := message(id)
	m.Expiration = expiration
	return m
}

func TestTheLowerTTLExpiresAMessage(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.deadLetteringQueue("short", amqp.Table{"x-message-ttl": 700})
		ch.deadLetteringQueue("long", amqp.Table{"x-message-ttl": anHour})
		began := now()
		ch.send("", "short", expiring("by-queue", "3600000"))
		ch.send("", "long", expiring("by-message", "700"))
		ch.fill("long", "alive")

		ch = interrupt(ch)
		dead := ch.consume("dead", "undertaker", nil)
		var ids []string
		for range 2 {
			ids = append(ids, label(dead.next()))
			began.requireElapsed(t, 700)
		}
		require.ElementsMatch(t, []string{"by-queue", "by-message"}, ids)
		ch.requireHolds("short", "")
		ch.requireHolds("long", "alive")
		require.Equal(t, "expired", b.requireLogged("by-queue", "dead-letter").Reason)
	})
}

func TestExpiredMessageLeavesFromBehindALiveOne(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.send("", "jobs", expiring("head", "3600000"))
		ch.send("", "jobs", expiring("stale", "500"))
		ch.fill("jobs", "tail")

		interrupt(ch).awaitHolds("jobs", "head tail")
		b.requireHistory(map[string]string{"stale": "publish confirm expire"})
	})
}

func TestTimeRunsWhileTheBrokerIsDown(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", expiring("stale", "400"))
	ch.fill("jobs", "alive")
	sent := now()
	b.Kill()
	sent.outwait(400)
	b.Start()
	b.channel().requireHolds("jobs", "alive")
	b.requireLogged("stale", "expire")
}

func TestUnackedMessageExpiresOnlyOnceRequeued(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.deadLetteringQueue("jobs", amqp.Table{"x-message-ttl": 300})
		worker := ch.consume("jobs", "worker", nil)
		ch.fill("jobs", "lost", "acked")
		acked := worker.expect("lost acked")
		now().outwait(400)
		ch.requireReady("dead", 0)
		ch.must(acked.Ack(false))

		ch = interrupt(ch)
		ch.requireHolds("jobs", "") // the old deadline stands
		ch.awaitHolds("dead", "lost")
	})
}

func TestTTLZeroNeedsAConsumerWithRoom(t *testing.T) {
	ch := start(t).channel()
	ch.deadLetteringQueue("jobs", amqp.Table{"x-message-ttl": 0})
	ch.fill("jobs", "nobody")
	ch.prefetch(1)
	worker := ch.consume("jobs", "worker", nil)
	ch.fill("jobs", "taken", "no-room")
	d := worker.expect("taken")
	ch.awaitHolds("dead", "nobody no-room")
	ch.must(ch.Cancel("worker", false))
	ch.must(d.Reject(true))
	ch.awaitHolds("dead", "taken")
}

// listsQueue asks spoor state, since a passive declare would count as use.
func (b *broker) listsQueue(name string) bool {
	b.t.Helper()
	return slices.ContainsFunc(b.State().Queues, func(q harness.Queue) bool { return q.Name == name })
}

func TestUnusedQueueExpires(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("lasting", amqp.Table{"x-expires": anHour})
		began := now()
		ch.deadLetteringQueue("brief", amqp.Table{"x-expires": 800})
		ch.fill("brief", "a")

		ch = interrupt(ch)
		harness.Await(t, "the queue to expire, which publishing does not put off", func() bool {
			ch.offer("", "brief", true, message("probe"))
			return len(ch.returns) > 0
		})
		began.requireElapsed(t, 800)
		ch.requireHolds("dead", "")
		require.True(t, ch.conn.hasQueue("lasting"))
		require.False(t, b.listsQueue("brief"))
		require.True(t, slices.ContainsFunc(b.Log("--queue", "brief"), func(e harness.Event) bool { return e.Reason == "unused" }),
			"the log says why the queue went")
	})
}

func TestUsePostponesQueueExpiry(t *testing.T) {
	b := start(t)
	const lifetime = 2000
	args := amqp.Table{"x-expires": lifetime}
	ch := b.channel()
	ch.queue("consumed", args)
	ch.consume("consumed", "worker", nil)
	ch.queue("polled", args)
	ch.queue("inspected", args)
	ch.queue("idle", args)
	harness.Await(t, "the idle queue to expire", func() bool {
		ch.requireHolds("polled", "")
		ch.inspect("inspected")
		ch.offer("", "idle", true, message("probe"))
		return len(ch.returns) > 0
	})
	ch.requireHolds("polled", "")
	ch.inspect("inspected")

	left := now()
	ch.must(ch.Cancel("worker", false))
	<-ch.returns
	harness.Await(t, "the consumer's queue to expire", func() bool {
		ch.offer("", "consumed", true, message("probe"))
		return len(ch.returns) > 0
	})
	left.requireElapsed(t, lifetime)
}

func TestBacklogThatExpiresAtOnceIsDeadLetteredInOrder(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ids := numbered("m", 6000)
		ch := b.channel()
		ch.deadLetteringQueue("jobs", amqp.Table{"x-message-ttl": 300})
		tx := ch.transacted() // one commit gives them all one deadline
		tx.post("jobs", ids...)
		tx.must(tx.TxCommit())
		harness.Await(b.t, "the first dead letter", func() bool { return ch.inspect("dead").Messages > 0 })

		ch = interrupt(ch)
		ch.awaitReady("dead", len(ids))
		ch.consumeAutoAck("dead", "undertaker").expect(strings.Join(ids, " "))
		ch.requireHolds("jobs", "")
	})
}
