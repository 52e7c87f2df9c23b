package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/internal/record/field"
)

// amqpConsumer subscribes with each queue's number as the consumer tag.
type amqpConsumer struct {
	*consumer
	*client.Conn
	subscriptions map[string]int
	cancelled     atomic.Bool

	ack wire.BasicAck
	out []byte
}

// dialConsumer connects and subscribes. Unless the load is a Backlog, only the consumer's last queue may contain
// messages already, because nothing reads deliveries until run.
func (p amqpProtocol) dialConsumer(ctx context.Context, base *consumer) (_ consumerConn, err error) {
	c := &amqpConsumer{consumer: base, subscriptions: map[string]int{}}
	setup := []wire.Method{&wire.BasicQos{PrefetchCount: uint16(c.Prefetch)}}
	for _, queue := range c.queues {
		consume := &wire.BasicConsume{Queue: c.Topology.Queues[queue], ConsumerTag: strconv.Itoa(queue), NoWait: c.variant.Backlog}
		c.subscriptions[consume.ConsumerTag] = queue
		if consume.NoWait {
			c.out = wire.AppendMethod(c.out, client.Channel, consume)
		} else {
			setup = append(setup, consume)
		}
	}
	if c.Conn, err = p.dial(ctx, setup...); err != nil {
		return nil, err
	}
	c.ReadRate = c.variant.ReadRate
	return c, nil
}

func (c *amqpConsumer) run() error {
	if c.variant.Get {
		return c.get()
	}
	for active := len(c.subscriptions); active > 0; {
		// Send the acks when the read buffer is empty, or before so many are pending that they could
		// starve the prefetch window.
		if !c.Frames.Buffered() || len(c.out) >= ackBytes {
			if err := c.flush(); err != nil {
				return err
			}
		}
		method, err := c.ReadFrame(wire.FrameMethod)
		if err != nil {
			return err
		}
		consumerTag, deliveryTag, ok := parseDeliver(method)
		if !ok {
			err = expectCancelOk(method)
			active--
		} else if queue, known := c.subscriptions[string(consumerTag)]; known {
			err = c.receive(queue, deliveryTag)
		} else {
			err = fmt.Errorf("the broker delivered to the unknown consumer %q", consumerTag)
		}
		if err != nil {
			return err
		}
	}
	return c.flush()
}

// ackBytes is about 100 acks, a third of the usual prefetch.
const ackBytes = 2 << 10

func (c *amqpConsumer) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	err := c.Write(c.out)
	c.out = c.out[:0]
	c.acked()
	return err
}

// emptyPause is how long a consumer waits after a get has found nothing.
const emptyPause = 10 * time.Millisecond

// get takes messages from the first queue until it is empty after a cancel. An ack shares a write with the next get.
func (c *amqpConsumer) get() error {
	queue := c.queues[0]
	request := wire.AppendMethod(nil, client.Channel, &wire.BasicGet{Queue: c.Topology.Queues[queue]})
	for c.out = nil; ; {
		last := c.cancelled.Load()
		c.out = append(c.out, request...)
		if err := c.flush(); err != nil {
			return err
		}
		m, err := c.ReadMethod()
		if err != nil {
			return err
		}
		switch m := m.(type) {
		case *wire.BasicGetOk:
			err = c.receive(queue, m.DeliveryTag)
		case *wire.BasicGetEmpty:
			if last {
				return nil
			}
			time.Sleep(emptyPause)
		default:
			err = client.Unexpected(m)
		}
		if err != nil {
			return err
		}
	}
}

// receive reads the content of one delivery, and encodes its ack.
func (c *amqpConsumer) receive(queue int, deliveryTag uint64) error {
	size, properties, err := c.ReadContentHeader()
	if err != nil {
		return err
	}
	var request field.Properties
	if c.variant.Reply {
		if request, err = field.ParseProperties(properties); err != nil {
			return err
		}
	}
	st, intact, err := c.bodies.Read(c.Conn, size, properties)
	if err != nil {
		return err
	}
	if c.variant.Reply {
		c.appendReply(request.ReplyTo, st)
	}
	c.ack.DeliveryTag = deliveryTag
	c.out = wire.AppendMethod(c.out, client.Channel, &c.ack)
	return c.record(queue, st, intact, c.LastRead())
}

func (c *amqpConsumer) appendReply(address string, st payload.Stamp) {
	c.out = wire.AppendMethod(c.out, client.Channel, &wire.BasicPublish{RoutingKey: address})
	c.out = c.bodies.AppendContent(c.out, c.FrameMax, c.ordinal(st.Publisher, st.Sequence), st)
}

func (c *amqpConsumer) cancel() error {
	if err := c.Socket.SetDeadline(time.Now().Add(c.Timeout)); err != nil {
		return err
	}
	if c.cancelled.Store(true); c.variant.Get {
		return nil
	}
	var frames []byte
	for tag := range c.subscriptions {
		frames = wire.AppendMethod(frames, client.Channel, &wire.BasicCancel{ConsumerTag: tag})
	}
	return c.Write(frames)
}

// parseDeliver reads a well-formed basic.deliver without allocating.
func parseDeliver(method []byte) (consumerTag []byte, deliveryTag uint64, ok bool) {
	rest, ok := bytes.CutPrefix(method, []byte{0, 60, 0, 60})
	shortString := func() (s []byte) {
		if ok = ok && len(rest) > 0 && len(rest) > int(rest[0]); ok {
			s, rest = rest[1:1+int(rest[0])], rest[1+int(rest[0]):]
		}
		return s
	}
	if consumerTag = shortString(); !ok || len(rest) < 9 {
		return nil, 0, false
	}
	deliveryTag, rest = binary.BigEndian.Uint64(rest), rest[9:]
	shortString() // the exchange
	shortString() // the routing key
	return consumerTag, deliveryTag, ok && len(rest) == 0
}

func expectCancelOk(method []byte) error {
	m, err := wire.ParseMethod(method)
	if _, ok := m.(*wire.BasicCancelOk); ok || err != nil {
		return err
	}
	return client.Unexpected(m)
}
