package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
)

// A Path is a way of using a broker that the standard workloads leave out.
type Path struct {
	Name, Description string
	// Size is how many messages are measured on Spoor, and PeerSize on the others. A PeerSize of 0 means that they lack
	// the feature.
	Size, PeerSize int

	workload bench.Workload
	variant  bench.Variant
	// archived makes a Spoor archive the backlog before it is consumed.
	archived bool
}

// Paths returns all the paths, with sizes that take a few minutes in all.
func Paths() []Path {
	headline := bench.Workloads()[0]
	headline.Duration = fillLimit
	vary := func(change func(*bench.Workload)) bench.Workload {
		w := headline
		change(&w)
		return w
	}
	waiting := vary(func(w *bench.Workload) { w.Outstanding = 1 })
	large := func(mebibytes, window, queues int) bench.Workload {
		return vary(func(w *bench.Workload) {
			w.Size, w.Body, w.Outstanding, w.Prefetch = mebibytes<<20, bench.Random, window, window
			if w.Queues, w.Consumers = queues, queues; queues == 1 {
				w.Depth = 2 * window
			}
		})
	}
	due := func(hold bench.Hold, shuffled bool) bench.Variant {
		return bench.Variant{Backlog: true, Schedule: bench.Schedule{Hold: hold, Shuffled: shuffled}}
	}
	return []Path{
		{"delays-random", "delays, due in random order", 100_000, 0, headline, due(bench.Delay, true), true},
		{"delays-ordered", "delays, due in order", 20_000, 0, headline, due(bench.Delay, false), true},
		// RabbitMQ expires only the message at the head of a queue.
		{"ttls-random", "TTLs, due in random order", 100_000, 0, headline, due(bench.TTL, true), true},
		{"ttls-ordered", "TTLs, due in order", 20_000, 3000, headline, due(bench.TTL, false), true},
		{
			"drain-interleaved", "draining one queue of 200, interleaved", 500, 50,
			vary(func(w *bench.Workload) { w.Queues = 200 }), bench.Variant{Backlog: true, FirstQueueOnly: true}, true,
		},
		{"drain-together", "draining a queue whose messages lie together", 500, 500, headline, bench.Variant{Backlog: true}, true},
		{"deduplication", "deduplication, with a key for each message", 100_000, 0, headline, bench.Variant{Deduplicate: true}, false},
		{"declare", "a declare before each publish", 300, 300, waiting, bench.Variant{Redeclare: true}, false},
		{"get", "get and ack", 300, 300, headline, bench.Variant{Backlog: true, Get: true}, false},
		{"reply-to", "a request and its direct reply", 300, 300, waiting, bench.Variant{Reply: true}, false},
		{"body-1mib", "bodies of 1 MiB", 30, 30, large(1, 8, 1), bench.Variant{}, false},
		{"body-15mib", "bodies of 15 MiB", 3, 3, large(15, 2, 1), bench.Variant{}, false},
		{"quick-consumers", "16 MiB bodies to 8 quick consumers", 4, 2, large(16, 1, 8), bench.Variant{Backlog: true}, true},
		{"slow-consumers", "16 MiB bodies to 8 consumers at 16 MiB/s", 4, 2, large(16, 1, 8), bench.Variant{Backlog: true, ReadRate: 16 << 20}, true},
	}
}

// Sizes returns a size and, unless once is set, ten times that size.
func Sizes(size int, once bool) []int {
	if once {
		return []int{size}
	}
	return []int{size, 10 * size}
}

// MaxPathSize keeps every path's messages within a workload's limit.
const MaxPathSize = 1_000_000

// A PathResult is what one path costs each contender.
type PathResult struct {
	Path        string     `json:"path"`
	Description string     `json:"description"`
	Costs       []PathCost `json:"costs"`
}

// A PathCost has one contender's run at each size, or none if it has no equivalent of the path.
type PathCost struct {
	Contender string    `json:"contender"`
	Runs      []PathRun `json:"runs"`
}

// A PathRun is one run of a path, in which every message passed its checks.
type PathRun struct {
	Messages int `json:"messages"`
	// BrokerCPU is for each message. For a backlog it covers only the consuming.
	BrokerCPU time.Duration `json:"broker_cpu_ns"`
	Elapsed   time.Duration `json:"elapsed_ns"`
	// DueRate is how many messages fell due a second, and Late is how long after that they arrived.
	DueRate int           `json:"due_per_second,omitzero"`
	Late    bench.Latency `json:"late,omitzero"`

	prepared time.Duration // from a backlog's first publish until the broker was ready for the consumers
}

