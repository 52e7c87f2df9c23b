package index

import (
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/wal"
)

func TestAPageTableAgreesWithASlice(t *testing.T) {
	t.Parallel()
	for _, spread := range []uint64{1, 1000, 1<<64 - 1} {
		seed := rand.Uint64()
		t.Log("seed", seed)
		rng := rand.New(rand.NewPCG(seed, 0))
		var table pageTable
		var model []*page
		const steps = 12 * maxChunk
		for step := 0; step < steps || len(model) > 0; step++ {
			k := key{rng.Uint64N(spread), rng.Uint64()}
			at := sort.Search(len(model), func(i int) bool { return !model[i].hi.less(k) })
			found, p := table.search(k, step%2 == 0)
			if found != at || p != table.get(at) || at < len(model) && p != model[at] || table.len() != len(model) {
				t.Fatalf("step %d found %v at %d, not at %d", step, k, found, at)
			}
			if step < steps && rng.IntN(4) > 0 {
				p := &page{hi: k}
				table.insert(at, p)
				model = slices.Insert(model, at, p)
			} else if at < len(model) {
				table.delete(at)
				model = slices.Delete(model, at, at+1)
			} else if step >= steps {
				table.delete(0)
				model = model[1:]
			}
			if step == steps {
				require.True(t, slices.Equal(model, slices.Collect(table.all())))
			}
		}
	}
}

// addKeys adds rows like those of a deduplication window.
func addKeys(s *set, rng *rand.Rand, keys int) {
	for range keys {
		s.insert(&row{0: rng.Uint64(), 1: rng.Uint64(), colTime: rng.Uint64N(1 << 30), colMessage: rng.Uint64N(1 << 20)})
	}
}

func TestKeysStayInMemoryAsFarAsTheBudgetAllows(t *testing.T) {
	t.Parallel()
	s := openTestState(t, t.TempDir())
	defer s.Close()
	st, rng := s.store, rand.New(rand.NewPCG(1, 2))
	st.sizes.base, st.sizes.pages = 64<<10, 2<<20
	keys := st.set(1, kindSeen)
	for range 10 {
		addKeys(keys, rng, 1500)
		require.False(t, s.CheckpointDue())
		check(t, s.Checkpoint(wal.Position{}))
	}
	require.Zero(t, s.Reads())
	for range 30 {
		addKeys(keys, rng, 1000)
		check(t, s.Checkpoint(wal.Position{}))
		require.LessOrEqual(t, pageMemory(t, s), st.sizes.pages)
	}
	require.Positive(t, s.Reads())
}

func TestALargeSetIsClearedInSlicesAtAnyPhaseOfACheckpoint(t *testing.T) {
	t.Parallel()
	const before, after = 3 * maxChunk * 13, 300
	for clearAt := range 5 {
		s := openTestState(t, t.TempDir())
		keys, rng := s.store.set(1, kindSeen), rand.New(rand.NewPCG(1, 2))
		addKeys(keys, rng, before)
		check(t, s.Checkpoint(wal.Position{}))
		addKeys(keys, rng, before/20)

		var c *Checkpoint
		var frozen totals
		requireStored := func() {
			view, err := s.ReadOnlyState()
			check(t, err)
			defer view.Close()
			stored, rows := view.store.set(1, kindSeen), uint64(0)
			stored.scanPages(func(value []byte) error { return eachRow(value, func(*row, []byte) { rows++ }) })
			require.Equal(t, frozen, stored.totals)
			require.Equal(t, frozen.count, rows)
		}
		for i, phase := range []func(){
			func() { c, frozen = s.Freeze(), keys.totals },
			func() { c.Copy() },
			func() {
				for c.Copy() {
				}
				check(t, c.Commit(wal.Position{}))
			},
			func() {
				for c.Release() {
				}
			},
			requireStored,
		} {
			if i == clearAt {
				loaded := pageMemory(t, s)
				keys.clear()
				require.Equal(t, loaded, pageMemory(t, s))
				addKeys(keys, rng, after)
				s.store.evict()
			}
			phase()
			pageMemory(t, s)
		}
		check(t, s.Checkpoint(wal.Position{}))
		frozen = keys.totals
		requireStored()
		require.EqualValues(t, after, keys.count)
		require.Equal(t, keys.pages.len(), s.store.keyPages)
		check(t, s.Close())
	}
}

// BenchmarkKeys is one more key among a million, with its share of the checkpoints.
func BenchmarkKeys(b *testing.B) {
	s := openTestState(b, b.TempDir())
	defer s.Close()
	keys, rng := s.store.set(1, kindSeen), rand.New(rand.NewPCG(1, 2))
	addKeys(keys, rng, 1_000_000)
	for added := 0; b.Loop(); added++ {
		if addKeys(keys, rng, 1); added%dueRecords == 0 {
			check(b, s.Checkpoint(wal.Position{}))
		}
	}
}
