// Package demo stages an incident on a real broker, and then runs the commands
// that explain it.
//
// Invariant: all that is shown under a command is that command's own output,
// and a cut in it is marked.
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

// patience bounds the whole demo, which takes a few seconds unless something is wrong.
const patience = 2 * time.Minute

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

// A show is one run. After its first error it does nothing more, so that its
// script reads straight through.
type show struct {
	Config
	ctx    context.Context
	dir    string
	broker *broker
	err    error
}

// Run gives the demo in a temporary directory. No process of it outlasts the call.
func Run(ctx context.Context, config Config) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the demo has not ended within %v", patience))
	defer cancel()
	dir, err := os.MkdirTemp("", "spoor-demo-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a directory that you may write to", err)
	}
	s := &show{Config: config, ctx: ctx, dir: dir}
	s.stage()
	s.explain()
	s.mend()
	s.endBroker(os.Interrupt)
	if ctx.Err() != nil {
		s.err = context.Cause(ctx)
	}
	if config.Keep && s.err == nil {
		s.say("\nThe log is still there. Ask it anything:\n  spoor log --data %s", dir)
		return s.err
	}
	s.say("\nTo question this log yourself: spoor demo --keep")
	return errors.Join(s.err, os.RemoveAll(dir))
}

// explain asks the crashed directory, with no broker running.
func (s *show) explain() {
	s.heading("The broker is down. Only its log is left, and that is enough.")
	s.ask("What happened to order 3?", "trace --message-id order-3")
	s.ask("What did the dead worker hold?", "deliveries --consumer worker-2")
	s.ask("Who purged the queue, and what was lost?", "log --type queue-purge,purge")
	var purge struct{ Record uint64 }
	if line := s.output("", "log --type queue-purge --json"); s.err == nil {
		s.err = json.Unmarshal([]byte(line), &purge)
	}
	s.ask("What did the queues hold just before that?", fmt.Sprintf("state --at %d", purge.Record-1))
	// Its list of the last events would tell the same story again.
	summary, _, cut := strings.Cut(s.output("", "postmortem"), "\nThe last events")
	if cut {
		summary += "[…]"
	}
	s.tell("What was in flight at the crash?", "postmortem", summary)
}

func (s *show) mend() {
	s.startBroker()
	s.ask("The broker is up again. Can we have the purged orders back?", "replay --type purge --to orders --name undo-purge --execute")
	s.ask("", "state --queue orders --messages")
}

// ask shows a question, the command line that answers it, and its output.
func (s *show) ask(question, line string) { s.tell(question, line, s.output("", line)) }

func (s *show) tell(question, line, answer string) {
	if question != "" {
		s.heading(question)
	}
	s.say("$ spoor %s\n%s", line, strings.TrimRight(answer, "\n"))
}

func (s *show) heading(text string) {
	if s.Bold {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	s.say("\n%s", text)
}

func (s *show) say(format string, args ...any) {
	s.do(func() error {
		_, err := fmt.Fprintf(s.Out, format+"\n", args...)
		return err
	})
}

func (s *show) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}
