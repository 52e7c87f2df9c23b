package wal

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
)

// copyPinned copies a pin's files into a new directory.
func copyPinned(t *testing.T, r *Reader, pin *logdir.Pin) (string, error) {
	dir := t.TempDir()
	for _, f := range pin.Files {
		var data bytes.Buffer
		file := logdir.OpenFile(r.Dir(), f)
		if _, err := file.WriteTo(&data); err != nil {
			return "", err
		}
		must(t, file.Check(t.Context()))
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, f.Name)), datadir.DirMode))
		writeFile(t, filepath.Join(dir, f.Name), data.Bytes())
	}
	return dir, nil
}

func pinnedNames(t *testing.T, dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files(t, dir))), func(name string) bool { return !strings.HasSuffix(name, datadir.PinnedSuffix) })
}

// outgrownPin returns a pin, with a model of its log, after maintenance has replaced each kind of file in it.
func outgrownPin(t *testing.T) (l *testLog, now *model, pin *logdir.Pin, then *model) {
	l, now = afterSomeMaintenance(t, Options{})
	now.erased = []uint64{26}
	pin, err := l.Reader().Pin()
	must(t, err)
	then = newModel(&history{entries: l.entries, ends: l.ends})
	then.kept, then.records, then.payloads, then.erased = pin.Kept, now.records, now.payloads, now.erased
	l.grow(seeded(t), 5)
	must(t, l.AddSnapshot(now.kept.Base, func(io.Writer) error { return nil }))
	must(t, l.maintain(func(u *archive.Maintenance) error {
		return u.Truncate(t.Context(), now.kept, now.records, now.payloads)
	}))
	must(t, l.archiveAll())
	return l, now, pin, then
}

func TestAPinKeepsItsFilesWhileMaintenanceGoesOn(t *testing.T) {
	t.Parallel()
	l, now, pin, then := outgrownPin(t)
	r := l.Reader()
	if r.Kept() != now.kept || r.Unarchived() != 0 || r.PinnedBytes() == 0 {
		t.Fatalf("the log keeps %+v, with %d segments to archive and %d bytes for the pin", r.Kept(), r.Unarchived(), r.PinnedBytes())
	}
	dir, err := copyPinned(t, r, pin)
	must(t, err)
	then.checkDir(t, dir, false)
	if _, err := os.Stat(filepath.Join(dir, logdir.SnapshotsName, numberName(then.kept.Base))); err != nil {
		t.Errorf("the copy lacks its base: %v", err)
	}

	second, err := r.Pin()
	must(t, err)
	pin.Release()
	pin.Release()
	if left := pinnedNames(t, r.Path); len(left) > 0 || r.PinnedBytes() != 0 {
		t.Errorf("%v are left for a pin that does not have them", left)
	}
	now.check(t, r, true)
	dir, err = copyPinned(t, r, second)
	must(t, err)
	now.checkDir(t, dir, true)
}

func TestAnErasureTakesThePinnedFilesToo(t *testing.T) {
	t.Parallel()
	l, now, pin, _ := outgrownPin(t)
	now.erased = []uint64{4, 26, 58}
	must(t, l.maintain(func(u *archive.Maintenance) error { return u.Erase(t.Context(), now.erased) }))
	now.check(t, l.Reader(), true)
	_, err := copyPinned(t, l.Reader(), pin)
	wantError(t, err, logdir.ErrFileGone)
}

func TestPinnedFilesDoNotOutliveTheProcess(t *testing.T) {
	t.Parallel()
	l, now, _, _ := outgrownPin(t)
	l.crash()
	dir := l.reader.Path
	now.checkDir(t, dir, false)
	l = startLog(t, dir, Options{}, l.history)
	must(t, l.maintain(func(*archive.Maintenance) error { return nil }))
	if left := pinnedNames(t, dir); len(left) > 0 {
		t.Errorf("%v are left after a crash", left)
	}

	l, _, _, _ = outgrownPin(t)
	l.stopCleanly()
	if left := pinnedNames(t, l.reader.Path); len(left) > 0 {
		t.Errorf("%v are left after a clean stop", left)
	}
}

func TestAPinAtEachStepOfMaintenanceIsALog(t *testing.T) {
	t.Parallel()
	var l *testLog
	var pins []*logdir.Pin
	l, m := afterSomeMaintenance(t, Options{Intercept: func(op, path string) error {
		if l == nil || op != "rename" && op != "remove" || strings.HasSuffix(path, datadir.PinnedSuffix) && op == "remove" {
			return nil
		}
		pin, err := l.Reader().Pin()
		pins = append(pins, pin)
		return err
	}})
	must(t, l.AddSnapshot(m.kept.Base, func(io.Writer) error { return nil }))
	must(t, l.maintain(func(u *archive.Maintenance) error { return u.Truncate(t.Context(), m.kept, m.records, m.payloads) }))
	must(t, l.archiveAll())
	if len(pins) < 10 {
		t.Fatalf("only %d steps", len(pins))
	}
	for _, pin := range pins {
		dir, err := copyPinned(t, l.Reader(), pin)
		must(t, err)
		then := *m
		then.history = &history{entries: l.entries, ends: slices.DeleteFunc(slices.Clone(l.ends), func(p Position) bool { return p.Block > pin.End.Block })}
		then.checkDir(t, dir, false)
	}
}

func TestNothingIsRemovedWithoutAPermit(t *testing.T) {
	t.Parallel()
	refused := errors.New("refused")
	l, m := afterSomeMaintenance(t, Options{})
	must(t, l.AddSnapshot(m.kept.Base, func(io.Writer) error { return nil }))
	must(t, l.closeSegment(t.Context()))
	// Each try gets one step further.
	for allowed := 0; ; allowed++ {
		left, before := allowed, files(t, l.reader.Path)
		err := l.maintain(func(u *archive.Maintenance) error {
			u.Permit = func() (func(), error) {
				if !maps.Equal(before, withoutDrafts(files(t, l.reader.Path))) {
					t.Fatal("the files have changed between two permits")
				}
				if left--; left < 0 {
					return nil, refused
				}
				return func() { before = files(t, l.reader.Path) }, nil
			}
			if err := u.Erase(t.Context(), m.erased); err != nil {
				return err
			}
			return u.Truncate(t.Context(), m.kept, m.records, m.payloads)
		})
		if !maps.Equal(before, files(t, l.reader.Path)) {
			t.Fatal("the files have changed after the last permit")
		}
		if m.check(t, l.Reader(), err == nil); err == nil {
			return
		}
		wantError(t, err, refused)
	}
}

func withoutDrafts(files map[string]string) map[string]string {
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, datadir.TemporarySuffix) })
	return files
}
