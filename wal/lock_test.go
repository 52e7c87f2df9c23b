package wal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gofrs/flock"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// secondMount returns another directory with the same files, as another machine sees one on NFS:
// a lock on a file reaches it, and a lock on the directory does not.
func secondMount(t *testing.T, dir string) string {
	other := t.TempDir()
	names, err := datadir.Names(dir)
	must(t, err)
	for _, name := range names {
		must(t, os.Link(filepath.Join(dir, name), filepath.Join(other, name)))
	}
	return other
}

func TestALockReachesAnotherMount(t *testing.T) {
	l, dir := smallLog(t)
	other := secondMount(t, dir)
	_, err := Open(other, Options{})
	wantError(t, err, ErrLocked)
	_, err = OpenReplica(other, Options{})
	wantError(t, err, ErrLocked)
	_, err = OpenReader(other)
	wantError(t, err, ErrLocked)
	_, err = salvage.Inspect(t.Context(), other, logdir.Copy{}, func(Record, bool) error { return nil }, func(_, _ uint64) {})
	wantError(t, err, ErrLocked)
	l.crash()

	reader, err := OpenReader(other)
	must(t, err)
	_, err = Open(dir, Options{})
	wantError(t, err, ErrLocked)
	must(t, reader.Close())
	must(t, openLog(t, dir, Options{}, l.history).Close())
}

// The first release locks only the directory, and leaves no lock file.
func TestALockOnTheDirectoryAloneCounts(t *testing.T) {
	l, dir := smallLog(t)
	earlier := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if locked, err := earlier.TryRLock(); locked || err != nil {
		t.Fatalf("the directory of an open log could be locked: %v, %v", locked, err)
	}
	l.crash()
	must(t, errors.Join(os.Remove(filepath.Join(dir, "lock")), earlier.Lock()))
	_, err := Open(dir, Options{})
	wantError(t, err, ErrLocked)
	must(t, earlier.Close())

	l.checkDir(t, dir)
	_, err = os.Stat(filepath.Join(dir, "lock"))
	wantError(t, err, os.ErrNotExist)
}

func TestCopiesOfALogLeaveOutItsLock(t *testing.T) {
	l, _ := smallLog(t)
	pin, err := l.Reader().Pin()
	must(t, err)
	defer pin.Release()
	if len(pin.Files) == 0 || slices.ContainsFunc(pin.Files, func(f logdir.File) bool { return f.Name == "lock" }) {
		t.Errorf("a backup or another node would get %v", pin.Files)
	}
}
