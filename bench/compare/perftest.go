package compare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/bench/process"
)

// runPerfTest is bench.Run with PerfTest as the generator, for a load of one publisher, queue and consumer.
// PerfTest does not wait for the queue to drain, so the rate is that of its consumer.
func (c *Comparison) runPerfTest(ctx context.Context, target bench.Target, w bench.Workload) (r bench.Result, err error) {
	if w.Queues > 1 || w.Publishers > 1 || w.Transactions || w.FanOut || w.Depth > 0 || w.Body != bench.JSON {
		return r, errors.New("PerfTest is run with JSON bodies, confirms, one publisher, one queue and no depth; use the headline workload")
	}
	t := bench.NewTopology(&w)
	defer func() {
		_, removeErr := t.Remove(ctx, target)
		err = errors.Join(err, removeErr)
	}()
	if err := t.Declare(ctx, target, w.QueueType); err != nil {
		return r, err
	}
	seconds := int(math.Ceil(w.Duration.Seconds()))
	args := []string{
		"-cp", c.PerfTest, "com.rabbitmq.perf.PerfTest",
		"--predeclared", "--exchange", "amq.default", "--queue", t.Queues[0], "--routing-key", t.Queues[0],
		"--flag", "persistent", "--confirm", strconv.Itoa(w.Outstanding), "--qos", strconv.Itoa(w.Prefetch),
		"--json-body", "--size", strconv.Itoa(w.Size), "--body-count", strconv.Itoa(max(payload.PoolBytes/w.Size, 1)),
		"--time", strconv.Itoa(seconds), "--pmessages", strconv.Itoa(w.Messages),
	}
	if w.Rate > 0 {
		args = append(args, "--rate", strconv.Itoa(w.Rate))
	}
	java := exec.CommandContext(ctx, "java", args...)
	java.Env = append(java.Environ(), "URI="+target.URL) // a password stays out of the process list

	before, err := process.ReadCPU(target.PID)
	if err != nil {
		return r, err
	}
	output, err := java.CombinedOutput()
	if err == nil {
		r, err = parsePerfTest(output)
	}
	if err != nil {
		return r, fmt.Errorf("PerfTest: %w; its last output:\n%s", err, process.Tail(output))
	}
	after, err := process.ReadCPU(target.PID)
	r.Workload, r.Elapsed, r.Deliveries = w, time.Duration(seconds)*time.Second, int(r.Rate)*seconds
	r.BrokerCPU = (after.Broker - before.Broker) / time.Duration(r.Deliveries)
	r.GeneratorCPU = (java.ProcessState.UserTime() + java.ProcessState.SystemTime()) / time.Duration(r.Deliveries)
	return r, err
}

var (
	perfTestRate    = regexp.MustCompile(`receiving rate avg: ([1-9]\d*) msg/s`)
	perfTestLatency = regexp.MustCompile(`, (consumer|confirm) latency min/median/75th/95th/99th \d+/(\d+)/\d+/\d+/(\d+) `)
)

// parsePerfTest reads the summary at the end of PerfTest's output.
func parsePerfTest(output []byte) (r bench.Result, err error) {
	rate, latencies := perfTestRate.FindSubmatch(output), perfTestLatency.FindAllSubmatch(output, -1)
	if rate == nil || len(latencies) != 2 {
		return r, errors.New("it printed no summary with a rate above zero and two latencies")
	}
	number := func(digits []byte) int {
		n, failure := strconv.Atoi(string(digits))
		err = errors.Join(err, failure)
		return n
	}
	r.Rate = float64(number(rate[1]))
	for _, m := range latencies {
		at := func(i int) time.Duration { return time.Duration(number(m[i])) * time.Microsecond }
		l := bench.Latency{P50: at(2), P99: at(3)}
		if string(m[1]) == "confirm" {
			r.ToConfirm = l
		} else {
			r.ToDelivery = l
		}
	}
	return r, err
}
