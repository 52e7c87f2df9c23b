package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/report"
)

const benchWorkloadHelp = `--workload chooses the settings, and the other flags override them. The defaults
shown here are those of the headline workload.`

func benchCommand() *cobra.Command {
	var (
		out      benchOutput
		target   bench.Target
		name     string
		workload bench.Workload
	)
	cmd := &cobra.Command{
		Use:   "bench --url URL",
		Short: "Load an AMQP broker, check every message, and report rate and latency",
		Long: `Send persistent messages through any AMQP 0-9-1 broker, on queues that the run
declares and removes. It fails unless every confirmed message arrives intact,
once and in order.

` + benchWorkloadHelp,
		Example: `  spoor bench --url amqp://guest:guest@127.0.0.1:5672 --pid 4711
  spoor bench --url amqp://127.0.0.1 --workload paced --rate 20000 --json`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&target.URL, "url", "", "the broker to load, as amqp[s]://user:password@host:port/vhost")
	flags.IntVar(&target.PID, "pid", 0, "the broker's process id, to measure its CPU and its children's (Linux)")
	flags.DurationVar(&target.Patience, "patience", 0, "how long to wait for a broker that makes no progress (default 30s)")
	flags.StringVar(&name, "workload", "headline", "one of "+benchWorkloadNames())
	queueType := flags.String("queue-type", "", "the queues' x-queue-type, such as quorum or classic")
	resolve := benchWorkloadFlags(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if target.URL == "" {
			return errors.New("name the broker to load: spoor bench --url amqp://guest:guest@127.0.0.1:5672")
		}
		if workload, err = resolve(name); err != nil {
			return err
		}
		workload.QueueType = *queueType
		return target.Validate()
	}
	cmd.RunE = out.runE(func(ctx context.Context) error {
		result, err := bench.Run(ctx, target, workload)
		if err != nil {
			return err
		}
		return errors.Join(out.write(result, report.Result(result)), result.Verdict.Err())
	})
	cmd.AddCommand(benchCompareCommand(), benchScaleCommand(), benchEndureCommand(), benchSlowServeCommand(), benchCrashCommand(), benchClusterCommand())
	return cmd
}

// benchWorkloadFlags adds a flag for each setting of a workload. The function that it
// returns gives a standard workload, changed by the flags that were set.
func benchWorkloadFlags(cmd *cobra.Command) func(name string) (bench.Workload, error) {
	flags := cmd.Flags()
	given := bench.Workloads()[0]
	flags.IntVar(&given.Size, "size", given.Size, "bytes in a body")
	flags.StringVar((*string)(&given.Body), "body", string(given.Body), "json, or random (incompressible)")
	flags.IntVar(&given.Publishers, "publishers", given.Publishers, "publishing connections")
	flags.IntVar(&given.Outstanding, "outstanding", given.Outstanding, "unconfirmed messages that each publisher may have")
	flags.BoolVar(&given.Transactions, "transactions", false, "commit after every --outstanding messages, instead of using confirms")
	flags.IntVar(&given.Rate, "rate", 0, "pace the load to this many messages a second")
	flags.IntVar(&given.Depth, "depth", 0, "make the publishers wait while this many messages are undelivered")
	flags.IntVar(&given.Queues, "queues", given.Queues, "number of queues")
	flags.BoolVar(&given.FanOut, "fan-out", false, "send each message to every queue")
	flags.IntVar(&given.Consumers, "consumers", given.Consumers, "consuming connections, among which the queues are divided")
	flags.IntVar(&given.Prefetch, "prefetch", given.Prefetch, "unacknowledged deliveries for each queue")
	flags.IntVar(&given.Messages, "messages", given.Messages, "stop publishing after this many messages")
	flags.DurationVar(&given.Duration, "duration", given.Duration, "stop publishing after this long")

	return func(name string) (bench.Workload, error) {
		for _, w := range bench.Workloads() {
			if w.Name != name {
				continue
			}
			benchOverride(cmd, "size", &w.Size, given.Size)
			benchOverride(cmd, "body", &w.Body, given.Body)
			benchOverride(cmd, "publishers", &w.Publishers, given.Publishers)
			benchOverride(cmd, "outstanding", &w.Outstanding, given.Outstanding)
			benchOverride(cmd, "transactions", &w.Transactions, given.Transactions)
			benchOverride(cmd, "rate", &w.Rate, given.Rate)
			benchOverride(cmd, "depth", &w.Depth, given.Depth)
			benchOverride(cmd, "queues", &w.Queues, given.Queues)
			benchOverride(cmd, "fan-out", &w.FanOut, given.FanOut)
			benchOverride(cmd, "consumers", &w.Consumers, given.Consumers)
			benchOverride(cmd, "prefetch", &w.Prefetch, given.Prefetch)
			benchOverride(cmd, "messages", &w.Messages, given.Messages)
			benchOverride(cmd, "duration", &w.Duration, given.Duration)
			return w, w.Validate()
		}
		return bench.Workload{}, fmt.Errorf("there is no workload %q; use one of %s", name, benchWorkloadNames())
	}
}

func benchOverride[T any](cmd *cobra.Command, flag string, setting *T, value T) {
	if cmd.Flags().Changed(flag) {
		*setting = value
	}
}

func benchWorkloadNames() string {
	var names []string
	for _, w := range bench.Workloads() {
		names = append(names, w.Name)
	}
	return strings.Join(names, ", ")
}
