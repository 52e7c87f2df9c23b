//go:build limits

package limits

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

// Each message is two rows in each queue, and they come as fast as the broker takes them.
var _ = define("CheckpointsBehindAFanoutWithATTL", func(r *rig, s scale) {
	const depth = 300
	queues := s.of(15_000)
	r.Start()
	c := r.client()
	require.NoError(r.t, c.each(queues, func(i int) []byte {
		return on(1, &wire.QueueDeclare{Queue: queueName(i), Durable: true, NoWait: true, Arguments: field.Table{{Name: "x-message-ttl", Value: int32(86_400_000)}}},
			&wire.QueueBind{Queue: queueName(i), Exchange: "amq.fanout", NoWait: true})
	}))
	for first := 0; first < depth; first += 50 {
		require.NoError(r.t, c.each(50, func(i int) []byte { return numbered("amq.fanout", "", first+i) }))
	}
	r.Crash()
	r.requireQueue(queueName(queues-1), depth, 0)
})

var _ = define("SeveralReadersOfManyQueues", func(r *rig, s scale) {
	queues := s.of(15_000)
	r.Start()
	r.fanOut(queues, deep)
	state := r.State()
	var readers []*harness.Process
	for range 3 {
		readers = append(readers, r.Spawn("", "verify"), r.Spawn("", "state", "--at", fmt.Sprint(state.Record)))
	}
	for range 12 {
		readers = append(readers, r.Spawn("", "state", "--queue", queueName(0), "--messages"))
	}
	for _, p := range readers {
		result := p.Wait()
		require.Zero(r.t, result.Status, result.Stderr)
	}
})

// An earlier release logged all of a connection's requeues in one block.
var _ = define("OneBlockRequeuesMillions", func(r *rig, s scale) {
	const depth = 400
	queues := s.of(10_000)
	r.Start()
	r.fanOut(queues, 0)
	r.Stop()
	r.appendLargeBlocks(depth)
	r.Start()
	r.awaitReady(queueName(0), depth)
	r.awaitReady(queueName(queues-1), depth)
})

// appendLargeBlocks logs three blocks: a number of messages to each of fanOut's queues, the delivery of all, and their requeue.
func (r *rig) appendLargeBlocks(depth int) {
	found, err := recovery.Open(r.t.Context(), datadir.Dir(r.Dir), recovery.Options{})
	require.NoError(r.t, err)
	ctx, stop := context.WithCancel(r.t.Context())
	stopped := make(chan error)
	go func() { stopped <- found.Log.Run(ctx, func(wal.Position) {}) }()

	var batch wal.Batch
	last := found.State.Record()
	add := func(rec record.Record) record.Number {
		last++
		batch.Add(uint64(last), int64(found.State.Time()), record.Encode(rec), nil)
		return last
	}
	commit := func() {
		batch.EndCommand()
		found.Log.Append(&batch)
		batch.Reset()
		_, err := found.Log.Commit(ctx, uint64(last))
		require.NoError(r.t, err)
	}
	channel := add(&record.ChannelOpen{Connection: add(&record.ConnectionOpen{VHost: "/", User: "guest"}), Channel: 1})
	publish := &record.Publish{Channel: channel}
	for _, q := range slices.DeleteFunc(found.State.Queues(), func(q *index.Queue) bool { return q.Declared.Name[0] != 'q' }) {
		publish.Route.Targets = append(publish.Route.Targets, record.Target{Queue: q.Number})
	}
	first := last + 1
	for range depth {
		add(publish)
	}
	commit()
	for _, move := range []func(record.Items) record.Record{
		func(items record.Items) record.Record { return &record.Deliver{Items: items} },
		func(items record.Items) record.Record { return &record.Requeue{Reason: record.Nacked, Items: items} },
	} {
		var tag record.Tag
		for _, t := range publish.Route.Targets {
			var items record.Items
			for m := first; len(items) < depth; m++ {
				tag++
				items = append(items, record.Item{Message: m, Queue: t.Queue, Position: record.PositionOf(0, m), Channel: channel, Tag: tag})
			}
			add(move(items))
		}
		commit()
	}
	stop()
	require.NoError(r.t, errors.Join(<-stopped, found.State.Close(), found.Log.Close()))
}
