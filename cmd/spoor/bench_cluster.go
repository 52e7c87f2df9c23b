package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/bench"
	"github.com/spoormq/spoor/internal/cluster"
)

// benchClusterPorts is how far a node's port for the others is from its port for AMQP.
const benchClusterPorts = 10000

func benchClusterCommand() *cobra.Command {
	var (
		c        bench.ClusterComparison
		output   benchOutput
		brokers  benchBrokers
		workload bench.Workload
	)
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Compare three nodes with three of a peer on this machine, and time a failover",
		Long: `Start three nodes on loopback, and three of RabbitMQ if a peer is given. They take
turns at a workload, and then the leader is killed or frozen. It needs Linux.
The nodes use --port or --peer-port, and every second port after it. Spoor's
reach each other 10,000 ports higher. RabbitMQ's must be named as --peer-node says.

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
		if c.Spoor = benchSpoorCluster(single[0].Launcher); len(single) > 1 {
			c.Peer = bench.PeerCluster(single[1].Launcher, *peerNode)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := interruptible(cmd)
		defer stop()
		c.Progress = func(contender string, round int, r bench.Result) {
			cmd.PrintErrf("round %d of %d: %s, %s/s\n", round, c.Rounds, contender, benchCount(r.Rate))
		}
		return output.during(cmd, func() error {
			result, err := c.Compare(ctx, workload)
			if err != nil {
				return err
			}
			return errors.Join(output.json.write(result), benchPrintCluster(output.text, &result))
		})
	}
	return cmd
}

func benchSpoorCluster(single *bench.Launcher) *bench.ClusterLauncher {
	const host = "127.0.0.1"
	address := func(port int) string { return host + ":" + strconv.Itoa(port+benchClusterPorts) }
	return &bench.ClusterLauncher{
		Dir: single.Dir,
		Nodes: func(dir string) (nodes []*bench.Launcher, err error) {
			var peers []string
			nodes = single.Nodes(func(command []string, port int) []string {
				return append(command, "--cluster", address(port), "--cluster-peers", strings.Join(peers, ","),
					"--cluster-ca", filepath.Join(dir, "ca.pem"), "--cluster-cert", filepath.Join(dir, host+".pem"), "--cluster-key", filepath.Join(dir, host+".key"))
			})
			for _, node := range nodes {
				peers = append(peers, address(node.Port))
			}
			_, err = cluster.Certify(dir, []string{host})
			return nodes, err
		},
		Formed: func(ctx context.Context, data string) error {
			status, err := api.ClusterStatus(ctx, data, api.Options{})
			if err == nil && (status.Leader != status.Node || slices.ContainsFunc(status.Nodes, func(n cluster.NodeStatus) bool { return !n.Voter })) {
				err = errors.New("the first node does not lead three voters")
			}
			return err
		},
	}
}

func benchPrintCluster(out io.Writer, r *bench.ClusterResult) error {
	if err := benchPrintStandings(out, r.Workload, r.Standings); err != nil {
		return err
	}
	contenders := []bench.Contender{{Name: r.Standings[0].Contender}}
	rate := benchGoal{Case: "deliveries/s", Figures: []string{benchCount(r.Standings[0].Rate)}}
	failover := func(name string, times []time.Duration) benchGoal {
		g := benchGoal{Case: name, Figures: []string{benchTime(slices.Min(times)) + " to " + benchTime(slices.Max(times))}}
		return g.judge("within 3 s", slices.Max(times) <= 3*time.Second)
	}
	killed, peerRate := failover("leader killed, to the next confirm", r.Killed), 0.0
	if peer := r.Standings[len(r.Standings)-1]; peer.Contender == benchPeer {
		contenders, peerRate = append(contenders, bench.Contender{Name: benchPeer}), peer.Rate
		rate.Figures, killed.Figures = append(rate.Figures, benchCount(peerRate)), append(killed.Figures, benchTime(r.PeerKilled))
	}
	if r.Workload.Name == "headline" && bench.IsStandard(r.Workload) {
		rate = rate.atLeast("3×", 3, r.Standings[0].Rate, peerRate)
	}
	return benchPrintGoals(out, "Three nodes", contenders, []benchGoal{rate, killed, failover("leader frozen, to the next confirm", r.Silenced)})
}
