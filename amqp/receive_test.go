package amqp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/server/listener"
)

// A sink is an engine that discards commands.
type sink struct{ fakeEngine }

func (sink) Submit(context.Context, *broker.Connection, []command.Command) error { return nil }

// A repeatingConn has the same bytes to read for as long as more reports true.
type repeatingConn struct {
	net.Conn
	all  []byte
	rest bytes.Reader
	more func() bool
}

func (c *repeatingConn) Read(b []byte) (int, error) {
	if c.rest.Len() == 0 {
		if !c.more() {
			return 0, io.EOF
		}
		c.rest.Reset(c.all)
	}
	return c.rest.Read(b)
}

// BenchmarkReceive times a publish and an ack, from the socket's bytes to the engine.
func BenchmarkReceive(b *testing.B) {
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: 2})
	for _, size := range []int{16, 1 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			one := wire.AppendMethod(nil, 1, &wire.BasicPublish{Exchange: "orders", RoutingKey: "orders.created"})
			one = wire.AppendMethod(wire.AppendContent(one, 1, frameMax, properties, make([]byte, size)), 1, &wire.BasicAck{DeliveryTag: 1})
			count, left := 1+(256<<10)/len(one), b.N
			pipe, _ := net.Pipe()
			conn := &repeatingConn{Conn: pipe, all: bytes.Repeat(one, count), more: func() bool { left -= count; return left+count > 0 }}
			s := NewServer(sink{newFakeEngine(nil)}, Options{MaxMessageSize: size, Logger: slog.New(slog.DiscardHandler)})
			c := s.newConnection(listener.NewConn(conn), s.engine.Outboxes().New())
			defer c.cleanUp()
			c.frames, c.session.ChannelMax = wire.NewReader(c), channelMax
			c.session.Translate(nil, session.Request{Channel: 1, Method: &wire.ChannelOpen{}})
			b.ReportAllocs()
			b.ResetTimer()
			require.ErrorIs(b, c.receive(), errHungUp)
		})
	}
}
