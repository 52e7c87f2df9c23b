//go:build limits

package limits

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"
)

// A scale divides the sizes of a case.
type scale int

const (
	full  scale = 1
	tenth scale = 10
)

// of scales a case's full size.
func (s scale) of(size int) int { return max(1, size/int(s)) }

var cases = map[string]func(*rig, scale){}

// define adds a case to TestCases and to BenchmarkBystander.
//
//nolint:unparam // The result lets a declaration at the top of a file call it.
func define(name string, run func(*rig, scale)) struct{} {
	if cases[name] != nil {
		panic("two cases are named " + name)
	}
	cases[name] = run
	return struct{}{}
}

func TestCases(t *testing.T) {
	at := func(s scale) func(*testing.T) {
		return func(t *testing.T) {
			for _, name := range slices.Sorted(maps.Keys(cases)) {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					cases[name](newRig(t), s)
				})
			}
		}
	}
	t.Run("tenth", at(tenth))
	t.Run("full", at(full))
}

var benchmarkScale = flag.Int("scale", int(full), "divide the sizes of the benchmark's cases by this")

// BenchmarkBystander runs one case at a time, after a broker and a cluster that have nothing
// but the bystander to serve. Those two show what the machine and its disk cost.
func BenchmarkBystander(b *testing.B) {
	const idleFor = 10 * time.Second
	measure := func(name string, run func(*rig, scale)) {
		b.Run(name, func(b *testing.B) {
			if b.N > 1 {
				b.Fatal("each case runs once: add -benchtime 1x")
			}
			run(newRig(b), scale(*benchmarkScale))
		})
	}
	measure("Idle", func(r *rig, _ scale) { r.Start(); time.Sleep(idleFor) })
	measure("IdleCluster", func(r *rig, _ scale) { r.StartCluster(); time.Sleep(idleFor) })
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		measure(name, cases[name])
	}
}
