package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// writeTimeout is how long a client may leave its socket unread while there is more to send.
	writeTimeout = 30 * time.Second
	// stallCheckEvery is how often a write that makes no progress checks whether memory is short.
	stallCheckEvery = time.Second
	// closeTimeout is how long Close waits to send the end of a TLS stream.
	closeTimeout = 3 * time.Second
)

// A Conn leads to a client, directly or through other nodes of a cluster.
type Conn struct {
	net.Conn
	// Remote, Local and TLS describe the client's own socket, even if that ends at another node.
	Remote, Local net.Addr
	TLS           TLSInfo
	// Handshake is its slot among the connections that are logging in. A front end releases it once the client is in.
	// A client that is slow while others wait for a slot is dropped.
	Handshake *memory.Share

	socket *socket
}

// NewConn wraps a connection. One that uses TLS must come from a listener that [BelowTLS] has returned.
func NewConn(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, Remote: conn.RemoteAddr(), Local: conn.LocalAddr()}
	if secured, ok := conn.(*tls.Conn); ok {
		c.socket = secured.NetConn().(*socket)
	} else {
		c.socket = &socket{Conn: conn}
		c.Conn = c.socket
	}
	return c
}

// RemoteAddr returns c.Remote.
func (c *Conn) RemoteAddr() net.Addr { return c.Remote }

// LocalAddr returns c.Local.
func (c *Conn) LocalAddr() net.Addr { return c.Local }

// usesTLS reports whether this process pays for TLS, to the client or to the node that relays it.
func (c *Conn) usesTLS() bool {
	_, secured := c.Conn.(*tls.Conn)
	return secured
}

// Close closes the connection. Closing TLS writes, and the client may not be reading, so that has a time limit.
func (c *Conn) Close() error {
	defer time.AfterFunc(closeTimeout, c.Abort).Stop()
	return c.Conn.Close()
}

// Abort closes the connection at once.
func (c *Conn) Abort() { Abort(c.Conn) }

// Abort closes any connection at once, without the write that closing TLS begins with.
func Abort(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}

// LimitWriteStalls makes a write fail once the client has read nothing for writeTimeout,
// or for a moment while overLimit reports true. Call it before the first write.
func (c *Conn) LimitWriteStalls(overLimit func() bool) { c.socket.overLimit = overLimit }

// A socket retries a write that has timed out, for as long as the client reads some of it.
// It lies below TLS, which cannot continue after a timeout.
type socket struct {
	net.Conn
	// overLimit is nil unless stalls are limited.
	overLimit func() bool
}

func (s *socket) Write(b []byte) (sent int, err error) {
	if s.overLimit == nil {
		return s.Conn.Write(b)
	}
	for stalled := time.Duration(0); sent < len(b); {
		_ = s.SetWriteDeadline(time.Now().Add(stallCheckEvery))
		n, err := s.Conn.Write(b[sent:])
		sent += n
		switch timedOut := errors.Is(err, os.ErrDeadlineExceeded); {
		case err != nil && !timedOut:
			return sent, err
		case n > 0:
			stalled = 0
		case s.overLimit():
			return sent, errors.New("the client did not read from its socket while the memory for what waits to be sent ran out")
		default:
			if stalled += stallCheckEvery; stalled >= writeTimeout {
				return sent, fmt.Errorf("the client did not read from its socket for %v", writeTimeout)
			}
		}
	}
	return sent, nil
}

// BelowTLS wraps a listener that the caller adds TLS to, so that its connections can be given to [NewConn].
func BelowTLS(l net.Listener) net.Listener { return socketListener{l} }

type socketListener struct{ net.Listener }

func (l socketListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &socket{Conn: conn}, nil
}

type connKey struct{}

// WithConn is the ConnContext of the broker's HTTP servers. It lets a handler's caller disconnect a slow client.
func WithConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// ConnOf returns the connection that WithConn has put into a request's context, or nil.
func ConnOf(ctx context.Context) net.Conn {
	conn, _ := ctx.Value(connKey{}).(net.Conn)
	return conn
}
