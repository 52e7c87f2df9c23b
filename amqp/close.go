package amqp

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
)

const (
	// closeTimeout is the longest that a socket stays open after the broker's
	// connection.close or close-ok. As in RabbitMQ, a shorter heartbeat interval replaces it.
	closeTimeout = 30 * time.Second
	// shortCloseTimeout is for a client that has not logged in, has gone, or sends what is not frames.
	shortCloseTimeout = 3 * time.Second
)

var errClosed = errors.New("the connection was closed")

// A closeHandshake is how far a connection has got with connection.close and close-ok.
//
// The side that receives close-ok closes the socket. If the broker closed it after
// sending close-ok, the client could see the end of the stream first, and take a
// clean close for a failure.
type closeHandshake struct {
	// begun means that the broker has sent either method.
	begun atomic.Bool
	// badFrame means that the client's stream is out of step, so no close-ok can be found in it.
	badFrame atomic.Bool
	// answered is closed once the broker has written a close-ok.
	answered     chan struct{}
	answeredOnce sync.Once
}

func (h *closeHandshake) markAnswered() { h.answeredOnce.Do(func() { close(h.answered) }) }

// beginClosing starts the time that the client has to finish the close handshake.
func (c *connection) beginClosing() {
	if c.closing.begun.Swap(true) {
		return
	}
	timeout := closeTimeout
	if c.client == nil || c.closing.badFrame.Load() {
		timeout = shortCloseTimeout
	} else if c.heartbeat > 0 {
		timeout = min(timeout, c.heartbeat)
	}
	c.running.Go(func() {
		defer c.drop(errClosed)
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		defer cancel()
		select {
		case <-ctx.Done():
		case <-c.closing.answered:
			// The client has been sent everything, so a shutdown does not wait for it.
			select {
			case <-ctx.Done():
			case <-c.accepting.Done():
			}
		}
	})
}

// drain discards frames until the client answers the broker's connection.close or the
// socket ends. It calls answer for each connection.close of the client's own.
// Closing a socket with unread input would reset it, and the client could lose the last frames.
func (c *connection) drain(answer func(*wire.ConnectionClose) error) error {
	for {
		frame, size, err := c.frames.Peek()
		wanted := frame.Type == wire.FrameMethod && frame.Channel == 0 && size+wire.FrameOverhead <= wire.FreeBuffer
		if err == nil && wanted {
			frame, err = c.frames.Next()
		} else if err == nil {
			err = c.frames.Stream(nil, nil)
		}
		if errors.Is(err, wire.ErrFrame) {
			c.frames.Release()
			_, err = io.Copy(io.Discard, c)
		}
		if err != nil {
			return err
		}
		if !wanted {
			continue
		}
		method, _ := c.parseMethod(frame.Payload)
		switch m := method.(type) {
		case *wire.ConnectionClose:
			if err := answer(m); err != nil {
				return err
			}
		case *wire.ConnectionCloseOk:
			if c.closing.begun.Load() {
				return errClosed
			}
		}
	}
}

// refuse ends a handshake with a connection.close.
func (c *connection) refuse(why *wire.Error) {
	if c.writeMethod((*wire.ConnectionClose)(why)) == nil {
		c.beginClosing()
		// The handshake has failed already, and how the client leaves adds nothing.
		_ = c.drain(func(*wire.ConnectionClose) error { return c.writeMethod(&wire.ConnectionCloseOk{}) })
	}
}

// awaitAnswer waits until the client's connection.close has been answered, which takes a
// sync. A client that has shut down its half of the socket may still be reading.
func (c *connection) awaitAnswer() {
	select {
	case <-c.closing.answered:
	case <-c.ctx.Done():
	case <-c.accepting.Done():
	case <-time.After(shortCloseTimeout):
	}
}
