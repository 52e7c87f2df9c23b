package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func holdCommand(g *globals) *cobra.Command {
	var reason string
	place := &cobra.Command{
		Use: "place NAME", Short: "Place a legal hold, which stops all retention and erasure until it is released",
		Example: "  spoor hold place case-114 --reason 'dispute over order 7'", Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeHold(cmd, api.Operation{Verb: api.PlaceHold, Reason: reason}, replay.Hold, args[0],
				"Placed hold %s. Nothing is dropped or erased until: spoor hold release %[1]s")
		},
	}
	place.Flags().StringVar(&reason, "reason", "", "a `text` that is logged with the hold")
	return commandGroup("hold", "Place, release and list legal holds", place.Example+"\n  spoor hold list",
		place,
		&cobra.Command{
			Use: "release NAME", Short: "Release a legal hold; when none is left, retention catches up at once",
			Example: "  spoor hold release case-114", Args: oneName,
			RunE: func(cmd *cobra.Command, args []string) error {
				return g.changeHold(cmd, api.Operation{Verb: api.ReleaseHold}, replay.HoldRelease, args[0], "Released hold %s.")
			},
		},
		&cobra.Command{
			Use: "list", Short: "List the active legal holds",
			Example: "  spoor hold list --json", Args: onlyFlags,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return g.listReports(cmd, api.ListHolds, "No hold is in force.", []string{"NAME", "SINCE", "OPERATOR", "REASON"},
					func(r api.Report) (any, []string) {
						h := r.Hold
						return h, []string{quote(h.Name), localTime(h.Since), quote(h.Operator), printable(h.Text)}
					})
			},
		},
	)
}

func (g *globals) changeHold(cmd *cobra.Command, op api.Operation, logged replay.Type, name, format string) error {
	op.Name = name
	if err := g.runOperation(cmd, op, func(api.Report, *bufio.Writer) error { return nil }); err != nil {
		return err
	}
	return g.report(cmd, struct {
		Type replay.Type `json:"type"`
		Name string      `json:"name"`
	}{logged, name}, format, quote(name))
}
