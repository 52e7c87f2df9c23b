//go:build differential

package differential

import (
	"bytes"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

const frameMax = 8192

// connection is a low-level client that sends and receives single methods.
//
// placeholder is replaced by prefix on the way out, and restored on the way in, so that concurrent runs
// use different names on one broker and still give comparable output.
type connection struct {
	socket net.Conn
	reader *wire.Reader
	prefix []byte
	unsent []byte
}

// arrival is a method from the broker, with its content if it has any.
type arrival struct {
	channel    uint16
	method     wire.Method
	properties field.Properties
	body       []byte
}

func dial(broker amqp.URI, prefix string) (*connection, error) {
	socket, err := net.Dial("tcp", net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port)))
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, reader: wire.NewReader(socket), prefix: []byte(prefix), unsent: []byte(wire.ProtocolHeader)}
	capabilities := field.Table{{Name: "consumer_cancel_notify", Value: true}, {Name: "authentication_failure_close", Value: true}}
	for _, answers := range [][]wire.Method{
		{&wire.ConnectionStartOk{
			Properties: field.Table{{Name: "capabilities", Value: capabilities}},
			Mechanism:  "PLAIN", Response: "\x00" + broker.Username + "\x00" + broker.Password, Locale: "en_US",
		}},
		{&wire.ConnectionTuneOk{ChannelMax: 100, FrameMax: frameMax}, &wire.ConnectionOpen{VHost: broker.Vhost}},
		nil,
	} {
		got, err := c.receive()
		if refusal, ok := got.method.(*wire.ConnectionClose); ok {
			err = fmt.Errorf("login: %s", refusal.Text)
		}
		if err != nil {
			socket.Close()
			return nil, err
		}
		c.send(0, answers...)
	}
	return c, nil
}

// send queues methods until the next flush or receive.
func (c *connection) send(channel uint16, methods ...wire.Method) {
	for _, m := range methods {
		c.unsent = wire.AppendMethod(c.unsent, channel, m)
	}
}

func (c *connection) sendContent(channel uint16, properties *field.Properties, body []byte) {
	c.unsent = wire.AppendContent(c.unsent, channel, frameMax, field.AppendProperties(nil, properties), body)
}

func (c *connection) flush() error {
	if err := c.socket.SetDeadline(time.Now().Add(harness.Timeout)); err != nil || len(c.unsent) == 0 {
		return err
	}
	_, err := c.socket.Write(bytes.ReplaceAll(c.unsent, []byte(placeholder), c.prefix))
	c.unsent = c.unsent[:0]
	return err
}

func (c *connection) receive() (a arrival, err error) {
	if err := c.flush(); err != nil {
		return a, err
	}
	frame, err := c.frame(wire.FrameMethod)
	if err != nil {
		return a, err
	}
	a.channel = frame.Channel
	if a.method, err = wire.ParseMethod(frame.Payload); err != nil {
		return a, err
	}
	switch a.method.(type) {
	case *wire.BasicDeliver, *wire.BasicGetOk, *wire.BasicReturn:
		err = c.receiveContent(&a)
	}
	return a, err
}

func (c *connection) receiveContent(a *arrival) error {
	frame, err := c.frame(wire.FrameHeader)
	if err != nil {
		return err
	}
	size, raw, err := wire.ParseContentHeader(frame.Payload)
	if err != nil {
		return err
	}
	a.properties, err = field.ParseProperties(raw)
	for err == nil && uint64(len(a.body)) < size {
		frame, err = c.frame(wire.FrameBody)
		a.body = append(a.body, frame.Payload...)
	}
	return err
}

func (c *connection) frame(kind byte) (wire.Frame, error) {
	frame, err := c.reader.Next()
	if err == nil && frame.Type != kind {
		err = fmt.Errorf("got a frame of type %d in place of %d", frame.Type, kind)
	}
	frame.Payload = bytes.ReplaceAll(frame.Payload, c.prefix, []byte(placeholder))
	return frame, err
}