// PathComparison measures paths on each contender in turn. All must have a Launcher. The first is Spoor, which
// starts on empty data for each run. Call Close when done.
type PathComparison struct {
	Contenders []Contender
	// Once leaves out the run at ten times the size.
	Once bool
	// DueRate is how many delays or TTLs fall due a second on Spoor, and PeerDueRate on the others.
	DueRate, PeerDueRate int
	// Progress is called after each run.
	Progress func(path, contender string, r PathRun)
	// Retry is called before a run starts again with its first message due after a longer wait.
	Retry func(path, contender string, wait time.Duration)

	brokers
}

// Measure returns an error if a run fails its verdict.
func (c *PathComparison) Measure(ctx context.Context, path Path) (PathResult, error) {
	result := PathResult{Path: path.Name, Description: path.Description}
	for i, contender := range c.Contenders {
		size := path.Size
		if path.variant.Schedule.Rate = c.DueRate; i > 0 {
			size, path.variant.Schedule.Rate = path.PeerSize, c.PeerDueRate
		}
		runs, err := c.measureSizes(ctx, contender, path, size)
		if err != nil && !errors.Is(err, bench.ErrNoEquivalent) {
			return result, fmt.Errorf("%s on %s: %w", path.Name, contender.Name, err)
		}
		result.Costs = append(result.Costs, PathCost{contender.Name, runs})
	}
	return result, nil
}

func (c *PathComparison) measureSizes(ctx context.Context, contender Contender, path Path, size int) (runs []PathRun, err error) {
	if size == 0 {
		return nil, nil
	}
	slowness := 1.0
	for _, size := range Sizes(size, c.Once) {
		path.variant.Schedule.First = time.Duration(preparingMargin * slowness * float64(preparingTime(size)))
		r, err := c.measureInTime(ctx, contender, path, size)
		if err != nil {
			return nil, err
		}
		c.Progress(path.Name, contender.Name, r)
		runs, slowness = append(runs, r), float64(r.prepared)/float64(preparingTime(size))
	}
	return runs, nil
}

// preparingTime estimates how long it takes to publish and archive messages, since their due times must be chosen before
// that is known. The run at the smaller size corrects the estimate for this machine.
func preparingTime(messages int) time.Duration {
	return 1500*time.Millisecond + time.Duration(messages)*20*time.Microsecond
}

const preparingMargin = 1.4

var errDueTooSoon = errors.New("the first message fell due before the broker was ready")

// measureInTime starts again with twice the wait if a schedule's first message falls due too soon.
func (c *PathComparison) measureInTime(ctx context.Context, contender Contender, path Path, size int) (r PathRun, err error) {
	first := &path.variant.Schedule.First
	for {
		if err := c.discardSpoors(); err != nil {
			return r, err
		}
		err = c.use(ctx, contender, func(target bench.Target, p *process.Broker) (err error) {
			r, err = path.run(ctx, target, p, contender.QueueType, size)
			return err
		})
		if !errors.Is(err, errDueTooSoon) || *first > fillLimit {
			return r, err
		}
		*first *= 2
		c.Retry(path.Name, contender.Name, *first)
	}
}

func (path Path) run(ctx context.Context, target bench.Target, p *process.Broker, queueType string, size int) (PathRun, error) {
	w, schedule := bench.WithVariant(path.workload, path.variant), path.variant.Schedule
	w.QueueType, w.Messages = queueType, size
	if path.variant.FirstQueueOnly {
		w.Messages *= w.Queues
	}
	if err := awaitIdle(ctx, p); err != nil {
		return PathRun{}, err
	}
	target.Patience = backlogPatience
	var r bench.Result
	var prepared time.Duration
	var err error
	if loadCtx, l := bench.NewLoad(ctx, target, w); path.variant.Backlog {
		r, err = l.RunBacklog(loadCtx, func(began time.Time) error {
			defer func() { prepared = time.Since(began) }()
			return path.prepare(loadCtx, p, began)
		})
	} else {
		r, err = l.Run(loadCtx)
	}
	if err = cmp.Or(err, r.Verdict.Err()); err != nil {
		return PathRun{}, err
	}
	if r.Deliveries != size {
		return PathRun{}, fmt.Errorf("the broker accepted only %d of %d messages", r.Confirmed, w.Messages)
	}
	run := PathRun{Messages: size, BrokerCPU: r.BrokerCPU, Elapsed: r.Elapsed, prepared: prepared}
	if schedule.Hold != "" {
		run.DueRate, run.Late = schedule.Rate, r.ToDelivery
	}
	return run, nil
}

// prepare lets the broker finish the work that the filling has caused, so that it does not count as that of consuming.
func (path Path) prepare(ctx context.Context, p *process.Broker, began time.Time) (err error) {
	if schedule := path.variant.Schedule; schedule.Hold != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, began.Add(schedule.First), errDueTooSoon)
		defer cancel()
	}
	if path.archived && p.IsSpoor() {
		err = archiveAll(ctx, p)
	}
	if err == nil {
		err = awaitIdle(ctx, p)
	}
	return cmp.Or(context.Cause(ctx), err)
}
