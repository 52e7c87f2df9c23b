// Package demo stages an incident on a real broker (incident.go), and then runs the commands that
// investigate and repair it (demo.go).
//
// Invariant: everything shown under a command is that command's own output, and any omission is marked.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

// timeout bounds the whole demo, which takes a few seconds unless something is wrong.
const timeout = 2 * time.Minute

// Config says how to run the demo.
type Config struct {
	// Program is the path of spoor.
	Program string
	Out     io.Writer
	// Bold allows a terminal's codes for bold type.
	Bold bool
	// Keep leaves the data directory behind.
	Keep bool
}

// A demo is one run. After the first error its steps do nothing, so that the script needs no error checks.
type demo struct {
	Config
	ctx    context.Context
	dir    string
	broker *broker
	err    error
}

// Run runs the demo in a temporary directory, and leaves no process behind.
func Run(ctx context.Context, config Config) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the demo did not finish within %v", timeout))
	defer cancel()
	dir, err := os.MkdirTemp("", "spoor-demo-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a directory that you may write to", err)
	}
	s := &demo{Config: config, ctx: ctx, dir: dir}
	s.stageIncident()
	s.investigate()
	s.replayPurged()
	s.stageRejections()
	s.repairFailures()
	s.stopBroker(os.Interrupt)
	if ctx.Err() != nil {
		s.err = context.Cause(ctx)
	}
	if config.Keep && s.err == nil {
		s.println("\nThe data directory was kept. To explore its log:\n  spoor log --data %s", dir)
		return s.err
	}
	s.println("\nTo explore this log yourself: spoor demo --keep")
	return errors.Join(s.err, os.RemoveAll(dir))
}

// investigate queries the crashed broker's directory, with no broker running.
func (s *demo) investigate() {
	s.heading("The broker is down. Only its log is left, and that is enough.")
	s.runAndShow("What happened to order 3?", "trace --message-id order-3")
	s.runAndShow("Which orders had worker-2 not acked when it died?", "deliveries --consumer worker-2")
	s.runAndShow("Who purged the queue, and what was lost?", "log --type queue-purge,purge")
	var purge struct{ Record uint64 }
	if line := s.output("", "log --type queue-purge --json"); s.err == nil {
		s.err = json.Unmarshal([]byte(line), &purge)
	}
	s.runAndShow("What was in the queues just before that?", fmt.Sprintf("state --at %d", purge.Record-1))
	// Omit the postmortem's last events, which repeat what has been shown.
	summary, _, cut := strings.Cut(s.output("", "postmortem"), "\nThe last events")
	if cut {
		summary += "[…]"
	}
	s.showCommand("What was in flight at the crash?", "postmortem", summary)
}

func (s *demo) replayPurged() {
	s.startBroker()
	s.runAndShow("The broker is up again. Can we have the purged orders back?", "replay --type purge --to orders --name undo-purge --execute")
	s.runAndShow("", "state --queue orders --messages")
}

// repairFailures retries the group of rejected orders, and resends the poison message with a valid body.
func (s *demo) repairFailures() {
	s.runAndShow("Why are orders dead?", "failures --queue "+deadQueue)
	s.runAndShow("The worker has been fixed. Retry the rejected group.", "replay --back-from "+deadQueue+" --cause rejected --name retry-francs --execute")
	valid := fmt.Sprintf(`{"order":%d,"total":12.50}`, poison)
	edit := fmt.Sprintf("replay --back-from %s --message-id order-%d --body-file - --name edit-order --execute", deadQueue, poison)
	s.heading(fmt.Sprintf("Order %d has its total as text. Edit it, and send it again.", poison))
	s.println("$ echo '%s' | spoor %s\n%s", valid, edit, strings.TrimRight(s.output(valid, edit), "\n"))
	s.runFixedWorker()
	s.runAndShow("Did that work?", "replay status retry-francs")
	s.runAndShow("", fmt.Sprintf("flow --message-id order-%d", poison))
}

// runAndShow prints a question, the command that answers it, and its output.
func (s *demo) runAndShow(question, line string) { s.showCommand(question, line, s.output("", line)) }

func (s *demo) showCommand(question, line, output string) {
	if question != "" {
		s.heading(question)
	}
	s.println("$ spoor %s\n%s", line, strings.TrimRight(output, "\n"))
}

func (s *demo) heading(text string) {
	if s.Bold {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	s.println("\n%s", text)
}

func (s *demo) println(format string, args ...any) {
	s.do(func() error {
		_, err := fmt.Fprintf(s.Out, format+"\n", args...)
		return err
	})
}

func (s *demo) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}
