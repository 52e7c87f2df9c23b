package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
)

func benchScaleCommand() *cobra.Command {
	var (
		s       compare.Scale
		out     benchOutput
		brokers benchBrokers
	)
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Measure memory and times when idle, with a deep queue, and with many queues and connections",
		Long: `Start a fresh broker, queue persistent messages of 1 KiB, kill the broker with
SIGKILL, start it again, and consume and check them all. Spoor then rebuilds its
index. Last, routing is measured on a Spoor with many queues, idle connections and
topic bindings (the crowd). It needs Linux, and up to 1 KiB of disk per message.`,
		Example: `  spoor bench scale --peer PROGRAM
  spoor bench scale --messages 200000 --crowd 0`,
		Args: cobra.NoArgs,
	}
	brokers.addFlags(cmd, "quorum", "classic")
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.IntVar(&s.Messages, "messages", compare.MaxBacklog, "Spoor's backlog")
	flags.IntVar(&s.PeerMessages, "peer-messages", 500_000, "the peer's backlog")
	flags.IntVar(&s.Crowd, "crowd", 10_000, "queues and idle connections, with ten bindings a queue; 0 leaves them out")
	// The default is long enough to include the garbage collector's work on a crowd.
	flags.DurationVar(&s.Duration, "duration", 2*time.Second, "the length of each run that measures routing")

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if min(s.Messages, s.PeerMessages) < 1 || max(s.Messages, s.PeerMessages) > compare.MaxBacklog {
			return fmt.Errorf("--messages and --peer-messages take depths from 1 to %d", compare.MaxBacklog)
		}
		if s.Crowd < 0 || s.Crowd > compare.MaxCrowd || s.Duration <= 0 {
			return fmt.Errorf("--crowd takes 0 to %d, and --duration a time above zero", compare.MaxCrowd)
		}
		s.Contenders, err = brokers.contenders()
		return err
	}
	s.Progress = func(contender, measurement string, size int) {
		cmd.PrintErrf("%s: a %s of %s\n", contender, measurement, report.Count(size))
	}
	cmd.RunE = out.runE(func(ctx context.Context) error {
		result, err := s.Run(ctx)
		if result == nil {
			return err
		}
		return errors.Join(err, out.write(result, report.Scale(result)))
	})
	return cmd
}
