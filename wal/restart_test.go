package wal

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
)

// journal notes file operations, with paths that are relative to a root.
type journal struct {
	root string
	mu   sync.Mutex
	ops  []string
}

func (j *journal) note(op, path string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	path, err := filepath.Rel(j.root, path)
	j.ops = append(j.ops, op+" "+path)
	return err
}

// want requires the operations in this order, with any others between them.
func (j *journal) want(t *testing.T, ops ...string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	rest := j.ops
	for _, op := range ops {
		i := slices.Index(rest, op)
		if i < 0 {
			t.Fatalf("no %q at its place in %q", op, j.ops)
		}
		rest = rest[i+1:]
	}
}

// After a failed sync the kernel takes the block's pages for clean, so another sync alone would write nothing.
func TestARestartWritesTheLastBlockAgainBeforeItSyncsIt(t *testing.T) {
	j := &journal{root: t.TempDir()}
	l := startLog(t, j.root, Options{}, &history{})
	l.grow(seeded(t), 3)
	l.crash()
	l = openLog(t, j.root, Options{Intercept: j.note}, l.history)
	j.want(t, "rewrite "+numberName(1), "sync "+numberName(1), "syncdir .")
	must(t, l.check(t, l.Reader()))
}

func TestADirectoryThatIsThereGetsItsNameSynced(t *testing.T) {
	for made, want := range map[string][]string{
		"data":               {"syncdir .", "mkdir data/log", "syncdir data"},
		"data/log":           {"syncdir data"},
		"data/log/snapshots": {"syncdir data", "syncdir data/log", "syncdir data/log", "rename data/log/snapshots/" + numberName(1)},
	} {
		j := &journal{root: t.TempDir()}
		must(t, os.MkdirAll(filepath.Join(j.root, made), datadir.DirMode))
		l := openLog(t, filepath.Join(j.root, "data/log"), Options{Intercept: j.note}, &history{})
		must(t, l.AddSnapshot(1, func(io.Writer) error { return nil }))
		j.want(t, want...)
	}
}

func TestNamesAreSyncedAgainBeforeWhatTheyReplaceIsRemoved(t *testing.T) {
	l, m := afterSomeMaintenance(t, Options{})
	must(t, m.apply(l))
	l.grow(seeded(t), 6)
	replaced := segmentPaths(t, l.reader.Path)[0]
	data := readFile(t, replaced)
	must(t, l.archiveAll())
	l.crash()
	// As a kill between the archive file's rename and the sync of its directory leaves it.
	writeFile(t, replaced, data)

	j := &journal{root: l.reader.Path}
	l = startLog(t, j.root, Options{Intercept: j.note}, l.history)
	must(t, l.maintain(func(*archive.Maintenance) error { return nil }))
	for _, dir := range []string{".", logdir.ArchiveName, logdir.RelicsName, logdir.ErasuresName, logdir.SnapshotsName} {
		j.want(t, "syncdir "+dir, "remove "+filepath.Base(replaced))
	}
}
