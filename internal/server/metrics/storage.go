package metrics

import (
	"context"
	"math"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
)

// watchStorage registers the metrics of the log, the index and the disk.
func (m *Metrics) watchStorage(n *engine.Engine, k *retention.Manager, lookups *lookup.Index) {
	m.gauge("spoor_log_records", "Number of the last committed record.",
		func() float64 { return float64(n.Log().End().Record) })
	m.gauge("spoor_checkpoint_lag_records", "Records since the latest checkpoint began.", func() (behind float64) {
		n.PeekState(func(s *index.State) { behind = float64(s.RecordsSinceCheckpoint()) })
		return behind
	})
	m.gauge("spoor_lookup_lag_records", "Records that the history look-ups have yet to index.",
		func() float64 { return float64(lookups.Behind()) })
	m.gauge("spoor_storage_bytes", "Size of the data directory.",
		func() float64 { return float64(k.Stats().Used) })
	m.gauge("spoor_storage_limit_bytes", "The size limit that retention keeps the data directory below.",
		func() float64 { return float64(k.Stats().Limit) })
	m.gauge("spoor_disk_bytes", "Size of the data directory's disk.",
		func() float64 { return float64(k.Stats().Total) })
	m.gauge("spoor_disk_free_bytes", "Free space on the data directory's disk.",
		func() float64 { return float64(k.Stats().Free) })
	m.gauge("spoor_unarchived_segments", "Closed segments that wait for the archive.",
		func() float64 { return float64(k.Stats().Unarchived) })
	m.gauge("spoor_damaged_payloads", "Payloads that this node has found damaged, and that are neither repaired nor given up.",
		func() float64 { return float64(n.Log().Damaged().GetCardinality()) })
	m.gauge("spoor_history_seconds", "Age of the oldest record that is kept.",
		func() float64 { return historyAge(n) })
	m.gauge("spoor_retention_max_age_seconds", "The limit in force on the age of history, or 0 for none.",
		func() float64 { return k.Limits().InForce.MaxAge.Seconds() })
	m.gauge("spoor_retention_waiting", "1 while lower limits in the settings wait for spoor retention apply.",
		func() float64 { return oneIf(k.Limits().Waiting != nil) })
	m.gauge("spoor_retention_gap", "1 while history is kept beyond its age because of a long gap between two runs.", func() float64 {
		kept, err := k.KeptForGap(context.Background())
		if err != nil {
			return math.NaN()
		}
		return oneIf(kept)
	})
}

// watchLeaderState registers the metrics of legal holds, blocked publishers and replays.
func (m *Metrics) watchLeaderState(n *engine.Engine, k *retention.Manager) {
	m.gauge("spoor_holds", "Legal holds in force.",
		func() float64 { return float64(len(k.Holds())) })
	m.gauge("spoor_publishers_blocked", "1 while publishers wait for disk space or memory.",
		func() float64 { return oneIf(n.Blocked() != "") })
	m.gauge("spoor_replays", "Replays that are running.",
		func() float64 { return float64(len(replays(n))) })
	m.gauge("spoor_replay_messages_left", "Messages that running replays have yet to send.", func() (left float64) {
		for _, job := range replays(n) {
			left += float64(job.Left)
		}
		return left
	})
}

// historyAge is NaN if the oldest record cannot be read.
func historyAge(n *engine.Engine) float64 {
	log := n.Log()
	clock, errClock := n.Clock(context.Background())
	oldest, err := log.Record(min(log.Kept().Base+1, log.End().Record))
	if err != nil || errClock != nil {
		return math.NaN()
	}
	return clock.Age(record.Time(oldest.Time)).Seconds()
}

func replays(n *engine.Engine) (running []broker.Replay) {
	n.Peek(func(b *broker.Broker, _ *index.State) { running = b.Replays() })
	return running
}
