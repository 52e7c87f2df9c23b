package series

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

type stepResult struct {
	last   record.Number
	depths map[record.Number]Depth
	counts map[record.Number]Counts
}

func (f *fixture) read(r Range, stateAt StateFunc) (steps []stepResult) {
	depths := map[record.Number]Depth{}
	require.NoError(f.t, Read(f.t.Context(), f.log, stateAt, r, func(step int, last record.Number, changed []*Subject) error {
		counts := map[record.Number]Counts{}
		for _, s := range changed {
			require.Equal(f.t, depths[s.Number], s.Previous)
			if s.Gone {
				delete(depths, s.Number)
			} else if s.Queue != "" {
				depths[s.Number] = s.Depth
			}
			if step != Before && s.Counts != (Counts{}) {
				counts[s.Number] = s.Counts
			}
		}
		steps = append(steps, stepResult{last, maps.Clone(depths), counts})
		return nil
	}))
	return steps
}

func (f *fixture) randomRange() Range {
	base := record.Number(f.log.Kept().Base)
	pick := func(from record.Number) record.Number {
		return from + record.Number(f.random.IntN(int(f.last()-from+1)))
	}
	r := Range{First: base + 1, Last: f.last()}
	if f.oneIn(3) {
		r.First = pick(r.First)
		r.Last = pick(r.First)
	}
	step := []record.Time{777_777, 5e6, 60e6, 300e6}[f.random.IntN(4)]
	r.Start = max(record.Time(f.stored[r.First].Time), record.Time(f.stored[pick(base+1)].Time)/step*step)
	for i := range record.Time(1 + f.random.IntN(40)) {
		r.Ends = append(r.Ends, (r.Start/step+i+1)*step)
	}
	return r
}

// check requires that random ranges have the depths of the real fold, and the same counts as without summaries.
func (f *fixture) check(ranges int) {
	dir := dirOf(f.log)
	require.NoError(f.t, os.MkdirAll(dir, 0o700))
	for range ranges {
		r := f.randomRange()
		steps := f.read(r, f.StateAt)
		require.Len(f.t, steps, len(r.Ends)+1)
		for i, s := range steps {
			last := r.First - 1
			for end := append([]record.Time{r.Start}, r.Ends...)[i]; last < r.Last && f.stored[last+1].Time < int64(end); {
				last++
			}
			require.Equal(f.t, last, s.last, "step %d of %+v", i-1, r)
			require.Equal(f.t, f.depths[last], s.depths, "record %d", last)
		}
		require.NoError(f.t, os.Rename(dir, dir+".aside"))
		require.Equal(f.t, f.read(r, f.StateAt), steps)
		require.NoError(f.t, os.Rename(dir+".aside", dir))
	}
}

// requireIndexed fails unless the files cover what is kept without a hole, nearly to the end, and nothing that is not kept.
func (f *fixture) requireIndexed() (end record.Number) {
	base, files := record.Number(f.log.Kept().Base), listFiles(dirOf(f.log))
	require.NotEmpty(f.t, files)
	end = files[0].after
	require.LessOrEqual(f.t, end, base)
	for _, file := range files {
		c := file.read(f.log)
		require.Equal(f.t, end, file.after)
		for s := range c.slices() {
			end = s.last
		}
		require.Greater(f.t, end, base)
	}
	require.Greater(f.t, end+200, f.last())
	return end
}

func TestResultsAreExactWhateverIsSummarized(t *testing.T) {
	f := newFixture(t, t.TempDir(), seeded(t))
	x := f.newIndexer()
	for range 4 {
		f.grow(300)
		f.check(3)
		require.NoError(t, x.catchUp(t.Context()))
		if f.check(3); f.oneIn(2) {
			x = f.newIndexer()
		}
	}
	f.requireIndexed()
}

func TestSharedPassesGiveTheSameResults(t *testing.T) {
	f := newFixture(t, t.TempDir(), seeded(t))
	x, shared := f.newIndexer(), 0
	require.NoError(t, x.catchUp(t.Context()))
	for round := range 10 {
		// The other indexer may be behind this one, or ahead of it.
		first := []record.Number{x.tally.last + 1, x.tally.last/2 + 1, x.tally.last + 5}[round%3]
		f.grow(100)
		if visit, done := x.share(t.Context(), uint64(first)); visit != nil {
			before := x.tally.last
			for _, stored := range f.stored[first:] {
				r, err := record.Decode(stored.Body)
				require.NoError(t, err)
				visit(stored, r)
			}
			done()
			shared += int(x.tally.last - before)
		}
		require.NoError(t, x.catchUp(t.Context()))
	}
	require.Positive(t, shared)
	f.requireIndexed()
	f.check(6)
}

