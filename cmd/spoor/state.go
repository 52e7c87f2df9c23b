package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func stateCommand(g *globals) *cobra.Command {
	var scope replay.Scope
	var messages bool
	cmd := &cobra.Command{
		Use:   "state",
		Short: "Show the queues' contents, now or at any past moment",
		Long: `Show each queue's Ready and Unacked messages: now if the broker is running, or else
when it stopped or crashed. --at goes back to a record number (42), a time (14:03,
2026-12-25 14:03) or an age (15m). The command changes nothing.

If there are any, it also counts messages that are WAITING for a retry, about to be
dead-lettered (DYING), or PARKED. With --queue, it lists the consumers that have
Unacked messages.`,
		Example: `  spoor state
  spoor state --at 14:03 --queue jobs --messages
  spoor state --queue jobs --messages --consumer worker-3`,
		Args: onlyFlags,
	}
	filter := queryFilterFlags(cmd)
	describeHeldFilters(cmd)
	cmd.Flags().Lookup("consumer").Usage = "only the Unacked messages of consumers with this `tag`"
	queues := newLister[replay.Queue](g, cmd, "", nil)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := rejectEmpty(cmd, "state", "after"); err != nil {
			return err
		}
		scope.VHost, scope.Queue, scope.Consumer, filter.Consumer = filter.VHost, filter.Queue, filter.Consumer, ""
		narrowed := scope != replay.Scope{VHost: scope.VHost, Queue: scope.Queue, At: scope.At} ||
			!reflect.DeepEqual(*filter, replay.Filter{VHost: scope.VHost, Queue: scope.Queue})
		if narrowed && !messages {
			return usagef("the flags other than --at, --vhost and --queue choose among a queue's messages; add --messages")
		}
		if !messages {
			return queues.list(cmd, func(ctx context.Context, source api.Source) error {
				state, err := source.State(ctx, scope)
				switch {
				case err != nil:
					return err
				case queues.csv:
					return queues.printAll(state.Queues, nil, nil)
				}
				return printResult(g, queues.out, state, printState)
			})
		}
		if scope.Queue == "" {
			return usagef("--messages lists one queue; name it with --queue")
		}
		l := &lister[replay.Message]{g: g, csv: queues.csv, printText: printMessage}
		none := ifElse(narrowed, "No message matches.", ifElse(scope.At.IsZero(), "The queue is empty.", "The queue was empty."))
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			return listMessages(ctx, source, api.MessagesQuery{Scope: scope, Filter: *filter}, l, none)
		})
	}
	flags := cmd.Flags()
	flags.Var(whenFlag{&scope.At, replay.ParseWhen}, "at", "the state after this record, or at this time or age")
	flags.BoolVar(&messages, "messages", false, "list the queue's messages: Unacked, then Ready in delivery order")
	flags.StringVar(&scope.State, "state", "", "only messages in this `state`: unacked, ready, waiting, dying or parked")
	flags.Uint64Var(&scope.Connection, "connection", 0, "only the Unacked messages of the connection with this `number`")
	flags.Uint64Var(&scope.Limit, "limit", 0, "list at most this `number` of messages, each with a cursor")
	flags.StringVar(&scope.After, "after", "", "continue after the message with this `cursor`")
	return cmd
}

func printCrashNotice(out io.Writer, s *replay.State) {
	if s.Crashed {
		fmt.Fprintln(out, "The broker crashed. This is the state at the crash, before any recovery.")
	}
	if s.TornBytes > 0 {
		fmt.Fprintf(out, "The log has a torn tail of %s, which the next start cuts off and keeps aside.\n", plural(uint64(s.TornBytes), "byte"))
	}
	if s.Crashed || s.TornBytes > 0 {
		fmt.Fprintln(out)
	}
}

