package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
	"github.com/spoormq/spoor/bench/report"
)

func benchClusterCommand() *cobra.Command {
	var (
		c        compare.ClusterComparison
		output   benchOutput
		brokers  benchBrokers
		workload bench.Workload
	)
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Compare a three-node cluster with a peer's on this machine, and time a failover",
		Long: `Start three Spoor nodes on loopback, and three RabbitMQ nodes if --peer is given.
The clusters run a workload in turn, and then the leader is killed or frozen. It
needs Linux. The nodes listen on every second port from --port or --peer-port.
Spoor's cluster ports are 10,000 higher. RabbitMQ's node names must match --peer-node.

` + benchWorkloadHelp,
		Example: "  spoor bench cluster --rounds 1\n  spoor bench cluster --peer PROGRAM",
		Args:    cobra.NoArgs,
	}
	brokers.addFlags(cmd)
	brokers.addPeerFlags("quorum")
	output.addFlags(cmd)
	flags := cmd.Flags()
	name := flags.String("workload", "headline", "one of "+benchWorkloadNames())
	peerNode := flags.String("peer-node", "peerPORT@localhost", "the Erlang `name` that the peer's program gives a node")
	flags.IntVar(&c.Rounds, "rounds", 3, "measured runs for each cluster")
	resolve := benchWorkloadFlags(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if c.Rounds < 1 {
			return errors.New("there is nothing to run; give 1 or more --rounds")
		}
		single, err := brokers.contenders()
		if err == nil {
			workload, err = resolve(*name)
		}
		if err != nil {
			return err
		}
		if c.Spoor = compare.SpoorCluster(single[0].Launcher); len(single) > 1 {
			c.Peer = compare.PeerCluster(single[1].Launcher, *peerNode)
		}
		return nil
	}
	c.Progress = func(contender string, round int, r bench.Result) {
		cmd.PrintErrf("round %d of %d: %s, %s/s\n", round, c.Rounds, contender, report.Count(r.Rate))
	}
	cmd.RunE = output.runE(func(ctx context.Context) error {
		result, err := c.Compare(ctx, workload)
		if err != nil {
			return err
		}
		return output.write(result, report.Cluster(result))
	})
	return cmd
}
