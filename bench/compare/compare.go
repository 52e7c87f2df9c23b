// Package compare measures brokers side by side: rates and latency (compare.go, perftest.go), three-node
// clusters and failover (cluster.go), memory and restart time at scale (scale.go, backlog.go, crowd.go),
// long runs (endure.go), the CPU cost of other features (paths.go), history queries (queries.go),
// and the disk's own limits (disk.go).
//
// It is not a promised API.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
)

// Contender is a broker and a type of queue on it.
type Contender struct {
	Name      string
	QueueType string
	// Launcher starts the broker, once for all the contenders that share it. When it is
	// nil, Target is the broker.
	Launcher *process.Launcher
	Target   bench.Target
}

// A Summary is one contender's runs of a workload, and the median of each figure.
type Summary struct {
	Contender     string         `json:"contender"`
	Rate          float64        `json:"deliveries_per_second"`
	ToConfirmP99  time.Duration  `json:"to_confirm_p99_ns"`
	ToDeliveryP99 time.Duration  `json:"to_delivery_p99_ns"`
	BrokerCPU     time.Duration  `json:"broker_cpu_ns,omitzero"`
	GeneratorCPU  time.Duration  `json:"generator_cpu_ns,omitzero"`
	Log           bench.LogWork  `json:"log,omitzero"`
	Runs          []bench.Result `json:"runs"`
}

// Step is the outcome of one workload. In a sweep, Value is the value of the swept setting.
type Step struct {
	Workload  bench.Workload `json:"workload"`
	Value     int            `json:"value,omitzero"`
	Summaries []Summary      `json:"standings"`
}

// Comparison runs workloads against each contender in turn, so that drift in the machine's speed affects
// all equally. A Spoor starts on empty data for each workload, since its log only grows. Any other broker
// is started once. Call Close when done.
type Comparison struct {
	Contenders []Contender
	Rounds     int
	// PerfTest, if set, is the Java class path of RabbitMQ's PerfTest, which then generates the load of
	// the measured rounds. It does not check messages.
	PerfTest string
	// Progress is called after each run, with round 0 for the warm-up.
	Progress func(contender string, round int, r bench.Result)

	brokers
	// fellBehind has, for each contender, a paced workload that it could not keep up with.
	fellBehind map[string]bench.Workload
}

const (
	longestWarmUp = 2 * time.Second
	// minRateShare is the share of a paced load's rate that a broker must reach.
	minRateShare = 0.9
)

// Compare runs w for a warm-up that does not count, and then for the rounds. A run that fails its verdict
// is an error. A contender that fell behind a paced load skips that load at higher rates, and gets a
// Summary with no runs.
func (c *Comparison) Compare(ctx context.Context, w bench.Workload) ([]Summary, error) {
	if c.fellBehind == nil {
		c.fellBehind = map[string]bench.Workload{}
	}
	if err := c.discardSpoors(); err != nil {
		return nil, err
	}
	runs := make([][]bench.Result, len(c.Contenders))
	for round := range c.Rounds + 1 {
		for i, contender := range c.Contenders {
			if slower, ok := c.fellBehind[contender.Name]; ok && slower.Name == w.Name && slower.Rate < w.Rate {
				continue
			}
			r, err := c.runContender(ctx, contender, w, round == 0)
			if err != nil {
				return nil, fmt.Errorf("%s on %s: %w", w.Name, contender.Name, err)
			}
			c.Progress(contender.Name, round, r)
			if round > 0 {
				runs[i] = append(runs[i], r)
			}
		}
	}

	summaries := make([]Summary, len(c.Contenders))
	for i, contender := range c.Contenders {
		summaries[i] = summarize(contender.Name, runs[i])
		if runs[i] != nil && summaries[i].Rate < minRateShare*bench.PacedDeliveries(w) {
			c.fellBehind[contender.Name] = w
		}
	}
	return summaries, nil
}

func (c *Comparison) runContender(ctx context.Context, contender Contender, w bench.Workload, warmUp bool) (r bench.Result, err error) {
	w.QueueType = contender.QueueType
	run := runChecked
	if warmUp {
		w.Duration = warmUpFor(w)
	} else if c.PerfTest != "" {
		run = c.runPerfTest
	}
	err = c.use(ctx, contender, func(target bench.Target, _ *process.Broker) (err error) {
		r, err = run(ctx, target, w)
		return err
	})
	return r, err
}

// runChecked is bench.Run with a failed verdict as an error.
func runChecked(ctx context.Context, target bench.Target, w bench.Workload) (bench.Result, error) {
	r, err := bench.Run(ctx, target, w)
	return r, cmp.Or(err, r.Verdict.Err())
}

func warmUpFor(w bench.Workload) time.Duration { return min(max(w.Duration/3, 1), longestWarmUp) }

func summarize(contender string, runs []bench.Result) Summary {
	return Summary{
		Contender:     contender,
		Rate:          median(runs, func(r bench.Result) float64 { return r.Rate }),
		ToConfirmP99:  median(runs, func(r bench.Result) time.Duration { return r.ToConfirm.P99 }),
		ToDeliveryP99: median(runs, func(r bench.Result) time.Duration { return r.ToDelivery.P99 }),
		BrokerCPU:     median(runs, func(r bench.Result) time.Duration { return r.BrokerCPU }),
		GeneratorCPU:  median(runs, func(r bench.Result) time.Duration { return r.GeneratorCPU }),
		Log: bench.LogWork{
			Syncs:          median(runs, func(r bench.Result) float64 { return r.Log.Syncs }),
			Bytes:          median(runs, func(r bench.Result) float64 { return r.Log.Bytes }),
			RecordsPerSync: median(runs, func(r bench.Result) float64 { return r.Log.RecordsPerSync }),
		},
		Runs: runs,
	}
}

func median[T float64 | time.Duration](runs []bench.Result, figure func(bench.Result) T) T {
	if len(runs) == 0 {
		return 0
	}
	values := make([]T, len(runs))
	for i, r := range runs {
		values[i] = figure(r)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
