package engine

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// smallBudget leaves some 2 MiB for pages.
const smallBudget = 32 << 20

func startEngineWithin(t *testing.T, dir string, budget *memory.Budget) *testEngine {
	n := &testEngine{t: t, dir: dir}
	var err error
	n.Engine, err = Open(t.Context(), Config{DataDir: dir, Memory: budget})
	n.check(err)
	t.Cleanup(func() { _ = n.Close() })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	n.check(err)
	n.address = l.Addr().String()
	t.Cleanup(amqptest.Serve(n, l))
	return n
}

// fanOut binds queues to amq.fanout, and publishes numbered messages to it in the background.
func (n *testEngine) fanOut(ch *amqp.Channel, queues, messages int) (done <-chan error) {
	for i := range queues {
		_, err := ch.QueueDeclare(strconv.Itoa(i), true, false, false, true, nil)
		n.check(err)
		n.check(ch.QueueBind(strconv.Itoa(i), "", "amq.fanout", true, nil))
	}
	result := make(chan error, 1)
	go func() {
		for i := range messages {
			// A failure shows in the flow.
			_ = ch.Publish("amq.fanout", "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(i))})
		}
		result <- ch.Flow(true)
	}()
	return result
}

func (n *testEngine) requireBystanderServed() {
	ch := n.channel()
	deliveries, err := ch.Consume("jobs", "bystander", true, false, false, false, nil)
	n.check(err)
	n.check(ch.Publish("", "jobs", false, false, persistent))
	require.Equal(n.t, persistent.Body, receive(n.t, deliveries).Body)
	n.check(ch.Close())
}

func (n *testEngine) awaitState(done func(*index.State) bool) {
	n.t.Helper()
	require.Eventually(n.t, func() (ok bool) {
		n.PeekState(func(s *index.State) { ok = done(s) })
		return ok
	}, patience, time.Millisecond)
}

func TestAStalledCheckpointDelaysOnlyHeavyConnections(t *testing.T) {
	t.Parallel()
	const queues, messages = 300, 2500
	budget := memory.New(smallBudget)
	n := startEngineWithin(t, t.TempDir(), budget)
	done := func() <-chan error {
		n.checkpointing.Lock()
		defer n.checkpointing.Unlock()
		done := n.fanOut(n.channel(), queues, messages)
		n.awaitState(func(s *index.State) bool { return s.CheckpointLag() == index.CheckpointLagHigh })
		for range 3 {
			n.requireBystanderServed()
		}
		n.PeekState(func(s *index.State) {
			require.Equal(t, index.CheckpointLagHigh, s.CheckpointLag())
			require.Less(t, s.Rows(), uint64(queues*messages/2))
		})
		require.LessOrEqual(t, budget.Used(memory.Pages), budget.Size(memory.Pages))
		return done
	}()
	n.check(receive(t, done))
	n.PeekState(func(s *index.State) { require.EqualValues(t, queues*messages, s.Rows()) })
}

func TestStalledIndexReadsDelayOnlyTheirQueue(t *testing.T) {
	t.Parallel()
	const messages = 5000
	dir := t.TempDir()
	n := startEngineWithin(t, dir, nil)
	n.check(receive(t, n.fanOut(n.channel(), 1, messages)))
	n.check(n.Close())

	n = startEngineWithin(t, dir, nil)
	n.requireBystanderServed()
	deliveries := func() <-chan amqp.Delivery {
		n.paging.reading.Lock()
		defer n.paging.reading.Unlock()
		deliveries, err := n.channel().Consume("0", "", true, false, false, false, nil)
		n.check(err)
		n.awaitState((*index.State).WantsPages)
		n.requireBystanderServed()
		n.PeekState(func(s *index.State) { require.Greater(t, s.Rows(), uint64(messages/2)) })
		return deliveries
	}()
	for i := range messages {
		require.Equal(t, strconv.Itoa(i), string(receive(t, deliveries).Body))
	}
	n.PeekState(func(s *index.State) { require.Zero(t, s.Reads()) })
}

func TestKeysAndDeadlinesAreReadOutsideTheLock(t *testing.T) {
	t.Parallel()
	const messages = 3000
	dir := t.TempDir()
	publish := func(n *testEngine, from, to int) {
		ch := n.channel()
		_, err := ch.QueueDeclare("keyed", true, false, false, false, amqp.Table{"x-message-deduplication": true})
		n.check(err)
		for i := from; i < to; i++ {
			n.check(ch.Publish("", "keyed", false, false, amqp.Publishing{
				DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(i)),
				Headers: amqp.Table{"x-deduplication-header": strconv.Itoa(i)}, Expiration: strconv.Itoa(1e7 + i*617%1000*1e5),
			}))
		}
		n.check(ch.Flow(true))
	}
	n := startEngineWithin(t, dir, nil)
	publish(n, 0, messages)
	n.check(n.Close())

	n = startEngineWithin(t, dir, nil)
	publish(n, messages-50, messages+50)
	ch := n.channel()
	deliveries, err := ch.Consume("keyed", "", true, false, false, false, nil)
	n.check(err)
	for i := range messages + 50 {
		require.Equal(t, strconv.Itoa(i), string(receive(t, deliveries).Body))
	}
	n.PeekState(func(s *index.State) {
		require.Zero(t, s.Rows(), "the duplicates were dropped")
		require.Zero(t, s.Reads())
	})
}

func TestAFollowerCheckpointsInsideABlock(t *testing.T) {
	t.Parallel()
	leader := startEngine(t, t.TempDir())
	ch := leader.channel()
	// While the disk is stalled, all of this gathers in a block or two.
	leader.disk.Lock()
	done := leader.fanOut(ch, 100, 1500)
	leader.awaitState(func(s *index.State) bool { return s.Rows() == 100*1500 })
	leader.disk.Unlock()
	leader.check(receive(t, done))

	budget := memory.New(4 << 20)
	state, err := index.Open(datadir.Dir(t.TempDir()).Index(), budget)
	require.NoError(t, err)
	defer state.Close()
	follower := New(Config{Manual: true, OnStep: func(time.Time, time.Duration) {
		// A record may go past the limit, and a checkpoint's batch adds to it.
		assert.Less(t, budget.Used(memory.Pages), budget.Size(memory.Pages)*3/2)
	}})
	follower.Load(leader.Storage(), state)
	require.NoError(t, follower.Follow(t.Context()))
	view, err := follower.ReadOnlyState(t.Context())
	require.NoError(t, err)
	defer view.Close()
	leader.PeekState(func(s *index.State) { require.NoError(t, index.Compare(s, view)) })
}

func TestAReaderWaitsForRoomForItsCopyOfTheState(t *testing.T) {
	t.Parallel()
	n := startEngineWithin(t, t.TempDir(), memory.New(smallBudget))
	within, release, err := n.AdmitFold(t.Context())
	n.check(err)

	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, _, err = n.AdmitFold(brief)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, releaseNested, err := n.AdmitFold(within)
	n.check(err)
	releaseNested()
	releaseView, err := n.AdmitReadOnlyState(t.Context())
	n.check(err)
	releaseView()

	release()
	_, release, err = n.AdmitFold(t.Context())
	n.check(err)
	release()
}
