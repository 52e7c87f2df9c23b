package server

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// collectorAim is the percentage of the limit that the garbage collector keeps
// below. Left alone it lets the heap double.
const collectorAim = 70

// limitMemory returns the budget for a limit, or with 0 for the cgroup's, and holds the collector to it until undo.
func limitMemory(limit int64) (_ *memory.Budget, undo func()) {
	if limit == 0 {
		// It is 0 where there is no limit, or no cgroup.
		cgroup, _ := memlimit.FromCgroup()
		limit = int64(min(cgroup, math.MaxInt64))
	}
	undo = func() {}
	if aim, before := limit/100*collectorAim, debug.SetMemoryLimit(-1); aim > 0 && aim < before {
		debug.SetMemoryLimit(aim)
		undo = func() { debug.SetMemoryLimit(before) }
	}
	return memory.New(limit), undo
}
