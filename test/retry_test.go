package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func retrying(kind string, minimum int, args amqp.Table) amqp.Table {
	return with(args, amqp.Table{"x-delayed-retry-type": kind, "x-delayed-retry-min": minimum})
}

func TestNackLoopBacksOffAndEnds(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		const step = 200
		ch := b.channel()
		ch.deadLetteringQueue("jobs", retrying("all", step, amqp.Table{"x-delivery-limit": 3}))
		ch.fill("jobs", "a")
		d := ch.take("jobs", "a")
		for attempts := int64(1); attempts <= 3; attempts++ {
			failed := now()
			ch.must(d.Nack(false, true))
			if attempts == 2 {
				ch = interrupt(ch)
			}
			d = ch.take("jobs", "a*")
			failed.requireElapsed(t, attempts*step)
		}
		ch.must(d.Nack(false, true))
		require.Equal(t, "jobs:delivery_limit×1", deaths(t, ch.take("dead", "a")))
		ch.requireHolds("jobs", "")
		b.requireHistory(map[string]string{"a": "publish confirm deliver " +
			"nack requeue retry deliver nack requeue retry deliver nack requeue retry deliver nack dead-letter:delivery_limit deliver"})
	})
}

func TestRetryMaximumCapsTheDelay(t *testing.T) {
	ch := start(t).channel()
	// Without the cap, these attempts would wait 50 ms × (1 + 2 + … + 50), over a minute.
	const attempts = 50
	ch.queue("jobs", retrying("all", 50, amqp.Table{"x-delayed-retry-max": 50}))
	ch.fill("jobs", "a")
	worker := ch.consume("jobs", "worker", nil)
	began := now()
	for range attempts {
		ch.must(worker.next().Reject(true))
	}
	worker.expect("a*")
	began.requireElapsed(t, attempts*49)
	began.requireWithinTimeout(t)
}

func TestWaitingMessageBlocksNothing(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", quorum(retrying("all", anHour, nil)))
		ch.fill("jobs", "failing", "b", "c")
		ch.must(ch.take("jobs", "failing").Nack(false, true))
		ch.must(ch.take("jobs", "b").Ack(false))

		ch = interrupt(ch)
		require.Equal(t, "c (failing)", b.listing("jobs"))
		ch.requireHolds("jobs", "c")
		ch.must(errorOf(ch.QueuePurge("jobs", false)))
		require.Empty(t, b.listing("jobs"))
	})
}

func TestDueRetryReturnsToItsOldPosition(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", retrying("all", 400, nil))
		ch.fill("jobs", "a", "b", "c")
		first, second := ch.take("jobs", "a"), ch.take("jobs", "b")
		ch.must(second.Reject(true))
		ch.must(first.Reject(true))
		interrupt(ch).awaitHolds("jobs", "a* b* c")
	})
}

func TestRetryTypesChooseWhatWaits(t *testing.T) {
	b := start(t)
	ways := map[string]func(*channel) error{
		"reject":  func(ch *channel) error { return ch.Reject(1, true) },
		"nack":    func(ch *channel) error { return ch.Nack(1, false, true) },
		"recover": func(ch *channel) error { return ch.Recover(true) },
		"lost":    (*channel).Close,
	}
	conn := b.connect(guest)
	for kind, delayed := range map[string]map[string]bool{
		"disabled": {},
		"all":      {"reject": true, "nack": true, "recover": true, "lost": true},
		"failed":   {"reject": true, "nack": true, "lost": true},
		"returned": {"nack": true, "recover": true},
	} {
		for way, giveBack := range ways {
			name := kind + " " + way
			ch := conn.channel()
			ch.queue(name, retrying(kind, anHour, nil))
			ch.fill(name, "a")
			ch.take(name, "a")
			ch.must(giveBack(ch))
			if way != "lost" {
				ch.sync()
			}
			want := "a*"
			if delayed[way] {
				want = "(a)"
			}
			require.Equal(t, want, b.listing(name), name)
		}
	}
}

func TestWaitingMessageStillExpires(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.deadLetteringQueue("jobs", retrying("all", 300, amqp.Table{"x-message-ttl": 200}))
		worker := ch.consume("jobs", "worker", nil)
		ch.fill("jobs", "a")
		ch.must(worker.expect("a").Nack(false, true))

		ch = interrupt(ch)
		require.Equal(t, "jobs:expired×1", deaths(t, ch.take("dead", "a")))
		require.Empty(t, b.listing("jobs"))
	})
}
