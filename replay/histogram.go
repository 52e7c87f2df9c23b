package replay

import (
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// A histogram stores up to exactSamples as they are, which take no more memory than its buckets would.
	exactSamples = 4096
	// The buckets keep two significant digits, for an error under 1%.
	significantDigits = 2
	longestSample     = 10 * 365 * day
)

// A histogram collects durations. The zero value is empty.
type histogram struct {
	count   uint64
	longest time.Duration
	samples []time.Duration
	buckets *hdrhistogram.Histogram
}

// add returns how many more bytes the histogram takes.
func (h *histogram) add(d time.Duration) (grown int) {
	if h.count, h.longest = h.count+1, max(h.longest, d); h.count <= exactSamples {
		before := cap(h.samples)
		h.samples = append(h.samples, d)
		return 8 * (cap(h.samples) - before)
	}
	if h.buckets == nil {
		h.buckets = hdrhistogram.New(1, longestSample.Microseconds(), significantDigits)
		for _, sample := range h.samples {
			h.record(sample)
		}
		grown, h.samples = h.buckets.ByteSize()-8*cap(h.samples), nil
	}
	h.record(d)
	return grown
}

func (h *histogram) record(d time.Duration) {
	_ = h.buckets.RecordValue(min(max(d, 0), longestSample).Microseconds()) // it is within the range
}

// percentiles returns the shortest durations that 50%, 90%, 99% and all of the samples do not exceed, or zeros if there are none.
func (h *histogram) percentiles() (p50, p90, p99, longest time.Duration) {
	if h.count == 0 {
		return 0, 0, 0, 0
	}
	slices.Sort(h.samples)
	at := func(percent uint64) time.Duration {
		rank := (h.count*percent + 99) / 100
		if h.buckets == nil {
			return h.samples[rank-1]
		}
		return min(time.Duration(h.buckets.ValueAtPercentile(100*float64(rank)/float64(h.count)))*time.Microsecond, h.longest)
	}
	return at(50), at(90), at(99), h.longest
}
