package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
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
			Use: "list", Short: "List the replays that run, and those that history tells of",
			Example: "  spoor replay list --json", Args: onlyFlags,
			RunE: func(cmd *cobra.Command, _ []string) error {
				headings := []string{"NAME", "STATE", "STARTED", "SENT", "SKIPPED", "LEFT", "TO"}
				return g.tabulate(cmd, api.ListReplays, "There has been no replay.", headings, func(r api.Report) (any, []string) {
					j := r.Job
					return j, []string{
						word(j.Name), printable(j.State), started(j), grouped(j.Sent), grouped(j.Selected - j.Sent - j.Left), grouped(j.Left), printable(j.Target),
					}
				})
			},
		},
		named("status", "Show how a replay stands", api.ShowReplay),
		named("wait", "Wait for a replay to end; the exit status is 0 only if it sent everything", api.AwaitReplay),
		named("cancel", "End a replay; what it has sent stays sent", api.CancelReplay),
	}
}

func (g *globals) replayJob(cmd *cobra.Command, verb api.Verb, name string) error {
	op, watcher := api.Operation{Verb: verb}, newJobWatcher(cmd)
	op.Name = name
	err := g.operate(cmd, op, func(r api.Report, _ *bufio.Writer) error {
		watcher.see(r.Job)
		return nil
	})
	job, out := watcher.last, cmd.OutOrStdout()
	switch ended := watcher.end(); {
	case err != nil && job != nil && ended == nil:
		return stillRunning(err, name)
	case err != nil:
		return err
	case g.json:
		err = newJSONLines(out).write(job)
	case verb == api.ShowReplay:
		err = printJob(out, job)
	default:
		printOutcome(out, job)
	}
	if verb == api.AwaitReplay {
		return errors.Join(err, unlessFinished(job))
	}
	return err
}

// A jobWatcher shows on standard error how a job gets on, and what it waits for.
type jobWatcher struct {
	meter *meter
	last  *republish.Job
	told  string
}

func newJobWatcher(cmd *cobra.Command) *jobWatcher {
	return &jobWatcher{meter: newMeter(cmd.ErrOrStderr(), cmd.ErrOrStderr())}
}

func (w *jobWatcher) see(j *republish.Job) {
	// A hindrance that passes between two reports is not worth a line.
	if j.State == republish.Running && w.last != nil && j.Text != "" && j.Text == w.last.Text && j.Text != w.told {
		fmt.Fprintln(w.meter, printable(j.Text))
		w.told = j.Text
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

func unlessFinished(j *republish.Job) error {
	switch {
	case j == nil:
		return nil
	case j.State == republish.Finished:
		return unlessAllSent(j.Skipped)
	case j.State == republish.Cancelled:
		return fmt.Errorf("replay %s was cancelled", word(j.Name))
	}
	return fmt.Errorf("replay %s failed: %s", word(j.Name), printable(j.Text))
}

// unlessAllSent takes the counts of the messages that were left out or skipped, by reason.
func unlessAllSent(counts map[string]uint64) error {
	if n := republish.Unsendable(counts); n > 0 {
		return fmt.Errorf("%s could not be sent", counted(n, "matching message"))
	}
	return nil
}

// started is empty once retention has passed a job's first record.
func started(j *republish.Job) string {
	if j.Started.IsZero() {
		return ""
	}
	return localTime(j.Started)
}

func printOutcome(out io.Writer, j *republish.Job) {
	fmt.Fprintf(out, "Replay %s %s: %s of %s sent.\n", word(j.Name), printable(j.State), grouped(j.Sent), counted(j.Selected, "message"))
	printReasons(out, "Skipped", j.Skipped)
}

func printJob(out io.Writer, j *republish.Job) error {
	printOutcome(out, j)
	rows := [][]string{
		{"Selection:", printable(j.Selection)},
		{"To:", printable(j.Target)},
		{"Started:", fmt.Sprintf("%s by %s, at record %d", started(j), word(j.Operator), j.Job)},
	}
	if j.Rate > 0 {
		rows = append(rows, []string{"Rate:", "at most " + grouped(j.Rate) + " a second"})
	}
	if !j.Ended.IsZero() {
		rows = append(rows, []string{"Ended:", localTime(j.Ended)})
	}
	if j.Text != "" {
		rows = append(rows, []string{"Note:", printable(j.Text)})
	}
	return printTable(out, rows)
}
