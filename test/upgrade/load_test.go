//go:build upgrade

package upgrade

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/crash"
	"github.com/spoormq/spoor/test/harness"
)

// The first queue is consumed throughout, and the second only at the end.
var queues = []string{"work", "kept"}

var errClosed = errors.New("the channel has closed")

// A load has a publisher at each node and one consumer. They connect again after any error, and send nothing twice.
type load struct {
	*crash.Ledger
	t    *testing.T
	stop func()
	// progress counts each publisher's confirms, and last the consumer's deliveries.
	progress []atomic.Int64
}

func startLoad(t *testing.T, addresses []string) *load {
	l := &load{Ledger: crash.NewLedger(), t: t, progress: make([]atomic.Int64, len(addresses)+1)}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	for i := range l.progress {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				if i < len(addresses) {
					_ = withChannel(ctx, addresses[i], func(ch *amqp.Channel) error { return l.publish(ch, &l.progress[i]) })
				} else {
					_ = withChannel(ctx, addresses[rand.IntN(len(addresses))], func(ch *amqp.Channel) error { return l.consume(ch, &l.progress[i]) })
				}
			}
		})
	}
	return l
}

func withChannel(ctx context.Context, address string, use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial("amqp://guest:guest@" + address + "/")
	if err != nil {
		return err
	}
	hangUp := sync.OnceFunc(func() { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) })
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

func (l *load) publish(ch *amqp.Channel, confirmed *atomic.Int64) error {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	for next, sent := l.Publisher(), 0; ; sent++ {
		queue := sent % len(queues)
		e := next(queue)
		change := l.Request([]crash.Entry{e}, nil)
		confirm, err := ch.PublishWithDeferredConfirm("", queues[queue], false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: l.Body(e)})
		if err != nil || !confirm.Wait() {
			return errors.Join(errClosed, err)
		}
		l.Confirm(change)
		confirmed.Add(1)
		time.Sleep(5 * time.Millisecond)
	}
}

func (l *load) consume(ch *amqp.Channel, received *atomic.Int64) error {
	if err := ch.Qos(100, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(queues[0], "", false, true, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		l.Request(nil, []crash.Entry{l.Receive(0, d.Body, d.Redelivered)})
		if err := d.Ack(false); err != nil {
			return err
		}
		received.Add(1)
	}
	return errClosed
}

// awaitProgress returns once every client has been served anew.
func (l *load) awaitProgress() {
	l.t.Helper()
	for i := range l.progress {
		goal := l.progress[i].Load() + 20
		harness.Await(l.t, "each client to be served", func() bool { return l.progress[i].Load() >= goal })
	}
}

// requireNothingLost ends the load, and judges it by what the clients saw and what the queues still hold.
func (l *load) requireNothingLost(b *harness.Broker) {
	l.t.Helper()
	l.stop()
	harness.Await(l.t, "the consumer's messages to return", func() bool { return queueOf(b, queues[0]).Unacked == 0 })
	require.NoError(l.t, withChannel(l.t.Context(), b.AMQP, func(ch *amqp.Channel) error {
		for queue, name := range queues {
			ready := queueOf(b, name).Ready
			deliveries, err := ch.Consume(name, "", true, false, false, false, nil)
			if err != nil {
				return err
			}
			for range ready {
				d := harness.Receive(l.t, "a queued message", deliveries)
				l.Remaining(queue, d.Body, d.Redelivered)
			}
		}
		return nil
	}))
	verdict, confirmed := l.Verdict()
	require.NoError(l.t, verdict.Err())
	require.Positive(l.t, confirmed)
	l.t.Logf("none of %d confirmed messages was lost", confirmed)
}
