package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

func clusterCommand(g *globals) *cobra.Command {
	status := &cobra.Command{
		Use: "status", Short: "Show each node's role and lag", Args: cobra.NoArgs, Example: "  spoor cluster status",
		Long: "Show each node's role, and how many records it is behind. The exit status is 1 if there is no leader.",
		RunE: func(cmd *cobra.Command, _ []string) error { return g.showCluster(cmd) },
	}
	g.addServerFlag(status)
	add := &cobra.Command{
		Use: "add ADDRESS", Short: "Allow a new node to join the cluster", Args: oneNode, Example: "  spoor cluster add mq4:25672",
		Long: `Allow a new node to join the cluster. Then start it with an empty data directory.
It copies the log as a learner, and becomes a voter when it has caught up.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeCluster(cmd, api.AddNode, args[0], "%s may join. spoor cluster status shows its progress.")
		},
	}
	remove := &cobra.Command{
		Use: "remove ADDRESS", Short: "Remove a node from the cluster", Args: oneNode, Example: "  spoor cluster remove mq3:25672",
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeCluster(cmd, api.RemoveNode, args[0], "Removed %s. If it is running, it will stop.")
		},
	}
	handOver := &cobra.Command{
		Use: "handover [ADDRESS]", Short: "Transfer leadership to another node", Args: cobra.MaximumNArgs(1), Example: "  spoor cluster handover mq2:25672",
		Long: `Transfer leadership to the node at ADDRESS, or else to the most up-to-date one.
Clients are disconnected as in a clean shutdown, and can reconnect at once.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeCluster(cmd, api.HandOver, strings.Join(args, ""), "%s is the leader.")
		},
	}
	return commandGroup("cluster", "Show and manage the cluster", strings.Join([]string{status.Example, add.Example, handOver.Example}, "\n"),
		status, add, remove, handOver, certifyCommand(g), detachCommand(g))
}

var oneNode = cobra.MatchAll(exactArgs(1, "exactly one node's address"), func(_ *cobra.Command, args []string) error {
	return cluster.CheckAddress(args[0])
})

func (g *globals) showCluster(cmd *cobra.Command) error {
	return g.withOutput(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		status, err := api.ClusterStatus(ctx, g.data, options)
		if err != nil {
			return err
		}
		err = printResult(g, out, status, printCluster)
		switch {
		case err != nil || status.Leader != "":
			return err
		case status.Problem != "":
			return errors.New(status.Problem)
		}
		return fmt.Errorf("%s cannot reach a majority of its cluster, so it serves no clients", status.Node)
	})
}

func printCluster(out io.Writer, status *cluster.Status) {
	rows := [][]string{{"NODE", "ROLE", "VOTES", "RECORD", "LAG", "VERSION", "PROBLEM"}}
	for _, n := range status.Nodes {
		row := []string{quote(n.Address), quote(string(n.Role)), ifElse(n.Voter, "yes", "no"), "-", "-", "-", printable(n.Problem)}
		if n.Vitals != nil && n.Problem == "" {
			row[6] = printable(n.Vitals.Alarm)
		}
		if n.NewestFormat != 0 && n.NewestFormat < record.NewestFormat && row[6] == "" {
			row[6] = "its older version keeps the log at format " + strconv.Itoa(int(n.NewestFormat))
		}
		if n.ClockProblem != "" {
			row[6] = strings.TrimSuffix(printable(n.ClockProblem)+"; "+row[6], "; ")
		}
		if n.Role != cluster.Unreachable {
			row[3], row[4], row[5] = strconv.FormatUint(n.Record, 10), strconv.FormatUint(n.Lag, 10), quote(n.Version)
		}
		rows = append(rows, row)
	}
	printTable(out, rows)
}

func (g *globals) changeCluster(cmd *cobra.Command, verb api.ClusterVerb, address, format string) error {
	return g.withOutput(cmd, func(ctx context.Context, options api.Options, _ *bufio.Writer) (err error) {
		if verb == api.HandOver {
			address, err = api.TransferLeadership(ctx, g.data, options, address)
		} else {
			err = api.ChangeCluster(ctx, g.data, options, api.ClusterChange{Verb: verb, Node: address, Operator: options.Operator})
		}
		if err != nil {
			return err
		}
		return g.report(cmd, map[string]any{"change": verb, "node": address}, format, quote(address))
	})
}

func certifyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "certify HOST...", Short: "Create the TLS certificates that nodes authenticate each other with",
		Long: `Write HOST.pem and HOST.key for each host that has none yet, signed by the CA in
ca.pem and ca.key. The CA is created if it does not exist. A node needs its own two
files and ca.pem. Keep ca.key off the nodes: whoever has it can pose as any node.`,
		Example: "  spoor cluster certify --dir certs mq1 mq2 mq3", Args: cobra.MinimumNArgs(1),
	}
	dir := cmd.Flags().String("dir", "spoor-certs", "the `directory` for the certificates and keys")
	cmd.RunE = func(cmd *cobra.Command, hosts []string) error {
		made, err := cluster.Certify(*dir, hosts)
		if err != nil {
			return err
		}
		text := "Each of these hosts already has a certificate."
		if len(made) > 0 {
			text = "Created " + printable(strings.Join(made, ", ")) + ", each with its key."
		}
		return g.report(cmd, map[string][]string{"certificates": append([]string{}, made...)}, "%s", text)
	}
	return cmd
}

func detachCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "detach", Short: "Turn a stopped node into a standalone broker",
		Long: `Turn a stopped node into a standalone broker, from which you can build a new
cluster. Use this when a majority of the nodes is lost for good. Messages that only
the lost nodes had are gone, even if confirmed, and this node can never rejoin the
old cluster. First run it without --execute on each remaining node, to see which
has the longest log.`,
		Example: "  spoor cluster detach --execute", Args: cobra.NoArgs,
	}
	execute := cmd.Flags().Bool("execute", false, "detach the node; without this, only show where its log ends")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return g.withOutput(cmd, func(ctx context.Context, options api.Options, _ *bufio.Writer) error {
			d, err := cluster.Detach(ctx, engine.Config{DataDir: g.data, Logger: options.Logger}, *execute)
			if err != nil {
				return err
			}
			next := "The best node to detach has the highest term, and then the highest block. Add --execute to detach this one."
			if d.Executed {
				next = "This node is now a standalone broker. Empty the other nodes' data directories before they join it."
			}
			return g.report(cmd, d, "The log of %s ends with block %d of term %d. %s", quote(g.data), d.Block, d.Term, next)
		})
	}
	return cmd
}
