package metrics

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// A weightedHistogram records many equal observations in one call, which the library's histogram cannot. Publishes are confirmed
// in such batches.
type weightedHistogram struct {
	desc   *prometheus.Desc
	bounds []float64

	mu sync.Mutex
	// counts has one element more than bounds, for the +Inf bucket.
	counts []uint64
	sum    float64
}

func newWeightedHistogram(name, help string, bounds []float64) *weightedHistogram {
	return &weightedHistogram{desc: prometheus.NewDesc(name, help, nil, nil), bounds: bounds, counts: make([]uint64, len(bounds)+1)}
}

func (h *weightedHistogram) observe(value float64, times uint64) {
	i, _ := slices.BinarySearch(h.bounds, value)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[i] += times
	h.sum += value * float64(times)
}

func (h *weightedHistogram) Describe(out chan<- *prometheus.Desc) { out <- h.desc }

func (h *weightedHistogram) Collect(out chan<- prometheus.Metric) {
	h.mu.Lock()
	counts, sum := slices.Clone(h.counts), h.sum
	h.mu.Unlock()
	var total uint64
	buckets := map[float64]uint64{}
	for i, bound := range h.bounds {
		total += counts[i]
		buckets[bound] = total
	}
	out <- prometheus.MustNewConstHistogram(h.desc, total+counts[len(h.bounds)], sum, buckets)
}
