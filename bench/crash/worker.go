package crash

import (
	"context"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/internal/notify"
)

const (
	smallBody = 1 << 10
	// largeBody takes more than one frame, and many pages of a file.
	largeBody  = 150 << 10
	largePause = 20 * time.Millisecond
	// Half of the loads begin with a burst of large messages, which a broker may write in another way.
	largeBurst  = 200
	burstWindow = 8

	confirmWindow = 64
	// A consumer settles batchSize messages at a time, and always leaves as many more unacked.
	batchSize     = 8
	prefetch      = 4 * batchSize
	drainPrefetch = 1000
	consumerTag   = "crash"
)

// stampers write and check bodies of both sizes, for one goroutine at a time. Copies of an unused
// value are independent, and share only the read-only pools.
type stampers struct{ small, large payload.Stamper }

func newStampers() stampers {
	return stampers{payload.Stamper{Pool: payload.NewPool(true, smallBody, 256)}, payload.Stamper{Pool: payload.NewPool(false, largeBody, 8)}}
}

func (s *stampers) pick(large bool) *payload.Stamper {
	if large {
		return &s.large
	}
	return &s.small
}

func (s *stampers) body(e Entry, large bool) []byte {
	return s.pick(large).Body(e.sequence, payload.Stamp{Publisher: e.publisher, Sequence: e.sequence})
}

// A worker is one connection of a load. It runs one of the loops below until the connection fails.
type worker struct {
	*load
	*client.Conn
	stampers
	out []byte
}

func (l *load) connect(ctx context.Context, url string) (*worker, error) {
	c, err := client.Dial(ctx, url, client.DefaultTimeout)
	return &worker{load: l, Conn: c, stampers: l.bodies}, err
}

func (c *worker) fanOut() error {
	return c.publishConfirmed(confirmWindow, func(sequence int) *Change {
		first := c.entry(ackedQueue, fanOutPublisher, sequence)
		c.publishBy(&wire.BasicPublish{Exchange: c.exchange()}, first)
		return &Change{adds: []Entry{first, first.In(txQueue)}}
	})
}

func (c *worker) publishLarge() error {
	window := 1
	if c.burst > 0 {
		window = burstWindow
	}
	return c.publishConfirmed(window, func(sequence int) *Change {
		if sequence >= c.burst {
			time.Sleep(largePause)
		}
		e := c.entry(ackedQueue, largePublisher, sequence)
		c.publish(e)
		return &Change{adds: []Entry{e}}
	})
}

// publishConfirmed keeps up to window messages unconfirmed. Each call of next publishes one.
func (c *worker) publishConfirmed(window int, next func(sequence int) *Change) error {
	if err := c.Do(&wire.ConfirmSelect{}); err != nil {
		return err
	}
	pending := map[uint64]*Change{} // by delivery tag
	for sent := 0; ; {
		for ; len(pending) < window; sent++ {
			pending[uint64(sent+1)] = c.record(next(sent))
		}
		if err := c.flush(); err != nil {
			return err
		}
		for len(pending) > window/2 {
			if err := c.readConfirm(pending); err != nil {
				return err
			}
		}
	}
}

func (c *worker) readConfirm(pending map[uint64]*Change) error {
	m, err := c.ReadMethod()
	if err != nil {
		return err
	}
	ack, confirmed := m.(*wire.BasicAck)
	if nack, ok := m.(*wire.BasicNack); ok {
		ack = &wire.BasicAck{DeliveryTag: nack.DeliveryTag, Multiple: nack.Multiple}
	} else if !confirmed {
		return client.Unexpected(m)
	}
	for tag, published := range pending {
		if tag == ack.DeliveryTag || ack.Multiple && tag < ack.DeliveryTag {
			published.confirmed = confirmed
			delete(pending, tag)
		}
	}
	if confirmed {
		notify.Signal(c.progress)
	}
	return nil
}

func (c *worker) publishInTransactions() error {
	err := c.Do(&wire.TxSelect{})
	for sequence := 0; err == nil; {
		tx := c.record(&Change{})
		for range batchSize {
			e := c.entry(sequence%2, txPublisher, sequence)
			c.publish(e)
			tx.adds = append(tx.adds, e)
			sequence++
		}
		if err = c.flush(); err == nil {
			err = c.Do(&wire.TxCommit{})
		}
		tx.confirmed = err == nil
	}
	return err
}

