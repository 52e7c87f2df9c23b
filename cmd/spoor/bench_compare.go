package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
	"github.com/spoormq/spoor/internal/server"
)

// benchComparison is the settings of `bench compare`.
type benchComparison struct {
	compare.Comparison
	benchOutput
	brokers  benchBrokers
	slowSync time.Duration
	swept    string
	plan     []compare.Step
}

func benchCompareCommand() *cobra.Command {
	var (
		c     benchComparison
		names []string
		sweep string
	)
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Run workloads against a fresh Spoor and a peer in turn, and print medians and ratios",
		Long: `Start a Spoor on empty data, and a peer if one is given. After a warm-up they run
each workload in turn, --rounds times. It needs Linux, and fails if a broker loses,
duplicates, alters or reorders a message.

` + benchWorkloadHelp,
		Example: `  spoor bench compare --workload all
  spoor bench compare --peer PROGRAM
  spoor bench compare --peer-url amqp://127.0.0.1:5673 --peer-pid 4711
  spoor bench compare --sweep prefetch=1,10,100,1000 --depth 3000
  spoor bench compare --workload waiting-1 --slow-sync 5ms --sweep publishers=1,16,256`,
		Args: cobra.NoArgs,
	}
	c.brokers.addFlags(cmd, "quorum", "classic")
	c.brokers.addValkeyFlags()
	c.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.brokers.peer.URL, "peer-url", "", "a peer that is already running, instead of --peer")
	flags.IntVar(&c.brokers.peer.PID, "peer-pid", 0, "that peer's process id, to measure its CPU")
	flags.StringSliceVar(&names, "workload", []string{"headline"}, "all, or some of "+benchWorkloadNames())
	flags.IntVar(&c.Rounds, "rounds", 3, "measured runs for each broker")
	flags.StringVar(&sweep, "sweep", "", "run one workload at each value of a setting, as `FLAG=1,10,100`")
	flags.DurationVar(&c.slowSync, "slow-sync", 0, "add this to each fsync of Spoor's log, as a slower disk would")
	flags.StringVar(&c.PerfTest, "perftest", "", "generate the load with RabbitMQ's PerfTest, from this Java `classpath`")
	resolve := benchWorkloadFlags(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if c.Rounds < 1 || len(names) == 0 {
			return errors.New("there is nothing to run; give a --workload, and 1 or more --rounds")
		}
		if slices.Equal(names, []string{"all"}) {
			names = strings.Split(benchWorkloadNames(), ", ")
		}
		if c.PerfTest != "" && c.brokers.valkeyCommand != "" {
			return errors.New("PerfTest speaks only AMQP, so --perftest does not go with --valkey")
		}
		if sweep != "" {
			err = c.planSweep(cmd, sweep, names, resolve)
		} else {
			err = c.planWorkloads(names, resolve)
		}
		if err != nil {
			return err
		}
		if c.slowSync != 0 {
			c.brokers.serve = []string{"bench", "serve-slowly", "--slow-sync", c.slowSync.String()}
		}
		if c.Contenders, err = c.brokers.contenders(); c.slowSync < 0 || c.slowSync > 0 && len(c.Contenders) > 1 {
			return errors.New("--slow-sync takes a time above zero, and no peer, whose disk it cannot slow")
		}
		return err
	}
	c.Progress = func(contender string, round int, r bench.Result) {
		stage := "warm-up"
		if round > 0 {
			stage = fmt.Sprintf("round %d of %d", round, c.Rounds)
		}
		cmd.PrintErrf("%s, %s: %s, %s/s\n", r.Workload.Name, stage, contender, report.Count(r.Rate))
	}
	cmd.RunE = c.runE(func(ctx context.Context) error { return errors.Join(c.run(ctx), c.Close()) })
	return cmd
}

func (c *benchComparison) planWorkloads(names []string, resolve func(string) (bench.Workload, error)) error {
	for _, name := range names {
		w, err := resolve(name)
		if err != nil {
			return err
		}
		c.plan = append(c.plan, compare.Step{Workload: w})
	}
	return nil
}

func (c *benchComparison) planSweep(cmd *cobra.Command, sweep string, names []string, resolve func(string) (bench.Workload, error)) error {
	settings := []string{"rate", "prefetch", "publishers", "outstanding", "size", "queues", "consumers", "depth"}
	setting, values, _ := strings.Cut(sweep, "=")
	if !slices.Contains(settings, setting) || len(names) > 1 {
		return fmt.Errorf("--sweep takes one workload, and one of %s, as in --sweep prefetch=1,10,100", strings.Join(settings, ", "))
	}
	c.swept = setting
	for text := range strings.SplitSeq(values, ",") {
		value, err := strconv.Atoi(text)
		if err != nil || cmd.Flags().Set(setting, strconv.Itoa(value)) != nil {
			return fmt.Errorf("--sweep takes whole numbers, and %q is not one", text)
		}
		w, err := resolve(names[0])
		if err != nil {
			return err
		}
		c.plan = append(c.plan, compare.Step{Workload: w, Value: value})
	}
	return nil
}

// run summarizes the workloads that were completed, even if a later one fails.
func (c *benchComparison) run(ctx context.Context) (err error) {
	var disk []compare.DiskResult
	if c.swept == "" && c.slowSync == 0 && c.PerfTest == "" {
		if disk, err = compare.MeasureDisk(ctx, c.brokers.dir, c.plan[0].Workload.Duration/3); err != nil {
			return err
		}
	}
	done, err := c.compareAll(ctx)
	switch {
	case len(done) == 0:
	case c.swept != "":
		err = errors.Join(err, c.print(report.Sweep(c.swept, done)))
	case disk != nil:
		err = errors.Join(err, c.write(map[string]any{"disk": disk}, report.Limits(done, disk)+report.Rates(done)))
	}
	return err
}

func (c *benchComparison) compareAll(ctx context.Context) (done []compare.Step, err error) {
	for _, step := range c.plan {
		if step.Summaries, err = c.Compare(ctx, step.Workload); err != nil {
			return done, err
		}
		done = append(done, step)
		text := ""
		if c.swept == "" {
			text = report.Summaries(step.Workload, step.Summaries)
		}
		if err := c.write(step, text); err != nil {
			return done, err
		}
	}
	return done, nil
}

// benchSlowServeCommand is the broker that `bench compare --slow-sync` starts: the real
// server with its defaults, whose log waits before each fsync.
func benchSlowServeCommand() *cobra.Command {
	config := server.Config{Version: version()}
	cmd := &cobra.Command{Use: "serve-slowly", Hidden: true, Args: cobra.NoArgs}
	cmd.Flags().StringVar(&config.AMQP, "amqp", "127.0.0.1:0", "the address for AMQP clients")
	cmd.Flags().StringVar(&config.HTTP, "http", "127.0.0.1:0", "the address for /metrics")
	delay := cmd.Flags().Duration("slow-sync", 0, "the time added to each fsync")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.DataDir = cmd.Flag("data").Value.String()
		config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		config.Log.Intercept = func(op, _ string) error {
			if op == "sync" || op == "syncdir" {
				time.Sleep(*delay)
			}
			return nil
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		return server.Run(ctx, config)
	}
	return cmd
}
