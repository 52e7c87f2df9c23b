package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/report"
)

const benchWorkloadHelp = `--workload chooses the settings, and the other flags override them. The defaults
shown here are those of the headline workload. docs/performance.md describes the others.`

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
	flags.StringVar(&target.URL, "url", "", "the broker to load, as amqp[s]://user:password@host:port/vhost, or valkey://host:port")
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
	cmd.AddCommand(
		benchCompareCommand(), benchPathsCommand(), benchQueriesCommand(), benchScaleCommand(), benchEndureCommand(),
		benchSlowServeCommand(), benchCrashCommand(), benchClusterCommand(),
	)
	return cmd
}

// benchWorkloadFlags adds a flag for each setting of a workload. The function that it
// returns gives a standard workload, changed by the flags that were set.
func benchWorkloadFlags(cmd *cobra.Command) func(name string) (bench.Workload, error) {
	flags := pflag.NewFlagSet("workload", pflag.ContinueOnError)
	w := bench.Workloads()[0]
	flags.IntVar(&w.Size, "size", w.Size, "bytes in a body")
	flags.StringVar((*string)(&w.Body), "body", string(w.Body), "json, or random (incompressible)")
	flags.IntVar(&w.Publishers, "publishers", w.Publishers, "publishing connections")
	flags.IntVar(&w.Outstanding, "outstanding", w.Outstanding, "unconfirmed messages that each publisher may have")
	flags.BoolVar(&w.Transactions, "transactions", false, "commit after every --outstanding messages, instead of using confirms")
	flags.IntVar(&w.Rate, "rate", 0, "pace the load to this many messages a second")
	flags.IntVar(&w.Depth, "depth", 0, "make the publishers wait while this many messages are undelivered")
	flags.IntVar(&w.Queues, "queues", w.Queues, "number of queues")
	flags.BoolVar(&w.FanOut, "fan-out", false, "send each message to every queue")
	flags.IntVar(&w.Consumers, "consumers", w.Consumers, "consuming connections, among which the queues are divided")
	flags.IntVar(&w.Prefetch, "prefetch", w.Prefetch, "unacknowledged deliveries for each queue")
	flags.IntVar(&w.Messages, "messages", w.Messages, "stop publishing after this many messages")
	flags.DurationVar(&w.Duration, "duration", w.Duration, "stop publishing after this long")
	cmd.Flags().AddFlagSet(flags)

	return func(name string) (_ bench.Workload, err error) {
		i := slices.IndexFunc(bench.Workloads(), func(standard bench.Workload) bool { return standard.Name == name })
		if i < 0 {
			return w, fmt.Errorf("there is no workload %q; use one of %s", name, benchWorkloadNames())
		}
		// The flags point into w, so save their values before it is replaced.
		given := map[*pflag.Flag]string{}
		flags.VisitAll(func(f *pflag.Flag) { given[f] = f.Value.String() })
		w = bench.Workloads()[i]
		for f, value := range given {
			if f.Changed {
				err = errors.Join(err, f.Value.Set(value))
			}
		}
		return w, errors.Join(err, w.Validate())
	}
}

func benchWorkloadNames() string {
	var names []string
	for _, w := range bench.Workloads() {
		names = append(names, w.Name)
	}
	return strings.Join(names, ", ")
}

// benchOutput takes each result both as a value for JSON and as text. One of the two is printed, and
// --save keeps both, so that a table and its plot come from the same run.
type benchOutput struct {
	save string
	text io.Writer
	json *jsonLines
}

func (o *benchOutput) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.save, "save", "", "also write the results to `NAME`.txt and NAME.json")
}

// runE returns a cobra RunE for a measurement that writes to o. An interrupt ends its context.
func (o *benchOutput) runE(measure func(context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		text, json := cmd.OutOrStdout(), io.Discard
		if cmd.Flag("json").Value.String() == "true" {
			text, json = json, text
		}
		if o.save != "" {
			for suffix, out := range map[string]*io.Writer{".txt": &text, ".json": &json} {
				file, failure := os.Create(o.save + suffix)
				if failure != nil {
					return failure
				}
				defer func() { err = errors.Join(err, file.Close()) }()
				*out = io.MultiWriter(file, *out)
			}
		}
		o.text, o.json = text, newJSONLines(json)
		// The generator shares the machine with the broker. With fewer processors it wakes fewer threads.
		if os.Getenv("GOMAXPROCS") == "" {
			runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)/2, 1))
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		return measure(ctx)
	}
}

func (o *benchOutput) write(value any, text string) error {
	return errors.Join(o.json.write(value), o.print(text))
}

func (o *benchOutput) print(text string) error {
	_, err := io.WriteString(o.text, text)
	return err
}
