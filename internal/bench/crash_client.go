package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/notify"
)

const (
	smallBody = 1 << 10
	// largeBody takes more than one frame, and many pages of a file.
	largeBody  = 150 << 10
	largePause = 20 * time.Millisecond

	confirmWindow = 64
	// A consumer settles crashBatch messages at a time, and always holds as many more.
	crashBatch    = 8
	crashPrefetch = 4 * crashBatch
	drainPrefetch = 1000
	consumerTag   = "crash"
)

// crashBodies are the catalogues of a crashLoad's messages.
type crashBodies struct{ small, large *catalogue }

func newCrashBodies() crashBodies {
	return crashBodies{
		small: newCatalogue(&Workload{Body: JSON, Size: smallBody, Messages: 256}),
		large: newCatalogue(&Workload{Body: Random, Size: largeBody, Messages: 8}),
	}
}

// A crashClient is one connection of a crashLoad. Each of its roles goes on until the
// connection fails.
type crashClient struct {
	*crashLoad
	*client
	small, large stamper
	out, body    []byte
}

func (l *crashLoad) connect(ctx context.Context, target Target) (*crashClient, error) {
	c, err := dial(ctx, target)
	return &crashClient{crashLoad: l, client: c, small: stamper{catalogue: l.bodies.small}, large: stamper{catalogue: l.bodies.large}}, err
}

func (c *crashClient) fanOut() error {
	return c.publishConfirmed(confirmWindow, func(sequence int) *change {
		first := c.entry(ackedQueue, fanOutPublisher, sequence)
		c.publishBy(&wire.BasicPublish{Exchange: c.exchange()}, first)
		return &change{adds: []entry{first, first.in(txQueue)}}
	})
}

func (c *crashClient) publishLarge() error {
	return c.publishConfirmed(1, func(sequence int) *change {
		time.Sleep(largePause)
		e := c.entry(ackedQueue, largePublisher, sequence)
		c.publish(e)
		return &change{adds: []entry{e}}
	})
}

// publishConfirmed keeps up to window messages unconfirmed. Each call of next publishes one.
func (c *crashClient) publishConfirmed(window int, next func(sequence int) *change) error {
	if _, err := call[*wire.ConfirmSelectOk](c.client, &wire.ConfirmSelect{}); err != nil {
		return err
	}
	open := map[uint64]*change{} // by delivery tag
	for sent := 0; ; {
		for ; len(open) < window; sent++ {
			open[uint64(sent+1)] = c.note(next(sent))
		}
		if err := c.flush(); err != nil {
			return err
		}
		for len(open) > window/2 {
			if err := c.takeConfirm(open); err != nil {
				return err
			}
		}
	}
}

func (c *crashClient) takeConfirm(open map[uint64]*change) error {
	m, err := c.method()
	if err != nil {
		return err
	}
	answer, confirmed := m.(*wire.BasicAck)
	if nack, ok := m.(*wire.BasicNack); ok {
		answer = &wire.BasicAck{DeliveryTag: nack.DeliveryTag, Multiple: nack.Multiple}
	} else if !confirmed {
		return unexpected(m)
	}
	for tag, published := range open {
		if tag == answer.DeliveryTag || answer.Multiple && tag < answer.DeliveryTag {
			published.confirmed = confirmed
			delete(open, tag)
		}
	}
	if confirmed {
		notify.Signal(c.flowing)
	}
	return nil
}

func (c *crashClient) publishInTransactions() error {
	_, err := call[*wire.TxSelectOk](c.client, &wire.TxSelect{})
	for sequence := 0; err == nil; {
		tx := c.note(&change{})
		for range crashBatch {
			e := c.entry(sequence%2, txPublisher, sequence)
			c.publish(e)
			tx.adds = append(tx.adds, e)
			sequence++
		}
		if err = c.flush(); err == nil {
			_, err = call[*wire.TxCommitOk](c.client, &wire.TxCommit{})
		}
		tx.confirmed = err == nil
	}
	return err
}

// ackAndReject follows each batch with a basic.qos that changes nothing, for its reply.
func (c *crashClient) ackAndReject() error {
	return c.consume(ackedQueue, func(batch []delivery) (changes []*change) {
		c.send(&wire.BasicReject{DeliveryTag: batch[0].tag})
		changes = append(changes, &change{removes: []entry{batch[0].entry}, adds: []entry{batch[0].in(deadQueue)}})
		for _, d := range batch[1:] {
			c.send(&wire.BasicAck{DeliveryTag: d.tag})
			changes = append(changes, &change{removes: []entry{d.entry}})
		}
		c.send(&wire.BasicQos{PrefetchCount: crashPrefetch})
		return changes
	})
}

