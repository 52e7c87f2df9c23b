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
		Use: "place NAME", Short: "Stop all retention and erasure, until the hold is released",
		Example: "  spoor hold place case-114 --reason 'dispute over order 7'", Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.changeHold(cmd, api.Operation{Verb: api.PlaceHold, Reason: reason}, replay.Hold, args[0],
				"Placed hold %s. Nothing is dropped or erased until: spoor hold release %[1]s")
		},
	}
	place.Flags().StringVar(&reason, "reason", "", "a `text` for the log")
	return group("hold", "Place, release and list legal holds", place.Example+"\n  spoor hold list",
		place,
		&cobra.Command{
			Use: "release NAME", Short: "End a hold; with the last one gone, retention catches up at once",
			Example: "  spoor hold release case-114", Args: oneName,
			RunE: func(cmd *cobra.Command, args []string) error {
				return g.changeHold(cmd, api.Operation{Verb: api.ReleaseHold}, replay.HoldRelease, args[0], "Released hold %s.")
			},
		},
		&cobra.Command{
			Use: "list", Short: "List the holds in force",
			Example: "  spoor hold list --json", Args: onlyFlags,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return g.tabulate(cmd, api.ListHolds, "No hold is in force.", []string{"NAME", "SINCE", "OPERATOR", "REASON"},
					func(r api.Report) (any, []string) {
						h := r.Hold
						return h, []string{word(h.Name), localTime(h.Since), word(h.Operator), printable(h.Text)}
					})
			},
		},
	)
}

func (g *globals) changeHold(cmd *cobra.Command, op api.Operation, logged replay.Type, name, format string) error {
	op.Name = name
	if err := g.operate(cmd, op, func(api.Report, *bufio.Writer) error { return nil }); err != nil {
		return err
	}
	return g.report(cmd, struct {
		Type replay.Type `json:"type"`
		Name string      `json:"name"`
	}{logged, name}, format, word(name))
}
