package amqp

import (
	"bytes"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine/outbox"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// A recentEngine has all payloads in memory, except every seventh.
type recentEngine struct {
	mirror
	credit atomic.Int64
}

func (e *recentEngine) Credit(_ *broker.Connection, cost int) { e.credit.Add(int64(cost)) }

func (e *recentEngine) RecentPayload(n record.Number) ([]byte, bool) {
	payload, _ := e.payloads.Load(n)
	return payload.([]byte), n%7 != 0
}

// A directConnection is past its handshake, and has a real socket.
type directConnection struct {
	*connection
	t      *testing.T
	engine *recentEngine
	peer   net.Conn
	// want is what the peer should get, and cost the credit that it takes.
	want []byte
	cost int
}

func newDirectConnection(t *testing.T, limit int64) *directConnection {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	peer, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	ours, err := l.AcceptTCP()
	require.NoError(t, err)
	require.NoError(t, l.Close())
	require.NoError(t, ours.SetWriteBuffer(128<<10))

	budget := memory.New(limit)
	e := &recentEngine{mirror: mirror{fakeEngine: newFakeEngine(budget)}}
	s := NewServer(e, Options{Memory: budget, Logger: slog.New(slog.DiscardHandler)})
	c := s.newConnection(listener.NewConn(ours), e.Outboxes().New())
	c.frameMax = frameMax
	c.startSending()
	t.Cleanup(func() {
		c.cleanUp()
		require.NoError(t, peer.Close())
		require.Zero(t, budget.Used(memory.Outgoing))
	})
	return &directConnection{connection: c, t: t, engine: e, peer: peer}
}

// deliver posts a delivery of each size in one round.
func (c *directConnection) deliver(sizes ...int) {
	var round outbox.Round
	for _, size := range sizes {
		n := c.engine.last.Add(1)
		properties, body := []byte{0, 0}, bytes.Repeat([]byte{byte(n)}, size)
		m, err := message.Begin(message.Envelope{}, properties, size, message.Salt{}, "")
		require.NoError(c.t, err)
		m.Append(body)
		c.engine.payloads.Store(record.Number(n), m.Payload)
		content := event.Content{Message: record.Number(n), Tag: record.Tag(n), Size: uint32(size)}
		round.Post([]event.Event{{To: c.outbox, Channel: 1 << 16, Body: event.Delivery{}, Content: content}})
		c.want = wire.AppendContent(wire.AppendMethod(c.want, 1, &wire.BasicDeliver{DeliveryTag: n}), 1, frameMax, properties, body)
		c.cost += content.Cost()
	}
	round.Send()
}

func (c *directConnection) receiveAll() {
	got := make([]byte, len(c.want))
	_, err := io.ReadFull(c.peer, got)
	require.NoError(c.t, err)
	require.True(c.t, bytes.Equal(c.want, got))
	c.want = nil
}

func TestAFewRecentDeliveriesNeedNoSender(t *testing.T) {
	c := newDirectConnection(t, 0)
	c.deliver(0, 1000, 5000)
	c.receiveAll()
	require.Zero(t, c.engine.reads.Load())
}

func TestDirectAndQueuedDeliveriesKeepTheirOrderAndTheirCredit(t *testing.T) {
	for _, limit := range []int64{0, 1 << 20} {
		c, random := newDirectConnection(t, limit), rand.New(rand.NewPCG(1, 1))
		for range 100 {
			for range 1 + random.IntN(30) {
				sizes := make([]int, 1+random.IntN(3))
				for i := range sizes {
					sizes[i] = random.IntN(1 << random.IntN(18))
				}
				c.deliver(sizes...)
			}
			c.receiveAll()
		}
		c.sender.mu.Lock()
		owed, returned := c.sender.owedCredit, int(c.engine.credit.Load())
		c.sender.mu.Unlock()
		require.Equal(t, c.cost, owed+returned)
		require.Less(t, owed, 2*creditBatch)
	}
}

func TestARoundDoesNotWaitForAClientThatDoesNotRead(t *testing.T) {
	c := newDirectConnection(t, 0)
	fill := func() {
		for i := range 500 {
			// Only payloads that are in memory, so that it is a direct write that finds the socket full.
			c.engine.last.Store(7 * uint64(i))
			c.deliver(20_000)
		}
	}
	fill()
	c.receiveAll()
	// The connection ends with bytes unsent, and must release their memory.
	fill()
}

func TestAWakeUpAfterTheEndDoesNotRestartDirectSending(t *testing.T) {
	c := newDirectConnection(t, 0)
	c.sender.end()
	require.ErrorIs(t, c.sender.sendQueued(), errClosed)
	require.False(t, c.sender.trySend())
}
