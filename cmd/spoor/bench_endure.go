package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/bench"
	"github.com/spoormq/spoor/internal/retention"
)

func benchEndureCommand() *cobra.Command {
	var (
		brokers  benchBrokers
		out      benchOutput
		interval time.Duration
		spoor    bench.Contender
	)
	limit, w := sizeLimit(8<<30), bench.Workloads()[0]
	cmd := &cobra.Command{
		Use:     "endure",
		Short:   "Run the headline workload for long on a Spoor with a size limit, and show whether it keeps up",
		Example: `  spoor bench endure --duration 1h --interval 5m --max-size 20GiB`,
		Args:    cobra.NoArgs,
	}
	brokers.addFlags(cmd)
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.DurationVar(&w.Duration, "duration", 10*time.Minute, "how long to publish")
	flags.DurationVar(&interval, "interval", 30*time.Second, "the time between two lines")
	flags.IntVar(&w.Depth, "depth", 0, "make the publisher wait while this many messages are undelivered")
	flags.Var(&limit, "max-size", "the limit on the broker's data directory")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if interval <= 0 {
			return errors.New("--interval takes a time above zero")
		}
		brokers.serve = []string{"serve", "--max-size", fmt.Sprint(int64(limit))}
		contenders, err := brokers.contenders()
		if err != nil {
			return err
		}
		spoor = contenders[0]
		w.QueueType = spoor.QueueType
		return errors.Join(w.Validate(), (&retention.Options{MaxSize: int64(limit)}).Check())
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		return out.during(cmd, func() error {
			// The lines come one by one, so their columns have fixed widths.
			const line = "%8s %13s %12s %10s %11s %15s %12s %8s %11s %8s %10s\n"
			fmt.Fprintf(out.text, "The limit is %s. Lags are in records.\n\n"+line, &limit, "at", "deliveries/s", "undelivered",
				"resident", "directory", "checkpoint lag", "look-up lag", "history", "unarchived", "blocked", "generator")
			r, err := bench.Endure(ctx, spoor.Launcher, w, interval, func(s bench.Sample) error {
				_, err := fmt.Fprintf(out.text, line, benchTime(s.At), benchCount(s.Rate), benchCount(s.Undelivered), benchMiB(s.Memory),
					benchMiB(s.Stored), benchCount(s.CheckpointLag), benchCount(s.LookupLag), s.History.Round(time.Second),
					benchCount(s.Unarchived), fmt.Sprint(s.Blocked), benchMiB(s.GeneratorMemory))
				return errors.Join(err, out.json.write(s))
			})
			if err != nil {
				return err
			}
			fmt.Fprintln(out.text)
			return errors.Join(out.json.write(r), benchPrintResult(out.text, r), r.Verdict.Err())
		})
	}
	return cmd
}
