package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
)

// consumer is a connection that subscribes to its share of the queues, under their
// numbers as consumer tags. It notes and acks what arrives, and judges nothing.
type consumer struct {
	*load
	*client
	subscriptions map[string]*queueLog

	bodies stamper
	body   []byte
	ack    wire.BasicAck
	out    []byte

	latency     *histogram
	deliveries  int
	first, last time.Duration // when the first and the last delivery came
}

// newConsumer subscribes. Only its last queue may hold messages already, because
// nothing reads deliveries until run.
func newConsumer(ctx context.Context, l *load, id int) (*consumer, error) {
	client, err := dial(ctx, l.target)
	if err != nil {
		return nil, err
	}
	c := &consumer{
		load: l, client: client, subscriptions: map[string]*queueLog{},
		bodies: stamper{catalogue: l.catalogue}, latency: newHistogram(),
	}
	_, err = call[*wire.BasicQosOk](client, &wire.BasicQos{PrefetchCount: uint16(l.Prefetch)})
	for queue := id; queue < l.Queues && err == nil; queue += l.Consumers {
		tag := strconv.Itoa(queue)
		c.subscriptions[tag] = &l.queueLogs[queue]
		_, err = call[*wire.BasicConsumeOk](client, &wire.BasicConsume{Queue: l.topology.queues[queue], ConsumerTag: tag})
	}
	if err != nil {
		client.drop()
		return nil, err
	}
	return c, nil
}

// run takes deliveries until the broker has answered cancel. So a copy that was sent
// after the last message that we expect is still seen.
func (c *consumer) run() error {
	stride, ahead := c.stride(), 0
	for active := len(c.subscriptions); active > 0; {
		method, err := c.payload(wire.FrameMethod)
		if err != nil {
			return err
		}
		if consumerTag, deliveryTag, ok := parseDeliver(method); ok {
			counts, err := c.take(consumerTag, deliveryTag, stride)
			if err != nil {
				return err
			}
			if counts {
				ahead++
			}
		} else if err := expectCancelOk(method); err != nil {
			return err
		} else {
			active--
		}
		// Acks leave once all that was read is used up, and before a backlog of them
		// could starve the prefetch window.
		if len(c.out) > 0 && (!c.frames.Buffered() || len(c.out) >= ackBytes || active == 0) {
			if err := c.write(c.out); err != nil {
				return err
			}
			c.out = c.out[:0]
			c.noteArrivals(ahead)
			ahead = 0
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
	return unexpected(m)
}

// take reads one delivery, and reports whether it brings the run nearer to its end,
// which a repeat does not.
func (c *consumer) take(consumerTag []byte, deliveryTag uint64, stride int) (counts bool, err error) {
	queue := c.subscriptions[string(consumerTag)]
	if queue == nil {
		return false, fmt.Errorf("the broker delivered to the unknown consumer %q", consumerTag)
	}
	st, intact, err := c.readContent()
	if err != nil {
		return false, err
	}
	c.last = c.source.lastRead.Sub(c.start)
	if c.deliveries == 0 {
		c.first = c.last
	}
	c.deliveries++
	c.ack.DeliveryTag = deliveryTag
	c.out = wire.AppendMethod(c.out, channelID, &c.ack)
	if !intact {
		queue.altered++
		return true, nil
	}
	c.latency.record(c.last - st.at)
	return queue.arrive(st, stride), nil
}

func (c *consumer) readContent() (st stamp, intact bool, err error) {
	header, err := c.payload(wire.FrameHeader)
	if err != nil {
		return stamp{}, false, err
	}
	size, properties, err := wire.ParseContentHeader(header)
	if err != nil {
		return stamp{}, false, err
	}
	if size > 2*maxSize {
		return stamp{}, false, fmt.Errorf("the broker delivered a body of %d bytes, and all that were sent have %d", size, c.Size)
	}
	propertiesIntact := c.catalogue.propertiesIntact(properties)

	body := c.body[:0]
	for uint64(len(body)) < size {
		part, err := c.payload(wire.FrameBody)
		if err != nil {
			return stamp{}, false, err
		}
		if len(body) == 0 && uint64(len(part)) == size {
			body = part
		} else {
			body = append(body, part...)
			c.body = body
		}
	}
	st, intact = c.bodies.check(body)
	return st, intact && propertiesIntact, nil
}

// cancel asks the broker to end the subscriptions, and may be called during run.
func (c *consumer) cancel() error {
	var frames []byte
	for tag := range c.subscriptions {
		frames = wire.AppendMethod(frames, channelID, &wire.BasicCancel{ConsumerTag: tag})
	}
	if err := c.socket.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return err
	}
	return c.write(frames)
}
