package main

import (
	"bufio"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/retention"
)

// queuedShown is how many of the messages that cannot be erased are named for people.
const queuedShown = 10

func eraseCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.PlanErasure}
	var execute, all bool
	cmd := &cobra.Command{
		Use:   "erase",
		Short: "Destroy messages' bodies and properties, and keep their history",
		Long: `Destroy the bodies and properties of the messages that have an event which
matches the filters, and of the copies that replays made of them, in every file
of the data directory. The logged --where expressions of past searches go too,
since they may quote those messages. Without --execute, only show the plan.

Their history stays, with message-id, correlation-id, exchange and routing key.
A message that is still in a queue is left alone, and the exit status is then 1.
So it is if --where could not read a body, and in a cluster until every node has
erased. What matched is erased all the same.
The log gets your user name and --reason, but not the filters.`,
		Example: `  spoor erase --correlation-id customer-4711
  spoor erase --where 'body?.customer == 4711' --reason 'request 88' --execute`,
		Args: onlyFlags,
	}
	filter := filterFlags(cmd)
	cmd.Flags().BoolVar(&execute, "execute", false, "carry out the plan, which cannot be undone")
	cmd.Flags().BoolVar(&all, "all", false, "allow --execute with no filter, which selects every message")
	cmd.Flags().StringVar(&op.Reason, "reason", "", "a `text` that stays in the log for good")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if op.Filter, err = filter(); err != nil {
			return err
		}
		switch unfiltered := reflect.ValueOf(op.Filter).IsZero(); {
		case all && !unfiltered:
			return usagef("--all selects every message, and filters only some; leave out one or the other")
		case execute && unfiltered && !all:
			return usagef("with no filter this would erase every message; add a filter, or --all if you mean it")
		case execute:
			op.Verb = api.Erase
		}
		return g.operate(cmd, op, func(r api.Report, out *bufio.Writer) error {
			if !g.json {
				printErasure(out, r.Erasure)
			} else if err := newJSONLines(out).write(r.Erasure); err != nil {
				return err
			}
			return r.Erasure.Unfinished()
		})
	}
	return cmd
}

func printErasure(out io.Writer, e *retention.Erasure) {
	if e.TornFiles > 0 {
		fmt.Fprintf(out, "Removed, as a crash may have left any payload there: %s\n", counted(uint64(e.TornFiles), "torn tail"))
	}
	if e.Searches > 0 {
		fmt.Fprintf(out, "%s, as they may quote what is erased: %s of past searches\n", either(e.Executed, "Erased too", "To be erased too"), counted(e.Searches, "expression"))
	}
	if e.SearchesLeft > 0 {
		fmt.Fprintf(out, "Logged by an earlier release where only retention removes them: %s of past searches; see spoor log --type read,replay-start\n",
			counted(e.SearchesLeft, "expression"))
	}
	if e.Unread.Count > 0 {
		fmt.Fprintf(out, "Left alone, though they may match: %s\n", printable(e.Unread.String()))
	}
	if e.Selected == 0 {
		fmt.Fprintln(out, either(e.Unread.Count > 0, "No other message matches.", "No message matches"+either(e.Searches > 0, ".", ", so there is nothing to erase.")))
		return
	}
	fmt.Fprintf(out, "Selected: %s", counted(e.Selected, "message"))
	if e.Copies > 0 {
		fmt.Fprintf(out, ", and %s that replays made of them", counted(e.Copies, "more message"))
	}
	fmt.Fprintln(out)
	if e.NotKept > 0 {
		fmt.Fprintf(out, "Removed by retention already: %s\n", grouped(e.NotKept))
	}
	if e.Queued > 0 {
		var names []string
		for _, n := range e.QueuedMessages[:min(len(e.QueuedMessages), queuedShown)] {
			names = append(names, messageLabel(n, ""))
		}
		if e.Queued > queuedShown {
			names = append(names, "…")
		}
		fmt.Fprintf(out, "Left alone while in a queue, a stream, a delay or a replay: %s (%s)\n", grouped(e.Queued), strings.Join(names, " "))
	}
	switch {
	case e.Executed:
		fmt.Fprintf(out, "Erased %s. The history stays.\n", counted(e.Erased, "payload"))
	case e.Erased > 0:
		fmt.Fprintf(out, "This is only the plan. Add --execute to erase %s for good.\n", counted(e.Erased, "payload"))
	}
	if e.BackedUp > 0 {
		fmt.Fprintf(out, "A backup may hold %s of them. After erasing, run spoor backup to each destination, which erases them there.\n", grouped(e.BackedUp))
	}
	if e.SentAway > 0 {
		fmt.Fprintf(out, "Replays have sent %s of them to another broker, which this does not reach; spoor log --type replay-start names it.\n", grouped(e.SentAway))
	}
}
