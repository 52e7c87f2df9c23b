package republish

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

var errDisk = errors.New("the disk has failed")

// rig is a node with a runner and a client.
type rig struct {
	*Runner
	t       testing.TB
	dir     string
	address string
	conn    *amqp.Connection
	ch      *amqp.Channel
	stop    func() error
	// fuse counts down the log's writes and syncs, and fails the one that brings it to zero.
	fuse atomic.Int64
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := &rig{t: t, dir: t.TempDir()}
	require.NoError(t, r.start())
	return r
}

// start fails only if the fuse blows.
func (r *rig) start() error {
	t := r.t
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: r.dir, Log: wal.Options{SegmentSize: 64 << 10, Intercept: func(op, _ string) error {
		if (op == "write" || op == "sync") && r.fuse.Add(-1) == 0 {
			return errDisk
		}
		return nil
	}}})
	if err != nil {
		return err
	}
	runner, err := Start(t.Context(), n, Config{DataDir: r.dir, Lookups: lookup.Open(r.dir, n.Log())})
	if err != nil {
		return errors.Join(err, n.Close())
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(amqptest.Serve(n, l))
	stop := sync.OnceValue(func() error {
		runner.Close()
		return n.Close()
	})
	t.Cleanup(func() { _ = stop() })
	r.Runner, r.address, r.stop, r.ch = runner, l.Addr().String(), stop, nil
	return nil
}

func (r *rig) url() string { return "amqp://guest:guest@" + r.address + "/" }

func (r *rig) channel() *amqp.Channel {
	r.t.Helper()
	if r.ch == nil {
		var err error
		r.conn, err = amqp.Dial(r.url())
		require.NoError(r.t, err)
		r.ch, err = r.conn.Channel()
		require.NoError(r.t, err)
		require.NoError(r.t, r.ch.Confirm(false))
	}
	return r.ch
}

func (r *rig) declare(queue string, arguments amqp.Table) {
	r.t.Helper()
	_, err := r.channel().QueueDeclare(queue, true, false, false, false, arguments)
	require.NoError(r.t, err)
}

// route declares the direct exchange shop, which leads to queues by their names.
func (r *rig) route(queues ...string) {
	const exchange = "shop"
	r.t.Helper()
	require.NoError(r.t, r.channel().ExchangeDeclare(exchange, "direct", true, false, false, false, nil))
	for _, queue := range queues {
		r.declare(queue, nil)
		require.NoError(r.t, r.ch.QueueBind(queue, queue, exchange, false, nil))
	}
}

func (r *rig) publish(exchange, key string, all ...amqp.Publishing) {
	r.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, p := range all {
		c, err := r.channel().PublishWithDeferredConfirm(exchange, key, false, false, p)
		require.NoError(r.t, err)
		confirms = append(confirms, c)
	}
	for _, c := range confirms {
		if !c.Wait() {
			r.t.Fatal("a publish was not confirmed")
		}
	}
}

// numbered returns persistent messages whose ids and bodies are a prefix and a count.
func numbered(prefix string, n int) (all []amqp.Publishing, ids []string) {
	for i := range n {
		id := fmt.Sprint(prefix, i)
		all, ids = append(all, amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: id, Body: []byte(id)}), append(ids, id)
	}
	return all, ids
}

// fill declares a queue and publishes numbered messages to it.
func (r *rig) fill(queue string, n int, arguments amqp.Table) []string {
	r.t.Helper()
	r.declare(queue, arguments)
	all, ids := numbered(queue, n)
	r.publish("", queue, all...)
	return ids
}

func (r *rig) depth(queue string) int {
	r.t.Helper()
	q, err := r.channel().QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(r.t, err)
	return q.Messages
}

// drain consumes and acks all that a queue holds.
func (r *rig) drain(queue string) (all []amqp.Delivery) {
	r.t.Helper()
	n := r.depth(queue)
	deliveries, err := r.ch.Consume(queue, "drain", true, false, false, false, nil)
	require.NoError(r.t, err)
	for range n {
		all = append(all, <-deliveries)
	}
	require.NoError(r.t, r.ch.Cancel("drain", false))
	for d := range deliveries {
		all = append(all, d)
	}
	return all
}

// deadLetterAll lets all of a queue's messages die into the queue "dead".
func (r *rig) deadLetterAll(queue string, n int) []string {
	r.t.Helper()
	r.declare("dead", nil)
	before := r.depth("dead")
	ids := r.fill(queue, n, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	deliveries, err := r.ch.Consume(queue, "kill", false, false, false, false, nil)
	require.NoError(r.t, err)
	var last amqp.Delivery
	for range n {
		last = <-deliveries
	}
	require.NoError(r.t, r.ch.Cancel("kill", false))
	require.NoError(r.t, last.Nack(true, false))
	harness.Await(r.t, "the dead letters", func() bool { return r.depth("dead") == before+n })
	return ids
}

func (r *rig) execute(request Request) *Plan {
	r.t.Helper()
	plan, err := r.Execute(r.t.Context(), request, replay.Options{})
	require.NoError(r.t, err)
	if !plan.Executed {
		r.t.Fatalf("not executed: %+v", plan)
	}
	return plan
}

func (r *rig) ends(plan *Plan, state string) Job {
	r.t.Helper()
	job, err := r.Await(r.t.Context(), plan.Job, nil)
	require.NoError(r.t, err)
	if job.State != state {
		r.t.Fatalf("want a job that is %s, got %+v", state, job)
	}
	return job
}

func (r *rig) replay(request Request) Job {
	r.t.Helper()
	return r.ends(r.execute(request), Finished)
}

// waits returns the latest job once it says that it waits for something.
func (r *rig) waits(what string) (job Job) {
	r.t.Helper()
	harness.Await(r.t, what, func() bool {
		jobs, err := r.Jobs(r.t.Context())
		require.NoError(r.t, err)
		job = jobs[len(jobs)-1]
		return job.State == Running && strings.Contains(job.Text, what)
	})
	return job
}

func (r *rig) verify() {
	r.t.Helper()
	require.NoError(r.t, r.stop())
	v, err := recovery.Verify(r.t.Context(), datadir.Dir(r.dir), nil)
	require.NoError(r.t, err)
	if !v.OK {
		r.t.Fatalf("verify found %+v", v.Problems)
	}
}

func publishedTo(queue string) replay.Filter {
	return replay.Filter{Queue: queue, Types: []replay.Type{replay.Publish}}
}

func bodies(deliveries []amqp.Delivery) (all []string) {
	for _, d := range deliveries {
		all = append(all, string(d.Body))
	}
	return all
}

func requireBodies(t testing.TB, deliveries []amqp.Delivery, want ...string) {
	t.Helper()
	if got := bodies(deliveries); !slices.Equal(got, want) {
		t.Fatalf("got %d messages %v\nwant %d %v", len(got), got, len(want), want)
	}
}

func requireText(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Fatalf("want %q in: %v", part, got)
		}
	}
}
