package crash

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/internal/notify"
)

// The queues of a load. The first two are bound to a fanout exchange.
const (
	ackedQueue = iota // its consumer acks, and rejects some into deadQueue
	txQueue           // its consumer moves messages to movedQueue, in transactions
	deadQueue
	movedQueue
	queueCount
)

// The publishers of a load.
const (
	fanOutPublisher = iota
	txPublisher
	largePublisher
	markerPublisher // sends the last message of each queue, after the cut
	publisherCount
)

// A load is the clients of one queue type, before and after one cut. They only record what they request
// and receive.
type load struct {
	bodies    stampers // copied by each worker
	queueType string
	// burst is how many large messages are published without a pause.
	burst int
	// progress is signalled at each confirm or commit.
	progress chan struct{}

	mu      sync.Mutex
	history history
}

func newLoad(bodies stampers, queueType string, cut int) *load {
	return &load{
		bodies: bodies, queueType: queueType, burst: cut / recutEvery % 2 * largeBurst, progress: make(chan struct{}, 1),
		history: history{firstPublisher: cut * publisherCount},
	}
}

func (l *load) exchange() string { return "crash-" + l.queueType }

func (l *load) queue(number int) string {
	return l.exchange() + "-" + [queueCount]string{"acked", "tx", "dead", "moved"}[number]
}

// loadUntilCut runs the loads, and calls cut the given time after each has had its first confirm. It
// returns when every client has lost its connection.
func loadUntilCut(ctx context.Context, url string, loads []*load, length time.Duration, cut func() error) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var cutting atomic.Bool
	for _, l := range loads {
		if err := l.declare(ctx, url); err != nil {
			return err
		}
		for _, role := range []func(*worker) error{
			(*worker).fanOut, (*worker).publishInTransactions, (*worker).publishLarge,
			(*worker).ackAndReject, (*worker).moveInTransactions,
		} {
			c, err := l.connect(ctx, url)
			if err != nil {
				return err
			}
			clients.Go(func() {
				defer c.Abort()
				if err := role(c); !cutting.Load() {
					stop(fmt.Errorf("a client failed while the power was on: %w", err))
				}
			})
		}
	}
	for _, l := range loads {
		select {
		case <-l.progress:
		case <-ctx.Done():
		case <-time.After(client.DefaultTimeout):
			return fmt.Errorf("the broker confirmed nothing for %v", client.DefaultTimeout)
		}
	}
	if notify.Sleep(ctx, length) != nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	cutting.Store(true)
	return cut()
}

// declare also recreates a queue that a cut destroyed, whose messages then count as lost.
func (l *load) declare(ctx context.Context, url string) error {
	c, err := client.Dial(ctx, url, client.DefaultTimeout)
	if err != nil {
		return err
	}
	defer c.Close()
	requests := []wire.Method{&wire.ExchangeDeclare{Exchange: l.exchange(), Type: "fanout", Durable: true}}
	for queue := range queueCount {
		arguments := client.QueueArguments(l.queueType)
		if queue == ackedQueue {
			arguments = arguments.With("x-dead-letter-exchange", "").With("x-dead-letter-routing-key", l.queue(deadQueue))
		}
		requests = append(requests, &wire.QueueDeclare{Queue: l.queue(queue), Durable: true, Arguments: arguments})
		if queue <= txQueue {
			requests = append(requests, &wire.QueueBind{Queue: l.queue(queue), Exchange: l.exchange()})
		}
	}
	return c.Do(requests...)
}

// drain consumes all the queues into the history. It first publishes a marker to each, to tell an empty
// queue from one that is slow to deliver.
func (l *load) drain(ctx context.Context, url string) error {
	if err := l.declare(ctx, url); err != nil {
		return err
	}
	for queue := range queueCount {
		c, err := l.connect(ctx, url)
		if err != nil {
			return err
		}
		err = c.drain(queue)
		c.Close()
		if err != nil {
			return fmt.Errorf("emptying %s: %w", l.queue(queue), err)
		}
	}
	return nil
}

func (c *worker) drain(queue int) error {
	marker := c.entry(queue, markerPublisher, 0)
	c.publish(marker)
	if err := errors.Join(c.flush(), c.subscribe(queue, drainPrefetch)); err != nil {
		return err
	}
	// The reply to the cancel follows the acks, so the next cut must not undo them.
	for marked := false; ; {
		_ = c.Socket.SetDeadline(time.Now().Add(c.Timeout))
		m, err := c.ReadMethod()
		if err != nil {
			return err
		}
		if _, ok := m.(*wire.BasicCancelOk); ok {
			return c.flush()
		}
		d, err := c.readDelivery(m, queue)
		if err != nil {
			return err
		}
		c.send(&wire.BasicAck{DeliveryTag: d.tag})
		if d.Entry == marker && !d.altered && !marked {
			marked = true
			c.send(&wire.BasicCancel{ConsumerTag: consumerTag})
		} else {
			c.history.after = append(c.history.after, d.delivery)
		}
		if !c.Frames.Buffered() {
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
}
