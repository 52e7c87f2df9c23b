package metrics

import (
	"sync/atomic"
	"time"
)

// stepWindow is how many seconds a step is remembered for, so that a scrape each minute misses none.
const stepWindow = 75

// longestStep has the longest step of each recent second. Reading does not reset it, so every scraper sees the same value. Steps
// are observed under the broker's lock, and so one at a time.
type longestStep struct {
	began   time.Time
	seconds [stepWindow]struct{ second, longest atomic.Int64 }
}

// observe records a step. ended is measured from began.
func (l *longestStep) observe(ended, took time.Duration) {
	second := int64(ended / time.Second)
	if slot := &l.seconds[second%stepWindow]; slot.second.Load() != second || slot.longest.Load() < int64(took) {
		slot.longest.Store(int64(took))
		slot.second.Store(second)
	}
}

func (l *longestStep) at(now time.Duration) (longest time.Duration) {
	for i := range l.seconds {
		if slot := &l.seconds[i]; int64(now/time.Second)-slot.second.Load() < stepWindow {
			longest = max(longest, time.Duration(slot.longest.Load()))
		}
	}
	return longest
}
