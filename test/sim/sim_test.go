package sim

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

var (
	firstSeed   = flag.Uint64("seed", 0, "the first seed; with -crashes, 0 chooses one")
	wantCrashes = flag.Int("crashes", 0, "run seed after seed until there have been this many crashes")
	verbose     = flag.Bool("steps", false, "print all of each run, with its records")
)

// A scenario is all that a run depends on.
type scenario struct {
	seed      uint64
	lifetimes int
	// If faultPhases is above 0, the run simulates a cluster.
	faultPhases int
	plant       plant
	// In lockstep the disk keeps up and loses nothing, so that only tuned can
	// make a difference. It chooses the storage options and the checkpoints.
	lockstep bool
	tuned    uint64
	// script, if set, replaces the random lifetimes, and clusterScript the fault phases.
	script        func(*world)
	clusterScript func(*clusterSim)
}

const (
	usualLifetimes = 20
	quickCrashes   = 200
	progressEvery  = 5000

	usualFaultPhases    = 4
	quickClusterCrashes = 150
)

func TestMain(m *testing.M) {
	// Little stays alive, and each start of a broker allocates megabytes.
	debug.SetGCPercent(800)
	m.Run()
}

// seeds returns where a test begins, and how many crashes it is to see. Without
// flags, that is the same quick slice each time.
func seeds(quick int) (first uint64, crashes int) {
	if *firstSeed == 0 && *wantCrashes == 0 {
		return 1, quick
	}
	return cmp.Or(*firstSeed, rand.Uint64N(1e12)), *wantCrashes
}

func TestSimulation(t *testing.T) {
	soak(t, scenario{lifetimes: usualLifetimes}, quickCrashes,
		"messages confirmed", "recovered digests compared", "messages received again", "transactions committed", "fan-outs",
		"dead letters", "left by ack", "crashes that lost records", "unsynced writes spoiled", "unsynced directory entries undone", "torn tails cut",
		"times checked", "clock set forward while running", "clock set back while running", "clock records", flipsMade, parkedEntries, unparkedEntries, slicedCrashes)
}

func TestClusterSimulation(t *testing.T) {
	soak(t, scenario{faultPhases: usualFaultPhases}, quickClusterCrashes,
		"messages confirmed", "messages received again", "transactions committed", "followers' digests compared", "unsynced writes spoiled",
		"torn tails cut", "leaders deposed", "network: lost", "network: late", "network: repeated", "network: reordered", "disks wiped", "copies taken", flipsMade, parkedEntries, unparkedEntries,
		"times checked", "nodes with a wrong clock", selfRepairs)
}

// soak runs seed after seed. A check with nothing to look at would pass any broker, so needed names what must have happened.
func soak(t *testing.T, s scenario, quick int, needed ...string) {
	enterScratch(t)
	first, want := seeds(quick)
	t.Logf("from seed %d", first)
	totals, seed := map[string]int{}, first
	for failures := 0; failures < 3 && (seed == first || totals[crashes] < want); seed++ {
		s.seed = seed
		r := simulate(t, s)
		if *verbose {
			t.Log("\n" + r.whole())
		}
		if !passes(t, seed, r) {
			failures++
		}
		if before := totals[crashes]; (before+r.totals[crashes])/progressEvery > before/progressEvery {
			t.Logf("%d crashes, up to seed %d", before+r.totals[crashes], seed)
		}
		for what, n := range r.totals {
			totals[what] += n
		}
	}
	t.Logf("seeds %d to %d:\n%s", first, seed-1, describe(totals))
	needed = append(needed, "left by purge", "left by queue_deleted", "left by replayed", discardedEntries, pauses, usersDeleted, policiesSet, connectionsEnded,
		restoredDiscarded)
	// The quick slice has only a few of these, and any change to the simulation could leave it with none.
	if want >= 10*quick {
		needed = append(needed, lostActions, editedMoves, importedMoves, parkedMoves, "discarded while waiting",
			restoredPurged, restoredLetters, restoredAfterStop)
	}
	// A cluster's runs seldom discard from an exchange.
	if want >= 10*quick && s.faultPhases == 0 {
		needed = append(needed, restoredDelayed)
	}
	for _, what := range needed {
		if totals[what] == 0 && want >= quick {
			t.Errorf("there have been no %s", what)
		}
	}
}

