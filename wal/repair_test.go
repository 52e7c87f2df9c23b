package wal

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// rules accept the payloads that were written. The tests' bodies hold no hash.
func (m *model) rules() salvage.RepairRules {
	return salvage.RepairRules{
		MatchesHash: func(_, payload []byte) bool {
			return slices.ContainsFunc(m.entries, func(e entry) bool { return bytes.Equal(e.payload, payload) })
		},
		Relics: func(first, last uint64) (*roaring64.Bitmap, error) {
			return roaring64.And(m.records, roaring64.Flip(roaring64.New(), first, last+1)), nil
		},
		Useful: func([]byte) bool { return false },
		Pause:  func() error { return nil },
	}
}

// scrubAll returns the files with any damage, the latest first.
func scrubAll(t testing.TB, r *Reader) []string {
	t.Helper()
	own, err := r.Copy()
	must(t, err)
	for _, name := range own.Names {
		if _, err := r.Scrub(t.Context(), name, func(int) error { return nil }); !errors.Is(err, ErrDamaged) {
			must(t, err)
		}
	}
	names := slices.Concat(r.SuspectFiles(), r.FilesWithDamagedPayloads())
	slices.Reverse(names)
	return names
}

func (m *model) repairAll(l *testLog, from logdir.Copy) error {
	for _, name := range scrubAll(l.t, l.Reader()) {
		if _, err := l.Repair(l.t.Context(), name, from, m.rules()); err != nil {
			return err
		}
	}
	return l.Reader().RecheckDamage(l.t.Context())
}

func flipAt(t testing.TB, path string, find func(data []byte) int) {
	data := readFile(t, path)
	data[find(data)] ^= 0x10
	writeFile(t, path, data)
}

// flipPayload damages a payload that is stored as it is.
func flipPayload(t testing.TB, dir string, payload []byte) {
	t.Helper()
	for name, data := range files(t, dir) {
		if at := strings.Index(data, string(payload)); at >= 0 {
			flipAt(t, filepath.Join(dir, name), func([]byte) int { return at })
			return
		}
	}
	t.Fatal("no file has the payload")
}

func TestAnyDamageIsFoundAndRepairedFromACopyWithOtherFiles(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	for i := range 3 {
		dir := t.TempDir()
		l := startLog(t, dir, Options{SegmentSize: 1000}, &history{})
		m := newModel(l.history)
		l.grow(rng, 40)
		// The copies are from before the erasure and the retention, unarchived or archived, and from after.
		copies := []logdir.Copy{copyOf(t, dir, rng)}
		must(t, l.archiveAll())
		copies = append(copies, copyOf(t, dir, rng))
		m.plan(rng)
		m.erased = []uint64{2, 82, 158}
		must(t, m.apply(l))
		copies = append(copies, copyOf(t, dir, rng))
		for range 12 {
			own, err := l.Reader().Copy()
			must(t, err)
			// The last segment has nothing that the copies have.
			names := slices.DeleteFunc(own.Names[:len(own.Names)-1], func(name string) bool { return logdir.ParseBlockFile(name) == nil })
			name := names[rng.IntN(len(names))]
			if name == numberName(41) || strings.Contains(name, numberName(41)) && !strings.HasPrefix(name, logdir.RelicsName) {
				continue
			}
			damageFile(t, rng, filepath.Join(dir, name))
			l.Reader().CloseDescriptors()
			if found := scrubAll(t, l.Reader()); !slices.Contains(found, name) {
				t.Fatalf("the scrub found %v, and not %s", found, name)
			}
			must(t, m.repairAll(l, copies[i]))
			if found := scrubAll(t, l.Reader()); len(found) > 0 {
				t.Fatalf("%v are still damaged after the repair of %s", found, name)
			}
			m.check(t, l.Reader(), false)
			for _, n := range m.erased {
				if _, err := l.Reader().Payload(n); !errors.Is(err, ErrGone) {
					t.Fatalf("the erased payload of record %d gives %v", n, err)
				}
			}
		}
		l.crash()
		r, err := OpenReader(dir)
		must(t, err)
		must(t, errors.Join(r.Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }), r.Close()))
	}
}

func damageFile(t testing.TB, rng *rand.Rand, path string) {
	switch data := readFile(t, path); rng.IntN(8) {
	case 0:
		must(t, os.Remove(path))
	case 1:
		writeFile(t, path, data[:1+rng.IntN(format.HeaderSize)])
	case 2:
		at := rng.IntN(len(data) - 100)
		copy(data[at:], noise(rng, 512))
		writeFile(t, path, data)
	default:
		flipAt(t, path, func(data []byte) int { return rng.IntN(len(data)) })
	}
}

func TestARepairTakesOnlyWhatMatchesTheLogsHashes(t *testing.T) {
	t.Parallel()
	rng, dir, twinDir := seeded(t), t.TempDir(), t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	l.commit(nil)
	must(t, os.CopyFS(twinDir, os.DirFS(dir)))
	twin := startLog(t, twinDir, Options{}, l.upTo(1))
	payload := noise(rng, 100)
	l.commit(payload)
	l.commit(nil)
	twin.commit(noise(rng, 100))
	twin.commit(nil, nil)
	m, intact, other := newModel(l.history), copyOf(t, dir, rng), copyOf(t, twinDir, rng)

	flipPayload(t, dir, payload)
	wantError(t, m.repairAll(l, other), salvage.ErrNoIntactCopy)
	flipAt(t, segmentPaths(t, dir)[0], func(data []byte) int { return bytes.LastIndex(data, []byte(format.BlockMagic)) + 30 })
	wantError(t, m.repairAll(l, other), salvage.ErrNoIntactCopy)

	must(t, m.repairAll(l, intact))
	m.check(t, l.Reader(), true)
}

