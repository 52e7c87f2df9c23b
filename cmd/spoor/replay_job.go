package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

func replayJobCommands(g *globals) []*cobra.Command {
	named := func(name, short string, verb api.Verb) *cobra.Command {
		return &cobra.Command{
			Use: name + " NAME", Short: short, Example: "  spoor replay " + name + " redo-friday", Args: oneName,
			RunE: func(cmd *cobra.Command, args []string) error { return g.replayJob(cmd, verb, args[0]) },
		}
	}
	return []*cobra.Command{
		{
			Use: "list", Short: "List running and past replays",
			Example: "  spoor replay list --json", Args: onlyFlags,
			RunE: func(cmd *cobra.Command, _ []string) error {
				headings := []string{"NAME", "STATE", "STARTED", "SENT", "SKIPPED", "LEFT", "TO"}
				return g.listReports(cmd, api.ListReplays, "There has been no replay.", headings, func(r api.Report) (any, []string) {
					j := r.Job
					return j, []string{
						quote(j.Name), printable(j.State), optionalTime(j.Started), formatCount(j.Sent), formatCount(j.Selected - j.Sent - j.Left), formatCount(j.Left), printable(j.Target),
					}
				})
			},
		},
		named("status", "Show a replay's progress, and how many of its copies were acked or died again", api.ShowReplay),
		named("wait", "Wait for a replay to finish; the exit status is 0 only if it sent everything", api.AwaitReplay),
		named("cancel", "Cancel a replay; messages that it has already sent stay", api.CancelReplay),
	}
}

func (g *globals) replayJob(cmd *cobra.Command, verb api.Verb, name string) error {
	op, watcher := api.Operation{Verb: verb}, newJobWatcher(cmd)
	op.Name = name
	err := g.runOperation(cmd, op, func(r api.Report, _ *bufio.Writer) error {
		watcher.update(r.Job)
		return nil
	})
	job, out := watcher.last, cmd.OutOrStdout()
	switch ended := watcher.end(); {
	case err != nil && job != nil && ended == nil:
		return stillRunningError(err, name)
	case err != nil:
		return err
	case g.json:
		err = newJSONLines(out).write(job)
	case verb == api.ShowReplay:
		err = printJob(bufio.NewWriter(out), job)
	default:
		printOutcome(out, job)
	}
	if verb == api.AwaitReplay {
		return errors.Join(err, jobError(job))
	}
	return err
}

// A jobWatcher shows a replay's progress on standard error, and what it is waiting for.
type jobWatcher struct {
	meter   *progressMeter
	last    *republish.Job
	printed string
}

func newJobWatcher(cmd *cobra.Command) *jobWatcher {
	return &jobWatcher{meter: newProgressMeter(cmd.ErrOrStderr(), cmd.ErrOrStderr())}
}

func (w *jobWatcher) update(j *republish.Job) {
	// A reason for waiting is printed only if it lasts for two reports.
	if j.State == republish.Running && w.last != nil && j.Text != "" && j.Text == w.last.Text && j.Text != w.printed {
		fmt.Fprintln(w.meter, printable(j.Text))
		w.printed = j.Text
	}
	if w.last = j; j.State == republish.Running {
		w.meter.show(replay.Progress{Task: "replaying", Done: j.Selected - j.Left, Total: j.Selected})
	}
}

// end returns the job if it has ended.
func (w *jobWatcher) end() *republish.Job {
	if w.meter.clear(); w.last == nil || w.last.State == republish.Running {
		return nil
	}
	return w.last
}

func jobError(j *republish.Job) error {
	switch {
	case j == nil:
		return nil
	case j.State == republish.Finished && j.Edited && j.Skipped[record.NotReady.String()] > 0:
		return fmt.Errorf("%s left the queue before the edit could be sent", plural(j.Skipped[record.NotReady.String()], "message"))
	case j.State == republish.Finished:
		return unsentError(j.Skipped)
	case j.State == republish.Cancelled:
		return fmt.Errorf("replay %s was cancelled", quote(j.Name))
	}
	return fmt.Errorf("replay %s failed: %s", quote(j.Name), printable(j.Text))
}

// unsentError takes the counts of the messages that were left out or skipped, by reason.
func unsentError(counts map[string]uint64) error {
	if n := republish.Unsendable(counts); n > 0 {
		return fmt.Errorf("%s could not be sent", plural(n, "matching message"))
	}
	return nil
}

// optionalTime is empty for the end of a running job, and for the start of one whose first record retention has removed.
func optionalTime(t time.Time) string { return ifElse(t.IsZero(), "", localTime(t)) }

func printOutcome(out io.Writer, j *republish.Job) {
	fmt.Fprintf(out, "Replay %s %s: %s of %s sent.\n", quote(j.Name), printable(j.State), formatCount(j.Sent), plural(j.Selected, "message"))
	printReasons(out, "Skipped", j.Skipped)
}

func printJob(out *bufio.Writer, j *republish.Job) error {
	printOutcome(out, j)
	rows := fields{
		{"Selection:", printable(j.Selection)},
		{"To:", printable(j.Target)},
		{"Started:", fmt.Sprintf("%s by %s, at record %d", optionalTime(j.Started), quote(j.Operator), j.Job)},
	}
	if j.Edited {
		rows.add("Edited:", "by "+quote(j.Operator))
	}
	if o := j.Outcomes; o != nil {
		text := fmt.Sprintf("%s acked, %s died again, %s still queued", formatCount(o.Acked), formatCount(o.Died), formatCount(o.Queued))
		rows.add("Outcomes:", text+ifElse(o.Removed > 0, ", "+formatCount(o.Removed)+" purged, discarded or moved", ""))
	} else {
		rows.add("Outcomes:", "unknown: the copies are in another broker, or history no longer has all of their events")
	}
	if j.Rate > 0 {
		rows.add("Rate:", "at most "+formatCount(j.Rate)+" per second")
	}
	rows.add("Ended:", optionalTime(j.Ended))
	rows.add("Note:", j.Text)
	printTable(out, rows)
	return out.Flush()
}
