package amqp

import (
	"context"
	"log/slog"
	"net"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// openAndClose is an engine for one client, which opens its connection and closes it.
type openAndClose struct {
	Engine
	outbox broker.Outbox
}

func (*openAndClose) ClusterName() string             { return "" }
func (*openAndClose) Lose(*broker.Connection, string) {}

func (*openAndClose) Authenticate(context.Context, string, string, net.Addr) (record.Number, error) {
	return 0, nil
}

func (e *openAndClose) Connect(client broker.Client) (*broker.Connection, error) {
	e.outbox = client.Outbox
	e.outbox.Post([]broker.Effect{{Method: &wire.ConnectionOpenOk{}}})
	return &broker.Connection{}, nil
}

func (e *openAndClose) Submit(context.Context, *broker.Connection, []broker.Command) error {
	e.outbox.Post([]broker.Effect{{Method: &wire.ConnectionCloseOk{}}})
	return nil
}

// leaked is the socket of a client that forgets to close it.
type leaked struct{ net.Conn }

func (leaked) Close() error { return nil }

func TestShutdownDoesNotWaitForAClientThatHasItsCloseOk(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := NewServer(&openAndClose{}, Options{MaxMessageSize: 1, MaxConnections: 1, Logger: slog.New(slog.DiscardHandler)})
	server.Serve(listener, nil)
	socket, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer socket.Close()
	client, err := amqp091.Open(leaked{socket}, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.PlainAuth{}}})
	require.NoError(t, err)
	require.NoError(t, client.Close())
	require.EqualValues(t, 1, server.connections.Load(), "the socket is the client's to close")

	ctx, cancel := context.WithTimeout(t.Context(), closeTimeout/2)
	defer cancel()
	server.Close(ctx)
	require.NoError(t, ctx.Err(), "the shutdown waited until its time was up")
}
