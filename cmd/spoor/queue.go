package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

func queueCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.Unpark}
	unpark := &cobra.Command{
		Use: "unpark NAME", Short: "Return a queue's parked messages to its consumers",
		Long: `Return a queue's parked messages to their old places. A quorum queue with no delivery
limit of its own parks a message after 21 deliveries; spoor state counts them.
Those with a damaged payload are skipped: they return when it is repaired.
The exit status is 1 then, and if the queue's length limit leaves no room for all.`,
		Example: "  spoor queue unpark jobs", Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			op.Filter.Queue = args[0]
			return g.operate(cmd, op, func(r api.Report, _ *bufio.Writer) error {
				u := r.Unparked
				all := u.Returned + u.Left + u.Damaged
				if all == 0 {
					return g.report(cmd, u, "Queue %s has no parked messages.", word(u.Queue))
				}
				return g.report(cmd, u, "Returned %s of %s to %s.%s", grouped(u.Returned), counted(all, "parked message"), word(u.Queue),
					either(u.Damaged > 0, " Skipped "+counted(u.Damaged, "damaged message")+".", ""))
			})
		},
	}
	unpark.Flags().StringVar(&op.Filter.VHost, "vhost", "/", "the queue's virtual `host`")
	return group("queue", "Act on a queue", unpark.Example, unpark)
}
