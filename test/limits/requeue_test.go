//go:build limits

package limits

import (
	"fmt"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

// deep is a little more than the rows of one page of the index.
const deep = 260

func queueName(i int) string { return "q" + strconv.Itoa(i) }

// fanOut declares durable queues, and gives each the same numbered messages.
func (r *rig) fanOut(queues, depth int) {
	r.t.Helper()
	c := r.client()
	defer c.Close()
	require.NoError(r.t, c.each(queues, func(i int) []byte {
		return on(1, &wire.QueueDeclare{Queue: queueName(i), Durable: true, NoWait: true},
			&wire.QueueBind{Queue: queueName(i), Exchange: "amq.fanout", NoWait: true})
	}))
	require.NoError(r.t, c.publish("amq.fanout", "", depth))
}

// holdOneOfEach returns a connection with a consumer on each of fanOut's queues, which has that queue's first message unacked.
func (r *rig) holdOneOfEach(queues int, redelivered bool) *client {
	r.t.Helper()
	c := r.client(&wire.BasicQos{PrefetchCount: 1})
	for first := 0; first < queues; first += 500 {
		last := min(first+500, queues)
		for i := first; i < last; i++ {
			require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: queueName(i), NoWait: true})))
		}
		require.NoError(r.t, c.receive(last-first, func(_ int, d delivery) error {
			if d.number != 0 || d.Redelivered != redelivered {
				return fmt.Errorf("got message %d with redelivered=%v", d.number, d.Redelivered)
			}
			return nil
		}))
	}
	return c
}

// requireOneOfEachBack requires that the messages from holdOneOfEach are first in each queue again.
func (r *rig) requireOneOfEachBack(queues int) {
	r.t.Helper()
	harness.Await(r.t, "the requeue", func() bool { return r.metric("rabbitmq_queue_messages_ready") >= float64(queues*deep) })
	r.requireQueue(queueName(queues/2), deep, 1)
	r.awaitReady(queueName(queues/2), deep)
	r.holdOneOfEach(queues, true)
}

// requireQueue requires that a queue has its numbered messages in order, the given number at the start as redelivered. It leaves them there.
func (r *rig) requireQueue(queue string, messages, redelivered int) {
	r.t.Helper()
	r.awaitReady(queue, messages)
	c := r.client()
	defer c.Close()
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: queue})))
	require.NoError(r.t, c.receive(messages, inOrder(redelivered)))
}

var _ = define("ManyQueuesLoseTheirConsumer", func(r *rig, s scale) {
	queues := s.of(10_000)
	r.Start()
	r.fanOut(queues, deep)
	r.holdOneOfEach(queues, false).Close()
	r.requireOneOfEachBack(queues)
})

var _ = define("ManyQueuesAfterACrash", func(r *rig, s scale) {
	queues := s.of(10_000)
	r.Start()
	r.fanOut(queues, deep)
	r.holdOneOfEach(queues, false)
	for range 2 {
		r.Crash()
		r.holdOneOfEach(queues, true)
	}
	r.Restart()
	r.requireOneOfEachBack(queues)
})

var _ = define("ManyQueuesAfterAFailover", func(r *rig, s scale) {
	queues := s.of(10_000)
	r.StartCluster()
	r.fanOut(queues, deep)
	r.holdOneOfEach(queues, false)
	r.Failover()
	r.requireOneOfEachBack(queues)
})