func TestRoundStepsNeedNoRecords(t *testing.T) {
	f := newFixture(t, t.TempDir(), seeded(t))
	f.grow(1000)
	require.NoError(t, f.newIndexer().catchUp(t.Context()))
	r := Range{First: 1, Last: f.requireIndexed(), Start: record.Time(1e15) / 300e6 * 300e6}
	for end := r.Start; end <= f.now; end += 300e6 {
		r.Ends = append(r.Ends, end+300e6)
	}
	// This log is full of records that a tally cannot read without the state.
	steps := f.read(r, func(context.Context, record.Number) (*index.State, error) {
		return nil, errors.New("records were read")
	})
	require.Equal(t, f.depths[r.Last], steps[len(steps)-1].depths)
}

func TestAnIdleLogIsSummarizedToItsEndIfThatNeedsTheState(t *testing.T) {
	f := newFixture(t, t.TempDir(), seeded(t))
	f.grow(1)
	f.add(&record.Lost{Until: f.last()})
	f.commit()
	x := f.newIndexer()
	require.NoError(t, errors.Join(x.catchUp(t.Context()), x.catchUp(t.Context())))
	require.Equal(t, f.last(), f.requireIndexed())
	f.grow(100)
	require.NoError(t, x.catchUp(t.Context()))
	f.check(3)
}

func TestDamagedSummariesChangeNoResultAndAreRebuilt(t *testing.T) {
	random := seeded(t)
	f := newFixture(t, t.TempDir(), random)
	f.grow(800)
	require.NoError(t, f.newIndexer().catchUp(t.Context()))
	for _, harm := range []func(path string, data []byte) error{
		func(path string, _ []byte) error { return os.Remove(path) },
		func(string, []byte) error { return os.RemoveAll(dirOf(f.log)) },
		func(path string, data []byte) error { return os.WriteFile(path, data[:random.IntN(len(data))], 0o600) },
		func(path string, data []byte) error {
			clear(data[random.IntN(len(data)):])
			return os.WriteFile(path, data, 0o600)
		},
		func(path string, data []byte) error {
			data[random.IntN(len(data))] ^= 1 << random.IntN(8)
			return os.WriteFile(path, data, 0o600)
		},
		func(path string, _ []byte) error { return os.Rename(path, file{dirOf(f.log), 5, 1e15}.path()) },
	} {
		files := listFiles(dirOf(f.log))
		path := files[random.IntN(len(files))].path()
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, harm(path, data))
		f.check(2)
		require.NoError(t, f.newIndexer().catchUp(t.Context()))
		f.requireIndexed()
	}
}

func TestAnotherLogsSummariesAreIgnored(t *testing.T) {
	random := seeded(t)
	f, other := newFixture(t, t.TempDir(), random), newFixture(t, t.TempDir(), random)
	f.grow(600)
	other.grow(600)
	require.NoError(t, other.newIndexer().catchUp(t.Context()))
	require.NoError(t, os.CopyFS(dirOf(f.log), os.DirFS(dirOf(other.log))))
	f.check(3)
	// A restored copy that has gone its own way has the same id, so its checksums are right.
	for _, file := range listFiles(dirOf(other.log)) {
		c := file.read(other.log)
		frame, _ := makeFrame(file.firstSum(f.log), other.log.End(), slices.Concat(appendSlice(nil, &c.initial, file.time), slices.Concat(c.frames...)))
		require.NoError(t, os.WriteFile(filepath.Join(dirOf(f.log), file.name()), frame, 0o600))
	}
	f.check(3)
	require.NoError(t, f.newIndexer().catchUp(t.Context()))
	f.requireIndexed()
}

func TestRetentionRemovesSummaries(t *testing.T) {
	f := newFixture(t, t.TempDir(), seeded(t))
	x := f.newIndexer()
	for round := range 3 {
		// Retention may also pass records that were never summarized.
		if f.grow(500); round != 1 {
			require.NoError(t, x.catchUp(t.Context()))
		}
		f.shorten(f.last() - record.Number(250+f.random.IntN(100)))
		f.check(3)
		require.NoError(t, x.catchUp(t.Context()))
		f.requireIndexed()
		f.check(3)
	}
	f.shorten(f.last())
	require.NoError(t, x.catchUp(t.Context()))
	require.Empty(t, listFiles(dirOf(f.log)))
}

func FuzzSlice(f *testing.F) {
	rows := appendRows(nil, []*Subject{{Number: 3, VHost: "/", Queue: "q", Counts: Counts{Acked: 2}, Depth: Depth{Ready: 300}}}, true)
	f.Add(appendSlice(nil, &slice{last: 7, rows: rows}, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, tally := contents{frames: [][]byte{data}}, newTally(nil, nil)
		if err := tally.addAll(&c); err != nil {
			require.ErrorIs(t, err, errMalformed)
		}
		require.Contains(t, tally.subjects, record.Number(0))
	})
}
