package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
)

func benchPathsCommand() *cobra.Command {
	var (
		c              compare.PathComparison
		out            benchOutput
		brokers        benchBrokers
		names          []string
		size, peerSize int
		paths          []compare.Path
		list           strings.Builder
	)
	for _, path := range compare.Paths() {
		fmt.Fprintf(&list, "\n  %-19s %s", path.Name, path.Description)
	}
	cmd := &cobra.Command{
		Use:   "paths",
		Short: "Measure the broker's CPU per message for delays, deep queues, deduplication, large bodies and more",
		Long: `Run each path against a fresh Spoor and against the peers that have an equivalent,
with a number of messages and with ten times as many. It needs Linux, and fails if
a broker loses, duplicates, alters or reorders a message, or delivers one early.
` + list.String(),
		Example: `  spoor bench paths --peer PROGRAM --valkey PROGRAM
  spoor bench paths --path delays-random,get --messages 50000 --once`,
		Args: cobra.NoArgs,
	}
	brokers.addFlags(cmd, "quorum", "classic")
	brokers.addValkeyFlags()
	out.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&names, "path", []string{"all"}, "all, or some of the paths above")
	flags.IntVar(&size, "messages", 0, "the smaller number of messages for Spoor (default: each path's own)")
	flags.IntVar(&peerSize, "peer-messages", 0, "the smaller number of messages for the peers (default: each path's own)")
	flags.BoolVar(&c.Once, "once", false, "leave out the run with ten times as many messages")
	flags.IntVar(&c.DueRate, "due-rate", 40_000, "delays or TTLs that fall due a second on Spoor")
	flags.IntVar(&c.PeerDueRate, "peer-due-rate", 10_000, "TTLs that fall due a second on the peer")

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if min(size, peerSize) < 0 || max(size, peerSize) > compare.MaxPathSize {
			return fmt.Errorf("--messages and --peer-messages take 1 to %d", compare.MaxPathSize)
		}
		if min(c.DueRate, c.PeerDueRate) < 1 {
			return errors.New("--due-rate and --peer-due-rate take a rate above zero")
		}
		if paths, err = benchChoosePaths(names, size, peerSize); err != nil {
			return err
		}
		c.Contenders, err = brokers.contenders()
		return err
	}
	c.Progress = func(path, contender string, r compare.PathRun) {
		cmd.PrintErrf("%s, %s messages: %s, %v of CPU each\n", path, report.Count(r.Messages), contender, r.BrokerCPU.Round(100*time.Nanosecond))
	}
	c.Retry = func(path, contender string, wait time.Duration) {
		cmd.PrintErrf("%s: %s was not ready in time; starting again, with the first message due after %v\n", path, contender, wait.Round(time.Second))
	}
	cmd.RunE = out.runE(func(ctx context.Context) (failures error) {
		var done []compare.PathResult
		for _, path := range paths {
			r, err := c.Measure(ctx, path)
			if err == nil {
				done, err = append(done, r), out.write(r, "")
			} else {
				err = errors.Join(err, c.Close()) // the next path starts the peers afresh
			}
			if failures = errors.Join(failures, err); ctx.Err() != nil {
				break
			}
		}
		if done != nil {
			failures = errors.Join(failures, out.print(report.Paths(done)))
		}
		return errors.Join(failures, c.Close())
	})
	return cmd
}

// benchChoosePaths returns the named paths, with the given sizes unless those are 0.
func benchChoosePaths(names []string, size, peerSize int) ([]compare.Path, error) {
	all := compare.Paths()
	paths := all
	if !slices.Equal(names, []string{"all"}) {
		paths = nil
		for _, name := range names {
			i := slices.IndexFunc(all, func(path compare.Path) bool { return path.Name == name })
			if i < 0 {
				return nil, fmt.Errorf("there is no path %q; spoor bench paths --help lists them", name)
			}
			paths = append(paths, all[i])
		}
	}
	if paths == nil {
		return nil, errors.New("there is nothing to run; give a --path")
	}
	for i := range paths {
		if size > 0 {
			paths[i].Size = size
		}
		if peerSize > 0 && paths[i].PeerSize > 0 {
			paths[i].PeerSize = peerSize
		}
	}
	return paths, nil
}
