package amqp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// writeTimeout is how long a client may leave its socket unread while there is more to send.
	writeTimeout = 30 * time.Second
	// idleAfter is how long a read waits with a large buffer, and a write before it asks whether memory is short.
	idleAfter = time.Second
)

// A connection is what its receiving and sending goroutines share.
type connection struct {
	*Server
	socket net.Conn
	// secure is set if the socket is a *tls.Conn.
	secure *clienttls.Settings
	frames *wire.Reader
	// ctx ends, with the reason, when the socket is to be closed.
	ctx  context.Context
	drop context.CancelCauseFunc

	// The handshake settles these.
	frameMax  uint32
	heartbeat time.Duration
	peer      *broker.Connection
	// counted means that it is among the server's connections, and weight is what it has of their memory.
	counted bool
	weight  int
	// lastWait is when the present wait for the client's bytes began, or zero.
	lastWait time.Time

	outbox outbox
	// owed is the credit for what senders have encoded, and not yet given back.
	owed int
	// nextBeat posts a heartbeat, and the sender that takes it sets it again.
	nextBeat *time.Timer
	celery   celeryWatch
	closing  closeHandshake
}

func (s *Server) newConnection(socket net.Conn, secure *clienttls.Settings) *connection {
	c := &connection{Server: s, secure: secure, outbox: newOutbox(s.budget)}
	c.socket = patient{socket, &c.outbox}
	c.closing.answered = make(chan struct{})
	c.ctx, c.drop = context.WithCancelCause(s.serving)
	if secure != nil {
		c.socket = tls.Server(c.socket, secure.Config)
	}
	context.AfterFunc(c.ctx, func() {
		// Closing TLS writes, and the client may not be reading.
		defer time.AfterFunc(shortCloseTimeout, func() { _ = socket.Close() }).Stop()
		_ = c.socket.Close()
	})
	return c
}

// serve runs the connection, which has a place among the handshakes, to its end.
func (c *connection) serve(place *memory.Share) {
	if c.connect(place) {
		c.startSending()
		c.drop(c.receive())
		c.engine.Lose(c.peer, context.Cause(c.ctx).Error())
		c.stopSending()
	}
	if c.frames != nil {
		c.frames.Release()
	}
	c.uncount()
	c.drop(nil)
}

func (c *connection) uncount() {
	if c.counted {
		c.counted = false
		c.connections.Add(-1)
		c.options.Leave(c.weight)
	}
}

func (c *connection) connect(place *memory.Share) bool {
	client, err := c.handshake(place)
	place.Release()
	if err == nil {
		c.peer, err = c.engine.Connect(client)
	}
	if err != nil {
		// Health checks connect and leave, and strangers could fill a log.
		c.options.Logger.Debug("handshake failed", "client", client.Address, "error", err)
	}
	return err == nil
}

func (c *connection) startSending() {
	if c.heartbeat > 0 {
		c.nextBeat = time.AfterFunc(c.heartbeat/2, func() { c.outbox.Post(heartbeat) })
	}
	c.outboxes.Store(&c.outbox, nil)
	c.outbox.open(func() { c.running.Go(c.send) })
}

// stopSending must come before serve returns, or a sender could start after the server has waited.
func (c *connection) stopSending() {
	c.outbox.close()
	c.outboxes.Delete(&c.outbox)
	if c.nextBeat != nil {
		c.nextBeat.Stop()
	}
}

var errHungUp = errors.New("the client closed its socket without a connection.close")

// missedHeartbeats is how many intervals a client may be silent for. RabbitMQ allows between two and three.
const missedHeartbeats = 3

// Read reads from the socket, and gives up on a client that has missed its heartbeats.
// While the frame reader has a large buffer, it reports wire.ErrIdle now and then.
func (c *connection) Read(b []byte) (int, error) {
	now, limit := time.Now(), missedHeartbeats*c.heartbeat
	if c.lastWait.IsZero() {
		c.lastWait = now
	}
	var deadline time.Time
	if c.heartbeat > 0 {
		deadline = c.lastWait.Add(limit)
	}
	brief := c.frames != nil && c.frames.Size() > wire.FreeBuffer && (deadline.IsZero() || deadline.Sub(now) > idleAfter)
	if brief {
		deadline = now.Add(idleAfter)
	}
	_ = c.socket.SetReadDeadline(deadline)
	n, err := c.socket.Read(b)
	if brief && n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, wire.ErrIdle
	}
	c.lastWait = time.Time{}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errHungUp
	case errors.Is(err, os.ErrDeadlineExceeded) && c.heartbeat > 0:
		err = fmt.Errorf("the client missed its heartbeats for %v", limit)
	}
	return n, err
}

func (c *connection) write(b []byte) error {
	if len(b) == 0 {
		return nil
	}
	_, err := c.socket.Write(b)
	return err
}

// A patient socket writes for as long as the client takes some of it. It lies
// below TLS, which cannot go on after a write that has timed out.
type patient struct {
	net.Conn
	outbox *outbox
}

func (p patient) Write(b []byte) (sent int, err error) {
	for stalled := time.Duration(0); sent < len(b); {
		_ = p.SetWriteDeadline(time.Now().Add(idleAfter))
		n, err := p.Conn.Write(b[sent:])
		sent += n
		switch timedOut := errors.Is(err, os.ErrDeadlineExceeded); {
		case err != nil && !timedOut:
			return sent, err
		case n > 0:
			stalled = 0
		case p.outbox.hoards():
			return sent, errors.New("the client did not read from its socket while the memory for what waits to be sent ran out")
		default:
			if stalled += idleAfter; stalled >= writeTimeout {
				return sent, fmt.Errorf("the client did not read from its socket for %v", writeTimeout)
			}
		}
	}
	return sent, nil
}
