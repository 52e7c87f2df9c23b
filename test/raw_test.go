package test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

const frameMax = 131072

// raw speaks frames, for what the client libraries hide or refuse to send.
type raw struct {
	net.Conn
	t      *testing.T
	frames *wire.Reader
}

func (b *broker) rawSocket() *raw {
	b.t.Helper()
	socket := b.socket()
	c := &raw{Conn: socket, t: b.t, frames: wire.NewReader(socket)}
	c.frames.SetFrameMax(0)
	return c
}

// rawChannel logs in as guest and opens channel 1.
func (b *broker) rawChannel() *raw {
	b.t.Helper()
	return b.rawChannelWith(plain(guest), usualTuning())
}

func usualTuning() wire.ConnectionTuneOk {
	return wire.ConnectionTuneOk{ChannelMax: 2047, FrameMax: frameMax}
}

func (b *broker) rawChannelWith(hello wire.ConnectionStartOk, tune wire.ConnectionTuneOk) *raw {
	b.t.Helper()
	c := b.rawSocket()
	c.greet(hello)
	c.open("/", tune)
	expect[*wire.ConnectionOpenOk](c)
	c.send(1, &wire.ChannelOpen{})
	expect[*wire.ChannelOpenOk](c)
	return c
}

func plain(as login) wire.ConnectionStartOk {
	return wire.ConnectionStartOk{
		Properties: field.Table{{Name: "capabilities", Value: field.Table{{Name: "authentication_failure_close", Value: true}}}},
		Mechanism:  "PLAIN", Response: "\x00" + as.user + "\x00" + as.password, Locale: "en_US",
	}
}

func (c *raw) greet(hello wire.ConnectionStartOk) *wire.ConnectionStart {
	c.t.Helper()
	c.write([]byte(wire.ProtocolHeader))
	start := expect[*wire.ConnectionStart](c)
	c.send(0, &hello)
	return start
}

func (c *raw) open(vhost string, tune wire.ConnectionTuneOk) *wire.ConnectionTune {
	c.t.Helper()
	offer := expect[*wire.ConnectionTune](c)
	c.write(wire.AppendMethod(wire.AppendMethod(nil, 0, &tune), 0, &wire.ConnectionOpen{VHost: vhost}))
	return offer
}

func (c *raw) write(p []byte) {
	c.t.Helper()
	require.NoError(c.t, errorOf(c.Write(p)))
}

func (c *raw) send(channel uint16, m wire.Method) {
	c.t.Helper()
	c.write(wire.AppendMethod(nil, channel, m))
}

// publishFrames is a whole publish on channel 1, by the default exchange.
func publishFrames(queue string, mandatory bool, properties field.Properties, body []byte) []byte {
	frames := wire.AppendMethod(nil, 1, &wire.BasicPublish{RoutingKey: queue, Mandatory: mandatory})
	return wire.AppendContent(frames, 1, frameMax, field.AppendProperties(nil, &properties), body)
}

func (c *raw) frame() wire.Frame {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(harness.Timeout)))
	f, err := c.frames.Next()
	require.NoError(c.t, err)
	return f
}

func (c *raw) method() wire.Method {
	c.t.Helper()
	f := c.frame()
	for f.Type == wire.FrameHeartbeat {
		f = c.frame()
	}
	require.EqualValues(c.t, wire.FrameMethod, f.Type, "frame type")
	m, err := wire.ParseMethod(f.Payload)
	require.NoError(c.t, err)
	return m
}

func expect[M wire.Method](c *raw) M {
	c.t.Helper()
	m := c.method()
	want, ok := m.(M)
	require.True(c.t, ok, "want %T, got %T %+v", want, m, m)
	return want
}

// content reads a message's frames, and returns the size of the largest body frame too.
func (c *raw) content() (properties, body []byte, largest int) {
	c.t.Helper()
	size, borrowed, err := wire.ParseContentHeader(c.frame().Payload)
	require.NoError(c.t, err)
	properties = append(properties, borrowed...)
	for uint64(len(body)) < size {
		f := c.frame()
		require.EqualValues(c.t, wire.FrameBody, f.Type, "frame type")
		body, largest = append(body, f.Payload...), max(largest, len(f.Payload))
	}
	return properties, body, largest
}

// requireClosed expects connection.close, answers it, and sees the socket end.
func (c *raw) requireClosed(code int, text string) {
	c.t.Helper()
	closing := expect[*wire.ConnectionClose](c)
	require.EqualValues(c.t, code, closing.Code, closing.Text)
	require.Contains(c.t, closing.Text, text)
	_, _ = c.Write(wire.AppendMethod(nil, 0, &wire.ConnectionCloseOk{})) // the broker need not wait for it
	c.awaitEnd()
}

// awaitEnd returns what is left to read, once the broker has ended the socket.
func (c *raw) awaitEnd() []byte {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(harness.Timeout)))
	rest, err := io.ReadAll(c)
	require.False(c.t, errors.Is(err, os.ErrDeadlineExceeded), "the broker kept the socket open")
	return rest
}

// requireEndedWithoutService accepts a connection.close with any error code, or none.
func (c *raw) requireEndedWithoutService() {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(harness.Timeout)))
	if f, err := c.frames.Next(); err == nil {
		m, err := wire.ParseMethod(f.Payload)
		require.NoError(c.t, err)
		require.IsType(c.t, &wire.ConnectionClose{}, m)
		_, _ = c.Write(wire.AppendMethod(nil, 0, &wire.ConnectionCloseOk{})) // the broker need not wait for it
	} else {
		require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
	}
	c.awaitEnd()
}
