package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
)

func benchQueriesCommand() *cobra.Command {
	var (
		q        compare.Queries
		out      benchOutput
		brokers  benchBrokers
		messages int
		once     bool
	)
	cmd := &cobra.Command{
		Use:   "queries",
		Short: "Time queries over the whole history, and measure how much they delay live messages",
		Long: `Start a fresh Spoor, send messages of 1 KiB through it, stop it, and time three
spoor log commands that read the whole history. Then start it again, and measure
the paced workload's latency with and without each command running. All of this
is repeated with ten times as many messages. It needs Linux.`,
		Example: `  spoor bench queries
  spoor bench queries --messages 50000 --once --rounds 0`,
		Args: cobra.NoArgs,
	}
	brokers.addFlags(cmd)
	out.addFlags(cmd)
	workloads := bench.Workloads()
	q.Live = workloads[slices.IndexFunc(workloads, func(w bench.Workload) bool { return w.Name == "paced" })]
	flags := cmd.Flags()
	flags.IntVar(&messages, "messages", 100_000, "messages in the smaller history")
	flags.BoolVar(&once, "once", false, "leave out the history with ten times as many messages")
	flags.IntVar(&q.Rounds, "rounds", 3, "runs of the live load for each figure; 0 leaves out the running broker")
	flags.IntVar(&q.Live.Rate, "rate", q.Live.Rate, "messages a second in the live load")
	flags.DurationVar(&q.Live.Duration, "duration", 2*time.Second, "the length of each run of the live load")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if messages < 1 || messages > compare.MaxBacklog || q.Rounds < 0 {
			return fmt.Errorf("--messages takes 1 to %d, and --rounds 0 or more", compare.MaxBacklog)
		}
		contenders, err := brokers.contenders()
		if err != nil {
			return err
		}
		q.Launcher = contenders[0].Launcher
		return q.Live.Validate()
	}
	q.Progress = func(stage string, messages int) { cmd.PrintErrf("%s messages: %s\n", report.Count(messages), stage) }
	cmd.RunE = out.runE(func(ctx context.Context) (err error) {
		var done []compare.QueriesResult
		for _, size := range compare.Sizes(messages, once) {
			var r compare.QueriesResult
			if r, err = q.Measure(ctx, size); err == nil {
				done, err = append(done, r), out.write(r, "")
			}
			if err != nil {
				break
			}
		}
		if done != nil {
			err = errors.Join(err, out.print(report.Queries(done)))
		}
		return err
	})
	return cmd
}
