package main

import (
	"bufio"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

func queueCommand(g *globals) *cobra.Command {
	return commandGroup("queue", "List, declare, purge, delete and pause queues", "  spoor queue list\n  spoor queue purge jobs",
		append(pauseCommands(g), queueListCommand(g), queueDeclareCommand(g), queuePurgeCommand(g), queueDeleteCommand(g), queueUnparkCommand(g))...)
}

func queueSubject(vhost, name string) subject { return namedSubject("queue", "queues", vhost, name) }

type queueItem struct {
	VHost, Name, Type, Policy  string
	Durable, Exclusive, Paused bool
	AutoDelete                 bool   `json:"auto_delete"`
	Ready                      uint64 `json:"messages_ready"`
	Unacked                    uint64 `json:"messages_unacknowledged"`
	Waiting                    uint64 `json:"messages_delayed"`
	Parked                     uint64 `json:"messages_parked"`
	Consumers                  uint64
}

func queueListCommand(g *globals) *cobra.Command {
	return managementList[queueItem]{
		path: listPath("queues"), none: "There are no queues.",
		headings: []string{"VHOST", "QUEUE", "TYPE", "READY", "UNACKED", "WAITING", "PARKED", "CONSUMERS", "POLICY", "FLAGS"},
		cells: func(q *queueItem) []string {
			return []string{
				q.VHost, q.Name, q.Type, formatCount(q.Ready), formatCount(q.Unacked), formatCount(q.Waiting), formatCount(q.Parked), formatCount(q.Consumers),
				q.Policy, setFlags([]string{"paused", "durable", "auto-delete", "exclusive"}, q.Paused, q.Durable, q.AutoDelete, q.Exclusive),
			}
		},
	}.command(g, &cobra.Command{Use: "list", Short: "List the queues, with their messages and consumers", Example: "  spoor queue list --filter orders"})
}

func queueDeclareCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "declare NAME", Short: "Declare a queue, unless it exists with the same settings",
		Example: "  spoor queue declare orders --type quorum --arg x-dead-letter-exchange=dead", Args: nonEmptyName,
	}
	vhost, arguments := vhostFlag(cmd), addPairsFlag(cmd, "arg", "an argument")
	kind := cmd.Flags().String("type", "", "the queue's `type`: classic, quorum or stream; by default the virtual host's")
	durable := cmd.Flags().Bool("durable", true, "keep the queue when the broker restarts")
	autoDelete := cmd.Flags().Bool("auto-delete", false, "delete the queue when its last consumer ends")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := rejectEmpty(cmd, "type"); err != nil {
			return err
		}
		if *kind != "" && arguments.Set("x-queue-type="+*kind) != nil {
			return usagef("--type is the argument x-queue-type; give only one of them")
		}
		if err := g.checkDurable(*durable); err != nil {
			return err
		}
		return g.manage(cmd, func(m *manager) error {
			return m.declare(queueSubject(*vhost, args[0]), map[string]any{"durable": *durable, "auto_delete": *autoDelete, "arguments": arguments})
		})
	}
	return cmd
}

// checkDurable refuses to declare what no client could ever use.
func (g *globals) checkDurable(durable bool) error {
	if !durable && g.server == "" && api.IsStopped(g.data) {
		return usagef("--durable=false needs a running broker, since a start deletes whatever is not durable")
	}
	return nil
}

func queueDeleteCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a queue with its messages and bindings",
		Long: `Delete a queue with its messages and bindings, and cancel its consumers. The messages
stay in history. Without --execute, only show how much that is.`,
		Example: "  spoor queue delete jobs\n  spoor queue delete jobs --if-empty --execute", Args: nonEmptyName,
	}
	vhost, execute := vhostFlag(cmd), executeFlag(cmd)
	ifEmpty := cmd.Flags().Bool("if-empty", false, "with --execute, fail if the queue has messages that are not unacked")
	ifUnused := cmd.Flags().Bool("if-unused", false, "with --execute, fail if the queue has consumers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		guards := url.Values{"if-empty": {strconv.FormatBool(*ifEmpty)}, "if-unused": {strconv.FormatBool(*ifUnused)}}
		return g.manage(cmd, func(m *manager) error {
			return m.remove(removal{
				queueSubject(*vhost, args[0]), "delete", "Deleted", "they can still be acked, and are dropped if they are returned", api.ManagementRequest{Query: guards},
			}, *execute)
		})
	}
	return cmd
}

func queueUnparkCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.Unpark}
	unpark := &cobra.Command{
		Use: "unpark NAME", Short: "Return a queue's parked messages to its consumers",
		Long: `Return a queue's parked messages to their old positions. A quorum queue with no
delivery limit parks a message after 21 deliveries; spoor state counts them.

Messages with a damaged payload are skipped, and return once it is repaired. The exit
status is 1 if any are skipped, or if the queue's length limit leaves no room for all.`,
		Example: "  spoor queue unpark jobs", Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			op.Filter.Queue = args[0]
			return g.runOperation(cmd, op, func(r api.Report, _ *bufio.Writer) error {
				u := r.Unparked
				all := u.Returned + u.Left + u.Damaged
				if all == 0 {
					return g.report(cmd, u, "Queue %s has no parked messages.", quote(u.Queue))
				}
				return g.report(cmd, u, "Returned %s of %s to %s.%s", formatCount(u.Returned), plural(all, "parked message"), quote(u.Queue),
					ifElse(u.Damaged > 0, " Skipped "+plural(u.Damaged, "damaged message")+".", ""))
			})
		},
	}
	unpark.Flags().StringVar(&op.Filter.VHost, "vhost", "/", "the queue's virtual `host`")
	return unpark
}
