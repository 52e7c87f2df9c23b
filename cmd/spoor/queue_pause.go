package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

func pauseCommands(g *globals) []*cobra.Command {
	pauseOp, resumeOp := api.Operation{Verb: api.Pause}, api.Operation{Verb: api.Resume}
	pause := &cobra.Command{
		Use: "pause NAME", Short: "Stop a queue's deliveries until it is resumed",
		Long: `Stop a queue's deliveries until spoor queue resume, also across restarts and failovers.
Its consumers stay connected, and may settle what they already have. basic.get finds
it empty. Publishes, TTLs and length limits go on, so messages may still expire or
be dropped.`,
		Example: "  spoor queue pause orders --reason 'the database is down'",
	}
	pause.Flags().StringVar(&pauseOp.Reason, "reason", "", "a `text` that is logged")
	resume := &cobra.Command{Use: "resume NAME", Short: "Let a paused queue deliver again", Example: "  spoor queue resume orders"}
	return []*cobra.Command{g.asPauseCommand(pause, &pauseOp), g.asPauseCommand(resume, &resumeOp)}
}

// asPauseCommand makes cmd run op on the queue that its argument names.
func (g *globals) asPauseCommand(cmd *cobra.Command, op *api.Operation) *cobra.Command {
	cmd.Flags().StringVar(&op.Filter.VHost, "vhost", "/", "the queue's virtual `host`")
	cmd.Args = oneName
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		op.Filter.Queue = args[0]
		return g.runOperation(cmd, *op, func(r api.Report, _ *bufio.Writer) error {
			s := r.Pause
			outcome := ifElse(s.Paused, "Queue %s was paused already.", "Queue %s is not paused.")
			if s.Changed {
				outcome = ifElse(s.Paused, "Paused queue %s.", "Resumed queue %s.")
			}
			return g.report(cmd, s, outcome+" It has %s Ready, %s unacked and %s.", quote(s.Queue),
				plural(s.Ready, "message"), formatCount(s.Unacked), plural(uint64(s.Consumers), "consumer"))
		})
	}
	return cmd
}
