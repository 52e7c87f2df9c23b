package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

// drainLimit bounds a run whose broker keeps making progress, but far too slowly.
const drainLimit = 30 * time.Minute

var errStalled = errors.New("the broker made no progress")

// load is one run of a workload: its connections, and the logs for the verdict.
// Whoever creates it calls its steps in order, from one goroutine, and then finish.
type load struct {
	Workload
	target    Target
	topology  *topology
	catalogue *catalogue
	start     time.Time

	publishers  []*publisher
	consumers   []*consumer
	publishLogs []publishLog
	queueLogs   []queueLog

	fail      context.CancelCauseFunc // cuts every connection
	consuming sync.WaitGroup

	published, delivered atomic.Int64

	progress atomic.Int64  // changes whenever the load gets on
	missing  atomic.Int64  // deliveries still to come; not above 0 until the publishers are done
	arrived  chan struct{} // signalled when missing falls to 0
}

// newLoad returns the context that the load's steps must be given.
func newLoad(ctx context.Context, target Target, w Workload) (context.Context, *load) {
	l := &load{
		Workload: w, target: target, topology: newTopology(&w), catalogue: newCatalogue(&w),
		publishLogs: make([]publishLog, w.Publishers), queueLogs: make([]queueLog, w.Queues),
		arrived: make(chan struct{}, 1),
	}
	for i := range l.publishLogs {
		l.publishLogs[i].refused = map[int]bool{}
	}
	ctx, l.fail = context.WithCancelCause(ctx)
	return ctx, l
}

func (l *load) now() time.Duration { return time.Since(l.start) }

func (l *load) connectPublishers(ctx context.Context) error {
	for id := range l.Publishers {
		p, err := newPublisher(ctx, l, id)
		if err != nil {
			return err
		}
		l.publishers = append(l.publishers, p)
	}
	return nil
}

func (l *load) connectConsumers(ctx context.Context) error {
	for id := len(l.consumers); id < l.Consumers; id++ {
		c, err := newConsumer(ctx, l, id)
		if err != nil {
			return err
		}
		l.consumers = append(l.consumers, c)
	}
	return nil
}

func (l *load) startConsumers() {
	for _, c := range l.consumers {
		l.consuming.Go(func() {
			if err := c.run(); err != nil {
				l.fail(fmt.Errorf("consuming: %w", err))
			}
		})
	}
}

// publish returns once every message is sent and answered.
func (l *load) publish(ctx context.Context) error {
	var running sync.WaitGroup
	for _, p := range l.publishers {
		running.Go(func() {
			if err := p.run(ctx); err != nil {
				l.fail(fmt.Errorf("publishing: %w", err))
			}
		})
	}
	done := make(chan struct{})
	go func() { running.Wait(); close(done) }()
	if err := l.await(ctx, done); err != nil {
		l.fail(fmt.Errorf("publishing: %w", err))
	}
	<-done
	return context.Cause(ctx)
}

// drain waits for the deliveries. That they stop short is for the verdict to tell.
func (l *load) drain(ctx context.Context) error {
	sent := 0
	for _, p := range l.publishLogs {
		sent += p.sent
	}
	if l.missing.Add(int64(sent*l.copies())) <= 0 {
		return nil
	}
	if err := l.await(ctx, l.arrived); !errors.Is(err, errStalled) {
		return err
	}
	return nil
}

// undelivered is how many messages have been sent and have not arrived.
func (l *load) undelivered() int {
	delivered := int(l.delivered.Load()) / l.copies()
	return int(l.published.Load()) - delivered
}

func (l *load) noteArrivals(n int) {
	l.delivered.Add(int64(n))
	l.progress.Add(int64(n))
	if missing := l.missing.Add(int64(-n)); missing <= 0 && missing+int64(n) > 0 {
		notify.Signal(l.arrived)
	}
}

// await waits for an event for as long as the load makes progress.
func (l *load) await(ctx context.Context, event <-chan struct{}) error {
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

// finish takes the steps' error, if any, stops everything and removes the queues.
// After it the logs are complete and may be read.
func (l *load) finish(ctx context.Context, err error) error {
	for _, c := range l.consumers {
		if err == nil {
			err = c.cancel()
		}
	}
	if err != nil {
		l.fail(err)
	}
	l.consuming.Wait()
	// The queues go first: closing a consumer could requeue messages whose acks the
	// broker has yet to apply, and they would count as left behind.
	err = errors.Join(context.Cause(ctx), l.topology.remove(ctx, l.target, l.queueLogs))
	for _, c := range l.consumers {
		c.close()
	}
	l.fail(nil)
	return err
}

func (l *load) verdict() Verdict { return judge(&l.Workload, l.publishLogs, l.queueLogs) }
