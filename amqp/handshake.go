package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	handshakeTimeout = 10 * time.Second
	// The offer in connection.tune, which is RabbitMQ's.
	channelMax       = 2047
	frameMax         = 131072
	heartbeatSeconds = 60
	// frameMin is the least frame-max that the protocol allows.
	frameMin = 4096
	// loginFrameMax is the largest frame that a stranger may send.
	loginFrameMax = 16 << 10
	// maxClientText cuts what a client says about itself, which goes into the log.
	maxClientText = 255
	// maxClientProperties is the most of it that is kept for monitoring.
	maxClientProperties = 2048
)

// oldProtocolHeader is how some clients ask for the same protocol.
const oldProtocolHeader = "AMQP\x01\x01\x00\x09"

func (s *Server) properties() field.Table {
	var capabilities field.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities = append(capabilities, field.Field{Name: name, Value: true})
	}
	return field.Table{
		{Name: "capabilities", Value: capabilities},
		{Name: "cluster_name", Value: s.engine.ClusterName()},
		{Name: "copyright", Value: "Copyright the Spoor authors"},
		{Name: "information", Value: "https://github.com/spoormq/spoor"},
		{Name: "platform", Value: runtime.Version()},
		{Name: "product", Value: "Spoor"},
		{Name: "product_version", Value: s.options.Version},
		{Name: "version", Value: broker.RabbitMQVersion},
	}
}

// handshake takes a connection up to its connection.open, which the broker answers.
func (c *connection) handshake(place *memory.Share) (broker.Client, error) {
	ctx, cancel := context.WithTimeout(c.accepting, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.drop(ctx.Err()) })()

	client := broker.Client{Outbox: &c.outbox}
	client.Address, client.Local = c.socket.RemoteAddr().String(), c.socket.LocalAddr().String()
	secured, err := c.agreeOnTLS()
	if client.TLS = secured.Version; err == nil {
		err = c.agreeOnProtocol()
	}
	if err == nil {
		err = c.logIn(ctx, &client, secured, place)
	}
	if err == nil {
		err = c.tune(&client)
	}
	if err == nil {
		err = c.open(&client)
	}
	if err == nil && c.options.Closed != nil {
		err = c.options.Closed()
	}
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		// Clients that are refused and try again would otherwise keep the broker at its limit.
		c.uncount()
		c.refuse(refusal)
	}
	return client, err
}

func (c *connection) agreeOnProtocol() error {
	header := make([]byte, len(wire.ProtocolHeader))
	if _, err := io.ReadFull(c, header); err != nil {
		return err
	}
	if string(header) != wire.ProtocolHeader && string(header) != oldProtocolHeader {
		return errors.Join(fmt.Errorf("not AMQP 0-9-1: %q", header), c.write([]byte(wire.ProtocolHeader)))
	}
	c.frames = wire.NewReader(c)
	c.frames.SetFrameMax(loginFrameMax)
	c.frames.SetQuota(&c.budget.readBuffers)
	return nil
}

func (c *connection) logIn(ctx context.Context, client *broker.Client, secured clienttls.Secured, place *memory.Share) error {
	mechanisms := "PLAIN AMQPLAIN"
	if secured.Certified {
		// It comes last, so that a client which takes the first still gives its password.
		mechanisms += " " + external
	}
	if err := c.say(&wire.ConnectionStart{Minor: 9, Properties: c.properties(), Mechanisms: mechanisms, Locales: "en_US"}); err != nil {
		return err
	}
	start, err := expect[*wire.ConnectionStartOk](c)
	if err != nil {
		return err
	}
	client.Name, client.Product = clientText(start.Properties, "connection_name"), clientText(start.Properties, "product")
	capabilities := tableValue[field.Table](start.Properties, "capabilities")
	client.CancelNotify, client.BlockNotify = tableValue[bool](capabilities, "consumer_cancel_notify"), tableValue[bool](capabilities, "connection.blocked")
	client.Mechanism = start.Mechanism
	if properties := field.AppendTable(nil, start.Properties); len(properties) <= maxClientProperties {
		client.Properties = record.Arguments(properties)
	}
	c.celery.possible = client.Product == celeryProduct
	// Parsed, they may be far larger than their frame, and a stranger is kept waiting.
	start.Properties = nil

	err = place.Excused(func() (err error) {
		if start.Mechanism == external {
			return c.logInByCertificate(ctx, client, secured)
		}
		var password string
		if client.User, password, err = credentials(start); err == nil {
			client.Credential, err = c.engine.Authenticate(ctx, client.User, password, c.socket.RemoteAddr())
		}
		return err
	})
	if err != nil {
		return wire.Errorf(wire.AccessRefused, "Login was refused using authentication mechanism %s. %v", start.Mechanism, err)
	}
	return nil
}

