package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay/republish"
)

// maxURL bounds a URL on standard input, in bytes.
const maxURL = 8 << 10

func replayCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.PlanReplay}
	var execute, detach bool
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Publish past messages again",
		Long: `Publish again, in their first order, the messages that have an event which
matches the filters. Without --execute, only show the plan.

What a replay has sent to the same target is left out, unless you add --again.
The exit status is 1 if a matching message could not be sent.

A replay is a job in the log. It goes on after a crash or a restart, and makes
exactly one copy of each message; another broker gets at least one. The command
waits for its end, and interrupting the command does not cancel it.`,
		Example: `  spoor replay --queue orders --type ack --since 2h --to orders
  spoor replay --queue orders --type purge --to orders --rate 100 --execute
  spoor replay --back-from orders.dead --execute
  spoor replay list`,
		Args: cobra.NoArgs,
	}
	filter := filterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&op.Queue, "to", "", "send the copies straight to this `queue`")
	flags.BoolVar(&op.OriginalExchange, "to-original-exchange", false, "route each copy as it was published, by today's bindings")
	flags.StringVar(&op.BackFrom, "back-from", "", "move the dead letters in this `queue` back to where they died")
	flags.StringVar(&op.VHost, "to-vhost", "", "the virtual `host` of the target (default: that of --vhost, or /)")
	flags.StringVar(&op.URL, "to-url", "", "the `URL` of another AMQP broker that has the target; - reads it from standard input")
	flags.StringVar(&op.Name, "name", "", "the job's `name` (default: one is made up)")
	flags.Uint64Var(&op.Rate, "rate", 0, "the most `messages` a second (default: no limit)")
	flags.BoolVar(&op.All, "all", false, "allow --execute with no filter, which selects every message of the virtual host")
	flags.BoolVar(&op.Again, "again", false, "include the messages that a replay has sent to this target already")
	flags.BoolVar(&execute, "execute", false, "carry out the plan")
	flags.BoolVar(&detach, "detach", false, "return once the job has begun")
	cmd.MarkFlagsMutuallyExclusive("to-url", "to-vhost")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if op.Filter, err = filter(); err != nil {
			return err
		}
		if err := completeTarget(cmd, &op.Request); err != nil {
			return err
		}
		switch {
		case op.All && !republish.SelectsAll(op.Filter):
			return usagef("--all selects every message, and filters only some; leave out one or the other")
		case execute && op.CheckScope() != nil:
			return usagef("with no filter this would replay every message in the virtual host's history; add a filter, or --all if you mean it")
		case detach && !execute:
			return usagef("--detach is for a job, and only --execute begins one")
		case detach:
			op.Verb = api.StartReplay
		case execute:
			op.Verb = api.RunReplay
		}
		return g.replay(cmd, op)
	}
	cmd.AddCommand(replayJobCommands(g)...)
	return cmd
}

// completeTarget reads the URL if it is on standard input, and checks the request.
func completeTarget(cmd *cobra.Command, r *republish.Request) error {
	if r.URL == "-" {
		line, err := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), maxURL)).ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		r.URL = strings.TrimSpace(line)
	}
	// An unset variable in a script must not send the copies somewhere else.
	for flag, value := range map[string]string{"to": r.Queue, "back-from": r.BackFrom, "to-vhost": r.VHost, "to-url": r.URL, "name": r.Name} {
		if cmd.Flags().Changed(flag) && value == "" {
			return usagef("--%s is empty; give it a value, or leave it out", flag)
		}
	}
	switch err := r.Validate(); {
	case errors.Is(err, republish.ErrTarget):
		return usagef("%w: give --to QUEUE, --to-original-exchange or --back-from QUEUE", err)
	case err != nil:
		return usageError{err}
	}
	return nil
}

// replay shows people the plan as soon as there is one. Programs get one object, at the end.
func (g *globals) replay(cmd *cobra.Command, op api.Operation) error {
	var result struct {
		*republish.Plan
		Outcome *republish.Job `json:"outcome,omitempty"`
	}
	watcher := newJobWatcher(cmd)
	err := g.operate(cmd, op, func(r api.Report, out *bufio.Writer) error {
		if r.Job != nil {
			watcher.see(r.Job)
			return nil
		}
		if result.Plan = r.Plan; g.json {
			return nil
		}
		return errors.Join(printPlan(out, r.Plan, &op), out.Flush())
	})
	if result.Plan == nil {
		return err
	}
	if result.Outcome = watcher.end(); g.json {
		err = errors.Join(err, newJSONLines(cmd.OutOrStdout()).write(result))
	} else if result.Outcome != nil {
		printOutcome(cmd.OutOrStdout(), result.Outcome)
	}
	if err != nil && result.Executed && result.Outcome == nil {
		return stillRunning(err, result.Name)
	}
	if op.Verb != api.PlanReplay {
		err = errors.Join(err, unlessAllSent(result.LeftOut))
		if result.Unread.Count > 0 {
			err = errors.Join(err, fmt.Errorf("%s; they may match, and are not sent", result.Unread))
		}
	}
	return errors.Join(err, unlessFinished(result.Outcome))
}

