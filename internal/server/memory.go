package server

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// gcTargetPercent is the percentage of the memory limit that the garbage collector aims to stay below.
// By default it lets the heap double.
const gcTargetPercent = 70

// limitMemory returns the budget for a limit, or with 0 for the cgroup's limit. It sets the garbage
// collector's limit until undo is called.
func limitMemory(limit int64) (_ *memory.Budget, undo func()) {
	if limit == 0 {
		// It is 0 where there is no limit, or no cgroup.
		cgroup, _ := memlimit.FromCgroup()
		limit = int64(min(cgroup, math.MaxInt64))
	}
	undo = func() {}
	if aim, before := limit/100*gcTargetPercent, debug.SetMemoryLimit(-1); aim > 0 && aim < before {
		debug.SetMemoryLimit(aim)
		undo = func() { debug.SetMemoryLimit(before) }
	}
	return memory.New(limit), undo
}
