package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
)

// consumer is a connection that subscribes to its share of the queues, with each queue's number as the
// consumer tag. It records and acks deliveries; the verdict comes later.
type consumer struct {
	*Load
	*client.Conn
	subscriptions map[string]*queueLog

	bodies payload.Stamper
	ack    wire.BasicAck
	out    []byte

	latency     *Histogram
	deliveries  int
	first, last time.Duration // when the first and the last delivery came
}

// newConsumer connects and subscribes. Only its last queue may contain messages already, because nothing
// reads deliveries until run.
func newConsumer(ctx context.Context, l *Load, id int) (_ *consumer, err error) {
	c := &consumer{Load: l, subscriptions: map[string]*queueLog{}, bodies: payload.Stamper{Pool: l.pool}, latency: NewHistogram()}
	setup := []wire.Method{&wire.BasicQos{PrefetchCount: uint16(l.Prefetch)}}
	for queue := id; queue < l.Queues; queue += l.Consumers {
		tag := strconv.Itoa(queue)
		c.subscriptions[tag] = &l.queueLogs[queue]
		setup = append(setup, &wire.BasicConsume{Queue: l.Topology.Queues[queue], ConsumerTag: tag})
	}
	c.Conn, err = l.target.dial(ctx, setup...)
	return c, err
}

// run receives deliveries until the broker has confirmed every cancel, so that a duplicate sent after the
// last expected message is still seen.
func (c *consumer) run() error {
	stride, fresh := c.stride(), 0
	for active := len(c.subscriptions); active > 0; {
		method, err := c.ReadFrame(wire.FrameMethod)
		if err != nil {
			return err
		}
		if consumerTag, deliveryTag, ok := parseDeliver(method); ok {
			isNew, err := c.receive(consumerTag, deliveryTag, stride)
			if err != nil {
				return err
			}
			if isNew {
				fresh++
			}
		} else if err := expectCancelOk(method); err != nil {
			return err
		} else {
			active--
		}
		// Send the acks when the read buffer is empty, or before so many are pending that they could
		// starve the prefetch window.
		if len(c.out) > 0 && (!c.Frames.Buffered() || len(c.out) >= ackBytes || active == 0) {
			if err := c.Write(c.out); err != nil {
				return err
			}
			c.out = c.out[:0]
			c.countDeliveries(fresh)
			fresh = 0
		}
	}
	return nil
}

// ackBytes is about 100 acks, a third of the usual prefetch.
const ackBytes = 2 << 10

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

// receive reads one delivery, and reports whether it counts towards the expected total. A duplicate does
// not.
func (c *consumer) receive(consumerTag []byte, deliveryTag uint64, stride int) (isNew bool, err error) {
	queue := c.subscriptions[string(consumerTag)]
	if queue == nil {
		return false, fmt.Errorf("the broker delivered to the unknown consumer %q", consumerTag)
	}
	size, properties, err := c.ReadContentHeader()
	if err != nil {
		return false, err
	}
	st, intact, err := c.bodies.Read(c.Conn, size, properties)
	if err != nil {
		return false, err
	}
	c.last = c.LastRead().Sub(c.start)
	if c.deliveries == 0 {
		c.first = c.last
	}
	c.deliveries++
	c.ack.DeliveryTag = deliveryTag
	c.out = wire.AppendMethod(c.out, client.Channel, &c.ack)
	if !intact {
		queue.altered++
		return true, nil
	}
	c.latency.Record(c.last - st.At)
	return queue.add(st, stride), nil
}

// cancel asks the broker to end the subscriptions, and may be called during run.
func (c *consumer) cancel() error {
	var frames []byte
	for tag := range c.subscriptions {
		frames = wire.AppendMethod(frames, client.Channel, &wire.BasicCancel{ConsumerTag: tag})
	}
	if err := c.Socket.SetDeadline(time.Now().Add(c.Timeout)); err != nil {
		return err
	}
	return c.Write(frames)
}