func stillRunning(cause error, name string) error {
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("interrupted")
	}
	return fmt.Errorf("%w\nThe replay goes on whenever the broker runs. Follow it with: spoor replay wait %s\nOr end it with: spoor replay cancel %[2]s", cause, word(name))
}

func printPlan(out io.Writer, p *republish.Plan, op *api.Operation) error {
	if p.Selected == 0 {
		fmt.Fprintf(out, "There is no message to replay in vhost %q.\n", p.VHost)
	} else {
		fmt.Fprintf(out, "Plan: %s (%s) to %s\n", counted(p.Selected, "message"), humanize.IBytes(p.Bytes), printable(p.Target))
	}
	if op.Verb == api.PlanReplay && p.Selected > 0 {
		if err := printFirstMessages(out, p); err != nil {
			return err
		}
	}
	if err := printDestinations(out, p); err != nil {
		return err
	}
	printReasons(out, "Left out", p.LeftOut)
	if p.Unread.Count > 0 {
		fmt.Fprintf(out, "Left out, though they may match: %s\n", printable(p.Unread.String()))
	}
	if p.LeftOut[republish.AlreadySent]+p.LeftOut[republish.BeingSent] > 0 {
		fmt.Fprintln(out, "Add --again to send them a second time.")
	}
	if p.Copies > 0 {
		fmt.Fprintf(out, "Copies that earlier replays made, and that are copied again: %s\n", grouped(p.Copies))
	}
	if p.Transient > 0 {
		fmt.Fprintf(out, "Transient, so that a classic queue drops their copies when its broker starts again: %s\n", grouped(p.Transient))
	}
	if p.AtLeastOnce && p.Selected > 0 {
		fmt.Fprintln(out, "After a crash or a lost connection, the other broker may get some of them twice.")
	}
	switch {
	case p.Executed && op.Verb == api.StartReplay:
		fmt.Fprintf(out, "Replay %s has begun. Follow it with: spoor replay wait %[1]s\n", word(p.Name))
	case !p.Executed && p.Selected > 0 && op.CheckScope() != nil:
		fmt.Fprintln(out, "Nothing has been sent. Add --all --execute to carry this out, or a filter to narrow it.")
	case !p.Executed && p.Selected > 0:
		fmt.Fprintln(out, "Nothing has been sent. Add --execute to carry this out.")
	}
	return nil
}

func printFirstMessages(out io.Writer, p *republish.Plan) error {
	var rows [][]string
	for _, m := range p.First {
		var d details
		d.text("exchange", m.Exchange)
		d.text("key", m.RoutingKey)
		d.addf("size=%d", m.Size)
		d.text("died-in", m.DiedIn)
		rows = append(rows, []string{"  " + messageLabel(m.Message, m.MessageID), localTime(m.Time), d.String()})
	}
	if more := p.Selected - uint64(len(p.First)); more > 0 {
		rows = append(rows, []string{"  and " + grouped(more) + " more"})
	}
	return printTable(out, rows)
}

func printDestinations(out io.Writer, p *republish.Plan) error {
	var rows [][]string
	for _, d := range p.Destinations {
		name, acked := "To queue "+word(d.Queue)+":", "the other broker's acks are unknown"
		if d.Exchange != "" {
			name, acked = "To exchange "+word(d.Exchange)+":", "the other broker's bindings and acks are unknown"
		}
		if d.Acked != nil {
			acked = grouped(*d.Acked) + " already acked there"
		}
		rows = append(rows, []string{name, counted(d.Messages, "message") + ", " + acked})
	}
	if p.Unroutable > 0 {
		rows = append(rows, []string{"To no queue:", counted(p.Unroutable, "message")})
	}
	return printTable(out, rows)
}

func printReasons(out io.Writer, what string, counts map[string]uint64) {
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%s: %s, each because %s\n", what, counted(counts[reason], "message"), whyUnsent(reason))
	}
}
