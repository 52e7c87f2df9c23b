package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/internal/record/field"
)

const directReplyTo = "amq.rabbitmq.reply-to"

type amqpPublisher struct {
	*Load
	*client.Conn

	// Used by the sending goroutine.
	bodies     payload.Stamper
	properties []byte
	encoded    uint64 // messages

	// Used by the receiving goroutine.
	replies payload.Stamper
}

func (p amqpProtocol) dialPublisher(ctx context.Context, l *Load) (publisherConn, error) {
	var mode wire.Method = &wire.ConfirmSelect{}
	if l.Transactions {
		mode = &wire.TxSelect{}
	} else if l.variant.Reply {
		mode = &wire.BasicConsume{Queue: directReplyTo, NoAck: true}
	}
	c, err := p.dial(ctx, mode)
	if err != nil {
		return nil, err
	}
	return &amqpPublisher{Load: l, Conn: c, bodies: payload.Stamper{Pool: l.pool}, replies: payload.Stamper{Pool: l.pool}}, nil
}

func (p *amqpPublisher) appendMessage(out []byte, n int, st payload.Stamp) []byte {
	p.encoded++
	out = append(out, p.Topology.publishes[n%len(p.Topology.publishes)]...)
	v := &p.variant
	if v.Schedule.Hold == "" && !v.Deduplicate && !v.Reply {
		return p.bodies.AppendContent(out, p.FrameMax, n, st)
	}
	properties := p.variantProperties(n, st)
	p.properties = field.AppendProperties(p.properties[:0], &properties)
	return wire.AppendContent(out, client.Channel, p.FrameMax, p.properties, p.bodies.Body(n, st))
}

func (p *amqpPublisher) variantProperties(n int, st payload.Stamp) field.Properties {
	properties := p.pool.BaseProperties()
	delay := max((st.At - p.now() + time.Millisecond - 1).Milliseconds(), 1)
	switch v := &p.variant; {
	case v.Schedule.Hold == Delay:
		properties.Present |= field.HasHeaders
		properties.Headers = field.Table{{Name: "x-delay", Value: int32(delay)}}
	case v.Schedule.Hold == TTL:
		properties.Present |= field.HasExpiration
		properties.Expiration = strconv.FormatInt(delay, 10)
	case v.Deduplicate:
		properties.Present |= field.HasMessageID
		properties.MessageID = "order-" + strconv.Itoa(n)
	case v.Reply:
		properties.Present |= field.HasReplyTo
		properties.ReplyTo = directReplyTo
	}
	return properties
}

func (p *amqpPublisher) appendCommit(out []byte) []byte {
	return wire.AppendMethod(out, client.Channel, &wire.TxCommit{})
}

func (p *amqpPublisher) send(out []byte) error {
	if p.variant.Redeclare {
		if err := p.Do(p.Topology.queueDeclare(p.Topology.Queues[0], p.QueueType)); err != nil {
			return err
		}
	}
	return p.Write(out)
}

// readConfirm reads one ack, nack, commit-ok or reply.
func (p *amqpPublisher) readConfirm() (confirm, error) {
	m, err := p.ReadMethod()
	if err != nil {
		return confirm{}, err
	}
	switch m := m.(type) {
	case *wire.BasicAck:
		return confirm{tag: m.DeliveryTag, multiple: m.Multiple}, nil
	case *wire.BasicNack:
		return confirm{tag: m.DeliveryTag, multiple: m.Multiple, refused: true}, nil
	case *wire.TxCommitOk:
		if p.Transactions { // which are sent and answered on one goroutine
			return confirm{tag: p.encoded, multiple: true}, nil
		}
	case *wire.BasicDeliver:
		if p.variant.Reply {
			return p.readReply()
		}
	}
	return confirm{}, client.Unexpected(m)
}

func (p *amqpPublisher) readReply() (confirm, error) {
	size, properties, err := p.ReadContentHeader()
	if err != nil {
		return confirm{}, err
	}
	st, intact, err := p.replies.Read(p.Conn, size, properties)
	if err != nil {
		return confirm{}, fmt.Errorf("reading a reply: %w", err)
	} else if !intact {
		return confirm{}, errors.New("the broker altered a reply")
	}
	return confirm{tag: uint64(st.Sequence) + 1}, nil
}

// stopReading relies on the close-ok, or failing that on the deadline.
func (p *amqpPublisher) stopReading() {
	_ = p.Socket.SetDeadline(time.Now().Add(time.Second))
	_ = p.Write(client.CloseFrame())
}
