package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func postmortemCommand(g *globals) *cobra.Command {
	var at replay.When
	var page string
	cmd := &cobra.Command{
		Use:   "postmortem",
		Short: "Show what was in flight at a crash, and what recovery did about it",
		Long: `Examine the last crash, or with --at an earlier one: what was in each queue, which
consumer had which unacked messages, the last events, and what recovery requeued and
dropped. It works before the broker is restarted, and at any time after. In a cluster
it examines the loss of a leader, and shows which node took over.`,
		Example: `  spoor postmortem
  spoor postmortem --at 2d --html crash.html`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := rejectEmpty(cmd, "html"); err != nil {
				return err
			}
			return ignoreClosedPipe(g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
				p, err := source.Postmortem(ctx, at)
				if err == nil && page != "" {
					err = writePostmortemPage(page, p)
				}
				switch {
				case err != nil:
					return err
				case page != "" && !g.json:
					_, err = fmt.Fprintf(out, "Wrote the post-mortem of the %s at %s to %s.\n", incidentName(p), localTime(p.Time), printable(page))
					return err
				}
				return printResult(g, out, p, printPostmortem)
			}))
		},
	}
	cmd.Flags().Var(whenFlag{&at, replay.ParseWhen}, "at", "examine the last crash at or before this record number, time or age")
	cmd.Flags().StringVar(&page, "html", "", "write a self-contained HTML report with plots to this `file`")
	return cmd
}

// A section is a part of a post-mortem, for the terminal and for the HTML page. Its text is already escaped with printable.
type section struct {
	Title string
	// Rows begin with the headings. Without any, there is only the Remark.
	Rows   [][]string
	Remark string
}

func printPostmortem(out io.Writer, p *replay.Postmortem) {
	fmt.Fprintln(out, strings.Join(crashSummary(p), "\n"))
	for _, s := range crashSections(p) {
		fmt.Fprintf(out, "\n%s\n", s.Title)
		for _, row := range s.Rows {
			row[0] = "  " + row[0]
		}
		printTable(out, s.Rows)
		if s.Remark != "" {
			fmt.Fprintln(out, " ", s.Remark)
		}
	}
}

// incidentName returns "crash" or "failover".
func incidentName(p *replay.Postmortem) string { return ifElse(p.Failover, "failover", "crash") }

func crashSummary(p *replay.Postmortem) []string {
	lines := brokerSummary(p)
	if p.Clustered && p.Salvage == 0 {
		lines = clusterSummary(p)
	}
	var others []string
	for _, n := range slices.Backward(p.Crashes) {
		if n != p.Record && len(others) < 10 {
			others = append(others, strconv.FormatUint(n, 10))
		}
	}
	if len(others) > 0 {
		lines = append(lines, ifElse(p.Clustered, "Others", "Other crashes")+", for --at: "+strings.Join(others, ", ")+".")
	}
	return lines
}

func clusterSummary(p *replay.Postmortem) []string {
	a, end := p.Aftermath, fmt.Sprintf("record %d, %s.", p.Record, localTime(p.Time))
	lines := []string{"The cluster's leader was lost: its term ends without a stop at " + end}
	if a == nil {
		lines[0] = "This node of a cluster did not stop cleanly. Its copy of the log ends at " + end
	} else if p.Failover {
		lines[0] = "This was a failover. " + lines[0]
	}
	if p.Node != "" {
		lines = append(lines, fmt.Sprintf("%s had led for %s by then, in term %d, as version %s.", quote(p.Node), formatDuration(p.Time.Sub(p.Started)), p.Term, quote(p.Version)))
	}
	if a == nil {
		return append(lines, "The other nodes may have continued. Run this on one of them to see whether there was a failover.")
	}
	when := fmt.Sprintf("%s after that record, at %s.", formatDuration(a.Time.Sub(p.Time)), localTime(a.Time))
	if !p.Failover {
		return append(lines, "A node continued as a standalone broker "+when, "It lacks whatever only the other nodes had.")
	}
	return append(lines, fmt.Sprintf("%s %s in term %d, %s", quote(a.Node), ifElse(a.Node == p.Node, "took the lead again", "took over"), a.Term, when),
		"It began with all that was committed. An idle leader writes nothing, so the loss may have come later than that record.")
}