// ackAndReject follows each batch with a basic.qos that changes nothing, whose reply shows that the broker
// has handled the batch.
func (c *worker) ackAndReject() error {
	return c.consume(ackedQueue, func(batch []taggedDelivery) (changes []*Change) {
		c.send(&wire.BasicReject{DeliveryTag: batch[0].tag})
		changes = append(changes, &Change{removes: []Entry{batch[0].Entry}, adds: []Entry{batch[0].In(deadQueue)}})
		for _, d := range batch[1:] {
			c.send(&wire.BasicAck{DeliveryTag: d.tag})
			changes = append(changes, &Change{removes: []Entry{d.Entry}})
		}
		c.send(&wire.BasicQos{PrefetchCount: prefetch})
		return changes
	})
}

func (c *worker) moveInTransactions() error {
	if err := c.Do(&wire.TxSelect{}); err != nil {
		return err
	}
	return c.consume(txQueue, func(batch []taggedDelivery) []*Change {
		tx := &Change{}
		for _, d := range batch {
			c.send(&wire.BasicAck{DeliveryTag: d.tag})
			c.publish(d.In(movedQueue))
			tx.removes, tx.adds = append(tx.removes, d.Entry), append(tx.adds, d.In(movedQueue))
		}
		c.send(&wire.TxCommit{})
		return []*Change{tx}
	})
}

// consume passes deliveries to settle in batches. The last method that settle sends must have a reply, and
// the next batch waits for that reply.
func (c *worker) consume(queue int, settle func([]taggedDelivery) []*Change) error {
	if err := c.subscribe(queue, prefetch); err != nil {
		return err
	}
	var unacked []taggedDelivery
	var pending []*Change
	for {
		m, err := c.ReadMethod()
		if err != nil {
			return err
		}
		switch m.(type) {
		case *wire.BasicQosOk, *wire.TxCommitOk:
			_, committed := m.(*wire.TxCommitOk)
			for _, settled := range pending {
				settled.answered, settled.confirmed = true, committed
			}
			pending = nil
		default:
			d, err := c.readDelivery(m, queue)
			if err != nil {
				return err
			}
			unacked = append(unacked, d)
			c.mu.Lock()
			c.history.before = append(c.history.before, d.delivery)
			c.mu.Unlock()
		}
		if pending == nil && len(unacked) >= 2*batchSize {
			pending, unacked = settle(unacked[:batchSize]), unacked[batchSize:]
			for _, sent := range pending {
				c.record(sent)
			}
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
}

func (c *worker) subscribe(queue int, prefetch uint16) error {
	return c.Do(&wire.BasicQos{PrefetchCount: prefetch}, &wire.BasicConsume{Queue: c.queue(queue), ConsumerTag: consumerTag})
}

// record adds a change to the history. Only the worker that made the change may update it until the load
// is over.
func (l *load) record(sent *Change) *Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.changes = append(l.history.changes, sent)
	return sent
}

func (l *load) entry(queue, publisher, sequence int) Entry {
	return Entry{queue, l.history.firstPublisher + publisher, sequence}
}

func (c *worker) send(m wire.Method) { c.out = wire.AppendMethod(c.out, client.Channel, m) }

func (c *worker) publish(e Entry) {
	c.publishBy(&wire.BasicPublish{RoutingKey: c.queue(e.queue)}, e)
}

func (c *worker) publishBy(method *wire.BasicPublish, e Entry) {
	large := e.publisher%publisherCount == largePublisher
	c.send(method)
	c.out = wire.AppendContent(c.out, client.Channel, c.FrameMax, c.pick(large).Properties, c.body(e, large))
}

func (c *worker) flush() error {
	err := c.Write(c.out)
	c.out = c.out[:0]
	return err
}

type taggedDelivery struct {
	delivery
	tag uint64
}

// readDelivery reads the content that follows m, which must be a basic.deliver.
func (c *worker) readDelivery(m wire.Method, queue int) (taggedDelivery, error) {
	deliver, ok := m.(*wire.BasicDeliver)
	if !ok {
		return taggedDelivery{}, client.Unexpected(m)
	}
	size, properties, err := c.ReadContentHeader()
	if err != nil {
		return taggedDelivery{}, err
	}
	st, intact, err := c.pick(size == largeBody).Read(c.Conn, size, properties)
	return taggedDelivery{delivery{Entry{queue, st.Publisher, st.Sequence}, deliver.Redelivered, !intact}, deliver.DeliveryTag}, err
}
