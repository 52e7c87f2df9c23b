package keeper

import (
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/dustin/go-humanize"
)

// Publishers are blocked above one percentage of the memory limit, until use is below the other.
const (
	memoryHigh = 80
	memoryLow  = 70

	collectEvery = time.Second
)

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
	high, low, used := k.MemoryMark(), limit/100*memoryLow, memoryInUse()
	// Garbage is no reason to block, and a blocked broker makes too little of it to cause a collection.
	if (used > high || g.blocked[causeMemory]) && time.Since(g.collectedAt) >= collectEvery {
		debug.FreeOSMemory()
		used, g.collectedAt = memoryInUse(), time.Now()
	}
	k.block(causeMemory, used > high, used < low, func() string {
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
