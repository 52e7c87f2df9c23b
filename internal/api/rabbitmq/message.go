package rabbitmq

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record/field"
)

// maxTaken is the most messages that one request may take from a queue.
const maxTaken = 1000

func publish(c *call) (any, error) {
	var body struct {
		RoutingKey *short `json:"routing_key"`
		Properties properties
		Payload    *string
		Encoding   string `json:"payload_encoding"`
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.RoutingKey == nil || body.Payload == nil {
		return nil, badRequest("give routing_key, payload and payload_encoding")
	}
	payload, err := c.decodePayload(*body.Payload, body.Encoding)
	if err != nil {
		return nil, err
	}
	// They would cost each consumer that got them its connection.
	encoded := field.AppendProperties(nil, (*field.Properties)(&body.Properties))
	if len(encoded) > message.MaxProperties {
		return nil, badRequest("the properties take %d bytes, and a frame has room for %d", len(encoded), message.MaxProperties)
	}
	method := &wire.BasicPublish{Exchange: c.names["exchange"], RoutingKey: string(*body.RoutingKey), Mandatory: true}
	var salt message.Salt
	_, _ = rand.Read(salt[:])
	m, problem := message.Begin(method, encoded, len(payload), salt, "")
	if problem != nil {
		return nil, problem
	}
	m.Append(payload)
	m.Seal()
	return c.send(broker.Command{Method: method, Message: m})
}

func (a *API) decodePayload(text, encoding string) (payload []byte, err error) {
	switch encoding {
	case "string":
		payload = []byte(text)
	case "base64":
		if payload, err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, badRequest("the payload: %v", err)
		}
	default:
		return nil, badRequest("payload_encoding must be string or base64")
	}
	if len(payload) > a.MaxMessageSize {
		return nil, badRequest("message size %d is larger than configured max size %d", len(payload), a.MaxMessageSize)
	}
	return payload, nil
}

// send answers once the publish is confirmed, and so durable.
func (c *call) send(command broker.Command) (any, error) {
	if reason := c.node.Blocked(); reason != "" {
		return nil, refuse(http.StatusServiceUnavailable, "blocked", "publishers are blocked: %s", reason)
	}
	if err := c.node.WaitToPublish(c.r.Context()); err != nil {
		return nil, err
	}
	var answers []broker.Effect
	err := c.do(func(b *broker.Broker) (err error) {
		answers, err = b.Visit(c.visitor(), broker.Command{Method: &wire.ConfirmSelect{}}, command)
		return err
	})
	if slices.ContainsFunc(answers, is[*wire.BasicNack]) {
		return nil, badRequest("a queue is full, and has rejected the message")
	}
	return object{"routed": !slices.ContainsFunc(answers, is[*wire.BasicReturn])}, err
}

func is[M wire.Method](e broker.Effect) bool {
	_, ok := e.Method.(M)
	return ok
}

// settlements say what becomes of taken messages, by ackmode.
var settlements = map[string]wire.Method{
	"ack_requeue_false":    &wire.BasicAck{Multiple: true},
	"ack_requeue_true":     &wire.BasicNack{Multiple: true, Requeue: true},
	"reject_requeue_true":  &wire.BasicNack{Multiple: true, Requeue: true},
	"reject_requeue_false": &wire.BasicNack{Multiple: true},
}

