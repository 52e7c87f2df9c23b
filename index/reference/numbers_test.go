package reference

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/require"
)

func TestNumbersAgreeWithABitmap(t *testing.T) {
	for name, dir := range map[string]string{"with a file": t.TempDir(), "without room for one": filepath.Join(t.TempDir(), "missing")} {
		t.Run(name, func(t *testing.T) {
			rng, s, want := rand.New(rand.NewPCG(1, 2)), &Numbers{dir: dir, spillAt: 1 << 10}, roaring64.New()
			defer s.close()
			pick := func() uint64 {
				return []uint64{0, 1, 2, 1 << 30}[rng.IntN(4)]<<shardBits + rng.Uint64N(1<<17) - 1<<16 + 1<<shardBits
			}
			for range 3 {
				for range 2*checkEvery + 100 {
					n := pick()
					s.Add(n)
					want.Add(n)
				}
				for range 50 {
					n := pick()
					require.Equal(t, want.Contains(n), s.Contains(n))
					require.Equal(t, want.Rank(n), s.Rank(n))
				}
				first, last := pick(), pick()
				first, last = min(first, last), max(first, last)
				require.True(t, slices.Equal(want.ToArray()[want.Rank(first-1):want.Rank(last)], slices.Collect(s.Between(first, last))))
			}
			require.NoError(t, s.err)
			require.Equal(t, name == "with a file", s.size > 0)
			left, _ := os.ReadDir(dir)
			require.Empty(t, left)
		})
	}
}

func TestTheMemoryOfNumbersIsBounded(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		// The second collection frees the buffers that roaring keeps in a sync.Pool.
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	// As one bitmap these take 16 MB.
	const count, apart = 8_000_000, 16
	before, s := heap(), NewSetIn(t.TempDir())
	defer s.Close()
	for n := range uint64(count) {
		s.Records.Add(n * apart)
	}
	require.EqualValues(t, count, s.Records.Rank(count*apart))
	require.Less(t, heap()-before, int64(7<<20))
}

func TestAFailedReadIsReported(t *testing.T) {
	s := NewSetIn(t.TempDir())
	s.Records.Add(7)
	s.Records.spill()
	s.Close()
	require.False(t, s.Records.Contains(7))
	require.ErrorIs(t, s.Err(), os.ErrClosed)
}
