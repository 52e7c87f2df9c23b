//go:build limits

package limits

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// loopWays are the ways to requeue a message. Each takes its delivery tag.
var loopWays = []func(c *client, queue string, tag uint64) error{
	func(c *client, _ string, tag uint64) error {
		return c.send(on(1, &wire.BasicNack{DeliveryTag: tag, Requeue: true}))
	},
	func(c *client, _ string, tag uint64) error {
		return c.send(on(1, &wire.BasicReject{DeliveryTag: tag, Requeue: true}))
	},
	func(c *client, _ string, _ uint64) error { return c.send(on(1, &wire.BasicRecover{Requeue: true})) },
	// The queue is its own dead-letter queue.
	func(c *client, _ string, tag uint64) error { return c.send(on(1, &wire.BasicReject{DeliveryTag: tag})) },
	func(c *client, queue string, _ uint64) error {
		if err := exchange[*wire.ChannelCloseOk](c, on(1, &wire.ChannelClose{})); err != nil {
			return err
		}
		if err := exchange[*wire.ChannelOpenOk](c, on(1, &wire.ChannelOpen{})); err != nil {
			return err
		}
		return c.send(on(1, &wire.BasicConsume{Queue: queue}))
	},
}

// loopUntil requeues a queue's message in one of loopWays, or with basic.get in the way after those.
func (c *client) loopUntil(end time.Time, queue string, way int, deliveries *atomic.Int64) (err error) {
	if way < len(loopWays) {
		err = c.send(on(1, &wire.BasicConsume{Queue: queue}))
	}
	for ; err == nil && time.Now().Before(end); deliveries.Add(1) {
		if way < len(loopWays) {
			err = c.receive(1, func(_ int, d delivery) error { return loopWays[way](c, queue, d.DeliveryTag) })
			continue
		}
		var got *wire.BasicGetOk
		if got, err = ask[*wire.BasicGetOk](c, on(1, &wire.BasicGet{Queue: queue})); err == nil {
			err = loopWays[0](c, queue, got.DeliveryTag)
		}
	}
	return err
}

// Each of 100 messages has a queue and a connection of its own, so that they share few blocks.
// At a tenth of the size there are a tenth of the messages, for a hundredth of the time.
var _ = define("RequeueLoop", func(r *rig, s scale) {
	poison := s.of(100)
	lasts := time.Duration(s.of(s.of(600))) * time.Second
	r.Start()
	var clients []*client
	for i := range poison {
		c := r.client(&wire.QueueDeclare{Queue: queueName(i), Durable: true, Arguments: field.Table{{Name: "x-dead-letter-exchange", Value: ""}}})
		require.NoError(r.t, c.publish("", queueName(i), 1))
		clients = append(clients, c)
	}
	// The bystander's own messages are not to be counted, so a benchmark counts nothing.
	if r.measures() {
		lasts = 10 * time.Second
	} else {
		r.stopBystander()
	}
	var deliveries atomic.Int64
	var all errgroup.Group
	before, end := r.metric("spoor_block_bytes"), time.Now().Add(lasts)
	for i, c := range clients {
		all.Go(func() error { return c.loopUntil(end, queueName(i), i%(len(loopWays)+1), &deliveries) })
	}
	require.NoError(r.t, all.Wait())
	if !r.measures() {
		written := r.metric("spoor_block_bytes") - before
		r.t.Logf("%d deliveries in %v wrote %.1f MiB", deliveries.Load(), lasts, written/(1<<20))
		require.Less(r.t, written, float64(s.of(50<<20)))
		r.startBystander(r.Broker)
	}
	require.Greater(r.t, r.metric("spoor_queue_slowed_total"), float64(poison))
	for i, c := range clients {
		c.Close()
		r.awaitReady(queueName(i), 1)
	}
})

// Each message is published to one of the sources in turn, and becomes a dead letter at once.
func drainDeadLetters(r *rig, letters, sources int) {
	r.Start()
	c := r.client(&wire.QueueDeclare{Queue: "target", Durable: true, Arguments: field.Table{
		{Name: "x-max-length", Value: int64(10)}, {Name: "x-overflow", Value: "reject-publish"},
	}})
	require.NoError(r.t, c.each(sources, func(i int) []byte {
		return on(1, &wire.QueueDeclare{Queue: queueName(i), Durable: true, NoWait: true, Arguments: field.Table{
			{Name: "x-queue-type", Value: "quorum"}, {Name: "x-overflow", Value: "reject-publish"}, {Name: "x-message-ttl", Value: int64(0)},
			{Name: "x-dead-letter-strategy", Value: "at-least-once"},
			{Name: "x-dead-letter-exchange", Value: ""}, {Name: "x-dead-letter-routing-key", Value: "target"},
		}})
	}))
	require.NoError(r.t, c.each(letters, func(i int) []byte { return numbered("", queueName(i%sources), i) }))
	// From here on their payloads are on the disk.
	r.Restart()

	c = r.client(&wire.BasicQos{PrefetchCount: 100})
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: "target"})))
	taken := make([]int, sources)
	require.NoError(r.t, c.receive(letters, func(_ int, d delivery) error {
		source := d.number % sources
		if want := taken[source]*sources + source; d.number != want {
			return fmt.Errorf("got letter %d before %d", d.number, want)
		}
		taken[source]++
		return c.send(on(1, &wire.BasicAck{DeliveryTag: d.DeliveryTag}))
	}))
}

var (
	_ = define("DeadLettersIntoAFullQueue", func(r *rig, s scale) { drainDeadLetters(r, s.of(200_000), 1) })
	_ = define("DeadLettersOfManyQueuesIntoAFullOne", func(r *rig, s scale) { drainDeadLetters(r, s.of(200_000), s.of(1000)) })
)
