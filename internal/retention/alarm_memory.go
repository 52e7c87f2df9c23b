package retention

import (
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/dustin/go-humanize"
)

// The memory budget bounds each part of the broker, so the memory alarm is only a brake for what the budget does not foresee. These
// are percentages of the memory limit.
const (
	// Publishers are blocked above memoryHigh, until use is below memoryLow.
	memoryHigh = 80
	memoryLow  = 70
	// Below memoryFull they are blocked for no longer than maxMemoryBlock.
	memoryFull     = 95
	maxMemoryBlock = 10 * time.Second

	collectEvery = time.Second
)

// A memoryAlarm decides when memory is short.
type memoryAlarm struct {
	collectedAt, blockedAt time.Time
	// baseline is a level of use that blocking publishers did not bring down, or 0. That memory is needed, and not a burst, so the
	// watermarks stay above it for as long as it is in use.
	baseline int64
}

func (w *memoryAlarm) watermarks(limit int64) (high, low int64) {
	high = max(limit/100*memoryHigh, w.baseline/2+limit/200*memoryFull)
	return high, max(limit/100*memoryLow, w.baseline)
}

// shouldBlock reports whether publishers must be blocked now.
func (w *memoryAlarm) shouldBlock(now time.Time, used, limit int64) bool {
	if used < limit/100*memoryLow {
		w.baseline = 0
	}
	switch high, low := w.watermarks(limit); {
	case w.blockedAt.IsZero() && used > high:
		w.blockedAt = now
	case w.blockedAt.IsZero(), used < low:
		w.blockedAt = time.Time{}
	case now.Sub(w.blockedAt) >= maxMemoryBlock && used < limit/100*memoryFull:
		w.blockedAt, w.baseline = time.Time{}, used
	}
	return !w.blockedAt.IsZero()
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// MemoryWatermark returns the use of memory above which publishers are blocked, or 0 if there is no limit.
func (m *Manager) MemoryWatermark() int64 { return m.memoryLimit / 100 * memoryHigh }

func (m *Manager) checkMemory() {
	g, limit := &m.monitor, m.memoryLimit
	if limit == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	w, used := &g.memory, memoryInUse()
	// Garbage is no reason to block, and a blocked broker allocates too little to trigger a collection.
	if high, _ := w.watermarks(limit); (used > high || g.blocked[causeMemory]) && time.Since(w.collectedAt) >= collectEvery {
		debug.FreeOSMemory()
		used, w.collectedAt = memoryInUse(), time.Now()
	}
	short := w.shouldBlock(time.Now(), used, limit)
	m.setAlarm(causeMemory, short, !short, func() string {
		return fmt.Sprintf("low on memory: %s of %s in use", humanize.IBytes(uint64(used)), humanize.IBytes(uint64(limit)))
	})
}

// Alarms reports which of this node's alarms are on.
func (m *Manager) Alarms() (disk, memory bool) {
	disk = m.monitor.diskAlarm()
	m.monitor.mu.Lock()
	defer m.monitor.mu.Unlock()
	return disk, m.monitor.blocked[causeMemory]
}
