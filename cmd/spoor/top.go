package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func topCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Rank messages by redeliveries, or by how long consumers took to handle them",
		Long: `Rank messages by their deliveries that match the filters, the worst first. A message
is counted separately in each queue. --by unacked sorts by HANDLING: the time unacked,
minus the wait in the client's buffer behind earlier deliveries.`,
		Example: `  spoor top --queue jobs
  spoor top --by unacked --since 1h`,
	}
	filter, l := deliveryFlags(cmd), newLister[replay.Rank](g, cmd, "", nil)
	by := cmd.Flags().String("by", "redeliveries", "the `measure`: redeliveries, or unacked for the time that consumers took to handle it")
	limit := cmd.Flags().Int("limit", 10, "the number of messages to list, at most 10,000")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *by != "redeliveries" && *by != "unacked" {
			return usagef("--by is %s; choose redeliveries or unacked", quote(*by))
		}
		l.none = ifElse(*by == "unacked", "No delivery matches.", "No message that matches was redelivered.")
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			ranks, err := source.Top(ctx, *filter, replay.Ranking{By: replay.Measure(*by), Limit: *limit})
			if err != nil {
				return err
			}
			headings := []string{"MESSAGE", "QUEUE", "REDELIVERIES", "UNACKED FOR", "BUFFERED", "HANDLING", "LAST CONSUMER", "LAST OUTCOME"}
			return l.printAll(ranks, headings, func(m *replay.Rank) []string {
				return []string{
					messageLabel(m.Message, m.MessageID), queueName(m.VHost, m.Queue), formatCount(m.Redeliveries), formatDuration(m.Held), formatDuration(m.Buffered), formatDuration(m.Handling),
					consumerName(&replay.Client{Consumer: m.Consumer}), outcomeName(m.Outcome, m.Reason),
				}
			})
		})
	}
	return cmd
}
