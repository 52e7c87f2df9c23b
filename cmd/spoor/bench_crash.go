package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/crash"
	"github.com/spoormq/spoor/bench/report"
)

func benchCrashCommand() *cobra.Command {
	var (
		brokers        benchBrokers
		filesystems    []string
		cuts, peerCuts int
		load           time.Duration
		plans          []crash.Plan
		out            benchOutput
	)
	cmd := &cobra.Command{
		Use:   "crash",
		Short: "Cut the power under a loaded broker, and check what it kept",
		Long: `Start a broker on a filesystem of its own, load it with confirms, fan-outs,
transactions, acks and rejections, and shut that filesystem down without a flush.
Then start the broker again and compare its queues with what the clients saw.

It needs Linux and root. The filesystem is in an image under --dir, which the run
makes and removes; no other mount is touched.`,
		Example: `  sudo spoor bench crash --cuts 100 --filesystem ext4,xfs
  sudo spoor bench crash --cuts 0 --peer PROGRAM --peer-cuts 5`,
		Args: cobra.NoArgs,
	}
	brokers.addFlags(cmd, "classic", "quorum")
	flags := cmd.Flags()
	flags.StringSliceVar(&filesystems, "filesystem", []string{"ext4"}, "ext4, xfs or both")
	flags.IntVar(&cuts, "cuts", 20, "cuts of Spoor on each filesystem; 0 leaves it out")
	flags.IntVar(&peerCuts, "peer-cuts", 5, "cuts of the peer on each filesystem")
	flags.DurationVar(&load, "load", time.Second, "the longest load before a cut, which comes at a random moment")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		contenders, err := brokers.contenders()
		if err != nil {
			return err
		}
		for _, filesystem := range filesystems {
			plan := func(name string, c compare.Contender, cuts int, queueTypes ...string) crash.Plan {
				return crash.Plan{Broker: name, Launcher: c.Launcher, Filesystem: filesystem, Cuts: cuts, Load: load, QueueTypes: queueTypes}
			}
			if cuts != 0 {
				plans = append(plans, plan("Spoor", contenders[0], cuts, "classic", "quorum"))
			}
			if len(contenders) > 1 {
				plans = append(plans, plan("peer", contenders[1], peerCuts, brokers.peerTypes...))
			}
		}
		for _, plan := range plans {
			if err := plan.Validate(); err != nil {
				return err
			}
		}
		if plans == nil {
			return errors.New("there is nothing to cut; give a --filesystem, and 1 or more --cuts or a --peer")
		}
		return nil
	}
	cmd.RunE = out.runE(func(ctx context.Context) error { return benchCrash(ctx, plans, &out, cmd.ErrOrStderr()) })
	return cmd
}

func benchCrash(ctx context.Context, plans []crash.Plan, out *benchOutput, progress io.Writer) (problems error) {
	var all []crash.Result
	for _, plan := range plans {
		results, err := crash.Run(ctx, plan, func(results []crash.Result, startErr error) {
			fmt.Fprint(progress, printableLines(report.CrashProgress(results, plan.Cuts, startErr)))
		})
		all = append(all, results...)
		for _, r := range results {
			if err := r.Verdict.Err(); err != nil {
				problems = errors.Join(problems, fmt.Errorf("%s, %s queues on %s: %w", r.Broker, r.QueueType, r.Filesystem, err))
			}
			problems = errors.Join(problems, out.write(r, ""))
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", plan.Broker, err))
			break
		}
	}
	return errors.Join(problems, out.print(printableLines(report.Crashes(all))))
}
