package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func failuresCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "failures",
		Short: "Group a queue's dead letters and parked messages by why and where they failed",
		Long: `Group the failures that a queue holds now: dead letters, also those that came from
RabbitMQ with an x-death header, and parked messages. Each group comes with the filters
that select it for spoor replay --back-from or spoor discard. Unacked messages are left
out, and messages that have not failed are counted apart. The command changes nothing.

Without --queue, it lists the groups of each queue that has a parked message, or a dead
letter near its head.

--since and --until bound the time of death. With --type, --user or --consumer, a message
must have such an event in its history, and they bound that event instead.`,
		Example: `  spoor failures
  spoor failures --queue orders.dead
  spoor failures --queue orders.dead --cause rejected --by source,header:x-exception`,
		Args: onlyFlags,
	}
	filter, l := queryFilterFlags(cmd), newLister[api.FailureGroup](g, cmd, "No message matches.", nil)
	describeHeldFilters(cmd)
	words := cmd.Flags().StringSlice("by", nil, "what to group by: a `list` of cause, source and header:NAME (default cause,source)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := rejectEmpty(cmd, "by"); err != nil {
			return err
		}
		by, err := replay.ParseFailureGrouping(*words)
		if err != nil {
			return usagef("%v", err)
		}
		if filter.Queue == "" {
			l.none = "No failures were found."
		}
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			query := api.FailuresQuery{Filter: *filter, By: by}
			if !l.isText() {
				return source.Failures(ctx, query, l.print)
			}
			var groups []api.FailureGroup
			err := source.Failures(ctx, query, func(g api.FailureGroup) error {
				groups = append(groups, g)
				return nil
			})
			if l.listed = len(groups) > 0; l.listed && err == nil {
				printFailures(l.out, groups, &query)
			}
			return err
		})
	}
	return cmd
}

func printFailures(out io.Writer, groups []api.FailureGroup, q *api.FailuresQuery) {
	var ordinary uint64
	if last := &groups[len(groups)-1]; last.Kind == replay.GroupNotFailed {
		ordinary, groups = last.Count, groups[:len(groups)-1]
	}
	if len(groups) == 0 {
		fmt.Fprintln(out, "No failure matches.")
	} else {
		printGroups(out, groups, q)
	}
	if ordinary > 0 {
		fmt.Fprintf(out, "\nNot failed: %s\n", plural(ordinary, "message"))
	}
}

func printGroups(out io.Writer, groups []api.FailureGroup, q *api.FailuresQuery) {
	// row leaves out the columns that the query does not have.
	row := func(group, queue, cause, source string, headers []string, rest ...string) []string {
		cells := []string{group}
		for _, column := range []struct {
			cell  string
			shown bool
		}{{queue, q.Filter.Queue == ""}, {cause, q.By.Cause}, {source, q.By.Source}} {
			if column.shown {
				cells = append(cells, column.cell)
			}
		}
		return append(append(cells, headers...), rest...)
	}
	var headings []string
	for _, name := range q.By.Headers {
		headings = append(headings, quote(name))
	}
	rows := [][]string{row("GROUP", "QUEUE", "CAUSE", "SOURCE", headings, "COUNT", "OLDEST", "NEWEST", "SAMPLES")}
	filters, now := [][]string{{}, {"GROUP", "FILTERS"}}, time.Now()
	for i := range groups {
		g, number := &groups[i], strconv.Itoa(i+1)
		var samples []string
		for _, s := range g.Samples {
			samples = append(samples, messageLabel(s.Message, s.MessageID))
		}
		rows = append(rows, row(ifElse(g.Kind == replay.GroupFailures, number, "("+printable(g.Kind)+")"), queueName(g.VHost, g.Queue),
			printable(g.Cause), ifElse(g.Source == "", "", quote(g.Source)), headerCells(g, q.By.Headers),
			formatCount(g.Count)+ifElse(g.Parked > 0, " ("+formatCount(g.Parked)+" parked)", ""),
			formatAge(now, g.Oldest), formatAge(now, g.Newest), strings.Join(samples, ", ")))
		if g.Filter != "" {
			filters = append(filters, []string{number, filterFlags(g.Filter)})
		}
	}
	printTable(out, rows)
	if len(filters) > 2 {
		printTable(out, filters)
		fmt.Fprintf(out, "\nRetry a group:    spoor replay --back-from %s FILTERS\nDiscard a group:  spoor discard FILTERS\n",
			ifElse(q.Filter.Queue == "", "QUEUE", shellQuote(q.Filter.Queue)))
	}
}

// maxHeaderCell is how many characters of a header's value a table shows.
const maxHeaderCell = 60

// headerCells has the values as JSON, so that the number 5 and the text "5" differ.
func headerCells(g *api.FailureGroup, names []string) []string {
	var values map[string]json.RawMessage
	_ = json.Unmarshal(g.Headers, &values) // some kinds of group have none
	cells := make([]string, len(names))
	for i, name := range names {
		text := string(values[name])
		if s := ""; text != "null" && json.Unmarshal(values[name], &s) == nil {
			text = strconv.Quote(s)
		}
		if runes := []rune(text); len(runes) > maxHeaderCell {
			text = string(runes[:maxHeaderCell]) + "…"
		}
		cells[i] = ifElse(text == "null", "(missing)", printable(text))
	}
	return cells
}

func formatAge(now, then time.Time) string {
	const day = 24 * time.Hour
	switch age := max(now.Sub(then), 0).Truncate(time.Second); {
	case then.IsZero():
		return ""
	case age >= 2*day:
		return fmt.Sprintf("%dd ago", age/day)
	case age >= time.Hour:
		return fmt.Sprintf("%dh%02dm ago", age/time.Hour, age%time.Hour/time.Minute)
	default:
		return age.String() + " ago"
	}
}

// filterFlags turns a filter's parameters into flags, for a shell.
func filterFlags(encoded string) string {
	values, _ := url.ParseQuery(encoded) // the broker has encoded them
	var words []string
	for _, name := range []string{
		"vhost", "queue", "cause", "source", "exchange", "routing_key", "message", "message_id", "correlation_id", "type", "user", "consumer",
		"since", "until", "where",
	} {
		if values.Has(name) {
			words = append(words, "--"+strings.ReplaceAll(name, "_", "-"), shellQuote(strings.Join(values[name], ",")))
		}
	}
	return strings.Join(words, " ")
}

// shellQuote returns a word that a shell reads as s, and that has no control code.
func shellQuote(s string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:,@+"
	switch {
	case s != "" && strings.Trim(s, safe) == "":
		return s
	case printable(s) == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' || c == '!' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return "$'" + b.String() + "'"
}
