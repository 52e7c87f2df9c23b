// Package amqp serves AMQP 0-9-1 connections: frames in, commands to the
// broker; effects from the broker, frames out.
//
// Each connection has a goroutine that receives and, unless it is idle, one that
// sends. They do all the work that needs no shared state (parsing, hashing,
// reading payloads, encoding) and own the only buffers that a client can fill.
// Beyond a few KiB those come from a budget, and are asked for before they are
// allocated, so a client that misbehaves costs only its own connection.
//
// This package is a part of the broker, and other modules have no [Engine] to serve.
// Nothing in it is promised to them; all of package wire is.
package amqp

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Engine is the broker behind a server. Its methods are called concurrently.
type Engine interface {
	// ClusterName returns the name that the handshake gives.
	ClusterName() string
	// Authenticate returns the user record that the password is good for.
	Authenticate(ctx context.Context, user, password string, from net.Addr) (record.Number, error)
	// Recognize is Authenticate for a user whom a verified certificate names.
	Recognize(ctx context.Context, user string, from net.Addr) (record.Number, error)
	// Connect, Submit, Credit and Lose call the broker's Connect, Handle, Credit
	// and Lose. Submit may wait for the disk to catch up, and keeps no command.
	Connect(broker.Client) (*broker.Connection, error)
	Submit(ctx context.Context, c *broker.Connection, commands []broker.Command) error
	Credit(c *broker.Connection, cost int)
	Lose(c *broker.Connection, text string)
	// AwaitUnblocked returns once publishers are not blocked, and tells the client if they are.
	AwaitUnblocked(context.Context, *broker.Connection) error
	// Payload reads a record's payload from the log.
	Payload(record.Number) ([]byte, error)
	// ParkUnsent is given a delivery that Payload has failed for. If the cause is
	// damage, it calls the broker's ParkUnsent, and reports true with that one's result.
	ParkUnsent(c *broker.Connection, unsent *broker.Effect, cause error) (instead wire.Method, ok bool)
}

// Options are a server's settings. All but FitConnections, Memory and Closed must be given.
type Options struct {
	Version string
	// MaxMessageSize is the largest body, in bytes.
	MaxMessageSize int
	// MaxConnections is how many may be open at once.
	MaxConnections int
	// FitConnections also refuses one that does not fit into its part of Memory.
	FitConnections bool
	Memory         *memory.Budget
	Logger         *slog.Logger
	// Closed, if set, gives the refusal with which every handshake ends. Only logins reach the engine then.
	Closed func() *wire.Error
}

// acceptPause is the wait after a failed accept, which usually means that the
// process is out of file descriptors.
const acceptPause = 100 * time.Millisecond

// Server serves connections from any number of listeners.
type Server struct {
	engine  Engine
	options Options

	budget      *budget
	handshakes  Handshakes
	connections atomic.Int64
	outboxes    sync.Map // a set of *outbox

	// accepting ends first, and serving when the connections' time is up.
	accepting, serving         context.Context
	stopAccepting, stopServing context.CancelFunc
	running                    sync.WaitGroup
}

// NewServer returns a server with no listeners yet.
func NewServer(engine Engine, options Options) *Server {
	s := &Server{engine: engine, options: options, budget: newBudget(&options), handshakes: NewHandshakes(options.Memory)}
	s.serving, s.stopServing = context.WithCancel(context.Background())
	s.accepting, s.stopAccepting = context.WithCancel(s.serving)
	return s
}

// Serve accepts connections from l in the background, and closes l at the end.
// They speak TLS unless secure is nil.
func (s *Server) Serve(l net.Listener, secure *clienttls.Settings) {
	context.AfterFunc(s.accepting, func() { _ = l.Close() })
	s.running.Go(func() {
		for {
			socket, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				s.options.Logger.Warn("cannot accept a connection", "error", err)
				time.Sleep(acceptPause)
				continue
			}
			// Waiting here leaves a flood in the kernel's queue, where it costs us nothing.
			c := s.newConnection(socket, secure)
			place := s.handshakes.Await(s.accepting, c.usesTLS(), c.drop)
			s.running.Go(func() { c.serve(place) })
		}
	})
}

// Close stops accepting, gives the connections until ctx ends to finish their
// closing handshakes, and then drops those that are left.
func (s *Server) Close(ctx context.Context) {
	s.stopAccepting()
	defer context.AfterFunc(ctx, s.stopServing)()
	s.running.Wait()
	s.stopServing()
}
