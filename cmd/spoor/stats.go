package main

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

// notForStats are the filters of spoor log that spoor stats refuses.
var notForStats = []string{"type", "cause", "source"}

func statsCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count messages, with their waiting and handling times, or show depth over time",
		Long: `Count the events that match the filters, by queue, consumer or hour of your time zone.

WAIT is the time from entering a queue to the first delivery. HANDLING is the time that a
consumer took to ack, nack or reject, without the time in its prefetch buffer. Percentiles
are exact for up to 4,096 times, and otherwise at most 1% too high.

With --series or --step, show depth and traffic over time instead, as the console's plots do.
That is quick for any range, and takes only the filters --vhost, --queue, --since and --until.`,
		Example: `  spoor stats --since 1h
  spoor stats --queue jobs --by consumer,hour --since 1d
  spoor stats --queue jobs --step 5m --since 1d --csv`,
		Args: onlyFlags,
	}
	filter := queryFilterFlags(cmd)
	for _, name := range notForStats {
		cmd.Flags().Lookup(name).Hidden = true
	}
	var otherFilters []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !slices.Contains(api.SeriesFilters, f.Name) {
			otherFilters = append(otherFilters, f.Name)
		}
	})
	by := cmd.Flags().StringSlice("by", []string{replay.ByQueue}, "group by these `fields`, separated by commas: queue, consumer, hour")
	series := cmd.Flags().Bool("series", false, "show depth and traffic over time, in steps that suit the range")
	step := cmd.Flags().String("step", "", "show depth and traffic over time, in steps of this `length`, such as 10s or 1h")
	stats := newLister[replay.Stats](g, cmd, "No message was published, delivered or removed that matches.", nil)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !*series && !cmd.Flags().Changed("step") {
			if i := slices.IndexFunc(notForStats, cmd.Flags().Changed); i >= 0 {
				return usagef("--%s does not apply to statistics; spoor log lists such events, and spoor failures counts by cause and source", notForStats[i])
			}
			grouping := replay.Grouping{By: *by, Zone: localZone()}
			if err := rejectEmpty(cmd, "by"); err != nil {
				return err
			}
			if err := grouping.Validate(); err != nil {
				return usagef("%v", err)
			}
			return printStats(cmd, stats, *filter, grouping)
		}
		for _, name := range append(otherFilters, "by") {
			if cmd.Flags().Changed(name) {
				return usagef("--%s does not apply to a series, which takes only --vhost, --queue, --since and --until", name)
			}
		}
		q := replay.SeriesQuery{VHost: filter.VHost, Queue: filter.Queue, Since: filter.Since, Until: filter.Until, Zone: localZone()}
		if cmd.Flags().Changed("step") {
			if q.Step, err = api.ParseStep(*step); err != nil {
				return usagef("%v", err)
			}
		}
		return printSeries(cmd, &lister[replay.Point]{g: g, csv: stats.csv, none: "The history has no part of that range."}, q)
	}
	return cmd
}

// localZone names this process's time zone for a broker, which may be in another. If it has no name, its present offset is right
// for hours wherever daylight saving moves the clocks by a whole hour.
func localZone() string {
	name, set := os.LookupEnv("TZ")
	if !set {
		name, _ = os.Readlink("/etc/localtime")
	}
	if _, within, ok := strings.Cut(name, "zoneinfo/"); ok {
		name = within
	}
	if name = strings.TrimPrefix(name, ":"); strings.Contains(name, "/") && (replay.Grouping{Zone: name}).Validate() == nil {
		return name
	}
	return time.Now().Format("-07:00")
}

// printCollected prints all that a query visits; in text output, as an aligned table.
func printCollected[T any](cmd *cobra.Command, l *lister[T], query func(context.Context, api.Source, func(T) error) error, headings []string, cells func(*T) []string) error {
	return l.list(cmd, func(ctx context.Context, source api.Source) error {
		if !l.isText() {
			return query(ctx, source, l.print)
		}
		var all []T
		if err := query(ctx, source, func(item T) error { all = append(all, item); return nil }); err != nil {
			return err
		}
		return l.printAll(all, headings, cells)
	})
}