func printState(out io.Writer, s *replay.State) {
	printCrashNotice(out, s)
	if s.Record > 0 {
		fmt.Fprintf(out, "Record %d at %s, digest %s\n\n", s.Record, localTime(s.Time), printable(s.Digest))
	}
	printTable(out, queueRows(s.Queues))
	if len(s.UnackedBy) > 0 {
		rows := [][]string{{}, {"CONSUMER", "CLIENT", "CONNECTION", "CHANNEL", "UNACKED", "OLDEST SINCE"}}
		for _, h := range s.UnackedBy {
			rows = append(rows, []string{
				consumerName(&replay.Client{Consumer: h.Consumer}), quote(cmp.Or(h.ConnectionName, h.Address)), fmt.Sprint(h.Connection), fmt.Sprint(h.Channel),
				formatCount(h.Unacked), localTime(h.Oldest),
			})
		}
		printTable(out, rows)
	}
	if len(s.Delays) == 0 {
		return
	}
	rows := [][]string{{}, {"VHOST", "EXCHANGE", "DELAYED"}}
	for _, x := range s.Delays {
		rows = append(rows, []string{quote(x.VHost), quote(x.Exchange), countWithDamaged(x.Messages+x.Damaged, x.Damaged)})
	}
	printTable(out, rows)
}

func queueRows(queues []replay.Queue) [][]string {
	if len(queues) == 0 {
		return [][]string{{"There are no queues."}}
	}
	rows := [][]string{{"VHOST", "QUEUE", "READY", "UNACKED", "WAITING", "DYING", "PARKED", "CONSUMERS", "READY SIZE"}}
	pending, parked := false, false
	for _, q := range queues {
		name := quote(q.Name) + ifElse(q.Deleted, " (deleted)", "") + ifElse(q.Paused, " (paused)", "")
		pending, parked = pending || q.Waiting+q.Dying > 0, parked || q.Parked > 0
		rows = append(rows, []string{
			quote(q.VHost), name, formatCount(q.Ready), formatCount(q.Unacked), formatCount(q.Waiting), formatCount(q.Dying), countWithDamaged(q.Parked, q.Damaged),
			formatCount(uint64(q.Consumers)), humanize.IBytes(q.ReadyBytes),
		})
	}
	for i := range rows {
		if !parked {
			rows[i] = slices.Delete(rows[i], 6, 7)
		}
		if !pending {
			rows[i] = slices.Delete(rows[i], 4, 6)
		}
	}
	return rows
}

// countWithDamaged formats a count, and adds how many of them are damaged.
func countWithDamaged(all, damaged uint64) string {
	return formatCount(all) + ifElse(damaged > 0, " ("+formatCount(damaged)+" damaged)", "")
}

func listMessages(ctx context.Context, source api.Source, q api.MessagesQuery, l *lister[replay.Message], none string) error {
	if scope := q.Scope; l.isText() && scope.At.IsZero() {
		state, err := source.State(ctx, replay.Scope{VHost: scope.VHost, Queue: scope.Queue})
		if err != nil {
			return err
		}
		printCrashNotice(l.out, state)
	}
	err := l.printInParallel(func(visit func(replay.Message) error) error { return source.MatchingMessages(ctx, q, visit) })
	if err == nil && l.isText() && !l.listed {
		fmt.Fprintln(l.out, none)
	}
	return err
}

func printMessage(out *bufio.Writer, m *replay.Message, first bool) error {
	const layout = "%-7s  %-28s  %8s  %s"
	if first {
		fmt.Fprintf(out, layout+"\n", "STATE", "MESSAGE", "SIZE", "DETAILS")
	}
	line := fmt.Sprintf(layout, printable(m.State), messageLabel(m.Message, m.MessageID), humanize.IBytes(uint64(m.Size)), messageDetails(m))
	_, err := fmt.Fprintln(out, strings.TrimRight(line, " "))
	return err
}

func messageDetails(m *replay.Message) string {
	var d details
	addIfSet(&d, "offset", m.Offset)
	d.text("consumer", m.Consumer)
	d.number("tag", m.DeliveryTag)
	d.time("since", m.Since)
	d.flag("redelivered", m.Redelivered)
	d.number("attempts", uint64(m.Attempts))
	d.time("until", m.Until)
	d.text("reason", m.Reason)
	d.text("cause", ifElse(m.Cause == m.Reason, "", m.Cause))
	d.text("source", ifElse(m.FailedAt.IsZero(), "", m.Source))
	d.time("failed-at", m.FailedAt)
	d.number("priority", uint64(m.Priority))
	d.flag("transient", m.Transient)
	d.time("expires", m.Expires)
	d.text("correlation-id", m.CorrelationID)
	d.text("user", m.User)
	d.text("client", m.ConnectionName)
	d.number("connection", m.Connection)
	d.number("channel", uint64(m.Channel))
	d.text("cursor", m.Cursor)
	return d.String()
}
