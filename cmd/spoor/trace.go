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
)

func traceCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace (ID | --message-id X | --correlation-id X)",
		Short: "Tell one message's life, and where it is now",
		Long: `Tell all that happened to a message and to the copies that replays made of it,
and where it is now. ID is the number of its publish record, as in #17. Messages
that share an id are told together, in the order of events.`,
		Example: `  spoor trace --message-id order-7
  spoor trace 17 --json`,
	}
	selector, t := selectorFlags(cmd), &tale{endings: map[uint64]map[string]string{}, labels: map[uint64]string{}}
	l := newLister(g, cmd, "", t.tell)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := selector(args)
		if err != nil {
			return err
		}
		return l.list(cmd, func(ctx context.Context, source api.Source, r *rows[replay.Event]) error {
			copies, err := source.Trace(ctx, s, r.print)
			if err == nil && r.human() {
				t.conclude(r.out, copies)
			}
			return err
		})
	}
	return cmd
}

// selectorFlags adds the flags that name messages. The function that it returns reads them, and the arguments.
func selectorFlags(cmd *cobra.Command) func(args []string) (replay.Selector, error) {
	var s replay.Selector
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.Flags().StringVar(&s.MessageID, "message-id", "", "the messages that were published with this `id`")
	cmd.Flags().StringVar(&s.CorrelationID, "correlation-id", "", "the messages that were published with this correlation `id`")
	return func(args []string) (_ replay.Selector, err error) {
		given := slices.DeleteFunc(append([]string{s.MessageID, s.CorrelationID}, args...), func(v string) bool { return v == "" })
		if len(given) != 1 {
			return s, usagef("name the message in one way: by its number, with --message-id or with --correlation-id")
		}
		if len(args) > 0 && args[0] != "" {
			if s.Message, err = strconv.ParseUint(strings.TrimPrefix(args[0], "#"), 10, 63); err != nil || s.Message == 0 {
				return s, usagef("%q is not a message's number; for an id that its publisher gave it, write --message-id %s", args[0], word(args[0]))
			}
		}
		return s, nil
	}
}

// A tale is a trace for people.
type tale struct {
	began time.Time
	// labels has each message, and endings how it has left each queue for good.
	labels  map[uint64]string
	endings map[uint64]map[string]string
}

const taleLayout = "%7s  %-23s  %9s  %-11s  %s\n"

func (t *tale) tell(out *bufio.Writer, e *replay.Event, first bool) error {
	if first {
		t.began = e.Time
		fmt.Fprintf(out, taleLayout, "RECORD", "TIME", "AFTER", "EVENT", "WHAT HAPPENED")
	}
	if t.labels[e.Message] == "" {
		t.labels[e.Message], t.endings[e.Message] = messageLabel(e.Message, e.MessageID), map[string]string{}
	}
	sentence, ending := narrate(e)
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
	_, err := fmt.Fprintf(out, taleLayout, strconv.FormatUint(e.Record, 10), localTime(e.Time), signedSpan(e.Time.Sub(t.began)), printable(string(e.Type)), sentence)
	return err
}

func (t *tale) conclude(out io.Writer, copies []replay.Copy) {
	places := map[uint64][]string{}
	for _, c := range copies {
		places[c.Message.Message] = append(places[c.Message.Message], whereabouts(&c))
	}
	fmt.Fprintln(out)
	for _, n := range slices.Sorted(maps.Keys(t.labels)) {
		var endings []string
		for _, queue := range slices.Sorted(maps.Keys(t.endings[n])) {
			endings = append(endings, t.endings[n][queue])
		}
		now := cmp.Or(strings.Join(places[n], ", and "), "in no queue")
		if len(endings) > 0 {
			now += ". It " + strings.Join(endings, ", and ")
		}
		fmt.Fprintf(out, "Now: %s is %s.\n", t.labels[n], now)
	}
}

func whereabouts(c *replay.Copy) string {
	switch in := " in " + word(c.Queue); c.State {
	case "unacked":
		return fmt.Sprintf("Unacked%s, with %s since %s", in, holderName(&c.Client), localTime(c.Since))
	case "waiting":
		return fmt.Sprintf("waiting%s to be retried at %s", in, localTime(c.Until))
	case "parked":
		if c.Reason == "damaged" {
			return "parked" + either(c.Queue == "", " in "+exchangeName(c.Exchange), in) + ", until its damaged payload is repaired"
		}
		return "parked" + in + ", until spoor queue unpark"
	case "dying":
		return fmt.Sprintf("about to be dead-lettered from %s", word(c.Queue))
	case "delayed":
		return fmt.Sprintf("held back by exchange %s until %s", word(c.Exchange), localTime(c.Until))
	default:
		if c.Offset != nil {
			return fmt.Sprintf("in stream %s at offset %d", word(c.Queue), *c.Offset)
		}
		return "Ready" + in
	}
}
