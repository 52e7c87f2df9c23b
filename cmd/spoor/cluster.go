package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

func clusterCommand(g *globals) *cobra.Command {
	status := &cobra.Command{
		Use: "status", Short: "Show each node's role and lag", Args: cobra.NoArgs, Example: "  spoor cluster status",
		Long: "Show each node's role, and by how many records it lags. The exit status is 1 if there is no leader.",
		RunE: func(cmd *cobra.Command, _ []string) error { return g.showCluster(cmd) },
	}
	g.addServerFlag(status)
	add := &cobra.Command{
		Use: "add ADDRESS", Short: "Let a new node join", Args: oneNode, Example: "  spoor cluster add mq4:25672",
		Long: `Let a new node join. Once it runs, with an empty data directory, it copies the log
as a learner, and becomes a voter when it has caught up.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeCluster(cmd, api.AddNode, args[0], "%s may join. spoor cluster status shows how far it has got.")
		},
	}
	remove := &cobra.Command{
		Use: "remove ADDRESS", Short: "Take a node out of the cluster", Args: oneNode, Example: "  spoor cluster remove mq3:25672",
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeCluster(cmd, api.RemoveNode, args[0], "Removed %s. If it is running, it will stop.")
		},
	}
	handOver := &cobra.Command{
		Use: "handover [ADDRESS]", Short: "Have another node lead", Args: cobra.MaximumNArgs(1), Example: "  spoor cluster handover mq2:25672",
		Long: `Have another node lead: the one named, or else the one that has most of the log.
Clients are disconnected as at a clean stop, and can connect again at once.`,
		RunE: func(cmd *cobra.Command, args []string) error { return g.handOver(cmd, strings.Join(args, "")) },
	}
	return group("cluster", "Show and change a cluster", strings.Join([]string{status.Example, add.Example, handOver.Example}, "\n"),
		status, add, remove, handOver, certifyCommand(g), detachCommand(g))
}

func oneNode(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("give exactly one node's address")
	}
	return cluster.CheckAddress(args[0])
}

func (g *globals) showCluster(cmd *cobra.Command) error {
	return attend(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		status, err := api.ClusterStatus(ctx, g.data, g.withServer(options))
		if err != nil {
			return err
		}
		if g.json {
			err = newJSONLines(out).write(status)
		} else {
			err = printTable(out, clusterRows(status))
		}
		switch {
		case err != nil || status.Leader != "":
			return err
		case status.Problem != "":
			return errors.New(status.Problem)
		}
		return fmt.Errorf("%s cannot reach a majority of its cluster, so it serves no clients", status.Node)
	})
}

func clusterRows(status *cluster.Status) [][]string {
	rows := [][]string{{"NODE", "ROLE", "VOTES", "RECORD", "LAG", "VERSION", "PROBLEM"}}
	for _, n := range status.Nodes {
		row := []string{word(n.Address), word(string(n.Role)), "no", "-", "-", "-", printable(n.Problem)}
		if n.Voter {
			row[2] = "yes"
		}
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
			row[3], row[4], row[5] = strconv.FormatUint(n.Record, 10), strconv.FormatUint(n.Lag, 10), word(n.Version)
		}
		rows = append(rows, row)
	}
	return rows
}

// clusterChanged is what a change prints for programs.
type clusterChanged struct {
	Change api.ClusterVerb `json:"change"`
	Node   string          `json:"node"`
}

func (g *globals) changeCluster(cmd *cobra.Command, verb api.ClusterVerb, address, format string) error {
	err := attend(cmd, func(ctx context.Context, options api.Options, _ *bufio.Writer) error {
		return api.ChangeCluster(ctx, g.data, options, api.ClusterChange{Verb: verb, Node: address, Operator: operatorName()})
	})
	if err != nil {
		return err
	}
	return g.report(cmd, clusterChanged{verb, address}, format, word(address))
}

// handOver returns once the new leader is known. The node that is asked may be changing its role meanwhile.
func (g *globals) handOver(cmd *cobra.Command, to string) error {
	var leader string
	err := attend(cmd, func(ctx context.Context, options api.Options, _ *bufio.Writer) error {
		before, err := api.ClusterStatus(ctx, g.data, options)
		if err == nil {
			err = api.ChangeCluster(ctx, g.data, options, api.ClusterChange{Verb: api.HandOver, Node: to})
		}
		for deadline := time.Now().Add(patience); err == nil; time.Sleep(50 * time.Millisecond) {
			now, _ := api.ClusterStatus(ctx, g.data, options)
			if now != nil && now.Leader != "" && (now.Leader == to || to == "" && now.Leader != before.Leader) {
				leader = now.Leader
				return nil
			}
			if err = ctx.Err(); time.Now().After(deadline) {
				err = errors.New("the lead has not passed as it should; see spoor cluster status")
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return g.report(cmd, clusterChanged{api.HandOver, leader}, "%s leads.", word(leader))
}

func certifyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "certify HOST...", Short: "Make the certificates with which nodes know each other",
		Long: `Write HOST.pem and HOST.key for each host that has none yet, signed by the authority
in ca.pem and ca.key, which is made first if there is none. A node needs its own
two files and ca.pem. Keep ca.key away from the nodes: it can admit anyone.`,
		Example: "  spoor cluster certify --dir certs mq1 mq2 mq3", Args: cobra.MinimumNArgs(1),
	}
	dir := cmd.Flags().String("dir", "spoor-certs", "the `directory` of the files")
	cmd.RunE = func(cmd *cobra.Command, hosts []string) error {
		made, err := cluster.Certify(*dir, hosts)
		if err != nil {
			return err
		}
		text := "There is a certificate for each of these already."
		if len(made) > 0 {
			text = "Made " + printable(strings.Join(made, ", ")) + ", each with its key."
		}
		return g.report(cmd, map[string][]string{"certificates": append([]string{}, made...)}, "%s", text)
	}
	return cmd
}

func detachCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "detach", Short: "Make a stopped node's data directory a single broker's",
		Long: `Make a stopped node's data directory a single broker's, which can grow into a new
cluster. This is for a majority that is lost for good. What only the lost nodes
had is gone, even if it was confirmed, and this node can never rejoin the others.
Run it on each node that is left, without --execute, to see which has most.`,
		Example: "  spoor cluster detach --execute", Args: cobra.NoArgs,
	}
	execute := cmd.Flags().Bool("execute", false, "do it; without this, only say how far this node's log reaches")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var d cluster.Detachment
		err := attend(cmd, func(ctx context.Context, options api.Options, _ *bufio.Writer) (err error) {
			d, err = cluster.Detach(ctx, engine.Config{DataDir: g.data, Logger: options.Logger}, *execute)
			return err
		})
		if err != nil {
			return err
		}
		next := "Of several nodes, that with the highest term, and then block, has most. Add --execute to detach this one."
		if d.Executed {
			next = "It is now a single broker's. Empty the other nodes' data directories before they join it."
		}
		return g.report(cmd, d, "The log of %s ends with block %d of term %d. %s", word(g.data), d.Block, d.Term, next)
	}
	return cmd
}
