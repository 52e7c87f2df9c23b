package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/internal/notify"
)

// drainLimit bounds a run whose broker keeps making progress, but far too slowly.
const drainLimit = 30 * time.Minute

var errStalled = errors.New("the broker made no progress")

// A Load is one run of a workload: its connections, and the logs for the verdict. Call Run, or, to do
// something between publishing and consuming, call Fill, ConnectConsumers, Drain and Finish in that order
// from one goroutine.
type Load struct {
	Workload
	target   Target
	Topology *Topology
	pool     *payload.Pool
	start    time.Time
	dueOrder []int // each message's place in a shuffled Schedule

	publishers  []*publisher
	consumers   []*consumer
	publishLogs []publishLog
	queueLogs   []queueLog

	Fail      context.CancelCauseFunc // ends the load with an error, and closes every connection
	consuming sync.WaitGroup

	published, delivered atomic.Int64

	progress atomic.Int64  // changes whenever the load makes progress
	missing  atomic.Int64  // deliveries still to come; not above 0 until the publishers are done
	arrived  chan struct{} // signalled when missing falls to 0
}

// NewLoad returns a load, and the context to pass to its methods.
func NewLoad(ctx context.Context, target Target, w Workload) (context.Context, *Load) {
	l := &Load{
		Workload: w, target: target, Topology: NewTopology(&w), pool: payload.NewPool(w.Body == JSON, w.Size, w.Messages),
		publishLogs: make([]publishLog, w.Publishers), queueLogs: make([]queueLog, w.Queues),
		arrived: make(chan struct{}, 1),
	}
	if w.variant.Schedule.Shuffled {
		l.dueOrder = rand.New(rand.NewPCG(0, 0)).Perm(w.Messages)
	}
	ctx, l.Fail = context.WithCancelCause(ctx)
	return ctx, l
}

func (l *Load) now() time.Duration { return time.Since(l.start) }

// deliverableAt returns when message n may be delivered, if it is sent at the given time.
func (l *Load) deliverableAt(n int, sent time.Duration) time.Duration {
	s := &l.variant.Schedule
	if s.Hold == "" {
		return sent
	} else if s.Shuffled {
		n = l.dueOrder[n]
	}
	return s.First + time.Duration(n)*time.Second/time.Duration(s.Rate)
}

// setUp declares the queues and connects the publishers.
func (l *Load) setUp(ctx context.Context) error {
	if err := l.Topology.Declare(ctx, l.target, l.QueueType); err != nil {
		return err
	}
	for id := range l.Publishers {
		p, err := newPublisher(ctx, l, id)
		if err != nil {
			return err
		}
		l.publishers = append(l.publishers, p)
	}
	return nil
}

// ConnectConsumers connects and subscribes the consumers. It may be called again after an error.
func (l *Load) ConnectConsumers(ctx context.Context) error {
	for id := len(l.consumers); id < l.Consumers; id++ {
		c, err := newConsumer(ctx, l, id)
		if err != nil {
			return err
		}
		l.consumers = append(l.consumers, c)
	}
	return nil
}

func (l *Load) startConsumers() {
	for _, c := range l.consumers {
		l.consuming.Go(func() {
			if err := c.conn.run(); err != nil {
				l.Fail(fmt.Errorf("consuming: %w", err))
			}
		})
	}
}

// Fill declares the queues and publishes with no consumer connected. It returns how many messages
// were confirmed, and how long that took.
func (l *Load) Fill(ctx context.Context) (confirmed int, elapsed time.Duration, err error) {
	if err := l.setUp(ctx); err != nil {
		return 0, 0, err
	}
	l.start = time.Now()
	err = l.publish(ctx)
	for _, p := range l.publishers {
		confirmed, elapsed = confirmed+p.log.confirmed(), max(elapsed, p.last)
	}
	return confirmed, elapsed, err
}

// Drain consumes what Fill published. Call ConnectConsumers first.
func (l *Load) Drain(ctx context.Context) error {
	l.startConsumers()
	return l.awaitDeliveries(ctx)
}

// Consumed returns the first consumer's number of deliveries, and when the first and the last came.
// Call Finish first.
func (l *Load) Consumed() (deliveries int, first, last time.Time) {
	c := l.consumers[0]
	return c.deliveries, l.start.Add(c.first), l.start.Add(c.last)
}

