package retention

import (
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/dustin/go-humanize"
)

// The budget keeps each part in bounds, so blocking publishers is only a brake for what it
// does not foresee. These are percentages of the memory limit.
const (
	// They are blocked above memoryHigh, until use is below memoryLow.
	memoryHigh = 80
	memoryLow  = 70
	// Below memoryFull they are blocked for no longer than memoryPatience.
	memoryFull     = 95
	memoryPatience = 10 * time.Second

	collectEvery = time.Second
)

// A memoryWatch decides when memory is short.
type memoryWatch struct {
	collectedAt, blockedAt time.Time
	// settled is a use that blocking did not bring down, or 0. That memory is
	// needed, and not a burst, so the marks are above it for as long as it stays.
	settled int64
}

func (w *memoryWatch) marks(limit int64) (high, low int64) {
	high = max(limit/100*memoryHigh, w.settled/2+limit/200*memoryFull)
	return high, max(limit/100*memoryLow, w.settled)
}

// judge reports whether publishers are to be blocked now.
func (w *memoryWatch) judge(now time.Time, used, limit int64) bool {
	if used < limit/100*memoryLow {
		w.settled = 0
	}
	switch high, low := w.marks(limit); {
	case w.blockedAt.IsZero() && used > high:
		w.blockedAt = now
	case w.blockedAt.IsZero(), used < low:
		w.blockedAt = time.Time{}
	case now.Sub(w.blockedAt) >= memoryPatience && used < limit/100*memoryFull:
		w.blockedAt, w.settled = time.Time{}, used
	}
	return !w.blockedAt.IsZero()
}

func memoryInUse() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

// MemoryMark returns the use of memory above which publishers are blocked, or 0 if there is none.
func (k *Keeper) MemoryMark() int64 { return k.memoryLimit / 100 * memoryHigh }

func (k *Keeper) watchMemory() {
	g, limit := &k.gauge, k.memoryLimit
	if limit == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	w, used := &g.memory, memoryInUse()
	// Garbage is no reason to block, and a blocked broker makes too little of it to cause a collection.
	if high, _ := w.marks(limit); (used > high || g.blocked[causeMemory]) && time.Since(w.collectedAt) >= collectEvery {
		debug.FreeOSMemory()
		used, w.collectedAt = memoryInUse(), time.Now()
	}
	short := w.judge(time.Now(), used, limit)
	k.block(causeMemory, short, !short, func() string {
		return fmt.Sprintf("low on memory: %s of %s in use", humanize.IBytes(uint64(used)), humanize.IBytes(uint64(limit)))
	})
}

// Alarms reports what this node is short of.
func (k *Keeper) Alarms() (disk, memory bool) {
	disk = k.gauge.cramped()
	k.gauge.mu.Lock()
	defer k.gauge.mu.Unlock()
	return disk, k.gauge.blocked[causeMemory]
}

// DiskMark returns the free space below which publishers are blocked.
func (k *Keeper) DiskMark() int64 { return lowMark(k.gauge.read().Disk, k.limitsInForce().MaxSize) }