func passes(t *testing.T, seed uint64, r *report) bool {
	t.Helper()
	if r.err != nil {
		t.Errorf("seed %d: %v\nThe trace ends:\n%sSee all of it with: go test ./test/sim -run %s -seed %[1]d -steps -v", seed, r.err, r.tail(16), t.Name())
	}
	return r.err == nil
}

func TestASeedReplaysExactly(t *testing.T) { replayTwice(t, scenario{lifetimes: usualLifetimes}, 30) }

func TestAClustersSeedReplays(t *testing.T) {
	replayTwice(t, scenario{faultPhases: usualFaultPhases}, 1)
}

func replayTwice(t *testing.T, s scenario, quick int) {
	enterScratch(t)
	first, want := seeds(quick)
	for s.seed = first; s.seed == first || want > 0; s.seed++ {
		r := simulate(t, s)
		want -= r.totals[crashes]
		one, other := strings.Split(r.whole(), "\n"), strings.Split(simulate(t, s).whole(), "\n")
		for i := range min(len(one), len(other)) {
			if one[i] != other[i] {
				t.Errorf("seed %d: after\n%s\none run has %q and the other %q", s.seed, strings.Join(one[max(0, i-10):i], "\n"), one[i], other[i])
				break
			}
		}
	}
}

func TestStorageOptionsChangeNoDigest(t *testing.T) {
	enterScratch(t)
	first, left := seeds(1)
	for s := (scenario{seed: first, lifetimes: 10, lockstep: true}); s.seed == first || left > 0; s.seed++ {
		var want []string
		for s.tuned = range 3 {
			r := simulate(t, s)
			if left -= r.totals[crashes]; want == nil {
				want = r.digests
			}
			if r.err != nil || len(r.digests) != s.lifetimes || !slices.Equal(r.digests, want) {
				t.Fatalf("seed %d, tuning %d: the digests are %v, not %v; error: %v", s.seed, s.tuned, r.digests, want, r.err)
			}
		}
	}
}

// simulate runs a scenario in the working directory.
func simulate(t *testing.T, s scenario) (r *report) {
	r = &report{verbose: *verbose, totals: map[string]int{}}
	defer func() {
		// The bubble panics if goroutines are left, which must not hide the failure that has left them.
		if r.err != nil {
			_ = recover()
		}
	}()
	cryptotest.SetGlobalRandom(t, s.seed)
	synctest.Test(t, func(*testing.T) {
		w := newWorld(s, r)
		if s.faultPhases > 0 || s.clusterScript != nil {
			simulateCluster(w)
			return
		}
		w.disk = newDisk(diskRoot, rand.New(rand.NewPCG(s.seed, 1)), s.plant)
		r.err = caught(func() {
			if w.chooseTopology(); s.script == nil {
				w.run()
			} else {
				s.script(w)
			}
		})
		// If the run has failed, what the broker says on its way down adds nothing.
		lines := r.lines
		for range 3 {
			_ = caught(w.halt)
		}
		r.lines = lines
		w.disk.close()
	})
	return r
}

func caught(f func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			err = p
		default:
			err = fmt.Errorf("%v\n%s", p, debug.Stack())
		}
	}()
	f()
	return nil
}

// enterScratch moves the test into its own directory, in memory if possible, since no real sync matters here.
func enterScratch(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "spoor-sim-")
	if err != nil {
		dir = t.TempDir()
	}
	t.Cleanup(func() { check(os.RemoveAll(dir)) })
	t.Chdir(dir)
	t.Setenv("TMPDIR", dir)
}

// check is for what cannot fail unless the simulation or the broker has a bug.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