func printStats(cmd *cobra.Command, l *lister[replay.Stats], f replay.Filter, by replay.Grouping) error {
	type column struct {
		shown   bool
		heading string
		cell    func(*replay.Stats) string
	}
	consumers := slices.Contains(by.By, replay.ByConsumer)
	columns := slices.DeleteFunc([]column{
		// The offset tells apart the hour that daylight saving repeats.
		{slices.Contains(by.By, replay.ByHour), "HOUR", func(s *replay.Stats) string { return s.Hour.Local().Format("2006-01-02 15:04 -07:00") }},
		{consumers || slices.Contains(by.By, replay.ByQueue), "QUEUE", func(s *replay.Stats) string { return queueName(s.VHost, s.Queue) }},
		{consumers, "CONSUMER", func(s *replay.Stats) string { return consumerName(&s.Client) }},
		{consumers, "CONNECTION", func(s *replay.Stats) string { return strconv.FormatUint(s.Connection, 10) }},
		{!consumers, "PUBLISHED", func(s *replay.Stats) string { return formatCount(s.Published) }},
		{!consumers, "ENQUEUED", func(s *replay.Stats) string { return formatCount(s.Enqueued) }},
		{true, "DELIVERED", func(s *replay.Stats) string { return formatCount(s.Delivered) }},
		{true, "REDELIVERED", func(s *replay.Stats) string { return formatCount(s.Redelivered) }},
		{true, "ACKED", func(s *replay.Stats) string { return formatCount(s.Acked) }},
		{consumers, "REFUSED", func(s *replay.Stats) string { return formatCount(s.Refused) }},
		{!consumers, "DEAD-LETTERED", func(s *replay.Stats) string { return formatCount(s.DeadLettered) }},
		{!consumers, "DROPPED", func(s *replay.Stats) string { return formatCount(s.Dropped) }},
		{true, "WAIT P50/P99/MAX", func(s *replay.Stats) string { return formatPercentiles(s.Waits, s.WaitP50, s.WaitP99, s.WaitMax) }},
		{true, "HANDLING P50/P99/MAX", func(s *replay.Stats) string {
			return formatPercentiles(s.Handled, s.HandlingP50, s.HandlingP99, s.HandlingMax)
		}},
	}, func(c column) bool { return !c.shown })
	var headings []string
	for _, c := range columns {
		headings = append(headings, c.heading)
	}
	query := func(ctx context.Context, source api.Source, visit func(replay.Stats) error) error {
		return source.Stats(ctx, f, by, visit)
	}
	return printCollected(cmd, l, query, headings, func(s *replay.Stats) (cells []string) {
		for _, c := range columns {
			cells = append(cells, c.cell(s))
		}
		return cells
	})
}

func formatPercentiles(count uint64, p50, p99, longest time.Duration) string {
	return ifElse(count == 0, "-", formatDuration(p50)+" / "+formatDuration(p99)+" / "+formatDuration(longest))
}

func printSeries(cmd *cobra.Command, l *lister[replay.Point], q replay.SeriesQuery) error {
	query := func(ctx context.Context, source api.Source, visit func(replay.Point) error) error {
		return source.Series(ctx, q, visit)
	}
	headings := []string{"FROM", "PUBLISHED", "ENQUEUED", "DELIVERED", "REDELIVERED", "ACKED", "DEAD-LETTERED", "DROPPED", "THEN READY", "UNACKED", "WAITING", "PARKED"}
	return printCollected(cmd, l, query, headings, func(p *replay.Point) []string {
		cells := []string{p.Time.Local().Format(time.DateTime)}
		for _, n := range []uint64{p.Published, p.Enqueued, p.Delivered, p.Redelivered, p.Acked, p.DeadLettered, p.Dropped, p.Ready, p.Unacked, p.Waiting, p.Parked} {
			cells = append(cells, formatCount(n))
		}
		return cells
	})
}