func TestWhatOneCopyLacksComesFromAnother(t *testing.T) {
	t.Parallel()
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	first, second := noise(rng, 100), noise(rng, 100)
	l.commit(first)
	early := copyOf(t, dir, rng)
	l.commit(second)
	flipPayload(t, dir, first)
	m, late := newModel(l.history), copyOf(t, dir, rng)
	flipPayload(t, dir, second)

	must(t, m.repairAll(l, early))
	if got := l.Reader().Damaged().ToArray(); !slices.Equal(got, []uint64{2}) {
		t.Fatalf("records %v are damaged", got)
	}
	must(t, m.repairAll(l, late))
	must(t, errors.Join(l.Reader().CheckPayload(1), l.Reader().CheckPayload(2)))
}

func TestAnErasureDuringARepairWaitsForNothingAndStands(t *testing.T) {
	t.Parallel()
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	l.commit(noise(rng, 100))
	l.commit(noise(rng, 100))
	m, intact := newModel(l.history), copyOf(t, dir, rng)
	// The erasure cannot rewrite this file, and gets no further than its list.
	flipAt(t, segmentPaths(t, dir)[0], func([]byte) int { return 30 })
	slow := logdir.Copy{Names: intact.Names, ReadAt: func(name string, offset int64) ([]byte, error) {
		if m.erased == nil {
			m.erased = []uint64{1}
			wantError(t, m.apply(l), ErrDamaged)
		}
		return intact.ReadAt(name, offset)
	}}
	must(t, m.repairAll(l, slow))
	m.check(t, l.Reader(), true)
}

func TestACrashAtEachStepOfARepairLeavesTheOldFileOrTheNew(t *testing.T) {
	t.Parallel()
	rng, made := seeded(t), t.TempDir()
	l := startLog(t, made, Options{SegmentSize: 500}, &history{})
	l.grow(rng, 8)
	l.stopCleanly()
	m, intact := newModel(l.history), copyOf(t, made, rng)
	flipPayload(t, made, l.entries[1].payload)
	for steps, err := 0, fs.ErrClosed; err != nil; steps++ {
		dir, left := t.TempDir(), -1
		must(t, os.CopyFS(dir, os.DirFS(made)))
		l := startLog(t, dir, Options{Intercept: func(op, _ string) error {
			if left == 0 {
				return fs.ErrClosed
			}
			if left > 0 && op != "read" {
				left--
			}
			return nil
		}}, m.history)
		name := scrubAll(t, l.Reader())[0]
		left = steps
		_, err = l.Repair(t.Context(), name, intact, m.rules())
		l.crash()
		l = startLog(t, dir, Options{}, m.history)
		must(t, m.repairAll(l, intact))
		m.check(t, l.Reader(), true)
	}
}

func TestAListOfErasuresAndTheLogStartAreRepaired(t *testing.T) {
	t.Parallel()
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{SegmentSize: 500}, &history{})
	l.grow(rng, 8)
	m := newModel(l.history)
	m.plan(rng)
	m.erased = []uint64{30}
	must(t, m.apply(l))
	want := files(t, dir)
	own, err := l.Reader().Copy()
	must(t, err)
	list := own.Names[0]
	for _, name := range []string{list, logdir.LogStartName} {
		flipAt(t, filepath.Join(dir, name), func([]byte) int { return 23 })
	}
	_, err = l.Reader().Scrub(t.Context(), list, nil)
	wantError(t, err, ErrDamaged)
	_, err = l.Repair(t.Context(), list, own, m.rules())
	wantError(t, err, salvage.ErrNoIntactCopy)
	own.ReadAt = func(name string, offset int64) ([]byte, error) { return []byte(want[name][offset:]), nil }
	_, err = l.Repair(t.Context(), list, own, m.rules())
	repaired, failure := l.RepairLogStart(t.Context())
	must(t, errors.Join(err, failure))
	if got := files(t, dir); !repaired || got[list] != want[list] || got[logdir.LogStartName] != want[logdir.LogStartName] {
		t.Error("the files are not as they were")
	}
}

func TestOnlyTheLogsOwnFilesAreGivenOut(t *testing.T) {
	t.Parallel()
	l := startLog(t, t.TempDir(), Options{}, &history{})
	l.commit(nil)
	for _, name := range []string{"lock", "../log/lock", "erasures/../lock", "snapshots/..", numberName(2)} {
		_, err := l.Reader().ReadFileAt(name, 0)
		wantError(t, err, fs.ErrNotExist)
	}
}

func TestRecordsAreRepairedFromACopyWhosePayloadIsDamaged(t *testing.T) {
	t.Parallel()
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	payload := noise(rng, 100)
	l.commit(payload)
	l.commit(nil)
	m, intact := newModel(l.history), copyOf(t, dir, rng)
	flipPayload(t, dir, payload)
	withoutPayload := copyOf(t, dir, rng)
	flipAt(t, segmentPaths(t, dir)[0], func([]byte) int { return 30 })

	must(t, m.repairAll(l, withoutPayload))
	l.wantDamaged(1)
	must(t, m.repairAll(l, intact))
	m.check(t, l.Reader(), true)
}
