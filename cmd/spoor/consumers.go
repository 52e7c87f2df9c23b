package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func consumersCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consumers",
		Short: "Summarize the deliveries of each current or past consumer",
		Long: `Summarize the deliveries that match the filters, by consumer. REFUSED counts nacks
and rejects. LOST counts deliveries that ended with no ack, nack or reject, as when
a consumer dies.`,
		Example: "  spoor consumers --queue jobs --since 1h",
	}
	filter, l := deliveryFlags(cmd), newLister[replay.Consumer](g, cmd, "No delivery matches.", nil)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			consumers, err := source.Consumers(ctx, *filter)
			if err != nil {
				return err
			}
			headings := []string{"CONSUMER", "QUEUE", "DELIVERIES", "ACKED", "REFUSED", "LOST", "UNACKED", "LONGEST HELD", "LONGEST HANDLING", "CONNECTION", "CLIENT"}
			return l.printAll(consumers, headings, func(c *replay.Consumer) []string {
				return []string{
					consumerName(&c.Client), queueName(c.VHost, c.Queue), formatCount(c.Deliveries), formatCount(c.Acked), formatCount(c.Refused), formatCount(c.Lost),
					formatCount(c.Unacked), formatDuration(c.Longest), formatDuration(c.LongestHandling), strconv.FormatUint(c.Connection, 10), clientName(&c.Client),
				}
			})
		})
	}
	return cmd
}
