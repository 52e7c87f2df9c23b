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
	return commandGroup("queue", "Manage a queue's parked messages", unpark.Example, append(pauseCommands(g), unpark)...)
}
