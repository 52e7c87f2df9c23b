package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func flowCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flow (ID | --message-id X | --trace-id X | --correlation-id X)",
		Short: "Follow one piece of work across services, as a tree with times",
		Long: `Show the messages that belong with a message, as a tree: when each was published,
how long it waited, who handled it and with what outcome. Messages are linked by the
trace id in their traceparent header, by a correlation id that is another's
correlation id or message id, and to their replayed copies. A message that was
published on a connection with just one unacked delivery is inferred to follow from it.`,
		Example: `  spoor flow --message-id order-7
  spoor flow --trace-id 4bf92f3577b34da6a3ce929d0e0e4736 --json`,
	}
	var q replay.FlowQuery
	cmd.Flags().StringVar(&q.TraceID, "trace-id", "", "the messages whose traceparent header has this trace `id`")
	cmd.Flags().StringVar(&q.VHost, "vhost", "", "follow the flow only within this virtual `host`")
	selector, w := selectorFlags(cmd), &flowWriter{}
	parseSelector := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := rejectEmpty(cmd, "trace-id", "message-id", "correlation-id", "vhost"); err != nil {
			return err
		}
		named := len(args) > 0 || *selector != replay.Selector{}
		switch {
		case named == (q.TraceID != ""):
			return usagef("name the flow in one way: by a message's number, with --message-id, with --trace-id or with --correlation-id")
		case named:
			return parseSelector(cmd, args)
		}
		if err := q.Validate(); err != nil {
			return usagef("%v", err)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		q.Selector = *selector
		return ignoreClosedPipe(g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
			lines := newJSONLines(out)
			return source.Flow(ctx, q, func(m replay.FlowMessage) error {
				if g.json {
					return lines.write(&m)
				}
				return w.print(out, &m)
			})
		}))
	}
	return cmd
}

// A flowWriter prints a flow as text.
type flowWriter struct{ began time.Time }

// maxIndent is the depth beyond which a long chain is indented no further.
const maxIndent = 12

func (w *flowWriter) print(out *bufio.Writer, m *replay.FlowMessage) error {
	if w.began.IsZero() {
		w.began = m.Time
		fmt.Fprintf(out, "The flow began at %s.\n\n%9s  %s\n", localTime(m.Time), "AFTER", "MESSAGE")
	}
	indent := strings.Repeat("   ", min(m.Depth, maxIndent))
	line := func(at time.Time, text string) error {
		_, err := fmt.Fprintf(out, "%9s  %s%s\n", formatSignedDuration(at.Sub(w.began)), indent, text)
		return err
	}
	publisher := ifElse(m.Replay != "", "the replay "+quote(m.Replay), clientName(&m.Client))
	err := line(m.Time, fmt.Sprintf("%s published by %s to %s%s with the key %s%s", messageLabel(m.Message, m.MessageID), publisher,
		exchangeName(m.Exchange), ifElse(m.VHost == "/", "", " in "+quote(m.VHost)), quote(m.RoutingKey), describeLink(m)))
	if len(m.Steps) == 0 {
		err = line(m.Time, "| "+ifElse(m.RolledBack, "rolled back", "reached no queue"))
	}
	for i, s := range m.Steps {
		if m.OmittedSteps > 0 && i == len(m.Steps)-1 {
			fmt.Fprintf(out, "%9s  %s| ... and %s\n", "", indent, plural(uint64(m.OmittedSteps), "more step"))
		}
		err = line(s.Since, "| "+describeStep(s))
	}
	return err
}

func describeLink(m *replay.FlowMessage) string {
	after := ifElse(m.Parent == 0, "", fmt.Sprintf(", after #%d", m.Parent))
	switch m.Link {
	case replay.LinkCopy:
		return ifElse(m.Parent == 0, " [a copy]", fmt.Sprintf(" [a copy of #%d]", m.Parent))
	case replay.LinkMessageID:
		return fmt.Sprintf(" [its correlation id names #%d]", m.Parent)
	case replay.LinkTrace:
		return " [same trace id" + after + "]"
	case replay.LinkCorrelationID:
		return " [same correlation id" + after + "]"
	case replay.LinkInferred:
		return fmt.Sprintf(" [inferred: its publisher held only #%d]", m.Parent)
	}
	return ""
}

func describeStep(s *replay.FlowStep) string {
	place := ifElse(s.Exchange != "", exchangeName(s.Exchange), ifElse(s.Queue == "", "direct reply", quote(s.Queue)))
	outcome := cmp.Or(map[replay.Type]string{
		replay.Ready: "still waiting", replay.Delay: "still delayed", replay.Unacked: "still Unacked", replay.Park: "parked",
		replay.Ack: "acked", replay.Nack: "nacked", replay.Reject: "rejected", replay.Requeue: "requeued", replay.Abandon: "abandoned",
		replay.Release: "released", replay.DeadLetter: "dead-lettered", replay.Drop: "dropped", replay.Expire: "expired",
		replay.Purge: "purged", replay.Discard: "discarded", replay.Unpark: "unparked",
	}[s.Outcome], printable(string(s.Outcome)))
	if s.Reason != "" && s.Reason != "expired" && s.Reason != "requested" {
		outcome += " (" + reasonText(s.Reason) + ")"
	}
	switch waited := formatDuration(s.Waited); {
	case s.Delivered.IsZero() && s.Ended.IsZero():
		return place + ": " + outcome
	case s.Delivered.IsZero():
		return fmt.Sprintf("%s: waited %s, %s", place, waited, outcome)
	case s.Ended.IsZero():
		return fmt.Sprintf("%s: waited %s, %s with %s of %s", place, waited, outcome, consumerName(&s.Client), clientName(&s.Client))
	default:
		return fmt.Sprintf("%s: waited %s, handled in %s by %s of %s, %s", place, formatDuration(s.Waited+s.Held-s.Handling),
			formatDuration(s.Handling), consumerName(&s.Client), clientName(&s.Client), outcome)
	}
}
