package wal

import (
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
)

const snapshotsName = "snapshots"

// Snapshot is a file that holds the state after a record. The log keeps these
// files and does not know what is in them.
type Snapshot struct {
	Record uint64
	Path   string
}

func (r *Reader) snapshotDir() string { return filepath.Join(r.dir, snapshotsName) }

// SnapshotAt returns where the snapshot of a record is, if there is one.
func (r *Reader) SnapshotAt(record uint64) Snapshot {
	return Snapshot{Record: record, Path: filepath.Join(r.snapshotDir(), numberName(record))}
}

// Snapshots lists the log's snapshots, the oldest first.
func (r *Reader) Snapshots() ([]Snapshot, error) {
	names, err := datadir.Names(r.snapshotDir())
	var all []Snapshot
	for _, name := range names {
		if record, ok := parseNumberName(name); ok {
			all = append(all, r.SnapshotAt(record))
		}
	}
	return all, err
}

// AddSnapshot durably stores what write writes, as the snapshot of a committed
// record. After an error or a crash there is no such snapshot, or a whole one.
// Only one may be under way at a time.
func (s *Store) AddSnapshot(record uint64, write func(io.Writer) error) error {
	path := s.reader.SnapshotAt(record).Path
	if err := s.disk.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := s.disk.RemoveMatching(filepath.Dir(path), func(name string) bool { return strings.HasSuffix(name, datadir.TemporarySuffix) }); err != nil {
		return err
	}
	return s.disk.Write(path, write)
}

// RemoveSnapshot removes a snapshot other than the base. Whoever has it open can read on.
func (u *Upkeep) RemoveSnapshot(record uint64) error {
	if record == u.r.Kept().Base {
		return errors.New("the log cannot do without its base snapshot")
	}
	return u.removeSnapshots(func(n uint64) bool { return n == record })
}

func (u *Upkeep) removeSnapshots(chosen func(record uint64) bool) error {
	all, err := u.r.Snapshots()
	var paths []string
	for _, s := range all {
		if chosen(s.Record) {
			paths = append(paths, s.Path)
		}
	}
	if err != nil || len(paths) == 0 {
		return err
	}
	return u.removal(func() error { return u.discard(paths...) })
}