func brokerSummary(p *replay.Postmortem) []string {
	lines := []string{fmt.Sprintf("The broker crashed: its log ends without a stop at record %d, %s.", p.Record, localTime(p.Time))}
	if !p.Started.IsZero() {
		lines = append(lines, fmt.Sprintf("It had run for %s by then, as version %s.", formatDuration(p.Time.Sub(p.Started)), quote(p.Version)))
	}
	torn := "The log has no torn tail."
	if p.TornBytes > 0 {
		torn = "The log has a torn tail of " + plural(uint64(p.TornBytes), "byte") + ", which the next start cuts off and keeps aside."
	}
	switch a := p.Aftermath; {
	case p.Salvage != 0:
		torn = "The log was damaged, and has been salvaged. A stop may be among what it has lost."
	case a == nil:
		lines = append(lines, "It has not been started since.")
	default:
		lines = append(lines, fmt.Sprintf("It was back %s after that record, at %s.", formatDuration(a.Time.Sub(p.Time)), localTime(a.Time)))
		if a.Rebuilt != "" {
			lines = append(lines, "The index was rebuilt: "+printable(a.Rebuilt)+".")
		}
		if p.TornBytes > 0 {
			fate := "is kept in " + printable(a.TornFile)
			if a.TornFile == "" {
				fate = "the disk had no room to keep it"
			}
			torn = fmt.Sprintf("A torn tail of %s was cut from the log, and %s.", plural(uint64(p.TornBytes), "byte"), fate)
		}
	}
	return append(lines, torn)
}

func crashSections(p *replay.Postmortem) []section {
	queues := section{Title: "Queues at the " + incidentName(p), Rows: queueRows(p.Queues)}
	unacked := section{Title: "Unacked at the " + incidentName(p) + ", by consumer", Remark: "Nothing was Unacked."}
	if len(p.Holders) > 0 {
		unacked.Rows, unacked.Remark = [][]string{{"CONSUMER", "QUEUE", "UNACKED", "LONGEST", "CLIENT", "OLDEST MESSAGES"}}, ""
	}
	for _, h := range p.Holders {
		var labels []string
		for _, m := range h.Oldest {
			labels = append(labels, messageLabel(m.Message, m.MessageID))
		}
		unacked.Rows = append(unacked.Rows, []string{
			consumerName(&h.Client), queueName(h.VHost, h.Queue), formatCount(h.Unacked), formatDuration(p.Time.Sub(h.Oldest[0].Since)), clientName(&h.Client),
			strings.Join(labels, ", ") + ifElse(h.Unacked > uint64(len(labels)), ", ...", ""),
		})
	}
	return []section{queues, unacked, recoverySection(p), eventSection("The last events before the "+incidentName(p), p.LastEvents)}
}

func recoverySection(p *replay.Postmortem) section {
	a := p.Aftermath
	s := section{Title: "What recovery did", Remark: "Nothing yet. The next start requeues what was Unacked, and drops what is transient or not durable."}
	if p.Clustered {
		s.Remark = "Nothing that this node knows of. If it led, the next leader requeues what was Unacked, and drops what is transient or not durable."
	}
	if p.Salvage != 0 {
		s.Remark = fmt.Sprintf("The log was salvaged before recovery. For what it and the next start did: spoor log --since %d", p.Record+1)
	}
	if a == nil {
		return s
	}
	s.Remark = fmt.Sprintf("It closed %s. For each message: spoor log --since %d --until %d", plural(a.Connections, "connection"), a.Record, a.LastRecord)
	if len(a.Effects) > 0 {
		s.Rows = [][]string{{"QUEUE", "REQUEUED", "DROPPED", "DELETED"}}
	}
	for _, e := range a.Effects {
		name := ifElse(e.Exchange == "", queueName(e.VHost, e.Queue), "exchange "+queueName(e.VHost, e.Exchange))
		s.Rows = append(s.Rows, []string{name, formatCount(e.Requeued), formatCount(e.Dropped), ifElse(e.Deleted, "yes", "no")})
	}
	return s
}

func eventSection(title string, events []replay.Event) section {
	s := section{Title: title, Rows: [][]string{{"RECORD", "TIME", "EVENT", "MESSAGE", "DETAILS"}}}
	for _, e := range events {
		s.Rows = append(s.Rows, []string{
			strconv.FormatUint(e.Record, 10), localTime(e.Time), printable(string(e.Type)), messageLabel(e.Message, e.MessageID), eventDetails(&e),
		})
	}
	return s
}
