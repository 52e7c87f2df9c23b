//go:build limits

package limits

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

const (
	frameMax = 128 << 10
	maxBody  = 16 << 20
)

// A client speaks frames. Its methods return errors, so that it can be one of a crowd.
type client struct {
	net.Conn
	frames *wire.Reader
}

// refusal is a connection.close or a channel.close.
type refusal struct {
	code uint16
	text string
}

func (r refusal) Error() string { return fmt.Sprint(r.code, " ", r.text) }

func (r *rig) requireRefused(err error, code uint16, text string) {
	r.t.Helper()
	got, _ := errors.AsType[refusal](err)
	require.Equal(r.t, code, got.code, "got %v", err)
	require.Contains(r.t, got.text, text)
}

func (r *rig) socket() (*client, error) {
	socket, err := net.DialTimeout("tcp", r.AMQP, harness.Timeout)
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { socket.Close() })
	return &client{socket, wire.NewReader(socket)}, nil
}

func (c *client) greet(user, password string, properties field.Table) error {
	if err := exchange[*wire.ConnectionStart](c, []byte(wire.ProtocolHeader)); err != nil {
		return err
	}
	return exchange[*wire.ConnectionTune](c, on(0, &wire.ConnectionStartOk{
		Properties: properties, Mechanism: "PLAIN", Response: "\x00" + user + "\x00" + password,
	}))
}

// dial logs in and opens channel 1.
func (r *rig) dial(heartbeat uint16) (*client, error) {
	c, err := r.socket()
	if err == nil {
		err = c.greet("guest", "guest", nil)
	}
	if err == nil {
		err = exchange[*wire.ChannelOpenOk](c, on(0, &wire.ConnectionTuneOk{Heartbeat: heartbeat}, &wire.ConnectionOpen{VHost: "/"}), on(1, &wire.ChannelOpen{}))
	}
	return c, err
}

// client connects, and sends methods that must all succeed.
func (r *rig) client(methods ...wire.Method) *client {
	r.t.Helper()
	c, err := r.dial(0)
	require.NoError(r.t, err)
	require.NoError(r.t, c.do(on(1, methods...)))
	return c
}

// crowd runs f for a number of new clients, with limited concurrency, and returns the first error.
func (r *rig) crowd(clients, atOnce int, f func(*client) error) error {
	var all errgroup.Group
	all.SetLimit(atOnce)
	for range clients {
		all.Go(func() error {
			c, err := r.dial(0)
			if err != nil {
				return err
			}
			return f(c)
		})
	}
	return all.Wait()
}

func on(channel uint16, methods ...wire.Method) (frames []byte) {
	for _, m := range methods {
		frames = wire.AppendMethod(frames, channel, m)
	}
	return frames
}

func message(exchange, key string, headers field.Table, size int) []byte {
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasHeaders, Headers: headers})
	return wire.AppendContent(on(1, &wire.BasicPublish{Exchange: exchange, RoutingKey: key}), 1, frameMax, properties, make([]byte, size))
}

// voids is the table that grows most when it is parsed: a value for each byte.
func voids(bytes int) field.Table { return field.Table{{Name: "v", Value: make([]any, bytes)}} }

func (c *client) send(frames ...[]byte) error {
	_ = c.SetDeadline(time.Now().Add(harness.Timeout))
	_, err := new(net.Buffers(frames)).WriteTo(c.Conn)
	return err
}

// exchange sends frames and reads up to an M, or to a refusal.
func exchange[M wire.Method](c *client, frames ...[]byte) error {
	_, err := ask[M](c, frames...)
	return err
}

// ask is exchange, and returns the M.
func ask[M wire.Method](c *client, frames ...[]byte) (answer M, err error) {
	unsent := c.send(frames...) // a refusal may be why
	for {
		f, err := c.frames.Next()
		if err != nil {
			return answer, errors.Join(unsent, err)
		}
		if f.Type != wire.FrameMethod {
			continue
		}
		m, err := wire.ParseMethod(f.Payload)
		switch m := m.(type) {
		case nil:
			return answer, err
		case M:
			return m, nil
		case *wire.ConnectionClose:
			return answer, refusal{m.Code, m.Text}
		case *wire.ChannelClose:
			return answer, refusal{m.Code, m.Text}
		}
	}
}

// do returns once the broker has carried out the frames.
func (c *client) do(frames ...[]byte) error {
	return exchange[*wire.ChannelFlowOk](c, append(frames, on(1, &wire.ChannelFlow{Active: true}))...)
}

// untilRefused sends next's frames until the broker refuses, and at most 256 MiB of them.
func (c *client) untilRefused(next func(i int) []byte) (sent int, err error) {
	for total := 0; err == nil && total < 256<<20; {
		var frames []byte
		for ; len(frames) < 64<<10; sent++ {
			frames = append(frames, next(sent)...)
		}
		total, err = total+len(frames), c.do(frames)
	}
	return sent, err
}

// each has the broker carry out the frames for 0 to n-1, a batch at a time.
func (c *client) each(n int, frames func(i int) []byte) error {
	for i := 0; i < n; {
		var batch []byte
		for ; i < n && len(batch) < 256<<10; i++ {
			batch = append(batch, frames(i)...)
		}
		if err := c.do(batch); err != nil {
			return err
		}
	}
	return nil
}

var persistent = field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: 2})

// numbered is a persistent message whose body is its number.
func numbered(exchange, key string, number int) []byte {
	body := binary.BigEndian.AppendUint64(nil, uint64(number))
	return wire.AppendContent(on(1, &wire.BasicPublish{Exchange: exchange, RoutingKey: key}), 1, frameMax, persistent, body)
}

// publish sends the numbered messages 0 to n-1.
func (c *client) publish(exchange, key string, n int) error {
	return c.each(n, func(i int) []byte { return numbered(exchange, key, i) })
}

// A delivery is of a numbered message.
type delivery struct {
	*wire.BasicDeliver
	number int
}

// receive reads n deliveries of numbered messages. check, unless it is nil, is given each with its position.
func (c *client) receive(n int, check func(i int, d delivery) error) error {
	for i := range n {
		method, err := ask[*wire.BasicDeliver](c)
		var f wire.Frame
		for err == nil && f.Type != wire.FrameBody {
			f, err = c.frames.Next()
		}
		if err == nil && check != nil {
			err = check(i, delivery{method, int(binary.BigEndian.Uint64(f.Payload))})
		}
		if err != nil {
			return fmt.Errorf("delivery %d of %d: %w", i+1, n, err)
		}
	}
	return nil
}

// inOrder is a check for receive: the numbers count up from 0, and only the given number at the start are flagged as redelivered.
func inOrder(redelivered int) func(int, delivery) error {
	return func(i int, d delivery) error {
		if d.number != i || d.Redelivered != (i < redelivered) {
			return fmt.Errorf("got message %d with redelivered=%v", d.number, d.Redelivered)
		}
		return nil
	}
}

// ready returns the number of a queue's Ready messages.
func (c *client) ready(queue string) (int, error) {
	ok, err := ask[*wire.QueueDeclareOk](c, on(1, &wire.QueueDeclare{Queue: queue, Passive: true}))
	if err != nil {
		return 0, err
	}
	return int(ok.Messages), nil
}
