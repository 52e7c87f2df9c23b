package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/admin"
	"github.com/spoormq/spoor/internal/replayer"
	"github.com/spoormq/spoor/replay"
)

func replayJobCommands(g *globals) []*cobra.Command {
	named := func(name, short string, verb admin.Verb) *cobra.Command {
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
				return g.tabulate(cmd, admin.ListReplays, "There has been no replay.", headings, func(r admin.Report) (any, []string) {
					j := r.Job
					return j, []string{
						word(j.Name), printable(j.State), started(j), grouped(j.Sent), grouped(j.Selected - j.Sent - j.Left), grouped(j.Left), printable(j.Target),
					}
				})
			},
		},
		named("status", "Show how a replay stands", admin.ShowReplay),
		named("wait", "Wait for a replay to end; the exit status is 0 only if it sent everything", admin.AwaitReplay),
		named("cancel", "End a replay; what it has sent stays sent", admin.CancelReplay),
	}
}

func (g *globals) replayJob(cmd *cobra.Command, verb admin.Verb, name string) error {
	op, watcher := admin.Operation{Verb: verb}, newJobWatcher(cmd)
	op.Name = name
	err := g.operate(cmd, op, func(r admin.Report, _ *bufio.Writer) error {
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
	case verb == admin.ShowReplay:
		err = printJob(out, job)
	default:
		printOutcome(out, job)
	}
	if verb == admin.AwaitReplay {
		return errors.Join(err, unlessFinished(job))
	}
	return err
}

// A jobWatcher shows on standard error how a job gets on, and what it waits for.
type jobWatcher struct {
	meter *meter
	last  *replayer.Job
	told  string
}

func newJobWatcher(cmd *cobra.Command) *jobWatcher {
	return &jobWatcher{meter: newMeter(cmd.ErrOrStderr(), cmd.ErrOrStderr())}
}

func (w *jobWatcher) see(j *replayer.Job) {
	// A hindrance that passes between two reports is not worth a line.
	if j.State == replayer.Running && w.last != nil && j.Text != "" && j.Text == w.last.Text && j.Text != w.told {
		fmt.Fprintln(w.meter, printable(j.Text))
		w.told = j.Text
	}
	if w.last = j; j.State == replayer.Running {
		w.meter.show(replay.Progress{Task: "replaying", Done: j.Selected - j.Left, Total: j.Selected})
	}
}

// end returns the job if it has ended.
func (w *jobWatcher) end() *replayer.Job {
	if w.meter.clear(); w.last == nil || w.last.State == replayer.Running {
		return nil
	}
	return w.last
}

func unlessFinished(j *replayer.Job) error {
	switch {
	case j == nil:
		return nil
	case j.State == replayer.Finished:
		return unlessAllSent(j.Skipped)
	case j.State == replayer.Cancelled:
		return fmt.Errorf("replay %s was cancelled", word(j.Name))
	}
	return fmt.Errorf("replay %s failed: %s", word(j.Name), printable(j.Text))
}

// unlessAllSent takes the counts of the messages that were left out or skipped, by reason.
func unlessAllSent(counts map[string]uint64) error {
	if n := replayer.Unsendable(counts); n > 0 {
		return fmt.Errorf("%s could not be sent", counted(n, "matching message"))
	}
	return nil
}

// started is empty once retention has passed a job's first record.
func started(j *replayer.Job) string {
	if j.Started.IsZero() {
		return ""
	}
	return localTime(j.Started)
}

func printOutcome(out io.Writer, j *replayer.Job) {
	fmt.Fprintf(out, "Replay %s %s: %s of %s sent.\n", word(j.Name), printable(j.State), grouped(j.Sent), counted(j.Selected, "message"))
	printReasons(out, "Skipped", j.Skipped)
}

func printJob(out io.Writer, j *replayer.Job) error {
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
