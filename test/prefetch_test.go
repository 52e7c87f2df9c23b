package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
)

func TestPrefetchOneSharesWorkBySpeed(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		slowChannel, fastChannel := b.channel(), b.channel()
		slowChannel.queue("jobs", nil)
		ids := numbered("m", 30)
		slowChannel.fill("jobs", ids...)
		slowChannel.prefetch(1)
		fastChannel.prefetch(1)
		slow := slowChannel.consume("jobs", "slow", nil)
		slowJob := slow.expect(ids[0])
		fast := fastChannel.consume("jobs", "fast", nil)

		// The slow consumer finishes one job in the time that the fast one takes for nine.
		for i := 1; i < len(ids); i++ {
			fastJob := fast.expect(ids[i])
			if i%10 == 9 && i+1 < len(ids) {
				i++
				slowChannel.must(slowJob.Ack(false))
				slowJob = slow.expect(ids[i])
			}
			fastChannel.must(fastJob.Ack(false))
		}
		fastChannel.requireReady("jobs", 0)
	})
}

// twoQueues fills the queues left and right with five messages each.
func twoQueues(b *broker) *channel {
	ch := b.channel()
	ch.queue("left", nil)
	ch.queue("right", nil)
	ch.fill("left", numbered("l", 5)...)
	ch.fill("right", numbered("r", 5)...)
	return ch
}

func TestPrefetchPerConsumer(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		ch := twoQueues(b)
		ch.prefetch(2)
		left := ch.consume("left", "left", nil)
		held := left.expect("l1 l2")
		ch.prefetch(3) // reaches only consumers that start later
		ch.consume("right", "right", nil).expect("r1 r2 r3")
		ch.requireReady("left", 3)
		ch.requireReady("right", 2)

		ch.must(held.Ack(false))
		left.expect("l3")
		ch.requireReady("left", 2)
		ch.requireReady("right", 2)

		ch.must(ch.Cancel("left", false))
		ch.prefetch(1)
		ch.consume("left", "left", nil).expect("l4")
		ch.requireReady("left", 1)
	})
}

func TestPrefetchPerChannel(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		ch := twoQueues(b)
		ch.must(ch.Qos(5, 0, true))
		held := ch.consume("left", "left", nil).expect("l1 l2 l3 l4 l5")
		right := ch.consume("right", "right", nil)
		ch.requireReady("right", 5)

		ch.must(held.Ack(false))
		right.expect("r1")
		ch.must(ch.Qos(6, 0, true))
		right.expect("r2")
		ch.requireReady("right", 3)

		ch.must(ch.Qos(1, 0, true))
		ch.must(ch.Ack(4, true))
		ch.requireReady("right", 3)
		ch.conn.channel().consume("right", "other channel", nil).expect("r3 r4 r5")
	})
}

func TestPrefetchOfBothKinds(t *testing.T) {
	b := start(t)
	ch := twoQueues(b)
	ch.prefetch(2)
	ch.must(ch.Qos(3, 0, true))
	ch.consume("left", "left", nil).expect("l1 l2")
	ch.consume("right", "right", nil).expect("r1")
	ch.requireReady("left", 3)
	ch.requireReady("right", 4)

	// In the other order, the limit per consumer erases the channel's.
	erased := ch.conn.channel()
	erased.must(erased.Qos(1, 0, true))
	erased.prefetch(3)
	erased.consume("right", "right", nil).expect("r2 r3 r4")
	erased.requireReady("right", 1)
}

func TestGetAndAutoAckIgnorePrefetch(t *testing.T) {
	ch := twoQueues(start(t))
	ch.prefetch(1)
	ch.take("left", "l1")
	ch.take("left", "l2")
	ch.consume("left", "manual", nil).expect("l3")
	ch.consumeAutoAck("right", "automatic").expect("r1 r2 r3 r4 r5")
}

func TestPrefetchSizeIsRefused(t *testing.T) {
	c := start(t).rawChannel()
	c.send(1, &wire.BasicQos{PrefetchSize: 1})
	c.requireClosed(540, "NOT_IMPLEMENTED - prefetch_size")
}

func TestLaterPrefetchReachesRunningConsumersOfCeleryOnly(t *testing.T) {
	b := start(t)
	task := amqp.Table{"task": "add", "id": "1"}
	ch := b.channel()
	for name, c := range map[string]struct {
		product string
		headers amqp.Table
		ready   uint32
	}{
		"celery": {"py-amqp", task, 1},
		"kombu":  {"py-amqp", nil, 2},
		"pika":   {"Pika Python Client Library", task, 2},
	} {
		ch.queue(name, nil)
		for range 3 {
			ch.send("", name, messageWith("a", c.headers))
		}
		hello := plain(guest)
		hello.Properties = hello.Properties.With("product", c.product)
		worker := b.rawChannelWith(hello, usualTuning())
		worker.send(1, &wire.BasicQos{PrefetchCount: 1})
		expect[*wire.BasicQosOk](worker)
		worker.send(1, &wire.BasicConsume{Queue: name})
		expect[*wire.BasicConsumeOk](worker)
		expect[*wire.BasicDeliver](worker)
		worker.content()
		worker.send(1, &wire.BasicQos{PrefetchCount: 2})
		expect[*wire.BasicQosOk](worker)
		require.EqualValues(t, c.ready, ch.inspect(name).Messages, name)
	}
}
