package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/retention"
)

// maxQueuedShown limits how many still queued messages the text output lists.
const maxQueuedShown = 10

func eraseCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.PlanErasure}
	var execute, all bool
	cmd := &cobra.Command{
		Use:   "erase",
		Short: "Erase messages' bodies and properties, and keep their history",
		Long: `Erase the bodies and properties of messages from every file of the data directory.
A message is selected if one of its events matches the filters, and so are the copies
that replays made of it. The logged --where expressions of past searches are erased
too, since they may quote those messages. Without --execute, only show the plan.

The messages' history stays, with message-id, correlation-id, exchange and routing
key. Your user name and --reason are logged, but not the filters.

The exit status is 1 if a selected message is still in a queue (it is not erased),
if --where could not read a body, or if a node of the cluster has not erased yet.
The other selected messages are erased in each of these cases.`,
		Example: `  spoor erase --correlation-id customer-4711
  spoor erase --where 'body?.customer == 4711' --reason 'request 88' --execute`,
		Args: onlyFlags,
	}
	filter := actionFilterFlags(cmd)
	cmd.Flags().BoolVar(&execute, "execute", false, "carry out the plan, which cannot be undone")
	cmd.Flags().BoolVar(&all, "all", false, "allow --execute with no filter, which selects every message")
	cmd.Flags().StringVar(&op.Reason, "reason", "", "a `text` that is logged permanently")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		op.Filter = *filter
		switch unfiltered := reflect.ValueOf(op.Filter).IsZero(); {
		case all && !unfiltered:
			return usagef("--all selects every message, and filters only some; leave out one or the other")
		case execute && unfiltered && !all:
			return usagef("with no filter this would erase every message; add a filter, or --all if you mean it")
		case execute:
			op.Verb = api.Erase
		}
		return g.runOperation(cmd, op, func(r api.Report, out *bufio.Writer) error {
			return cmp.Or(printResult(g, out, r.Erasure, printErasure), r.Erasure.Unfinished())
		})
	}
	return cmd
}

func printErasure(out io.Writer, e *retention.Erasure) {
	if e.TornFiles > 0 {
		fmt.Fprintf(out, "Removed, since they may contain any payload: %s\n", plural(uint64(e.TornFiles), "torn tail"))
	}
	if e.Searches > 0 {
		fmt.Fprintf(out, "%s, as they may quote what is erased: %s of past searches\n", ifElse(e.Executed, "Erased too", "To be erased too"), plural(e.Searches, "expression"))
	}
	if e.Edits > 0 {
		fmt.Fprintf(out, "%s, as they may quote what is erased: %s of past replays\n", ifElse(e.Executed, "Erased too", "To be erased too"), plural(e.Edits, "edit"))
	}
	if e.SearchesLeft > 0 {
		fmt.Fprintf(out, "Logged by an earlier release in a form that only retention removes: %s of past searches; see spoor log --type read,replay-start\n",
			plural(e.SearchesLeft, "expression"))
	}
	if e.Unread.Count > 0 {
		fmt.Fprintf(out, "Left alone, though they may match: %s\n", printable(e.Unread.String()))
	}
	if e.Selected == 0 {
		fmt.Fprintln(out, ifElse(e.Unread.Count > 0, "No other message matches.", "No message matches"+ifElse(e.Searches+e.Edits > 0, ".", ", so there is nothing to erase.")))
		return
	}
	fmt.Fprintf(out, "Selected: %s", plural(e.Selected, "message"))
	if e.Copies > 0 {
		fmt.Fprintf(out, ", and %s that replays made of them", plural(e.Copies, "more message"))
	}
	fmt.Fprintln(out)
	if e.NotKept > 0 {
		fmt.Fprintf(out, "Removed by retention already: %s\n", formatCount(e.NotKept))
	}
	if e.Queued > 0 {
		var names []string
		for _, n := range e.QueuedMessages[:min(len(e.QueuedMessages), maxQueuedShown)] {
			names = append(names, messageLabel(n, ""))
		}
		if e.Queued > maxQueuedShown {
			names = append(names, "…")
		}
		fmt.Fprintf(out, "Left alone while in a queue, a stream, a delay or a replay: %s (%s)\n", formatCount(e.Queued), strings.Join(names, " "))
	}
	switch {
	case e.Executed:
		fmt.Fprintf(out, "Erased %s. The history stays.\n", plural(e.Erased, "payload"))
	case e.Erased > 0:
		fmt.Fprintf(out, "This is only the plan. Add --execute to erase %s for good.\n", plural(e.Erased, "payload"))
	}
	if e.BackedUp > 0 {
		fmt.Fprintf(out, "A backup may contain %s of them. After erasing, run spoor backup for each destination, which erases them there.\n", formatCount(e.BackedUp))
	}
	if e.SentAway > 0 {
		fmt.Fprintf(out, "Replays have sent %s of them to another broker, where they are not erased; spoor log --type replay-start names it.\n", formatCount(e.SentAway))
	}
}
