package amqp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// A mirror is an engine that delivers each message back to its publisher.
type mirror struct {
	fakeEngine
	outboxes sync.Map // by *broker.Connection
	payloads sync.Map // by record.Number
	last     atomic.Uint64
	reads    atomic.Int64
}

func (*mirror) AwaitUnblocked(context.Context, *broker.Connection) error { return nil }
func (*mirror) Credit(*broker.Connection, int)                           {}

func (m *mirror) Submit(_ context.Context, c *broker.Connection, commands []command.Command) error {
	outbox, _ := m.outboxes.Load(c)
	for _, c := range commands {
		if abort, ok := c.Op.(*command.Abort); ok {
			return &wire.Error{Code: abort.Code, Text: abort.Text}
		}
		if published := c.Message(); published != nil {
			n := record.Number(m.last.Add(1))
			m.payloads.Store(n, published.Payload)
			content := event.Content{Message: n, Size: uint32(published.Size)}
			outbox.(event.Outbox).Post([]event.Event{{Channel: c.Channel, Body: event.Delivery{}, Content: content}})
		}
	}
	return nil
}

func (m *mirror) Payload(n record.Number) ([]byte, error) {
	m.reads.Add(1)
	payload, _ := m.payloads.Load(n)
	return payload.([]byte), nil
}

type mirrored struct {
	*Server
	t *testing.T
}

func newMirrored(t *testing.T, limit int64) mirrored {
	budget := memory.New(limit)
	s := NewServer(&mirror{fakeEngine: newFakeEngine(budget)}, Options{MaxMessageSize: 4 << 20, Memory: budget, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() {
		// The test's context has ended, so this drops the clients.
		s.engine.Outboxes().Drain(t.Context())
		require.Zero(t, s.options.Memory.Used(memory.Incoming))
		require.Zero(t, s.options.Memory.Used(memory.Outgoing))
	})
	return mirrored{s, t}
}

// dial returns the client's end of a connection that is past its handshake.
func (s mirrored) dial() net.Conn {
	ours, theirs := net.Pipe()
	c := s.newConnection(listener.NewConn(ours), s.engine.Outboxes().New())
	c.frameMax, c.client, c.frames = frameMax, &broker.Connection{}, wire.NewReader(c)
	c.frames.SetQuota(&s.budget.readBuffers)
	c.session.ChannelMax = channelMax
	for number := range uint16(4) {
		c.session.Translate(nil, session.Request{Channel: number + 1, Method: &wire.ChannelOpen{}})
	}
	s.engine.(*mirror).outboxes.Store(c.client, c.outbox)
	c.outbox.Start(c.send)
	go func() {
		c.drop(c.receive())
		c.cleanUp()
	}()
	return theirs
}

func content(channel uint16, padding int, body []byte) (properties, frames []byte) {
	properties = field.AppendProperties(nil, &field.Properties{Present: field.HasHeaders, Headers: field.Table{{Name: "p", Value: make([]byte, padding)}}})
	return properties, wire.AppendContent(wire.AppendMethod(nil, channel, &wire.BasicPublish{}), channel, frameMax, properties, body)
}

// roundTrip demands that a message comes back as it was sent.
func (s mirrored) roundTrip(socket net.Conn, padding int, body []byte) {
	s.t.Helper()
	properties, frames := content(1, padding, body)
	go func() { _, _ = socket.Write(frames) }()
	want := wire.AppendContent(wire.AppendMethod(nil, 1, &wire.BasicDeliver{}), 1, frameMax, properties, body)
	got := make([]byte, len(want))
	_, err := io.ReadFull(socket, got)
	require.NoError(s.t, err)
	require.True(s.t, bytes.Equal(want, got), "a body of %d with a padding of %d", len(body), padding)
}

func TestMessagesOfAnySizePassWithAnyBudget(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, limit := range []int64{0, 1 << 20} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, random := newMirrored(t, limit), rand.New(rand.NewPCG(1, 1))
				socket := s.dial()
				for range 300 {
					s.roundTrip(socket, random.IntN(1<<random.IntN(17)), noise[:random.IntN(1<<random.IntN(20))])
				}
				time.Sleep(2 * idleAfter)
				require.Zero(t, s.options.Memory.Used(memory.Incoming), "an idle connection holds nothing")
			})
		})
	}
}

