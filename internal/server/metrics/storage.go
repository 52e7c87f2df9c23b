package metrics

import (
	"context"
	"math"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery/backup"
)

// writeLog writes the metrics of the log, its indexes and its backups.
func writeLog(out samples, from *Sources) {
	log := from.Engine.Log()
	var sinceCheckpoint uint64
	from.Engine.PeekState(func(s *index.State) { sinceCheckpoint = s.RecordsSinceCheckpoint() })
	out.gauge("spoor_log_records", "Number of the last committed record.", float64(log.End().Record))
	out.gauge("spoor_checkpoint_lag_records", "Records since the latest checkpoint began.", float64(sinceCheckpoint))
	out.gauge("spoor_lookup_lag_records", "Records that the history look-ups have yet to index.", float64(from.Lookups.Behind()))
	out.gauge("spoor_damaged_payloads", "Payloads that this node has found damaged, and that are neither repaired nor given up.", float64(log.Damaged().GetCardinality()))

	oldest, err := log.Record(min(log.Kept().Base+1, log.End().Record))
	out.gauge("spoor_history_seconds", "Age of the oldest record that is kept.", ageOf(from.Engine, record.Time(oldest.Time), err))

	// The count is right even if the oldest record cannot be read.
	records, since, err := backup.Lag(log)
	lag := ageOf(from.Engine, since, err)
	if records == 0 && !math.IsNaN(lag) {
		lag = 0
	}
	out.gauge("spoor_backup_lag_records", "Records since the end of the latest backup.", float64(records))
	out.gauge("spoor_backup_lag_seconds", "Age of the oldest record that is in no backup, or 0.", lag)
}

// ageOf returns the age of a record in seconds, or NaN if the record or the clock could not be read.
func ageOf(e *engine.Engine, at record.Time, unread error) float64 {
	clock, err := e.Clock(context.Background())
	if unread != nil || err != nil {
		return math.NaN()
	}
	return clock.Age(at).Seconds()
}

// writeRetention writes the metrics of the disk and of the retention limits.
func writeRetention(out samples, manager *retention.Manager) {
	stats, limits := manager.Stats(), manager.Limits()
	out.gauge("spoor_storage_bytes", "Size of the data directory.", float64(stats.Used))
	out.gauge("spoor_storage_limit_bytes", "The size limit that retention keeps the data directory below.", float64(stats.Limit))
	out.gauge("spoor_disk_bytes", "Size of the data directory's disk.", float64(stats.Total))
	out.gauge("spoor_disk_free_bytes", "Free space on the data directory's disk.", float64(stats.Free))
	out.gauge("spoor_unarchived_segments", "Closed segments that wait for the archive.", float64(stats.Unarchived))
	out.gauge("spoor_retention_max_age_seconds", "The limit in force on the age of history, or 0 for none.", limits.InForce.MaxAge.Seconds())
	out.gauge("spoor_retention_waiting", "1 while lower limits in the settings wait for spoor retention apply.", oneIf(limits.Waiting != nil))
	gap := math.NaN()
	if kept, err := manager.KeptForGap(context.Background()); err == nil {
		gap = oneIf(kept)
	}
	out.gauge("spoor_retention_gap", "1 while history is kept beyond its age because of a long gap between two runs.", gap)
}

// writeScrub writes the metrics of scrubbing and repair.
func writeScrub(out samples, manager *retention.Manager) {
	s := manager.ScrubStats()
	out.counter("spoor_scrub_bytes_total", "Bytes of the log that the background scrub has checked.", s.Bytes)
	out.counter("spoor_scrub_findings_total", "Files of the log in which a scrub has found new damage.", s.Findings)
	out.counter("spoor_repairs_total", "Damaged files of the log that this node has repaired.", s.Repairs)
	out.counter("spoor_repair_failures_total", "Failed attempts to repair a file from another copy.", s.Failures)
	out.gauge("spoor_scrub_progress_ratio", "Part of the log's files that the current pass of the scrub has checked, or 0 between passes.", s.Progress)
	out.gauge("spoor_scrub_finished_timestamp_seconds", "When the scrub last finished a pass, or 0 if it never has.", float64(max(s.Finished.Unix(), 0)))
	out.gauge("spoor_damaged_files", "Files of the log with known damage other than to payloads.", float64(s.DamagedFiles))
}

func writeMemory(out samples, budget *memory.Budget) {
	for p := range memory.PartCount {
		out.gauge("spoor_memory_budget_bytes", "The memory that a part of the broker may use.", float64(budget.Size(p)), "part", p.String())
		out.gauge("spoor_memory_used_bytes", "The memory that a part of the broker counts as in use.", float64(budget.Used(p)), "part", p.String())
	}
}

// writeLeaderState writes the metrics of legal holds, blocked publishers and replays.
func writeLeaderState(out samples, from *Sources) {
	var replays []broker.Replay
	from.Engine.Peek(func(b *broker.Broker, _ *index.State) { replays = b.Replays() })
	var left float64
	for _, job := range replays {
		left += float64(job.Left)
	}
	out.gauge("spoor_holds", "Legal holds in force.", float64(len(from.Retention.Holds())))
	out.gauge("spoor_publishers_blocked", "1 while publishers wait for disk space or memory.", oneIf(from.Engine.Blocked() != ""))
	out.gauge("spoor_replays", "Replays that are running.", float64(len(replays)))
	out.gauge("spoor_replay_messages_left", "Messages that running replays have yet to send.", left)
}
