package wal

import (
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// denseLog returns a log of archive files and segments, and a model that needs most of it, but for a stretch in the middle.
func denseLog(t *testing.T, options Options) (*testLog, *model) {
	rng := seeded(t)
	options.SegmentSize = 1000
	l := startLog(t, t.TempDir(), options, &history{})
	l.grow(rng, 8)
	must(t, l.archiveAll())
	l.grow(rng, 20)
	m := newModel(l.history)
	m.kept = Kept{Base: 100, Time: m.entries[99].Time, Payloads: 100}
	m.records.AddRange(2, 50)
	m.records.AddRange(75, 100)
	m.payloads = m.records.Clone()
	m.records.Add(61)
	must(t, l.AddSnapshot(m.kept.Base, func(io.Writer) error { return nil }))
	return l, m
}

func (m *model) applyByLinking(l *testLog) error {
	return l.maintain(func(u *archive.Maintenance) error {
		u.Link, u.WholeFilesOnly, u.CompactLazily = true, true, true
		return u.Truncate(l.t.Context(), m.kept, m.records, m.payloads)
	})
}

func linkedNames(t *testing.T, dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files(t, dir))), func(name string) bool {
		return !strings.HasSuffix(name, ".segment") && !strings.HasSuffix(name, ".archive")
	})
}

func TestFilesThatAreMostlyNeededBecomeRelicsAsTheyAre(t *testing.T) {
	t.Parallel()
	l, m := denseLog(t, Options{})
	dir := l.reader.Path
	first, err := os.Stat(l.reader.Current().Segments[0].Path)
	must(t, err)
	last, err := l.reader.TruncationPoint(t.Context(), 1, m.records, m.payloads)
	if err != nil || last < 50 || last >= 75 {
		t.Fatalf("the first file that frees anything ends at record %d: %v", last, err)
	}
	must(t, m.applyByLinking(l))
	names := linkedNames(t, dir)
	if relic, err := os.Stat(filepath.Join(dir, names[0])); err != nil || !os.SameFile(first, relic) || !strings.HasSuffix(names[len(names)-1], ".segment") {
		t.Fatalf("the linked files are %v: %v", names, err)
	}
	m.check(t, l.Reader(), false)
	pin, err := l.Reader().Pin()
	must(t, err)
	copied, err := copyPinned(t, l.Reader(), pin)
	must(t, err)
	pin.Release()
	m.checkDir(t, copied, false)

	m.erased = []uint64{2, 78}
	must(t, m.apply(l))
	m.check(t, l.Reader(), true)
	if slices.Contains(linkedNames(t, dir), names[0]) {
		t.Errorf("%s has not been rewritten", names[0])
	}
}

func TestWithoutHardLinksRelicsAreCopied(t *testing.T) {
	t.Parallel()
	l, m := denseLog(t, Options{Intercept: func(op, _ string) error {
		if op == "link" {
			return &os.LinkError{Op: op, Err: syscall.EPERM}
		}
		return nil
	}})
	must(t, m.applyByLinking(l))
	m.check(t, l.Reader(), false)
	if names := linkedNames(t, l.reader.Path); len(names) > 0 || len(l.reader.Current().Relics) == 0 {
		t.Errorf("the linked files are %v", names)
	}
}

func TestACrashAtEachStepOfLinkingLosesNothing(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var watched string
	var crashes []string
	l, m := denseLog(t, Options{Intercept: func(op, _ string) error {
		mu.Lock()
		defer mu.Unlock()
		if watched == "" || op != "link" && op != "rename" && op != "remove" {
			return nil
		}
		crashes = append(crashes, t.TempDir())
		return os.CopyFS(crashes[len(crashes)-1], os.DirFS(watched))
	}})
	mu.Lock()
	watched = l.reader.Path
	mu.Unlock()
	must(t, m.applyByLinking(l))
	for _, dir := range crashes {
		again := startLog(t, dir, Options{}, l.history)
		m.check(t, again.Reader(), false)
		must(t, m.applyByLinking(again))
		again.crash()
		m.checkDir(t, dir, false)
		if got, want := len(files(t, dir)), len(files(t, watched)); got != want {
			t.Fatalf("there are %d files, and not %d", got, want)
		}
	}
}

func TestDamageToALinkedRelicFileIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	rng := seeded(t)
	l, m := denseLog(t, Options{})
	dir := l.reader.Path
	copies := []logdir.Copy{copyOf(t, dir, rng)}
	must(t, m.applyByLinking(l))
	copies = append(copies, copyOf(t, dir, rng))
	for i, name := range linkedNames(t, dir) {
		damageFile(t, rng, filepath.Join(dir, name))
		l.Reader().CloseDescriptors()
		if found := scrubAll(t, l.Reader()); !slices.Contains(found, name) {
			t.Fatalf("the scrub found %v, and not %s", found, name)
		}
		must(t, m.repairAll(l, copies[i%2]))
		m.check(t, l.Reader(), false)
	}
}

func TestALinkedRelicFileThatLacksItsLastBlockIsDamaged(t *testing.T) {
	t.Parallel()
	l, m := denseLog(t, Options{})
	intact := copyOf(t, l.reader.Path, seeded(t))
	must(t, m.applyByLinking(l))
	relics := l.reader.Current().Relics
	seg, lastAt := relics[len(relics)-1], int64(0)
	must(t, l.reader.WalkFile(t.Context(), seg, func(_ *logdir.Cursor, b *logdir.Block) error { lastAt = b.Offset; return nil }))
	must(t, os.Truncate(seg.Path, lastAt))
	wantError(t, l.reader.Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }), ErrDamaged)
	l.stopCleanly()

	inspected, err := salvage.Inspect(t.Context(), l.reader.Path, intact, func(Record, bool) error { return nil }, func(_, _ uint64) {})
	must(t, err)
	if !slices.Equal(inspected.Damaged, []string{l.reader.NameOf(seg.Path)}) {
		t.Fatalf("Inspect found %v", inspected.Damaged)
	}
	rebuilt := filepath.Join(t.TempDir(), "log")
	loss, err := inspected.Rebuild(t.Context(), rebuilt, salvage.RebuildOptions{Relics: m.records.ToArray()[:m.records.Rank(inspected.RemovedUpTo)], Useful: func([]byte) bool { return false }})
	if must(t, errors.Join(err, inspected.Close())); !loss.None() {
		t.Fatalf("%+v is lost", loss)
	}
	m.checkDir(t, rebuilt, false)
}