// publish returns once every message has been sent, and confirmed or nacked.
func (l *Load) publish(ctx context.Context) error {
	var running sync.WaitGroup
	for _, p := range l.publishers {
		running.Go(func() {
			if err := p.run(ctx); err != nil {
				l.Fail(fmt.Errorf("publishing: %w", err))
			}
		})
	}
	done := make(chan struct{})
	go func() { running.Wait(); close(done) }()
	if err := l.await(ctx, done); err != nil {
		l.Fail(fmt.Errorf("publishing: %w", err))
	}
	<-done
	return context.Cause(ctx)
}

// awaitDeliveries waits for the outstanding deliveries. A stall is not an error here: the verdict reports
// the missing messages as lost.
func (l *Load) awaitDeliveries(ctx context.Context) error {
	expected := 0
	for id, p := range l.publishLogs {
		if l.variant.FirstQueueOnly {
			expected += l.share(id, p.sent, 0)
		} else {
			expected += p.sent * l.copies()
		}
	}
	if l.missing.Add(int64(expected)) <= 0 {
		return nil
	}
	if err := l.await(ctx, l.arrived); !errors.Is(err, errStalled) {
		return err
	}
	return nil
}

// resendChecks is about how many messages resend sends.
const resendChecks = 100

// resend publishes some of the messages again, from the oldest to the newest. The verdict finds them doubled unless the
// broker deduplicates them.
func (l *Load) resend(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.target.patience())
	defer cancel()
	c, err := l.target.protocol().dialPublisher(ctx, l)
	if err != nil {
		return err
	}
	defer c.Close()
	sent := l.publishLogs[0].sent
	for sequence := 0; sequence < sent; sequence += sent/resendChecks + 1 {
		if err := c.send(c.appendMessage(nil, l.ordinal(0, sequence), payload.Stamp{Sequence: sequence})); err != nil {
			return err
		}
		if _, err := c.readConfirm(); err != nil {
			return fmt.Errorf("publishing a duplicate: %w", err)
		}
	}
	return nil
}

// Delivered is the number of deliveries so far.
func (l *Load) Delivered() int64 { return l.delivered.Load() }

// Undelivered is how many messages have been sent and have not arrived.
func (l *Load) Undelivered() int {
	delivered := int(l.delivered.Load()) / l.copies()
	return int(l.published.Load()) - delivered
}

func (l *Load) countDeliveries(n int) {
	l.delivered.Add(int64(n))
	l.progress.Add(int64(n))
	if missing := l.missing.Add(int64(-n)); missing <= 0 && missing+int64(n) > 0 {
		notify.Signal(l.arrived)
	}
}

// await waits for an event for as long as the load makes progress.
func (l *Load) await(ctx context.Context, event <-chan struct{}) error {
	patience := l.target.patience()
	if l.Rate > 0 {
		patience += time.Second / time.Duration(l.Rate)
	}
	check := time.NewTicker(max(patience/10, time.Millisecond))
	defer check.Stop()
	seen, since := l.progress.Load(), time.Now()
	for {
		select {
		case <-event:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-check.C:
		}
		if progress := l.progress.Load(); progress != seen {
			seen, since = progress, time.Now()
		} else if time.Since(since) >= patience {
			return fmt.Errorf("%w for %v", errStalled, l.target.patience())
		}
		if l.now() > l.Duration+drainLimit {
			return fmt.Errorf("the broker was still not done %v after the end of the load", drainLimit)
		}
	}
}

// Finish stops the load, removes its queues and returns the verdict. err is the error of an earlier step,
// if any.
func (l *Load) Finish(ctx context.Context, err error) (Verdict, error) {
	for _, c := range l.consumers {
		if err == nil {
			err = c.conn.cancel()
		}
	}
	if err != nil {
		l.Fail(err)
	}
	l.consuming.Wait()
	// The queues go first: closing a consumer could requeue messages whose acks the
	// broker has yet to apply, and they would count as left behind.
	err = context.Cause(ctx)
	left, removeErr := l.Topology.Remove(ctx, l.target)
	for i, messages := range left {
		l.queueLogs[i].left = messages
	}
	for _, c := range l.consumers {
		c.conn.Close()
	}
	l.Fail(nil)
	if err = errors.Join(err, removeErr); err != nil {
		return Verdict{}, err
	}
	return verdictOf(&l.Workload, l.publishLogs, l.queueLogs), nil
}
