package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// The queues of a crashLoad. The first two are bound to a fanout exchange.
const (
	ackedQueue = iota // its consumer acks, and rejects some into deadQueue
	txQueue           // its consumer moves messages to movedQueue, in transactions
	deadQueue
	movedQueue
	crashQueues
)

// The publishers of a crashLoad.
const (
	fanOutPublisher = iota
	txPublisher
	largePublisher
	markPublisher // sends the last message of each queue, after the cut
	crashPublishers
)

// A crashLoad is the clients of one queue type around one cut. They note what they
// ask for and what they see, and judge nothing.
type crashLoad struct {
	bodies    crashBodies
	queueType string
	// flowing is signalled at each confirm or commit.
	flowing chan struct{}

	mu      sync.Mutex
	history history
}

func newCrashLoad(bodies crashBodies, queueType string, cut int) *crashLoad {
	return &crashLoad{
		bodies: bodies, queueType: queueType, flowing: make(chan struct{}, 1),
		history: history{firstPublisher: cut * crashPublishers},
	}
}

func (l *crashLoad) exchange() string { return "crash-" + l.queueType }

func (l *crashLoad) queue(number int) string {
	return l.exchange() + "-" + [crashQueues]string{"acked", "tx", "dead", "moved"}[number]
}

// loadUntilCut runs the loads, and calls cut once all have flowed for the given time.
// It returns when every client has lost its connection.
func loadUntilCut(ctx context.Context, target Target, loads []*crashLoad, length time.Duration, cut func() error) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var cutting atomic.Bool
	for _, l := range loads {
		if err := l.declare(ctx, target); err != nil {
			return err
		}
		for _, role := range []func(*crashClient) error{
			(*crashClient).fanOut, (*crashClient).publishInTransactions, (*crashClient).publishLarge,
			(*crashClient).ackAndReject, (*crashClient).moveInTransactions,
		} {
			c, err := l.connect(ctx, target)
			if err != nil {
				return err
			}
			clients.Go(func() {
				defer c.drop()
				if err := role(c); !cutting.Load() {
					stop(fmt.Errorf("a client failed while the power was on: %w", err))
				}
			})
		}
	}
	for _, l := range loads {
		select {
		case <-l.flowing:
		case <-ctx.Done():
		case <-time.After(target.patience()):
			return fmt.Errorf("the broker confirmed nothing for %v", target.patience())
		}
	}
	if err := pause(ctx, length); err != nil {
		return err
	}
	cutting.Store(true)
	return cut()
}

// declare also brings back a queue that a cut took, whose messages then count as lost.
func (l *crashLoad) declare(ctx context.Context, target Target) error {
	c, err := dial(ctx, target)
	if err != nil {
		return err
	}
	defer c.close()
	if _, err := call[*wire.ExchangeDeclareOk](c, &wire.ExchangeDeclare{Exchange: l.exchange(), Type: "fanout", Durable: true}); err != nil {
		return err
	}
	for queue := range crashQueues {
		var arguments field.Table
		if l.queueType != "" {
			arguments = arguments.With("x-queue-type", l.queueType)
		}
		if queue == ackedQueue {
			arguments = arguments.With("x-dead-letter-exchange", "").With("x-dead-letter-routing-key", l.queue(deadQueue))
		}
		_, err := call[*wire.QueueDeclareOk](c, &wire.QueueDeclare{Queue: l.queue(queue), Durable: true, Arguments: arguments})
		if err == nil && queue <= txQueue {
			_, err = call[*wire.QueueBindOk](c, &wire.QueueBind{Queue: l.queue(queue), Exchange: l.exchange()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain empties the queues into the history. A mark that is published first tells a
// queue that is at its end from one that is slow to start.
func (l *crashLoad) drain(ctx context.Context, target Target) error {
	if err := l.declare(ctx, target); err != nil {
		return err
	}
	for queue := range crashQueues {
		c, err := l.connect(ctx, target)
		if err != nil {
			return err
		}
		err = c.drain(queue)
		c.close()
		if err != nil {
			return fmt.Errorf("emptying %s: %w", l.queue(queue), err)
		}
	}
	return nil
}

func (c *crashClient) drain(queue int) error {
	mark := c.entry(queue, markPublisher, 0)
	c.publish(mark)
	if err := errors.Join(c.flush(), c.subscribe(queue, drainPrefetch)); err != nil {
		return err
	}
	// The reply to the cancel follows the acks, so the next cut must not undo them.
	for marked := false; ; {
		_ = c.socket.SetDeadline(time.Now().Add(c.patience))
		m, err := c.method()
		if err != nil {
			return err
		}
		if _, ok := m.(*wire.BasicCancelOk); ok {
			return c.flush()
		}
		d, err := c.delivery(m, queue)
		if err != nil {
			return err
		}
		c.send(&wire.BasicAck{DeliveryTag: d.tag})
		if d.entry == mark && !d.altered && !marked {
			marked = true
			c.send(&wire.BasicCancel{ConsumerTag: consumerTag})
		} else {
			c.history.after = append(c.history.after, d.arrival)
		}
		if !c.frames.Buffered() {
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
}
