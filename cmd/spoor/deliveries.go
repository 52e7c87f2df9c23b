package main

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

var outcomes = []string{"ack", "nack", "reject", "requeue", "park", "dead-letter", "drop", "abandon", "unacked"}

// deliveryFlags are the filters, but for --type: all the events in question are deliveries.
func deliveryFlags(cmd *cobra.Command) func() (replay.Filter, error) {
	filter := questionFlags(cmd)
	cmd.Args, cmd.Flags().Lookup("type").Hidden = onlyFlags, true
	return func() (replay.Filter, error) {
		if cmd.Flags().Changed("type") {
			return replay.Filter{}, usagef("--type does not apply to deliveries; spoor deliveries --outcome chooses them by how they ended")
		}
		return filter()
	}
}

func deliveriesCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deliveries",
		Short: "List deliveries: who held what, for how long, and how it ended",
		Long: `List the deliveries whose deliver event matches the filters, each when it ends,
and last those that are still Unacked. What a consumer held when it died has the
outcome requeue. HELD is BUFFERED, the wait behind the earlier deliveries on its
channel, and HANDLING. Those two are inferred from the client's answers.`,
		Example: `  spoor deliveries --consumer worker-2 --outcome requeue
  spoor deliveries --queue jobs --until 14:03 --outcome unacked`,
	}
	filter, l := deliveryFlags(cmd), newLister(g, cmd, "No delivery matches.", printDelivery)
	wanted := cmd.Flags().StringSlice("outcome", outcomes, "only deliveries that ended in one of these `ways`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := filter()
		if err != nil {
			return err
		}
		if len(*wanted) == 0 || slices.ContainsFunc(*wanted, func(o string) bool { return !slices.Contains(outcomes, o) }) {
			return usagef("--outcome is %s; choose among %s", words(*wanted), words(outcomes))
		}
		return l.list(cmd, func(ctx context.Context, source api.Source, r *rows[replay.Delivery]) error {
			return source.Deliveries(ctx, f, func(d replay.Delivery) error {
				if !slices.Contains(*wanted, string(d.Outcome)) {
					return nil
				}
				return r.print(d)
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
	_, err := fmt.Fprintf(out, layout, localTime(d.Time), messageLabel(d.Message, d.MessageID), queueName(d.VHost, d.Queue), holderName(&d.Client),
		grouped(uint64(d.Attempts)+1), span(d.Held), span(d.Buffered), span(d.Handling), outcomeName(d.Outcome, d.Reason))
	return err
}

func outcomeName(outcome replay.Type, reason string) string {
	return printable(string(outcome)) + either(reason == "", "", " ("+why(reason)+")")
}

func topCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Rank messages by redeliveries, or by the time that consumers took over them",
		Long: `Rank messages by the deliveries that match the filters, the worst first. A
message counts apart in each queue. --by unacked goes by HANDLING, which is the
time unacked less the wait in a client's buffer behind earlier deliveries.`,
		Example: `  spoor top --queue jobs
  spoor top --by unacked --since 1h`,
	}
	filter, l := deliveryFlags(cmd), newLister[replay.Rank](g, cmd, "", nil)
	by := cmd.Flags().String("by", "redeliveries", "the `measure`: redeliveries, or unacked for the time that consumers took to handle it")
	limit := cmd.Flags().Int("limit", 10, "how many to list, at most 10,000")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := filter()
		if err != nil {
			return err
		}
		if *by != "redeliveries" && *by != "unacked" {
			return usagef("--by is %s; choose redeliveries or unacked", word(*by))
		}
		l.none = either(*by == "unacked", "No delivery matches.", "No message that matches was redelivered.")
		return l.list(cmd, func(ctx context.Context, source api.Source, r *rows[replay.Rank]) error {
			ranks, err := source.Top(ctx, f, replay.Ranking{By: replay.Measure(*by), Limit: *limit})
			if err != nil {
				return err
			}
			headings := []string{"MESSAGE", "QUEUE", "REDELIVERIES", "UNACKED FOR", "BUFFERED", "HANDLING", "LAST CONSUMER", "LAST OUTCOME"}
			return r.printAll(ranks, headings, func(m *replay.Rank) []string {
				return []string{
					messageLabel(m.Message, m.MessageID), queueName(m.VHost, m.Queue), grouped(m.Redeliveries), span(m.Held), span(m.Buffered), span(m.Handling),
					holderName(&replay.Client{Consumer: m.Consumer}), outcomeName(m.Outcome, m.Reason),
				}
			})
		})
	}
	return cmd
}

func consumersCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consumers",
		Short: "Sum up what each consumer, present or past, did with its deliveries",
		Long: `Sum up the deliveries that match the filters, by consumer. REFUSED ones were
nacked or rejected. LOST ones ended with no answer, as when a consumer dies.`,
		Example: "  spoor consumers --queue jobs --since 1h",
	}
	filter, l := deliveryFlags(cmd), newLister[replay.Consumer](g, cmd, "No delivery matches.", nil)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := filter()
		if err != nil {
			return err
		}
		return l.list(cmd, func(ctx context.Context, source api.Source, r *rows[replay.Consumer]) error {
			consumers, err := source.Consumers(ctx, f)
			if err != nil {
				return err
			}
			headings := []string{"CONSUMER", "QUEUE", "DELIVERIES", "ACKED", "REFUSED", "LOST", "UNACKED", "LONGEST HELD", "LONGEST HANDLING", "CONNECTION", "CLIENT"}
			return r.printAll(consumers, headings, func(c *replay.Consumer) []string {
				return []string{
					holderName(&c.Client), queueName(c.VHost, c.Queue), grouped(c.Deliveries), grouped(c.Acked), grouped(c.Refused), grouped(c.Lost),
					grouped(c.Unacked), span(c.Longest), span(c.LongestHandling), strconv.FormatUint(c.Connection, 10), clientName(&c.Client),
				}
			})
		})
	}
	return cmd
}
