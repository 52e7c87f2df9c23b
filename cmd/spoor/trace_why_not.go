package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/whynot"
)

// runWhyNot is trace with --why-not.
func runWhyNot(g *globals, cmd *cobra.Command, q whynot.Query) error {
	if err := rejectEmpty(cmd, "why-not"); err != nil {
		return err
	}
	if cmd.Flags().Changed("csv") {
		return usagef("--why-not has no CSV form; use --json")
	}
	return ignoreClosedPipe(g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
		first := true
		return source.WhyNot(ctx, q, func(a whynot.Answer) error {
			if !first && !g.json {
				fmt.Fprintln(out)
			}
			first = false
			return printResult(g, out, &a, printWhyNot)
		})
	}))
}

func printWhyNot(out io.Writer, a *whynot.Answer) {
	fmt.Fprintf(out, "%s %s queue %s.\n", messageLabel(a.Message, a.MessageID), ifElse(a.Verdict == whynot.Reached, "reached", "did not reach"), queueName(a.VHost, a.Queue))
	for _, f := range a.Findings {
		fmt.Fprintf(out, "  %s  record %d: %s\n", localTime(f.Time), f.Record, printable(f.Text))
	}
	for _, r := range a.Routings {
		how := map[replay.Type]string{replay.Publish: "Published to", replay.Release: "Released by", replay.DeadLetter: "Dead-lettered from " + quote(r.From) + " to"}[r.Type]
		fmt.Fprintf(out, "\n%s %s with the key %s at %s -> %s\n", how, exchangeName(r.Exchange), quote(r.RoutingKey), localTime(r.Time), cmp.Or(quoteAll(r.Queues), "no queue"))
		if len(r.Bindings) == 0 {
			continue
		}
		table := [][]string{{"  FROM", "TO", "KEY", "THEN"}}
		for _, b := range r.Bindings {
			key := ifElse(b.Alternate, "(alternate exchange)", quote(b.RoutingKey))
			if b.Arguments != nil {
				key += " " + printable(string(b.Arguments))
			}
			table = append(table, []string{"  " + ifElse(b.Source == "", replay.DefaultExchange, quote(b.Source)), b.DestinationType + " " + quote(b.Destination), key, describeBindingThen(&b)})
		}
		if printTable(out, table); r.OmittedBindings > 0 {
			fmt.Fprintf(out, "  ... and %s\n", plural(uint64(r.OmittedBindings), "more binding"))
		}
	}
}

func describeBindingThen(b *whynot.Binding) string {
	switch {
	case b.Change != nil:
		return fmt.Sprintf("would match, but was %s at %s", ifElse(b.State == whynot.Removed, "removed", "added only"), localTime(b.Change.Time))
	case b.Matches:
		return ifElse(b.SourceReached, "matched", "would match, but the message did not come to this exchange")
	}
	return ifElse(b.Nearest, "nearest: ", "no match: ") + printable(b.Difference)
}