func (c *crashClient) moveInTransactions() error {
	if _, err := call[*wire.TxSelectOk](c.client, &wire.TxSelect{}); err != nil {
		return err
	}
	return c.consume(txQueue, func(batch []delivery) []*change {
		tx := &change{}
		for _, d := range batch {
			c.send(&wire.BasicAck{DeliveryTag: d.tag})
			c.publish(d.in(movedQueue))
			tx.removes, tx.adds = append(tx.removes, d.entry), append(tx.adds, d.in(movedQueue))
		}
		c.send(&wire.TxCommit{})
		return []*change{tx}
	})
}

// consume hands deliveries to settle in batches. What settle sends must end in a method
// with a reply, and the next batch waits for that.
func (c *crashClient) consume(queue int, settle func([]delivery) []*change) error {
	if err := c.subscribe(queue, crashPrefetch); err != nil {
		return err
	}
	var held []delivery
	var open []*change
	for {
		m, err := c.method()
		if err != nil {
			return err
		}
		switch m.(type) {
		case *wire.BasicQosOk, *wire.TxCommitOk:
			_, committed := m.(*wire.TxCommitOk)
			for _, settled := range open {
				settled.answered, settled.confirmed = true, committed
			}
			open = nil
		default:
			d, err := c.delivery(m, queue)
			if err != nil {
				return err
			}
			held = append(held, d)
			c.mu.Lock()
			c.history.before = append(c.history.before, d.arrival)
			c.mu.Unlock()
		}
		if open == nil && len(held) >= 2*crashBatch {
			open, held = settle(held[:crashBatch]), held[crashBatch:]
			for _, sent := range open {
				c.note(sent)
			}
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
}

func (c *crashClient) subscribe(queue int, prefetch uint16) error {
	_, err := call[*wire.BasicQosOk](c.client, &wire.BasicQos{PrefetchCount: prefetch})
	if err == nil {
		_, err = call[*wire.BasicConsumeOk](c.client, &wire.BasicConsume{Queue: c.queue(queue), ConsumerTag: consumerTag})
	}
	return err
}

// note adds a change to the history. It stays its client's to update until the load is over.
func (l *crashLoad) note(sent *change) *change {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.changes = append(l.history.changes, sent)
	return sent
}

func (l *crashLoad) entry(queue, publisher, sequence int) entry {
	return entry{queue, l.history.firstPublisher + publisher, sequence}
}

func (e entry) in(queue int) entry { return entry{queue, e.publisher, e.sequence} }

func (c *crashClient) send(m wire.Method) { c.out = wire.AppendMethod(c.out, channelID, m) }

func (c *crashClient) publish(e entry) {
	c.publishBy(&wire.BasicPublish{RoutingKey: c.queue(e.queue)}, e)
}

func (c *crashClient) publishBy(method *wire.BasicPublish, e entry) {
	s := &c.small
	if e.publisher%crashPublishers == largePublisher {
		s = &c.large
	}
	c.send(method)
	c.out = wire.AppendContent(c.out, channelID, c.frameMax, s.properties, s.body(e.sequence, stamp{publisher: e.publisher, sequence: e.sequence}))
}

func (c *crashClient) flush() error {
	err := c.write(c.out)
	c.out = c.out[:0]
	return err
}

type delivery struct {
	arrival
	tag uint64
}

// delivery reads the content that follows m, which must be a basic.deliver.
func (c *crashClient) delivery(m wire.Method, queue int) (delivery, error) {
	deliver, ok := m.(*wire.BasicDeliver)
	if !ok {
		return delivery{}, unexpected(m)
	}
	header, err := c.payload(wire.FrameHeader)
	if err != nil {
		return delivery{}, err
	}
	size, properties, err := wire.ParseContentHeader(header)
	if size > maxSize {
		err = errors.Join(err, fmt.Errorf("the broker delivered a body of %d bytes, and none that was sent has over %d", size, largeBody))
	}
	s := &c.small
	if size == largeBody {
		s = &c.large
	}
	propertiesIntact := s.propertiesIntact(properties)
	for c.body = c.body[:0]; err == nil && uint64(len(c.body)) < size; {
		var part []byte
		part, err = c.payload(wire.FrameBody)
		c.body = append(c.body, part...)
	}
	st, intact := s.check(c.body)
	return delivery{arrival{entry{queue, st.publisher, st.sequence}, deliver.Redelivered, !intact || !propertiesIntact}, deliver.DeliveryTag}, err
}
