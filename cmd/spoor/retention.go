package main

import (
	"bufio"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/retention"
)

const downtimeNotice = "History is kept beyond its age, because the broker was down for long or its clock was wrong."

func retentionCommand(g *globals) *cobra.Command {
	var execute bool
	apply := &cobra.Command{
		Use: "apply", Short: "Confirm lower limits, and remove the history beyond them",
		Long: `If a broker starts with lower retention limits that would remove existing history,
it keeps its previous limits, and the lower ones wait for this command. This puts them
in force, and removes that history. It also removes history that was kept beyond its
age limit because the broker was down for a long time, or its clock was wrong.
Without --execute, only show the plan.

For a stopped broker, the waiting limits are the settings of its last run.`,
		Example: "  spoor retention apply\n  spoor retention apply --execute", Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return g.reportRetention(cmd, ifElse(execute, api.ApplyRetention, api.ShowRetention), printRetentionPlan)
		},
	}
	apply.Flags().BoolVar(&execute, "execute", false, "carry out the plan, which cannot be undone")
	show := &cobra.Command{
		Use: "show", Short: "Show the limits in force, and lower ones that wait for confirmation",
		Example: "  spoor retention show", Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return g.reportRetention(cmd, api.ShowRetention, func(out io.Writer, r *retention.Retention) {
				if r.Waiting != nil {
					fmt.Fprintln(out, "\nThe waiting limits would remove existing history. Correct the broker's settings, or see the plan: spoor retention apply")
				}
				if r.Gap {
					fmt.Fprintln(out, "\n"+downtimeNotice+" Check the clock, and see the plan: spoor retention apply")
				}
			})
		},
	}
	return commandGroup("retention", "Show the retention limits, and confirm lower ones", show.Example+"\n"+apply.Example, show, apply)
}

// reportRetention prints the limits. In text output, more prints what follows them.
func (g *globals) reportRetention(cmd *cobra.Command, verb api.Verb, more func(io.Writer, *retention.Retention)) error {
	return g.runOperation(cmd, api.Operation{Verb: verb}, func(report api.Report, out *bufio.Writer) error {
		return printResult(g, out, report.Retention, func(out io.Writer, r *retention.Retention) {
			if r.InForce == nil {
				fmt.Fprintln(out, "No limits are recorded yet, and none are waiting. The broker records its own when it starts.")
				return
			}
			printTable(out, limitRows(r))
			if more(out, r); r.Held {
				fmt.Fprintln(out, "A legal hold is in force. Nothing is removed until it is released.")
			}
		})
	})
}

func limitRows(l *retention.Retention) [][]string {
	rows := [][]string{{"LIMIT", "IN FORCE"}}
	for _, s := range retention.Settings(*l.InForce) {
		rows = append(rows, []string{s.Name, s.Value})
	}
	if l.Waiting != nil {
		rows[0] = append(rows[0], "WAITING")
		for i, s := range retention.Settings(*l.Waiting) {
			rows[i+1] = append(rows[i+1], ifElse(s.Value == rows[i+1][1], "", s.Value))
		}
	}
	return rows
}

func printRetentionPlan(out io.Writer, r *retention.Retention) {
	removal := r.Removal
	if fmt.Fprintln(out); removal == nil {
		fmt.Fprintln(out, "No limit is waiting, so there is nothing to apply.")
		return
	}
	if r.Gap && !r.Applied {
		fmt.Fprintln(out, downtimeNotice)
	}
	var beyond []string
	if removal.Records > 0 {
		beyond = append(beyond, fmt.Sprintf("%s from before %s", plural(removal.Records, "record"), localTime(removal.RecordsBefore)))
	}
	if removal.PayloadRecords > 0 && removal.PayloadsBefore.After(removal.RecordsBefore) {
		beyond = append(beyond, "the bodies and properties from before "+localTime(removal.PayloadsBefore))
	}
	if removal.Bytes > 0 {
		beyond = append(beyond, "about "+humanize.IBytes(uint64(removal.Bytes))+" of the oldest history")
	}
	if removal.PayloadBytes > 0 {
		beyond = append(beyond, "about "+humanize.IBytes(uint64(removal.PayloadBytes))+" of the oldest bodies and properties")
	}
	if len(beyond) == 0 {
		fmt.Fprintln(out, "Nothing is beyond the lower limits yet. History is removed as it reaches them.")
	} else {
		fmt.Fprintf(out, "%s, except for messages that are still queued:\n", ifElse(r.Applied && !r.Held, "Removed", "To be removed"))
		for _, line := range beyond {
			fmt.Fprintln(out, "  "+line)
		}
	}
	switch {
	case r.Applied:
		fmt.Fprintln(out, ifElse(r.Gap, "The limits", "The lower limits")+" are in force. A backup loses the same history at its next update.")
	case r.Waiting == nil:
		fmt.Fprintln(out, "This is only the plan. If the clock is right, add --execute to carry it out. What it removes is gone for good, from backups too.")
	default:
		fmt.Fprintln(out, "This is only the plan. Add --execute to put the waiting limits in force. What they remove is gone for good, from backups too.")
	}
}
