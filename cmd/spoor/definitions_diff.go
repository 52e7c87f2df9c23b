package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/replay"
)

func diffCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff --since WHEN", Short: "Show what was added, removed and changed, by whom and when",
		Long: `Show how the definitions differ between two moments, with their old and new values,
and who last changed each. What was changed and then changed back is left out, unless
you ask for --every change. No password hash is shown.`,
		Example: "  spoor definitions diff --since 2h\n  spoor definitions diff --since 09:00 --until 09:30 --vhost billing --every",
		Args:    onlyFlags,
	}
	var q definitions.DiffQuery
	flags := cmd.Flags()
	flags.Var(whenFlag{&q.Since, replay.ParseWhen}, "since", "compare with the definitions after this record, or at this time or age")
	flags.Var(whenFlag{&q.Until, replay.ParseWhen}, "until", "end after this record, or at this time or age, instead of now")
	flags.StringVar(&q.VHost, "vhost", "", "only this virtual `host`'s policies and topology")
	flags.BoolVar(&q.Every, "every", false, "list every change, and not only the difference between the two moments")
	l := newLister(g, cmd, "No definition differs.", printDefinitionChange)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if q.Since.IsZero() {
			return usagef("say since when, as in --since 2h")
		}
		if err := rejectEmpty(cmd, "vhost"); err != nil {
			return err
		}
		return l.list(cmd, func(ctx context.Context, source api.Source) error { return source.DiffDefinitions(ctx, q, l.print) })
	}
	return cmd
}

func printDefinitionChange(out *bufio.Writer, c *definitions.Change, _ bool) error {
	before, after := flatten(c.Old), flatten(c.New)
	name := ifElse(c.Kind == "binding", printable(c.Name), quote(c.Name))
	if c.VHost != "" && c.Kind != "vhost" && (c.VHost != "/" || c.Kind == "permission") {
		name += " in " + quote(c.VHost)
	}
	by := ifElse(c.Operator == "" && c.Connection == 0, "the broker", actorName(&replay.Event{Operator: c.Operator, Client: c.Client}))
	if c.Reason != "" && c.Reason != "requested" {
		by += " (" + reasonText(c.Reason) + ")"
	}
	_, err := fmt.Fprintf(out, "%s  %s %s %s, by %s\n", localTime(c.Time), c.Change, printable(c.Kind), name, by)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, field := range slices.Sorted(maps.Keys(all)) {
		// A binding's name says these already.
		if before[field] == after[field] || c.Kind == "binding" && (field == "source" || field == "destination") {
			continue
		}
		if old, had := before[field]; had {
			fmt.Fprintf(out, "    - %s: %s\n", printable(field), printable(old))
		}
		if now, has := after[field]; has {
			fmt.Fprintf(out, "    + %s: %s\n", printable(field), printable(now))
		}
	}
	if c.PasswordChanged {
		fmt.Fprintln(out, "      a new password")
	}
	return err
}

// flatten returns the values in a JSON object as JSON, by their paths.
func flatten(object json.RawMessage) map[string]string {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(object, &members) // none has no members
	values := map[string]string{}
	for name, value := range members {
		if !bytes.HasPrefix(value, []byte("{")) {
			values[name] = string(value)
			continue
		}
		for path, inner := range flatten(value) {
			values[name+"."+path] = inner
		}
	}
	return values
}
