package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/whynot"
)

func traceCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace (ID | --message-id X | --correlation-id X)",
		Short: "Show a message's history, and where it is now",
		Long: `Show every event of a message and of the copies that replays made of it, and where
it is now. ID is the number of its publish record, as in #17. If several messages
share a message-id or correlation-id, their events are listed together, in order.

With --why-not, say instead why the message did not reach a queue: the bindings as
they were, which one nearly matched, and who removed one that would have.`,
		Example: `  spoor trace --message-id order-7
  spoor trace 17 --json
  spoor trace --message-id order-7 --why-not invoices`,
	}
	selector, t := selectorFlags(cmd), &traceWriter{endings: map[uint64]map[string]string{}, labels: map[uint64]string{}}
	l := newLister(g, cmd, "", t.printEvent)
	missed := cmd.Flags().String("why-not", "", "explain why the message did not reach this `queue`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("why-not") {
			return runWhyNot(g, cmd, whynot.Query{Selector: *selector, Queue: *missed})
		}
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			copies, err := source.Trace(ctx, *selector, l.print)
			if err == nil && l.isText() {
				t.printSummary(l.out, copies)
			}
			return err
		})
	}
	return cmd
}

// selectorFlags adds the flags and the argument that name a message. The selector is complete and valid by the time RunE is called.
func selectorFlags(cmd *cobra.Command) *replay.Selector {
	var s replay.Selector
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.Flags().StringVar(&s.MessageID, "message-id", "", "the messages that were published with this `id`")
	cmd.Flags().StringVar(&s.CorrelationID, "correlation-id", "", "the messages that were published with this correlation `id`")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		given := slices.DeleteFunc(append([]string{s.MessageID, s.CorrelationID}, args...), func(v string) bool { return v == "" })
		if len(given) != 1 {
			return usagef("name the message in one way: by its number, with --message-id or with --correlation-id")
		}
		if len(args) > 0 && args[0] != "" {
			if s.Message, err = strconv.ParseUint(strings.TrimPrefix(args[0], "#"), 10, 63); err != nil || s.Message == 0 {
				return usagef("%q is not a message's number; for a message-id property, write --message-id %s", args[0], quote(args[0]))
			}
		}
		return nil
	}
	return &s
}

// A traceWriter prints a trace as text.
type traceWriter struct {
	began time.Time
	// labels has each message's label, and endings says how the message left each queue for good.
	labels  map[uint64]string
	endings map[uint64]map[string]string
}

const traceLayout = "%7s  %-23s  %9s  %-11s  %s\n"

func (t *traceWriter) printEvent(out *bufio.Writer, e *replay.Event, first bool) error {
	if first {
		t.began = e.Time
		fmt.Fprintf(out, traceLayout, "RECORD", "TIME", "AFTER", "EVENT", "WHAT HAPPENED")
	}
	if t.labels[e.Message] == "" {
		t.labels[e.Message], t.endings[e.Message] = messageLabel(e.Message, e.MessageID), map[string]string{}
	}
	sentence, ending := describeEvent(e)
	if ending != "" {
		t.endings[e.Message][e.Queue] = ending
	} else if e.Type == replay.DeadLetter {
		delete(t.endings[e.Message], e.Queue)
	}
	if e.Type == replay.Publish {
		sentence = t.labels[e.Message] + " " + sentence
	} else if len(t.labels) > 1 {
		sentence = fmt.Sprintf("#%d %s", e.Message, sentence)
	}
	_, err := fmt.Fprintf(out, traceLayout, strconv.FormatUint(e.Record, 10), localTime(e.Time), formatSignedDuration(e.Time.Sub(t.began)), printable(string(e.Type)), sentence)
	return err
}

func (t *traceWriter) printSummary(out io.Writer, copies []replay.Copy) {
	locations := map[uint64][]string{}
	for _, c := range copies {
		locations[c.Message.Message] = append(locations[c.Message.Message], describeCopy(&c))
	}
	fmt.Fprintln(out)
	for _, n := range slices.Sorted(maps.Keys(t.labels)) {
		var endings []string
		for _, queue := range slices.Sorted(maps.Keys(t.endings[n])) {
			endings = append(endings, t.endings[n][queue])
		}
		now := cmp.Or(strings.Join(locations[n], ", and "), "in no queue")
		if len(endings) > 0 {
			now += ". It " + strings.Join(endings, ", and ")
		}
		fmt.Fprintf(out, "Now: %s is %s.\n", t.labels[n], now)
	}
}

func describeCopy(c *replay.Copy) string {
	switch in := " in " + quote(c.Queue); c.State {
	case "unacked":
		return fmt.Sprintf("Unacked%s, with %s since %s", in, consumerName(&c.Client), localTime(c.Since))
	case "waiting":
		return fmt.Sprintf("waiting%s to be retried at %s", in, localTime(c.Until))
	case "parked":
		if c.Reason == "damaged" {
			return "parked" + ifElse(c.Queue == "", " in "+exchangeName(c.Exchange), in) + ", until its damaged payload is repaired"
		}
		return "parked" + in + ", until spoor queue unpark"
	case "dying":
		return fmt.Sprintf("about to be dead-lettered from %s", quote(c.Queue))
	case "delayed":
		return fmt.Sprintf("delayed by exchange %s until %s", quote(c.Exchange), localTime(c.Until))
	default:
		if c.Offset != nil {
			return fmt.Sprintf("in stream %s at offset %d", quote(c.Queue), *c.Offset)
		}
		return "Ready" + in
	}
}
