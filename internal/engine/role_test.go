package engine

import (
	"net"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// promoted returns an engine that has followed and now leads, and the state that it had as a follower.
// A single broker's log stands in for the cluster's, and a failed sync for the loss of the majority.
func promoted(t *testing.T) (*testEngine, *index.State) {
	t.Parallel()
	n := &testEngine{t: t, dir: t.TempDir()}
	n.Engine = New(Config{DataDir: n.dir, Manual: true, Memory: memory.New(0), Log: wal.Options{Intercept: n.intercept}})
	found, err := recovery.Open(t.Context(), datadir.Dir(n.dir), n.config.Recovery())
	n.check(err)
	t.Cleanup(func() { require.NoError(t, n.Close()); _ = found.Log.Close() })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	n.check(err)
	n.address = l.Addr().String()
	t.Cleanup(amqptest.Serve(n, l))

	n.Load(found.Log.Store, found.State)
	n.check(n.Follow(t.Context()))
	_, err = n.dial("guest:guest")
	require.Error(t, err, "a follower takes no clients")
	n.check(n.Lead(t.Context(), Term{Node: "a:1", Number: 1, Group: found.Log.Group, Run: found.Log.Run}))
	return n, found.State
}

func TestAnEngineKeepsItsStateThroughPromotionAndACleanStepDown(t *testing.T) {
	n, state := promoted(t)
	closed := n.channel().NotifyClose(make(chan *amqp.Error, 1))
	n.check(n.StepDown())
	require.Contains(t, receive(t, closed).Reason, "shutdown")

	n.check(n.Follow(t.Context()))
	require.Same(t, state, n.state)
	require.Len(t, n.state.Queues(), 1)
	require.ErrorIs(t, n.Do(t.Context(), func(*broker.Broker) error { return nil }), ErrFollower)

	// A follower that wins an election may decline to lead, and its services start again.
	n.Block("disk", "low on disk")
	n.check(n.Follow(t.Context()))
	require.Empty(t, n.Blocked())
}

func TestADeposedLeaderDropsItsClientsAndItsUncommittedState(t *testing.T) {
	n, _ := promoted(t)
	ch := n.channel()
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	n.Block("disk", "low on disk")

	n.disk.Lock()
	declared := make(chan error, 1)
	go func() { _, err := ch.QueueDeclare("uncommitted", true, false, false, false, nil); declared <- err }()
	n.waitAtGate(1)
	n.PeekState(func(s *index.State) { require.Len(t, s.Queues(), 2) })
	n.fault.Store(&ErrDeposed)
	n.disk.Unlock()
	receive(t, n.Failed())
	require.ErrorIs(t, n.StepDown(), ErrDeposed)
	require.Error(t, receive(t, declared))
	require.Contains(t, receive(t, closed).Reason, "what is not confirmed may be lost")

	n.check(n.Follow(t.Context()))
	require.NoError(t, n.Err())
	require.Zero(t, n.Memory().Used(memory.Unsynced))
	require.Empty(t, n.Blocked())
	n.PeekState(func(s *index.State) { require.Len(t, s.Queues(), 1) })
}

func TestNoClientIsTakenBeforeTheBrokerHasStarted(t *testing.T) {
	t.Parallel()
	var e *Engine
	started, taken := false, false
	e = New(Config{DataDir: t.TempDir(), Manual: true, OnRecord: func(r record.Record) {
		if _, ok := r.(*record.Start); !ok {
			return
		}
		started = true
		if o := e.Outboxes().New(); o != nil {
			taken = true
			o.Close()
		}
	}})
	require.NoError(t, e.Start(t.Context()))
	require.NoError(t, e.Close())
	require.True(t, started)
	require.False(t, taken)
}
