package main

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

func discardCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.PlanDiscard}
	var execute bool
	cmd := &cobra.Command{
		Use:   "discard",
		Short: "Remove chosen messages from a queue, and keep their history",
		Long: `Remove the messages that match the filters from the queue that --queue names: those that
are Ready, wait to retry or are parked. With --exchange and no --queue, remove those that
a delayed-message exchange is holding. Without --execute, only show the plan.

Nothing is dead-lettered. Each message's trace gets your user name and --reason, and
spoor replay can bring it back for as long as history keeps it.

An unacked message is never taken from its consumer. The exit status is 1 if one matches,
if a message is delivered before its turn, or if --where could not read a body. The others
are discarded in each of these cases. After an interruption, run the command again.`,
		Example: `  spoor discard --queue orders.dead --cause expired
  spoor discard --queue orders --message-id order-17 --reason 'sent twice' --execute
  spoor discard --exchange reminders --correlation-id customer-4711 --execute`,
		Args: onlyFlags,
	}
	filter, flags := actionFilterFlags(cmd), cmd.Flags()
	describeHeldFilters(cmd)
	flags.Lookup("queue").Usage = "the `name` of the queue that has the messages"
	flags.Lookup("vhost").Usage = "its virtual `host`, by default /"
	flags.Lookup("exchange").Usage = "only messages published to the exchange with this `name`; with no --queue, those that it is delaying"
	flags.BoolVar(&execute, "execute", false, "carry out the plan")
	flags.BoolVar(&op.All, "all", false, "allow --execute with no filter, which selects every message there")
	flags.StringVar(&op.Reason, "reason", "", "a `text` that is logged with each message")
	flags.Uint64Var(&op.AsOf, "as-of", 0, "only messages that had arrived by this `record`, such as a plan's")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		op.Filter = *filter
		all := api.DiscardsAll(op.Filter)
		switch {
		case filter.Queue == "" && filter.Exchange == "":
			return usagef("name the queue with --queue, or the exchange that delays the messages with --exchange")
		case op.All && !all:
			return usagef("--all selects every message, and filters only some; leave out one or the other")
		case execute && all && !op.All:
			return usagef("with no filter this would discard every message there; add a filter, or --all if you mean it")
		case execute:
			op.Verb = api.Discard
		}
		return g.runOperation(cmd, op, func(r api.Report, out *bufio.Writer) error {
			return printResult(g, out, r.Discard, func(out io.Writer, d *api.DiscardReport) { g.printDiscard(out, d, all && !op.All) })
		})
	}
	return cmd
}

func (g *globals) printDiscard(out io.Writer, d *api.DiscardReport, needsAll bool) {
	holder := ifElse(d.Queue == "", exchangeName(d.Exchange), "queue "+quote(d.Queue))
	if d.Selected > 0 {
		printDiscardSelection(out, d, holder)
	}
	if d.Unacked > 0 {
		fmt.Fprintf(out, "Left with their consumers, since they are unacked: %s\n", formatCount(d.Unacked))
	}
	if d.Moved > 0 {
		fmt.Fprintf(out, "Delivered or gone before their turn: %s\n", formatCount(d.Moved))
	}
	if d.Unread.Count > 0 {
		fmt.Fprintf(out, "Left alone, though they may match: %s\n", printable(d.Unread.String()))
	}
	switch {
	case d.Selected == 0:
		fmt.Fprintf(out, "No %smessage in %s matches, so there is nothing to discard.\n", ifElse(d.Unacked+d.Unread.Count > 0, "other ", ""), holder)
	case !d.Executed:
		fmt.Fprintf(out, "This is only the plan. Add %s--execute to discard %s, and --as-of %d to spare later arrivals.\n",
			ifElse(needsAll, "--all ", ""), plural(d.Selected, "message"), d.AsOf)
	default:
		fmt.Fprintf(out, "Discarded %s.\n", plural(d.Discarded, "message"))
	}
	if d.Undo != nil {
		fmt.Fprintf(out, "To undo it, while history keeps the messages:\n  %s\n", g.undoCommand(d.Undo))
	}
}

func printDiscardSelection(out io.Writer, d *api.DiscardReport, holder string) {
	var states, first []string
	for i, n := range []uint64{d.Ready, d.Waiting, d.Parked, d.Delayed} {
		if n > 0 {
			states = append(states, formatCount(n)+" "+[]string{"Ready", "waiting to retry", "parked", "delayed"}[i])
		}
	}
	for _, m := range d.First {
		first = append(first, messageLabel(m.Message, m.MessageID))
	}
	if d.Selected > uint64(len(first)) {
		first = append(first, "…")
	}
	fmt.Fprintf(out, "Selected in %s: %s (%s)\n  %s\n", holder, plural(d.Selected, "message"), strings.Join(states, ", "), strings.Join(first, ", "))
}
