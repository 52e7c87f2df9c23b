package compare

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
)

// MaxCrowd is the most queues, and the most connections, that a Scale may set up.
const MaxCrowd = 15_000

const (
	bindingsPerQueue = 10
	crowdExchange    = "crowd"
	// crowdConcurrency clients are set up at once, so that their declarations share the broker's syncs.
	crowdConcurrency = 64
	routingRounds    = 3
)

// crowdPattern matches the first words of the measured messages' routing keys, and never the last.
func crowdPattern(i int) string {
	return fmt.Sprintf([]string{"site%[1]d.device%[2]d.alarm", "site%[1]d.*.fault%[2]d", "*.device%[2]d.#.lost"}[i%3], i%100, i)
}

// CrowdResult is what idle queues, connections and bindings cost a broker.
type CrowdResult struct {
	Queues      int `json:"queues"`
	Connections int `json:"connections"`
	Bindings    int `json:"bindings"`

	Memory     uint64 `json:"resident_bytes"` // with all of them set up
	PeakMemory uint64 `json:"peak_bytes"`     // with the load on top

	// The headline workload through the topic exchange: with one match and no other binding,
	// with one match among the crowd's bindings, and with ten among them.
	Alone      Summary `json:"alone"`
	OneMatch   Summary `json:"one_match"`
	TenMatches Summary `json:"ten_matches"`
}

// measureCrowd launches a broker and gives it size queues, size idle connections, and ten topic
// bindings for each queue. It measures routing before and after, in runs of the duration.
func measureCrowd(ctx context.Context, launcher *process.Launcher, queueType string, size int, duration time.Duration) (r CrowdResult, err error) {
	w := bench.ThroughTopicExchange(bench.Workloads()[0], crowdExchange)
	w.QueueType, w.Duration = queueType, duration
	// Each measurement has a fresh broker, so that it does not pay for archiving what the other wrote.
	err = withTopicExchange(ctx, launcher, func(ctx context.Context, p *process.Broker) (err error) {
		r.Alone, err = measureRouting(ctx, p, w, 1)
		return err
	})
	if err == nil {
		err = withTopicExchange(ctx, launcher, func(ctx context.Context, p *process.Broker) error { return r.measure(ctx, p, w, size) })
	}
	return r, err
}

// withTopicExchange launches a broker for f. f's context ends after the broker has been killed.
func withTopicExchange(ctx context.Context, launcher *process.Launcher, f func(context.Context, *process.Broker) error) (err error) {
	p, err := launcher.Launch(ctx)
	if err != nil {
		return err
	}
	ctx, disconnect := context.WithCancel(ctx)
	defer func() { err = errors.Join(err, p.Discard()); disconnect() }()

	c, err := p.Dial(ctx, &wire.ExchangeDeclare{Exchange: crowdExchange, Type: "topic", Durable: true})
	if err != nil {
		return err
	}
	c.Close()
	return f(ctx, p)
}

func (r *CrowdResult) measure(ctx context.Context, p *process.Broker, w bench.Workload, size int) error {
	r.Queues, r.Connections, r.Bindings = size, size, size*bindingsPerQueue
	crowd, err := connectCrowd(ctx, p, w.QueueType, size)
	if err != nil {
		return fmt.Errorf("setting up the crowd, which needs %d open files in each process: %w", size, err)
	}
	if r.Memory, err = idleMemory(ctx, p); err != nil {
		return err
	}
	if r.OneMatch, err = measureRouting(ctx, p, w, 1); err != nil {
		return err
	}
	if r.TenMatches, err = measureRouting(ctx, p, w, 10); err != nil {
		return err
	}
	if _, r.PeakMemory, err = process.TreeMemory(p.PID()); err != nil {
		return err
	}
	return forEachClient(size, func(i int) error {
		queue, err := client.Call[*wire.QueueDeclareOk](crowd[i], &wire.QueueDeclare{Queue: crowdQueue(i), Passive: true})
		if err == nil && queue.Messages > 0 {
			err = fmt.Errorf("%s got %d messages that match none of its bindings", crowdQueue(i), queue.Messages)
		}
		return err
	})
}

func crowdQueue(i int) string { return "crowd-" + strconv.Itoa(i) }

// connectCrowd opens the connections, which last until ctx ends. Each declares and binds a queue.
func connectCrowd(ctx context.Context, p *process.Broker, queueType string, size int) ([]*client.Conn, error) {
	crowd := make([]*client.Conn, size)
	return crowd, forEachClient(size, func(i int) (err error) {
		if crowd[i], err = p.Dial(ctx); err != nil {
			return err
		}
		frames := wire.AppendMethod(nil, client.Channel, &wire.QueueDeclare{
			Queue: crowdQueue(i), Durable: true, NoWait: true, Arguments: client.QueueArguments(queueType),
		})
		for n := range bindingsPerQueue {
			frames = wire.AppendMethod(frames, client.Channel, &wire.QueueBind{
				Queue: crowdQueue(i), Exchange: crowdExchange, RoutingKey: crowdPattern(i*bindingsPerQueue + n), NoWait: n < bindingsPerQueue-1,
			})
		}
		_, err = client.RoundTrip[*wire.QueueBindOk](crowd[i], frames)
		return err
	})
}

// forEachClient runs work concurrently, and starts no more after the first error.
func forEachClient(size int, work func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(crowdConcurrency)
	for i := 0; i < size && failed.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}

func measureRouting(ctx context.Context, p *process.Broker, w bench.Workload, matches int) (Summary, error) {
	w.Queues, w.Consumers = matches, matches
	var runs []bench.Result
	for range routingRounds {
		// Not a LaunchedTarget: scraping the metrics of so many queues makes garbage, whose collection would be measured.
		r, err := runChecked(ctx, bench.Target{URL: p.URL(), PID: p.PID()}, w)
		if err != nil {
			return Summary{}, err
		}
		runs = append(runs, r)
	}
	return summarize("", runs), nil
}
