package report

import (
	"fmt"
	"time"

	"github.com/spoormq/spoor/bench/compare"
)

// Scale has a column for each contender. Only Spoor's has figures for the crowd.
func Scale(r *compare.ScaleResult) string {
	type result = compare.BacklogResult
	backlog := func(name string, figure func(result) string) []string {
		return row(name, r.Backlogs, func(b result) string {
			if b.Messages == 0 {
				return "failed"
			}
			return figure(b)
		})
	}
	rows := [][]string{
		row("Scale", r.Backlogs, func(b result) string { return b.Contender }),
		backlog("idle, resident", func(b result) string { return mebibytes(b.EmptyMemory) }),
		backlog("  start to first login", func(b result) string { return duration(b.Ready) }),
		backlog("backlog, messages of 1 KiB", func(b result) string { return Count(b.Messages) }),
		backlog("  filling, messages/s", func(b result) string { return measured(b.FillRate) }),
		backlog("  resident, queued", func(b result) string { return mebibytes(b.QueuedMemory) }),
		backlog("  resident, peak", func(b result) string { return mebibytes(b.PeakMemory) }),
		backlog("  kill -9 to first delivery", func(b result) string { return duration(b.Restart) }),
		backlog("  draining, messages/s", func(b result) string { return measured(b.DrainRate) }),
		backlog("  messages with a fault", func(b result) string {
			v := b.Verdict
			return Count(v.Lost + v.Doubled + v.Altered + v.Reordered + v.Stray)
		}),
		backlog("rebuilding the index, events/s", func(b result) string { return measured(b.RebuildRate) }),
	}
	if c := r.Crowd; c.Queues > 0 {
		rows = append(rows, [][]string{
			{"crowd, queues and idle connections", Count(c.Queues)},
			{"  topic bindings", Count(c.Bindings)},
			{"  resident", mebibytes(c.Memory)},
			{"  resident, peak under load", mebibytes(c.PeakMemory)},
			{"  CPU per message, 1 match, no crowd", duration(c.Alone.BrokerCPU)},
			{"  CPU per message, 1 match", duration(c.OneMatch.BrokerCPU) + " (" + ratio(c.OneMatch.BrokerCPU, c.Alone.BrokerCPU) + ")"},
			{"  CPU per message, 10 matches", duration(10 * c.TenMatches.BrokerCPU)},
		}...)
	}
	return table(append(rows, nil))
}

// Samples are printed as they come, so their columns have fixed widths.
const sampleLine = "%8s %13s %12s %10s %11s %15s %12s %8s %11s %8s %10s\n"

// SampleHeader names the columns of Sample.
func SampleHeader() string {
	return fmt.Sprintf(sampleLine, "at", "deliveries/s", "undelivered", "resident", "directory", "checkpoint lag", "look-up lag",
		"history", "unarchived", "blocked", "generator")
}

// Sample shows one interval of an endurance run.
func Sample(s compare.Sample) string {
	return fmt.Sprintf(sampleLine, duration(s.At), Count(s.Rate), Count(s.Undelivered), mebibytes(s.Memory), mebibytes(s.Stored),
		Count(s.CheckpointLag), Count(s.LookupLag), s.History.Round(time.Second), Count(s.Unarchived), fmt.Sprint(s.Blocked),
		mebibytes(s.GeneratorMemory))
}
