package logdir

import (
	"path"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
)

// Snapshot is a file that holds the state after a record. The log keeps these
// files and does not know what is in them.
type Snapshot struct {
	Record uint64
	Path   string
}

func (f *Files) SnapshotDir() string { return filepath.Join(f.Path, SnapshotsName) }

// SnapshotAt returns where the snapshot of a record is, if there is one.
func (f *Files) SnapshotAt(record uint64) Snapshot {
	return Snapshot{Record: record, Path: filepath.Join(f.SnapshotDir(), numberName(record))}
}

// Snapshots lists the log's snapshots, the oldest first.
func (f *Files) Snapshots() ([]Snapshot, error) {
	names, err := datadir.Names(f.SnapshotDir())
	var all []Snapshot
	for _, name := range names {
		if record, ok := ParseNumberName(name); ok {
			all = append(all, f.SnapshotAt(record))
		}
	}
	return all, err
}

// SnapshotName returns the name, as in [File], of the snapshot of a record.
func SnapshotName(record uint64) string {
	return path.Join(SnapshotsName, numberName(record))
}

// ParseSnapshotName returns the record of the snapshot that has a name as in [File], if it is a snapshot's.
func ParseSnapshotName(name string) (record uint64, ok bool) {
	record, ok = ParseNumberName(path.Base(name))
	return record, ok && path.Dir(name) == SnapshotsName
}
