package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
	"github.com/spoormq/spoor/internal/retention"
)

func benchEndureCommand() *cobra.Command {
	var (
		brokers  benchBrokers
		out      benchOutput
		interval time.Duration
		spoor    compare.Contender
	)
	limit, w := sizeLimit(8<<30), bench.Workloads()[0]
	cmd := &cobra.Command{
		Use:     "endure",
		Short:   "Run a long load on a Spoor with a size limit, and show whether retention keeps up",
		Example: `  spoor bench endure --duration 1h --interval 5m --max-size 20GiB`,
		Args:    cobra.NoArgs,
	}
	brokers.addFlags(cmd)
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.DurationVar(&w.Duration, "duration", 10*time.Minute, "how long to publish")
	flags.DurationVar(&interval, "interval", 30*time.Second, "the time between two lines of output")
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
	cmd.RunE = out.runE(func(ctx context.Context) error {
		fmt.Fprintf(out.text, "The limit is %s. Lags are in records.\n\n%s", &limit, report.SampleHeader())
		r, err := compare.Endure(ctx, spoor.Launcher, w, interval, func(s compare.Sample) error { return out.write(s, report.Sample(s)) })
		if err != nil {
			return err
		}
		return errors.Join(out.write(r, "\n"+report.Result(r)), r.Verdict.Err())
	})
	return cmd
}
