package main

import (
	"bufio"
	"context"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

// operate carries out op in the name of the user who runs the command, and shows each report.
func (g *globals) operate(cmd *cobra.Command, op api.Operation, show func(api.Report, *bufio.Writer) error) error {
	op.Operator = operatorName()
	return attend(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		return api.Operate(ctx, g.data, g.withServer(options), op, func(r api.Report) error { return show(r, out) })
	})
}

// tabulate prints a list. row returns a report's form for programs, and its cells for people.
func (g *globals) tabulate(cmd *cobra.Command, verb api.Verb, none string, headings []string, row func(api.Report) (any, []string)) error {
	rows := [][]string{headings}
	err := g.operate(cmd, api.Operation{Verb: verb}, func(r api.Report, out *bufio.Writer) error {
		value, cells := row(r)
		if g.json {
			return newJSONLines(out).write(value)
		}
		rows = append(rows, cells)
		return nil
	})
	switch {
	case err != nil || g.json:
	case len(rows) == 1:
		cmd.PrintErrln(none)
	default:
		err = printTable(cmd.OutOrStdout(), rows)
	}
	return unlessPipeClosed(err)
}
