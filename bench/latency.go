package bench

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Latency is a distribution over every message of a run, to within 1% or 1 µs.
type Latency struct {
	P50  time.Duration `json:"p50_ns"`
	P90  time.Duration `json:"p90_ns"`
	P99  time.Duration `json:"p99_ns"`
	P999 time.Duration `json:"p99_9_ns"`
	Max  time.Duration `json:"max_ns"`
}

const longestLatency = maxDuration + drainLimit

// A Histogram counts latencies in microseconds. The messages of one write or read mostly have the same
// latency, so a run of equal values is added to the counts in one call.
type Histogram struct {
	counts  *hdrhistogram.Histogram
	last    time.Duration
	repeats int64
}

// NewHistogram returns an empty histogram.
func NewHistogram() *Histogram {
	return &Histogram{counts: hdrhistogram.New(1, longestLatency.Microseconds(), 2)}
}

// Record adds one latency.
func (h *Histogram) Record(d time.Duration) {
	if d != h.last {
		h.flush()
		h.last = d
	}
	h.repeats++
}

func (h *Histogram) flush() {
	if h.repeats > 0 {
		_ = h.counts.RecordValues(min(max(h.last, 0), longestLatency).Microseconds(), h.repeats) // it fails only out of range
		h.repeats = 0
	}
}

func (h *Histogram) add(other *Histogram) {
	other.flush()
	h.counts.Merge(other.counts)
}

// Latency returns the percentiles.
func (h *Histogram) Latency() Latency {
	h.flush()
	at := func(percentile float64) time.Duration {
		return time.Duration(h.counts.ValueAtPercentile(percentile)) * time.Microsecond
	}
	return Latency{at(50), at(90), at(99), at(99.9), at(100)}
}