func TestStalledClientsStayWithinTheBudgetAndHoldUpNobodyForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMirrored(t, 64<<20)
		_, large := content(1, 0, make([]byte, 300<<10))
		for i := range 200 {
			// Every other one stalls in its message, and the rest do not read it back.
			socket := s.dial()
			go func() { _, _ = socket.Write(large[:len(large)-i%2]) }()
		}
		synctest.Wait()
		for _, part := range []memory.Part{memory.Incoming, memory.Outgoing} {
			require.LessOrEqual(t, s.options.Memory.Used(part), s.options.Memory.Size(part), part)
		}
		began, bystander := time.Now(), s.dial()
		s.roundTrip(bystander, 0, make([]byte, 1000))
		require.Zero(t, time.Since(began))
		s.roundTrip(bystander, 0, make([]byte, 500<<10))
		require.Less(t, time.Since(began), 2*transferGrace)
	})
}

func TestASlowConsumerCausesOneReadUnlessOthersWaitForTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMirrored(t, 0)
		socket := s.dial()
		_, frames := content(1, 0, make([]byte, 4<<20))
		_, err := socket.Write(frames)
		require.NoError(t, err)
		for range 4 << 20 / largeBuffer {
			time.Sleep(4 * maxContentStall)
			_, err := io.CopyN(io.Discard, socket, largeBuffer)
			require.NoError(t, err)
		}
		require.EqualValues(t, 1, s.engine.(*mirror).reads.Load())
	})
}

// drip writes so many bytes each second.
func drip(socket net.Conn, frames []byte, rate int) {
	for piece := range slices.Chunk(frames, rate) {
		if _, err := socket.Write(piece); err != nil {
			return
		}
		time.Sleep(time.Second)
	}
}

func TestACrowdOnSlowLinksTakesTurnsAndOneThatOnlyDripsIsDropped(t *testing.T) {
	for _, c := range []struct{ size, rate, arrive int }{{400_000, 10_000, 12}, {50_000, 2000, 12}, {400_000, 1000, 1}} {
		synctest.Test(t, func(t *testing.T) {
			s := newMirrored(t, 4<<20)
			_, frames := content(1, 0, make([]byte, c.size))
			for range 12 {
				socket := s.dial()
				go func() { _, _ = io.Copy(io.Discard, socket) }()
				go drip(socket, frames, c.rate)
			}
			time.Sleep(time.Hour)
			require.EqualValues(t, c.arrive, s.engine.(*mirror).last.Load(), "%d bytes at %d a second", c.size, c.rate)
		})
	}
}

func TestClientsThatAnnounceLargeMessagesAndLeaveMakeLittleGarbage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, size = 100, 4 << 20
		s := newMirrored(t, 64<<20)
		_, frames := content(1, 0, bytes.Repeat([]byte{1}, size))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range clients {
			socket := s.dial()
			_, err := socket.Write(frames[:1000])
			require.NoError(t, errors.Join(err, socket.Close()))
			synctest.Wait()
		}
		runtime.ReadMemStats(&after)
		// The race detector has a sync.Pool drop a quarter of what it is given.
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(clients*size/3*2))
		s.roundTrip(s.dial(), 0, make([]byte, size))
	})
}

func TestClientsThatInterleaveLargeMessagesDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMirrored(t, 16<<20)
		var begin, end []byte
		for i, size := range []int{30 << 10, 100 << 10, 30 << 10, 2 << 20} {
			_, frames := content(uint16(i+1), 0, make([]byte, size))
			cut := len(frames) - wire.FrameOverhead - size%(frameMax-wire.FrameOverhead)
			begin, end = append(begin, frames[:cut]...), append(end, frames[cut:]...)
		}
		for range 10 {
			socket := s.dial()
			go func() { _, _ = io.Copy(io.Discard, socket) }()
			go func() {
				_, _ = socket.Write(begin)
				time.Sleep(time.Millisecond)
				_, _ = socket.Write(end)
			}()
		}
		time.Sleep(time.Second)
		require.EqualValues(t, 40, s.engine.(*mirror).last.Load())
	})
}

func TestHeadersThatWaitForLargeBodiesHoldUpNoSmallerMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newMirrored(t, 64<<20)
		_, large := content(1, 100<<10, make([]byte, 2<<20))
		for range 50 {
			socket := s.dial()
			go func() { _, _ = socket.Write(large[:200<<10]) }()
		}
		synctest.Wait()
		began := time.Now()
		s.roundTrip(s.dial(), 0, make([]byte, 500<<10))
		require.Zero(t, time.Since(began))
	})
}
