//go:build limits

package limits

import (
	"bytes"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// hoard returns a consumer with prefetch 0 that has all of the named queue's messages unacked.
func (r *rig) hoard(messages, redelivered int) *client {
	r.t.Helper()
	c := r.client()
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: "hoard", ConsumerTag: "hoarder"})))
	require.NoError(r.t, c.receive(messages, inOrder(redelivered)))
	return c
}

// startHoarding starts the broker with a consumer that has 4 million messages unacked.
func (r *rig) startHoarding(s scale) (_ *client, messages int) {
	r.t.Helper()
	r.Start()
	messages = s.of(4_000_000)
	require.NoError(r.t, r.client(&wire.QueueDeclare{Queue: "hoard", Durable: true}).publish("", "hoard", messages))
	return r.hoard(messages, 0), messages
}

// The next consumer is there during the requeue, and so is a message that must not overtake the others.
var _ = define("HoarderDies", func(r *rig, s scale) {
	c, messages := r.startHoarding(s)
	next := r.client(&wire.BasicConsume{Queue: "hoard", NoAck: true})
	c.Close()
	require.NoError(r.t, next.receive(1, inOrder(1)))
	require.NoError(r.t, r.client().do(numbered("", "hoard", messages)))
	require.NoError(r.t, next.receive(messages, func(i int, d delivery) error { return inOrder(messages)(i+1, d) }))
})

var _ = define("HoarderAtACrash", func(r *rig, s scale) {
	_, messages := r.startHoarding(s)
	r.Crash()
	r.requireQueue("hoard", messages, messages)
})

var _ = define("HoarderAcksAll", func(r *rig, s scale) {
	c, messages := r.startHoarding(s)
	require.NoError(r.t, c.do(on(1, &wire.BasicAck{DeliveryTag: uint64(messages - 1), Multiple: true})))
	c.Close()
	r.awaitReady("hoard", 1)
	require.NoError(r.t, exchange[*wire.BasicGetOk](r.client(), on(1, &wire.BasicGet{Queue: "hoard"})))
})

var _ = define("HoarderNacksAll", func(r *rig, s scale) {
	c, messages := r.startHoarding(s)
	require.NoError(r.t, c.send(on(1, &wire.BasicNack{DeliveryTag: uint64(messages), Multiple: true, Requeue: true})))
	require.NoError(r.t, c.receive(messages, inOrder(messages)))
})

var _ = define("FanoutWithoutConsumers", func(r *rig, s scale) {
	queues := s.of(10_000)
	r.Start()
	r.fanOut(queues, 2*deep)
	require.GreaterOrEqual(r.t, r.metric("rabbitmq_queue_messages_ready"), float64(queues*2*deep))
	r.requireQueue(queueName(queues-1), 2*deep, 0)
})

var _ = define("VerifyWithManyQueues", func(r *rig, s scale) {
	r.Start()
	r.fanOut(s.of(15_000), deep)
	r.MustRun("verify")
})

func expiring(exchange, key string, ttl time.Duration) []byte {
	properties := field.AppendProperties(nil, &field.Properties{
		Present: field.HasDeliveryMode | field.HasExpiration, DeliveryMode: 2, Expiration: strconv.FormatInt(ttl.Milliseconds(), 10),
	})
	return wire.AppendContent(on(1, &wire.BasicPublish{Exchange: exchange, RoutingKey: key}), 1, frameMax, properties, nil)
}

// Each publish is a few bytes for the log and 1,000 rows for the index, so the publishers outrun the checkpoints.
var _ = define("CheckpointsLag", func(r *rig, s scale) {
	const queues, publishers = 500, 8
	each, frames := s.of(1000), expiring("amq.fanout", "", time.Hour)
	r.Start()
	r.fanOut(queues, 0)
	require.NoError(r.t, r.crowd(publishers, publishers, func(c *client) error {
		return c.each(each, func(int) []byte { return frames })
	}))
	r.Crash()
	r.awaitReady(queueName(0), publishers*each)
	r.awaitReady(queueName(queues-1), publishers*each)
})

// The messages expire while the broker is stopped, since a running broker would remove them one by one.
var _ = define("GetBehindExpiredMessages", func(r *rig, s scale) {
	ttl := time.Duration(s.of(20_000)) * time.Millisecond
	r.Start()
	c, dying := r.client(&wire.QueueDeclare{Queue: "q", Durable: true}), expiring("", "q", ttl)
	require.NoError(r.t, c.each(s.of(1_000_000), func(int) []byte { return dying }))
	expired := time.After(ttl)
	require.NoError(r.t, c.do(numbered("", "q", 0)))
	c.Close()
	r.Stop()
	<-expired
	r.Start()
	c = r.client()
	got, err := ask[*wire.BasicGetOk](c, on(1, &wire.BasicGet{Queue: "q"}, &wire.BasicGet{Queue: "missing"}))
	require.NoError(r.t, err, "the second get ends the wait if the first finds nothing")
	require.Zero(r.t, got.Messages, "messages behind the one that was got")
})

var _ = define("LargestTransaction", func(r *rig, s scale) {
	r.Start()
	small := numbered("", "q", 0)
	refusedAt, err := r.client(&wire.QueueDeclare{Queue: "q", Durable: true}, &wire.TxSelect{}).untilRefused(func(int) []byte { return small })
	r.requireRefused(err, wire.PreconditionFailed, "uncommitted")
	// The refusal came somewhere in the last batch.
	messages := s.of(refusedAt - 64<<10/len(small) - 1)
	c := r.client(&wire.TxSelect{})
	require.NoError(r.t, c.publish("", "q", messages))
	require.NoError(r.t, c.do(on(1, &wire.TxCommit{})))

	large := message("", "large", nil, 256<<10)
	refusedAt, err = r.client(&wire.QueueDeclare{Queue: "large"}, &wire.TxSelect{}).untilRefused(func(int) []byte { return large })
	r.requireRefused(err, wire.PreconditionFailed, "uncommitted")
	require.NoError(r.t, c.do(bytes.Repeat(large, s.of(refusedAt-1)), on(1, &wire.TxCommit{})))
	r.awaitReady("large", s.of(refusedAt-1))
	r.Crash()
	r.requireQueue("q", messages, 0)
})