// takeMessages is basic.get, and is logged as such.
func takeMessages(c *call) (any, error) {
	var body struct {
		Count, Truncate   json.Number
		AckMode, Encoding string
	}
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	count, countErr := body.Count.Int64()
	limit, limitErr := body.Truncate.Int64()
	switch {
	case countErr != nil || count < 0 || count > maxTaken:
		return nil, badRequest("count must be from 0 to %d", maxTaken)
	case settlements[body.AckMode] == nil:
		return nil, badRequest("ackmode must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false")
	case body.Encoding != "auto" && body.Encoding != "base64":
		return nil, badRequest("encoding must be auto or base64")
	case body.Truncate == "":
		limit = -1
	case limitErr != nil || limit < 0:
		return nil, badRequest("truncate must be a number of bytes")
	}
	if err := c.node.ReadAhead(c.r.Context(), c.user.Name, c.names["vhost"], c.names["queue"], int(count)); err != nil {
		return nil, err
	}
	// Once the messages are acked, nothing else keeps their payloads.
	sending := c.node.NewSending()
	defer sending.Done()
	taken, err := c.take(uint64(count), settlements[body.AckMode], sending)
	// Another client may have taken some of those that were read ahead.
	taken = slices.DeleteFunc(slices.Clone(taken), func(e broker.Effect) bool {
		damaged := c.node.IsDamaged(broker.Stored{Message: e.Message, Overlay: e.Overlay})
		if damaged && err == nil && is[*wire.BasicAck](broker.Effect{Method: settlements[body.AckMode]}) {
			err = c.node.ParkAcked(&e.Content)
		}
		return damaged
	})
	c.reply(streamed(func(w io.Writer) error {
		return writeArray(w, len(taken), func(i int) error { return c.writeMessage(w, &taken[i], limit, body.Encoding == "base64") })
	}), err)
	return written{}, nil
}

func (c *call) take(count uint64, settlement wire.Method, sending *engine.Sending) (taken []broker.Effect, err error) {
	err = c.do(func(b *broker.Broker) (err error) {
		queues := b.Queues(c.names["vhost"], c.names["queue"])
		if queues == nil {
			return errNotFound
		}
		if count == 0 {
			return nil
		}
		gets := slices.Repeat([]wire.Method{&wire.BasicGet{Queue: c.names["queue"]}}, int(max(1, min(count, queues[0].Ready))))
		taken, err = c.visit(b, append(gets, settlement)...)
		taken = slices.DeleteFunc(taken, func(e broker.Effect) bool { return !is[*wire.BasicGetOk](e) })
		sending.Set(taken)
		return err
	})
	return taken, err
}

// writeMessage cuts the body to limit bytes, unless that is negative.
func (c *call) writeMessage(w io.Writer, e *broker.Effect, limit int64, inBase64 bool) error {
	if e.Size > freeMessage {
		share := c.bodies.taken.Share(nil)
		defer share.Release()
		if err := share.Set(c.r.Context(), int(e.Size)); err != nil {
			return err
		}
		// The wait was not the client's.
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(patience))
	}
	changes := message.Changes{Delayed: e.Delayed, DeliveryCount: e.DeliveryCount}
	payload, err := c.node.Payload(e.Message)
	if err == nil && e.Overlay != 0 {
		changes.Overlay, err = c.node.Payload(e.Overlay)
	}
	var content message.Content
	if err == nil {
		err = content.Render(payload, changes)
	}
	if err != nil {
		return err
	}
	p, err := field.ParseProperties(content.Properties)
	if err != nil {
		return err
	}
	body := content.Body
	if limit >= 0 {
		body = body[:min(limit, int64(len(body)))]
	}
	o := object{
		"message": e.Message, "exchange": content.Exchange, "routing_key": content.RoutingKey, "redelivered": e.Redelivered,
		"message_count": e.Method.(*wire.BasicGetOk).Messages, "properties": (*properties)(&p).show(), "payload_bytes": len(content.Body),
		"payload_encoding": "base64",
	}
	if inBase64 = inBase64 || !utf8.Valid(body); !inBase64 {
		o["payload_encoding"] = "string"
	}
	rest, err := json.Marshal(o)
	if err != nil {
		return err
	}
	fmt.Fprint(w, `{"payload":"`)
	writePayload(w, body, inBase64)
	_, err = fmt.Fprintf(w, `",%s`, rest[1:])
	return err
}

// writePayload writes the inside of a JSON string a piece at a time, since all of it may be six times the body. w keeps its first error.
func writePayload(w io.Writer, body []byte, inBase64 bool) {
	if inBase64 {
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(body)
		_ = encoder.Close()
		return
	}
	for len(body) > 0 {
		n := min(len(body), 4<<10)
		for n < len(body) && !utf8.RuneStart(body[n]) {
			n++
		}
		quoted, _ := json.Marshal(string(body[:n]))
		_, _ = w.Write(quoted[1 : len(quoted)-1])
		body = body[n:]
	}
}
