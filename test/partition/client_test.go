//go:build partition && linux

package partition

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/bench/crash"
)

// The first two queues are bound to the exchange. The last two are emptied only
// at the end, so their messages outlive the history that they came with.
const (
	ackedQueue = iota // its consumer acks, and rejects some into deadQueue
	txQueue           // its consumer moves messages to movedQueue, in transactions
	deadQueue
	movedQueue

	exchange = "both"
)

var queues = []string{"acked", "tx", "dead", "moved"}

const (
	// A publisher sends a batch at each beat, and a consumer settles as many at a time.
	batch = 4
	beat  = 40 * time.Millisecond
	// A consumer takes larger batches, so that it can work off a backlog.
	settleBatch = 8 * batch
	prefetch    = 4 * settleBatch
	window      = 256
)

var errEnded = errors.New("the channel has closed")

// A client is one connection of a load. Each role goes on until that fails.
type client struct {
	*load
	ch   *amqp.Channel
	name string
	node int
}

func declare(ch *amqp.Channel) error {
	err := ch.ExchangeDeclare(exchange, "fanout", true, false, false, false, nil)
	for queue, name := range queues {
		arguments := map[int]amqp.Table{
			ackedQueue: {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queues[deadQueue]},
			txQueue:    {"x-queue-type": "quorum", "x-delivery-limit": 1000},
		}[queue]
		_, refusal := ch.QueueDeclare(name, true, false, false, false, arguments)
		if err = errors.Join(err, refusal); queue <= txQueue {
			err = errors.Join(err, ch.QueueBind(name, "", exchange, false, nil))
		}
	}
	return err
}

func (c *client) publish(exchange, key string, e crash.Entry) error {
	return c.ch.Publish(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: c.Body(e)})
}

// fanOut goes on sending while confirms stay away, up to its window.
func (c *client) fanOut() error {
	confirms, next, beats := c.ch.NotifyPublish(make(chan amqp.Confirmation, window)), c.Publisher(), time.Tick(beat)
	if err := c.ch.Confirm(false); err != nil {
		return err
	}
	var open []request
	for {
		select {
		case answer, ok := <-confirms:
			if !ok {
				return errEnded
			}
			if answer.Ack {
				c.granted(open[0])
			}
			open = open[1:]
		case <-beats:
			for range min(batch, window-len(open)) {
				e := next(ackedQueue)
				open = append(open, c.ask([]crash.Entry{e, e.In(txQueue)}, nil))
				// After a failure the confirms that have come are still to be read.
				_ = c.publish(exchange, "", e)
			}
		}
	}
}

func (c *client) publishInTransactions() error {
	next, err := c.Publisher(), c.ch.Tx()
	for ; err == nil; time.Sleep(beat) {
		var adds []crash.Entry
		for i := range batch {
			adds = append(adds, next(i%2))
		}
		r := c.ask(adds, nil)
		for i, e := range adds {
			err = errors.Join(err, c.publish("", queues[i%2], e))
		}
		err = errors.Join(err, c.commit(r))
	}
	return err
}

func (c *client) commit(r request) error {
	err := c.ch.TxCommit()
	if err == nil {
		c.granted(r)
	}
	return err
}

// ackAndReject follows each batch with a basic.qos that changes nothing, for its reply.
func (c *client) ackAndReject() error {
	return c.consume(ackedQueue, func(entries []crash.Entry, deliveries []amqp.Delivery) error {
		sent := []request{c.ask([]crash.Entry{entries[0].In(deadQueue)}, entries[:1])}
		err := deliveries[0].Reject(false)
		for i := 1; i < len(entries); i++ {
			sent = append(sent, c.ask(nil, entries[i:i+1]))
			err = errors.Join(err, deliveries[i].Ack(false))
		}
		if err = errors.Join(err, c.ch.Qos(prefetch, 0, false)); err == nil {
			for _, r := range sent {
				c.granted(r)
			}
		}
		return err
	})
}

func (c *client) moveInTransactions() error {
	if err := c.ch.Tx(); err != nil {
		return err
	}
	return c.consume(txQueue, func(entries []crash.Entry, deliveries []amqp.Delivery) (err error) {
		var moved []crash.Entry
		for _, e := range entries {
			moved = append(moved, e.In(movedQueue))
		}
		r := c.ask(moved, entries)
		for i, e := range moved {
			err = errors.Join(err, deliveries[i].Ack(false), c.publish("", queues[movedQueue], e))
		}
		return errors.Join(err, c.commit(r))
	})
}

// consume always holds a batch beyond the one that it settles, so that each fault finds messages unacked.
// It is exclusive, and so waits until the broker has given up its earlier connection.
func (c *client) consume(queue int, settle func([]crash.Entry, []amqp.Delivery) error) error {
	deliveries, err := subscribe(c.ch, queue, prefetch)
	if err != nil {
		return err
	}
	var entries []crash.Entry
	var held []amqp.Delivery
	for d := range deliveries {
		entries, held = append(entries, c.Receive(queue, d.Body, d.Redelivered)), append(held, d)
		if len(held) == 2*settleBatch {
			if err := settle(entries[:settleBatch], held[:settleBatch]); err != nil {
				return err
			}
			entries, held = entries[settleBatch:], held[settleBatch:]
		}
	}
	return errEnded
}

func subscribe(ch *amqp.Channel, queue, prefetch int) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(queues[queue], "", false, true, false, false, nil)
}

// readAll returns what a queue holds. It acks nothing, so it can be tried again.
func readAll(ch *amqp.Channel, queue int) ([]amqp.Delivery, error) {
	q, err := ch.QueueDeclarePassive(queues[queue], true, false, false, false, nil)
	if err != nil || q.Messages == 0 {
		return nil, err
	}
	deliveries, err := subscribe(ch, queue, 0)
	if err != nil {
		return nil, err
	}
	var all []amqp.Delivery
	for d := range deliveries {
		if all = append(all, d); len(all) == q.Messages {
			return all, nil
		}
	}
	return nil, errEnded
}
