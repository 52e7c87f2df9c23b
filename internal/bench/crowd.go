package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
)

// MaxCrowd is the most queues, and the most connections, that Crowd sets up.
const MaxCrowd = 15_000

const (
	bindingsPerQueue = 10
	crowdExchange    = "crowd"
	// crowdBuilders work at once, so that their declarations share the broker's syncs.
	crowdBuilders = 64
	routingRounds = 3
)

// The measured messages have many routing keys, so that no cache can answer for the router.
// The crowd's patterns match their first words, and never the last.
const everyTopicKey = "*.*.reading"

func topicKeys() []string {
	keys := make([]string, 1<<16)
	for i := range keys {
		keys[i] = fmt.Sprintf("site%d.device%d.reading", i%100, i)
	}
	return keys
}

func crowdPattern(i int) string {
	return fmt.Sprintf([]string{"site%[1]d.device%[2]d.alarm", "site%[1]d.*.fault%[2]d", "*.device%[2]d.#.lost"}[i%3], i%100, i)
}

// CrowdResult is what idle queues, connections and bindings cost a broker.
type CrowdResult struct {
	Queues      int `json:"queues"`
	Connections int `json:"connections"`
	Bindings    int `json:"bindings"`

	Memory     uint64 `json:"resident_bytes"` // with all of them in place
	PeakMemory uint64 `json:"peak_bytes"`     // with the load on top

	// The headline workload through the topic exchange: with one match and no other binding,
	// with one match among the crowd's bindings, and with ten among them.
	Alone      Standing `json:"alone"`
	OneMatch   Standing `json:"one_match"`
	TenMatches Standing `json:"ten_matches"`
}

// Crowd launches a broker and gives it size queues, size idle connections, and ten topic
// bindings for each queue. It measures routing before and after, in runs of the duration.
func Crowd(ctx context.Context, launcher *Launcher, queueType string, size int, duration time.Duration) (r CrowdResult, err error) {
	if size < 1 || size > MaxCrowd {
		return r, fmt.Errorf("a crowd of %d is out of range; use 1 to %d", size, MaxCrowd)
	}
	w := Workloads()[0]
	w.QueueType, w.Duration, w.FanOut, w.topics = queueType, duration, true, crowdExchange
	// Each half has a broker of its own, so that neither archives what the other wrote.
	err = withTopicExchange(ctx, launcher, func(ctx context.Context, target Target) (err error) {
		r.Alone, err = route(ctx, target, w, 1)
		return err
	})
	if err == nil {
		err = withTopicExchange(ctx, launcher, func(ctx context.Context, target Target) error { return r.measure(ctx, target, w, size) })
	}
	return r, err
}

// withTopicExchange launches a broker for f, whose context ends once that has been killed.
func withTopicExchange(ctx context.Context, launcher *Launcher, f func(context.Context, Target) error) (err error) {
	p, err := launcher.launch(ctx)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer func() { err = errors.Join(err, p.discard()); hangUp() }()

	c, err := dial(ctx, p.target())
	if err != nil {
		return err
	}
	if _, err := call[*wire.ExchangeDeclareOk](c, &wire.ExchangeDeclare{Exchange: crowdExchange, Type: "topic", Durable: true}); err != nil {
		return err
	}
	c.close()
	target := p.target()
	// A run would read its metrics, which in a crowd makes garbage that the messages would pay for.
	target.launched = nil
	return f(ctx, target)
}

func (r *CrowdResult) measure(ctx context.Context, target Target, w Workload, size int) error {
	r.Queues, r.Connections, r.Bindings = size, size, size*bindingsPerQueue
	crowd, err := gather(ctx, target, w.QueueType, size)
	if err != nil {
		return fmt.Errorf("setting up the crowd, which needs %d open files in each process: %w", size, err)
	}
	sleepUntil(ctx, time.Now().Add(settleTime))
	if r.Memory, _, err = readMemory(target.PID); err != nil {
		return err
	}
	if r.OneMatch, err = route(ctx, target, w, 1); err != nil {
		return err
	}
	if r.TenMatches, err = route(ctx, target, w, 10); err != nil {
		return err
	}
	if _, r.PeakMemory, err = readMemory(target.PID); err != nil {
		return err
	}
	return eachMember(size, func(i int) error {
		queue, err := call[*wire.QueueDeclareOk](crowd[i], &wire.QueueDeclare{Queue: crowdQueue(i), Passive: true})
		if err == nil && queue.Messages > 0 {
			err = fmt.Errorf("%s got %d messages that match none of its bindings", crowdQueue(i), queue.Messages)
		}
		return err
	})
}

func crowdQueue(i int) string { return "crowd-" + strconv.Itoa(i) }

// gather opens the connections, which last until ctx ends. Each declares and binds a queue.
func gather(ctx context.Context, target Target, queueType string, size int) ([]*client, error) {
	crowd := make([]*client, size)
	return crowd, eachMember(size, func(i int) (err error) {
		if crowd[i], err = dial(ctx, target); err != nil {
			return err
		}
		frames := wire.AppendMethod(nil, channelID, &wire.QueueDeclare{
			Queue: crowdQueue(i), Durable: true, NoWait: true, Arguments: queueArguments(queueType),
		})
		for n := range bindingsPerQueue {
			frames = wire.AppendMethod(frames, channelID, &wire.QueueBind{
				Queue: crowdQueue(i), Exchange: crowdExchange, RoutingKey: crowdPattern(i*bindingsPerQueue + n), NoWait: n < bindingsPerQueue-1,
			})
		}
		_, err = exchange[*wire.QueueBindOk](crowd[i], frames)
		return err
	})
}

// eachMember begins no more work after the first error.
func eachMember(size int, work func(i int) error) error {
	builders, failed := errgroup.WithContext(context.Background())
	builders.SetLimit(crowdBuilders)
	for i := 0; i < size && failed.Err() == nil; i++ {
		builders.Go(func() error { return work(i) })
	}
	return builders.Wait()
}

func route(ctx context.Context, target Target, w Workload, matches int) (Standing, error) {
	w.Queues, w.Consumers = matches, matches
	var runs []Result
	for range routingRounds {
		r, err := Run(ctx, target, w)
		if err = cmp.Or(err, r.Verdict.Err()); err != nil {
			return Standing{}, err
		}
		runs = append(runs, r)
	}
	return standing("", runs), nil
}
