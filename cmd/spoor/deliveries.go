package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

var outcomes = []string{"ack", "nack", "reject", "requeue", "park", "dead-letter", "drop", "abandon", "unacked"}

// deliveryFlags adds the filter flags, except for --type, since only deliver events are selected.
func deliveryFlags(cmd *cobra.Command) *replay.Filter {
	filter := queryFilterFlags(cmd)
	cmd.Flags().Lookup("type").Hidden = true
	cmd.Args = cobra.MatchAll(onlyFlags, func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("type") {
			return errors.New("--type does not apply to deliveries; spoor deliveries --outcome filters them by how they ended")
		}
		return nil
	})
	return filter
}

func deliveriesCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deliveries",
		Short: "List deliveries, with their consumer, time unacked and outcome",
		Long: `List the deliveries whose deliver event matches the filters, in the order in which
they ended, and then those that are still Unacked. A delivery whose consumer died
has the outcome requeue.

HELD is the time for which a delivery was unacked. It is the sum of BUFFERED, the
wait in the client behind earlier deliveries on the channel, and HANDLING. Those two
are estimated from the times of the client's acks, nacks and rejects.`,
		Example: `  spoor deliveries --consumer worker-2 --outcome requeue
  spoor deliveries --queue jobs --until 14:03 --outcome unacked`,
	}
	filter, l := deliveryFlags(cmd), newLister(g, cmd, "No delivery matches.", printDelivery)
	wanted := cmd.Flags().StringSlice("outcome", outcomes, "only deliveries with one of these `outcomes`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(*wanted) == 0 || slices.ContainsFunc(*wanted, func(o string) bool { return !slices.Contains(outcomes, o) }) {
			return usagef("--outcome is %s; choose among %s", quoteAll(*wanted), quoteAll(outcomes))
		}
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			return l.printInParallel(func(visit func(replay.Delivery) error) error {
				return source.Deliveries(ctx, *filter, func(d replay.Delivery) error {
					if !slices.Contains(*wanted, string(d.Outcome)) {
						return nil
					}
					return visit(d)
				})
			})
		})
	}
	return cmd
}

func printDelivery(out *bufio.Writer, d *replay.Delivery, first bool) error {
	const layout = "%-23s  %-20s  %-16s  %-16s  %7s  %8s  %8s  %8s  %s\n"
	if first {
		fmt.Fprintf(out, layout, "DELIVERED", "MESSAGE", "QUEUE", "CONSUMER", "ATTEMPT", "HELD", "BUFFERED", "HANDLING", "OUTCOME")
	}
	_, err := fmt.Fprintf(out, layout, localTime(d.Time), messageLabel(d.Message, d.MessageID), queueName(d.VHost, d.Queue), consumerName(&d.Client),
		formatCount(uint64(d.Attempts)+1), formatDuration(d.Held), formatDuration(d.Buffered), formatDuration(d.Handling), outcomeName(d.Outcome, d.Reason))
	return err
}

func outcomeName(outcome replay.Type, reason string) string {
	return printable(string(outcome)) + ifElse(reason == "", "", " ("+reasonText(reason)+")")
}
