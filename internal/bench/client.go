package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// Target is a broker that is running.
type Target struct {
	// URL is amqp[s]://user:password@host:port/vhost. The login defaults to guest and
	// the virtual host to "/".
	URL string
	// PID is the broker's process on this machine, or 0 to leave its CPU unmeasured.
	PID int
	// Patience is how long the broker may go without making progress; 0 means 30 s.
	Patience time.Duration

	// launched is set for a broker of our own, and otherPIDs are the other nodes of its cluster.
	launched  *process
	otherPIDs []int
}

// Validate reports a Target that cannot be used, without connecting to it.
func (t Target) Validate() error {
	if t.PID < 0 || t.Patience < 0 {
		return errors.New("neither a process id nor the patience can be negative")
	}
	_, err := t.parseURL()
	return err
}

func (t Target) patience() time.Duration { return cmp.Or(t.Patience, 30*time.Second) }

// parseURL keeps the URL out of its error, since it may hold a password.
func (t Target) parseURL() (*url.URL, error) {
	u, err := url.Parse(t.URL)
	if err != nil || (u.Scheme != "amqp" && u.Scheme != "amqps") || u.Hostname() == "" || u.RawQuery != "" {
		return nil, errors.New("the broker's URL must look like amqp[s]://user:password@host:port/vhost")
	}
	return u, nil
}

const (
	channelID      = 1
	clientFrameMax = 128 << 10
)

// client is a connection with one channel and no heartbeats. One goroutine may read
// while others write, provided that each write holds whole frames.
type client struct {
	socket   net.Conn
	source   *timedReader
	frames   *wire.Reader
	frameMax uint32
	patience time.Duration
	release  func() bool
}

// timedReader reads the clock once for all the messages that come in one read.
type timedReader struct {
	socket   net.Conn
	lastRead time.Time
}

func (r *timedReader) Read(b []byte) (int, error) {
	n, err := r.socket.Read(b)
	r.lastRead = time.Now()
	return n, err
}

// dial connects and opens the channel. The end of ctx cuts the connection.
func dial(ctx context.Context, t Target) (*client, error) {
	u, err := t.parseURL()
	if err != nil {
		return nil, err
	}
	tcp := &net.Dialer{Timeout: t.patience()}
	connect, port := tcp.DialContext, "5672"
	if u.Scheme == "amqps" {
		connect, port = (&tls.Dialer{NetDialer: tcp}).DialContext, "5671"
	}
	socket, err := connect(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("cannot reach the broker: %w; check that it runs, and that this is its AMQP port", err)
	}
	source := &timedReader{socket: socket}
	c := &client{socket: socket, source: source, frames: wire.NewReader(source), patience: t.patience()}
	c.release = context.AfterFunc(ctx, func() { socket.Close() })
	if err := c.handshake(u); err != nil {
		c.drop()
		return nil, fmt.Errorf("logging in to %s: %w", u.Host, err)
	}
	return c, nil
}

func (c *client) handshake(u *url.URL) error {
	user, password := "guest", "guest"
	if u.User != nil {
		user = u.User.Username()
		password, _ = u.User.Password()
	}
	if _, err := exchange[*wire.ConnectionStart](c, []byte(wire.ProtocolHeader)); err != nil {
		return err
	}
	tune, err := exchange[*wire.ConnectionTune](c, wire.AppendMethod(nil, 0, &wire.ConnectionStartOk{
		Properties: field.Table{
			{Name: "product", Value: "spoor bench"},
			{Name: "capabilities", Value: field.Table{
				{Name: "authentication_failure_close", Value: true},
				{Name: "consumer_cancel_notify", Value: true},
			}},
		},
		Mechanism: "PLAIN", Response: "\x00" + user + "\x00" + password, Locale: "en_US",
	}))
	if err != nil {
		return err
	}
	c.frameMax = min(cmp.Or(tune.FrameMax, clientFrameMax), clientFrameMax)
	open := wire.AppendMethod(nil, 0, &wire.ConnectionTuneOk{ChannelMax: channelID, FrameMax: c.frameMax})
	open = wire.AppendMethod(open, 0, &wire.ConnectionOpen{VHost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")})
	if _, err := exchange[*wire.ConnectionOpenOk](c, open); err != nil {
		return err
	}
	_, err = call[*wire.ChannelOpenOk](c, &wire.ChannelOpen{})
	return err
}

// call sends a method on the channel and returns its reply.
func call[Reply wire.Method](c *client, request wire.Method) (Reply, error) {
	reply, err := exchange[Reply](c, wire.AppendMethod(nil, channelID, request))
	if err != nil {
		err = fmt.Errorf("%s: %w", wire.MethodName(request), err)
	}
	return reply, err
}

func exchange[Reply wire.Method](c *client, frames []byte) (reply Reply, err error) {
	if err := c.socket.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return reply, err
	}
	if err := c.write(frames); err != nil {
		return reply, err
	}
	m, err := c.method()
	if err != nil {
		return reply, err
	}
	reply, ok := m.(Reply)
	if !ok {
		return reply, unexpected(m)
	}
	return reply, c.socket.SetDeadline(time.Time{})
}

func (c *client) write(frames []byte) error {
	_, err := c.socket.Write(frames)
	return err
}

// payload returns the payload of the next frame, which must be of the given type.
func (c *client) payload(frameType byte) ([]byte, error) {
	for {
		f, err := c.frames.Next()
		switch {
		case err != nil:
			return nil, fmt.Errorf("reading from the broker: %w", err)
		case f.Type == frameType:
			return f.Payload, nil
		case f.Type != wire.FrameHeartbeat:
			return nil, fmt.Errorf("the broker sent a frame of type %d where type %d belongs", f.Type, frameType)
		}
	}
}

func (c *client) method() (wire.Method, error) {
	payload, err := c.payload(wire.FrameMethod)
	if err != nil {
		return nil, err
	}
	return wire.ParseMethod(payload)
}

func unexpected(m wire.Method) error {
	switch m := m.(type) {
	case *wire.ConnectionClose:
		return fmt.Errorf("the broker closed the connection: %d %q", m.Code, m.Text)
	case *wire.ChannelClose:
		return fmt.Errorf("the broker closed the channel: %d %q", m.Code, m.Text)
	}
	return fmt.Errorf("the broker sent an unexpected %s", wire.MethodName(m))
}

// sayGoodbye begins a clean close. Whoever reads next gets the close-ok.
func (c *client) sayGoodbye() error {
	return c.write(goodbye())
}

func goodbye() []byte {
	return wire.AppendMethod(nil, 0, &wire.ConnectionClose{Code: wire.ReplySuccess, Text: "done"})
}

// close is for a connection that nobody else is reading. By then nothing depends on
// the broker's answer.
func (c *client) close() {
	c.patience = min(c.patience, time.Second)
	_, _ = exchange[*wire.ConnectionCloseOk](c, goodbye())
	c.drop()
}

func (c *client) drop() {
	c.release()
	c.socket.Close()
}
