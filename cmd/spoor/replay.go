package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay/republish"
)

// maxURL bounds a URL on standard input, in bytes.
const maxURL = 8 << 10

func replayCommand(g *globals) *cobra.Command {
	op := api.Operation{Verb: api.PlanReplay}
	var execute, detach bool
	var bodyFile string
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Publish past messages again",
		Long: `Publish past messages again, in their original order. A message is selected if one of
its events matches the filters. Without --execute, only show the plan.

Messages that an earlier replay sent to the same target are skipped, unless you add
--again. The exit status is 1 if a selected message could not be sent.

With --body-file, --set-header or --remove-header, the copies are edited. A new body is for
exactly one message, and is compressed as the original was. With --back-from or
--remove-from, each original leaves its queue in the same step as its copy is sent.

A replay is a durable job. It continues after a crash or a restart, and publishes
exactly one copy of each message (to another broker, at least one). The command waits
for the job to finish. Interrupting the command does not cancel the job.`,
		Example: `  spoor replay --queue orders --type ack --since 2h --to orders
  spoor replay --queue orders --type purge --to orders --rate 100 --execute
  spoor replay --back-from orders.dead --execute
  spoor replay --back-from orders.dead --cause rejected --source orders --execute
  spoor replay --back-from orders.dead --message 4711 --body-file fixed.json --set-header retries:int=0 --execute
  spoor replay list`,
		Args: cobra.NoArgs,
	}
	filter := actionFilterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&op.Queue, "to", "", "send the copies straight to this `queue`")
	flags.BoolVar(&op.OriginalExchange, "to-original-exchange", false, "publish each copy to its original exchange and routing key, using the current bindings")
	flags.StringVar(&op.BackFrom, "back-from", "", "move the dead letters in this `queue` back to the queues that dead-lettered them, and retry its parked messages")
	flags.StringVar(&op.RemoveFrom, "remove-from", "", "select from what this `queue` holds, and take each message off it as its copy is sent")
	flags.StringVar(&bodyFile, "body-file", "", "give the copy of the one selected message this `file` as its body; - is standard input")
	flags.StringArrayVar(&op.Edit.SetHeaders, "set-header", nil, "set a header of the copies, as `NAME=TEXT`, or as NAME:TYPE=VALUE with a type such as int, float, bool or json; repeatable")
	flags.StringArrayVar(&op.Edit.RemoveHeaders, "remove-header", nil, "leave the header with this `name` out of the copies; repeatable")
	flags.StringVar(&op.Edit.ContentType, "content-type", "", "set the copies' content `type`")
	flags.StringVar(&op.Edit.ContentEncoding, "content-encoding", "", "set the copies' content `encoding`, or remove it with identity; a new body is then sent exactly as it is")
	flags.StringVar(&op.VHost, "to-vhost", "", "the virtual `host` of the target (default: that of --vhost, or /)")
	flags.StringVar(&op.URL, "to-url", "", "the `URL` of another AMQP broker that has the target; - reads it from standard input")
	flags.StringVar(&op.Name, "name", "", "the job's `name` (default: generated)")
	flags.Uint64Var(&op.Rate, "rate", 0, "the maximum number of `messages` per second (default: no limit)")
	flags.BoolVar(&op.All, "all", false, "allow --execute with no filter, which selects every message of the virtual host")
	flags.BoolVar(&op.Again, "again", false, "include the messages that a replay has sent to this target already")
	flags.BoolVar(&execute, "execute", false, "carry out the plan")
	flags.BoolVar(&detach, "detach", false, "return once the job has started, without waiting for it")
	cmd.MarkFlagsMutuallyExclusive("to-url", "to-vhost")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		op.Filter = *filter
		if err := readNewBody(cmd, bodyFile, &op.Request); err != nil {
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
			return usagef("--detach needs --execute")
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

func readNewBody(cmd *cobra.Command, path string, r *republish.Request) error {
	from := cmd.InOrStdin()
	switch {
	case path == "":
		return nil
	case path == "-" && r.URL == "-":
		return usagef("only one of --body-file and --to-url can read standard input")
	case path != "-":
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		from = file
	}
	body, err := io.ReadAll(io.LimitReader(from, republish.MaxBody+1))
	r.Edit.SetBody(body)
	return err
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
	if err := rejectEmpty(cmd, "to", "back-from", "to-vhost", "to-url", "name", "remove-from", "body-file", "content-type", "content-encoding"); err != nil {
		return err
	}
	switch err := r.Validate(); {
	case errors.Is(err, republish.ErrTarget):
		return usagef("%w: give --to QUEUE, --to-original-exchange or --back-from QUEUE", err)
	case err != nil:
		return usageError{err}
	}
	return nil
}

// replay prints the text plan as soon as there is one. JSON output is one object, at the end.
func (g *globals) replay(cmd *cobra.Command, op api.Operation) error {
	var result struct {
		*republish.Plan
		Outcome *republish.Job `json:"outcome,omitempty"`
	}
	watcher := newJobWatcher(cmd)
	err := g.runOperation(cmd, op, func(r api.Report, out *bufio.Writer) error {
		if r.Job != nil {
			watcher.update(r.Job)
			return nil
		}
		if result.Plan = r.Plan; g.json {
			return nil
		}
		printPlan(out, r.Plan, &op)
		return out.Flush()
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
		return stillRunningError(err, result.Name)
	}
	if op.Verb != api.PlanReplay {
		err = errors.Join(err, unsentError(result.LeftOut))
		if !op.Edit.IsZero() && result.Selected == 0 && result.LeftOut[republish.AlreadySent]+result.LeftOut[republish.BeingSent] == 0 {
			err = cmp.Or(err, errors.New("no message was edited"))
		}
		if result.Unread.Count > 0 {
			err = errors.Join(err, fmt.Errorf("%s; they may match, and are not sent", result.Unread))
		}
		if op.RemoveFrom != "" {
			err = errors.Join(err, notTakenError(result.Plan, result.Outcome))
		}
	}
	return errors.Join(err, jobError(result.Outcome))
}

// notTakenError reports the matching messages that --remove-from could not take off their queue. j may be nil.
func notTakenError(p *republish.Plan, j *republish.Job) error {
	n := p.LeftOut[record.NotReady.String()]
	if j != nil {
		n += j.Skipped[record.NotReady.String()]
	}
	if n == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be taken off the queue", plural(n, "matching message"))
}

func stillRunningError(cause error, name string) error {
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("interrupted")
	}
	return fmt.Errorf("%w\nThe replay continues whenever the broker runs. Wait for it with: spoor replay wait %s\nOr cancel it with: spoor replay cancel %[2]s", cause, quote(name))
}

func printPlan(out io.Writer, p *republish.Plan, op *api.Operation) {
	if p.Selected == 0 {
		fmt.Fprintf(out, "There is no message to replay in vhost %q.\n", p.VHost)
	} else {
		fmt.Fprintf(out, "Plan: %s (%s) to %s\n", plural(p.Selected, "message"), humanize.IBytes(p.Bytes), printable(p.Target))
	}
	if op.Verb == api.PlanReplay && p.Selected > 0 {
		printFirstMessages(out, p)
	}
	printDestinations(out, p)
	if p.Selected > 0 {
		printChanges(out, p, op)
	}
	printReasons(out, "Left out", p.LeftOut)
	if p.Unread.Count > 0 {
		fmt.Fprintf(out, "Left out, though they may match: %s\n", printable(p.Unread.String()))
	}
	if p.LeftOut[republish.AlreadySent]+p.LeftOut[republish.BeingSent] > 0 {
		fmt.Fprintln(out, "Add --again to send them a second time.")
	}
	if p.Copies > 0 {
		fmt.Fprintf(out, "Copies that earlier replays made, and that are copied again: %s\n", formatCount(p.Copies))
	}
	if p.Transient > 0 {
		fmt.Fprintf(out, "Transient messages, whose copies a classic queue drops when its broker restarts: %s\n", formatCount(p.Transient))
	}
	if p.AtLeastOnce && p.Selected > 0 {
		fmt.Fprintln(out, "After a crash or a lost connection, the other broker may get some of them twice.")
	}
	switch {
	case p.Executed && op.Verb == api.StartReplay:
		fmt.Fprintf(out, "Replay %s has started. Wait for it with: spoor replay wait %[1]s\n", quote(p.Name))
	case !p.Executed && p.Selected > 0 && op.CheckScope() != nil:
		fmt.Fprintln(out, "Nothing has been sent. Add --all --execute to carry this out, or a filter to narrow it.")
	case !p.Executed && p.Selected > 0:
		fmt.Fprintln(out, "Nothing has been sent. Add --execute to carry this out.")
	}
}

// printChanges says what a plan does besides making plain copies.
func printChanges(out io.Writer, p *republish.Plan, op *api.Operation) {
	for _, edit := range p.Edits {
		fmt.Fprintln(out, "Edit:", printable(edit))
	}
	if op.RemoveFrom != "" {
		fmt.Fprintf(out, "Each original is taken off queue %s as its copy is sent.\n", quote(p.RemoveFrom))
	} else if len(p.Edits) > 0 && p.RemoveFrom == "" {
		fmt.Fprintln(out, "An original that is still queued stays there. Add --remove-from QUEUE to take it off.")
	}
	if p.Parked > 0 {
		fmt.Fprintf(out, "Parked messages: %s\n", formatCount(p.Parked))
	}
	if p.Imported > 0 {
		fmt.Fprintf(out, "Published with x-death, so only their publisher says where they died; check the queues above: %s\n", formatCount(p.Imported))
	}
	if p.OtherVersions > 0 {
		fmt.Fprintf(out, "Already sent there by a replay, in another version: %s\n", formatCount(p.OtherVersions))
	}
}

func printFirstMessages(out io.Writer, p *republish.Plan) {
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
		rows = append(rows, []string{"  and " + formatCount(more) + " more"})
	}
	printTable(out, rows)
}

func printDestinations(out io.Writer, p *republish.Plan) {
	var rows [][]string
	for _, d := range p.Destinations {
		name, acked := "To queue "+quote(d.Queue)+":", "the other broker's acks are unknown"
		if d.Exchange != "" {
			name, acked = "To exchange "+quote(d.Exchange)+":", "the other broker's bindings and acks are unknown"
		}
		if d.Acked != nil {
			acked = formatCount(*d.Acked) + " already acked there"
		}
		rows = append(rows, []string{name, plural(d.Messages, "message") + ", " + acked})
	}
	if p.Unroutable > 0 {
		rows = append(rows, []string{"To no queue:", plural(p.Unroutable, "message")})
	}
	printTable(out, rows)
}

func printReasons(out io.Writer, what string, counts map[string]uint64) {
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%s: %s, each because %s\n", what, plural(counts[reason], "message"), skipReasonText(reason))
	}
}