func credentials(start *wire.ConnectionStartOk) (user, password string, err error) {
	switch start.Mechanism {
	case "PLAIN":
		if parts := strings.SplitN(start.Response, "\x00", 3); len(parts) == 3 {
			return parts[1], parts[2], nil
		}
	case "AMQPLAIN":
		if t, err := field.ParseFields([]byte(start.Response)); err == nil {
			return tableValue[string](t, "LOGIN"), tableValue[string](t, "PASSWORD"), nil
		}
	default:
		return "", "", errors.New("use PLAIN or AMQPLAIN")
	}
	return "", "", errors.New("the response is malformed")
}

func (c *connection) tune(client *broker.Client) error {
	if err := c.say(&wire.ConnectionTune{ChannelMax: channelMax, FrameMax: frameMax, Heartbeat: heartbeatSeconds}); err != nil {
		return err
	}
	tuned, err := expect[*wire.ConnectionTuneOk](c)
	if err != nil {
		return err
	}
	// A client that sets no limit of its own gets the server's.
	client.ChannelMax, c.frameMax = int(cmp.Or(tuned.ChannelMax, channelMax)), cmp.Or(tuned.FrameMax, frameMax)
	switch {
	case client.ChannelMax > channelMax:
		return wire.Errorf(wire.NotAllowed, "negotiated channel_max = %d is higher than the maximum allowed value (%d)", client.ChannelMax, channelMax)
	case c.frameMax < frameMin || c.frameMax > frameMax:
		return wire.Errorf(wire.NotAllowed, "negotiated frame_max = %d must be from %d to %d", c.frameMax, frameMin, frameMax)
	}
	c.frames.SetFrameMax(c.frameMax)
	c.heartbeat = time.Duration(tuned.Heartbeat) * time.Second
	client.Heartbeat, client.FrameMax = int(tuned.Heartbeat), int(c.frameMax)
	return nil
}

func (c *connection) open(client *broker.Client) error {
	open, err := expect[*wire.ConnectionOpen](c)
	if err != nil {
		return err
	}
	client.VHost, c.counted = open.VHost, true
	if limit := c.options.MaxConnections; c.connections.Add(1) > int64(limit) {
		return wire.Errorf(wire.NotAllowed, "connection refused: the broker's connection limit (%d) is reached", limit)
	}
	weight := PlainWeight
	if c.usesTLS() {
		weight += TLSWeight
	}
	if !c.options.Admit(weight) {
		return c.options.NoRoom()
	}
	c.weight = weight
	return nil
}

// NoRoom is the refusal of a connection that Admit has turned away.
func (o *Options) NoRoom() *wire.Error {
	return wire.Errorf(wire.NotAllowed, "connection refused: connections and channels have used up their %d MiB of memory; "+
		"close some, or raise the broker's --memory-limit", o.Memory.Size(memory.Connections)>>20)
}

func (c *connection) say(m wire.Method) error { return c.write(wire.AppendMethod(nil, 0, m)) }

// expect reads the next method of the handshake, which must be an M.
func expect[M wire.Method](c *connection) (want M, err error) {
	frame := wire.Frame{Type: wire.FrameHeartbeat}
	for frame.Type == wire.FrameHeartbeat {
		if frame, err = c.frames.Next(); errors.Is(err, wire.ErrFrame) {
			return want, wire.Errorf(wire.FrameError, "%v", err)
		} else if err != nil {
			return want, err
		}
	}
	if frame.Type != wire.FrameMethod || frame.Channel != 0 {
		return want, wire.Errorf(wire.UnexpectedFrame, "expected %s on channel 0", wire.MethodName(want))
	}
	m, problem := parseMethod(frame.Payload)
	if problem != nil {
		return want, problem
	}
	switch m := m.(type) {
	case M:
		return m, nil
	case *wire.ConnectionClose:
		return want, errors.Join(errors.New("the client gave up"), c.say(&wire.ConnectionCloseOk{}))
	}
	return want, wire.Errorf(wire.CommandInvalid, "expected %s, not %s", wire.MethodName(want), wire.MethodName(m))
}

// tableValue returns a table's field if it has type T, else zero.
func tableValue[T any](t field.Table, name string) T {
	v, _ := t.Get(name)
	typed, _ := v.(T)
	return typed
}

func clientText(properties field.Table, name string) string {
	text := tableValue[string](properties, name)
	return text[:min(len(text), maxClientText)]
}
