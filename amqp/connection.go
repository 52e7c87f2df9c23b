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

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/clienttls"
	"github.com/spoormq/spoor/internal/wire"
)

// writeTimeout is how long a client may leave its socket unread while there is more to send.
const writeTimeout = 30 * time.Second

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
	// counted means that it is among the server's connections.
	counted bool

	outbox outbox
	// owed is the credit for what senders have encoded, and not yet given back.
	owed int
	// nextBeat posts a heartbeat, and the sender that takes it sets it again.
	nextBeat *time.Timer
	celery   celeryWatch
	closing  closeHandshake
}

func (s *Server) newConnection(socket net.Conn, secure *clienttls.Settings) *connection {
	c := &connection{Server: s, socket: patient{socket}, secure: secure, outbox: newOutbox()}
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

func (c *connection) share(b *budget) *share { return &share{budget: b, drop: c.drop} }

// serve runs the connection, which has a place among the handshakes, to its end.
func (c *connection) serve(place *share) {
	if c.connect(place) {
		c.startSending()
		c.drop(c.receive())
		c.engine.Lose(c.peer, context.Cause(c.ctx).Error())
		c.stopSending()
	}
	c.uncount()
	c.drop(nil)
}

func (c *connection) uncount() {
	if c.counted {
		c.counted = false
		c.connections.Add(-1)
	}
}

func (c *connection) connect(place *share) bool {
	client, err := c.handshake(place)
	place.release()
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
func (c *connection) Read(b []byte) (int, error) {
	limit := missedHeartbeats * c.heartbeat
	if c.heartbeat > 0 {
		_ = c.socket.SetReadDeadline(time.Now().Add(limit))
	}
	n, err := c.socket.Read(b)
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
type patient struct{ net.Conn }

func (p patient) Write(b []byte) (sent int, err error) {
	for sent < len(b) {
		_ = p.SetWriteDeadline(time.Now().Add(writeTimeout))
		n, err := p.Conn.Write(b[sent:])
		sent += n
		if timedOut := errors.Is(err, os.ErrDeadlineExceeded); timedOut && n == 0 {
			return sent, fmt.Errorf("the client did not read from its socket for %v", writeTimeout)
		} else if err != nil && !timedOut {
			return sent, err
		}
	}
	return sent, nil
}
