package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/spoormq/spoor/internal/retention"
)

// watchScrubber registers the metrics of scrubbing and repair.
func (m *Metrics) watchScrubber(k *retention.Manager) {
	count := func(name, help string, read func() uint64) {
		promauto.With(m.registry).NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	count("spoor_scrub_bytes_total", "Bytes of the log that the background scrub has checked.",
		func() uint64 { return k.ScrubStats().Bytes })
	count("spoor_scrub_findings_total", "Files of the log in which a scrub has found new damage.",
		func() uint64 { return k.ScrubStats().Findings })
	count("spoor_repairs_total", "Damaged files of the log that this node has repaired.",
		func() uint64 { return k.ScrubStats().Repairs })
	count("spoor_repair_failures_total", "Failed attempts to repair a file from another copy.",
		func() uint64 { return k.ScrubStats().Failures })
	m.gauge("spoor_scrub_progress_ratio", "Part of the log's files that the current pass of the scrub has checked, or 0 between passes.",
		func() float64 { return k.ScrubStats().Progress })
	m.gauge("spoor_scrub_finished_timestamp_seconds", "When the scrub last finished a pass, or 0 if it never has.",
		func() float64 { return float64(max(k.ScrubStats().Finished.Unix(), 0)) })
	m.gauge("spoor_damaged_files", "Files of the log with known damage other than to payloads.",
		func() float64 { return float64(k.ScrubStats().DamagedFiles) })
}
