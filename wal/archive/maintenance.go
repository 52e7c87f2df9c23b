// Package archive maintains a log's closed files: it merges segments into archive files (rewrite.go), truncates the log for
// retention (truncate.go), and erases payloads (erase.go). It is not a promised API.
//
// It never changes a file. It writes a successor, syncs it, reads it back, publishes it to readers, and only then removes the old
// file, so a crash at any step leaves a complete log.
package archive

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	defaultFileSize = 64 << 20
	draftName       = "draft" + datadir.TemporarySuffix
)

// A Manager changes the closed files of a log that is open for writing.
type Manager struct {
	files *logdir.Files
	// closeSegment closes the last segment, and forgetPayloads empties the caches of the payloads up to a record.
	closeSegment   func(context.Context) error
	forgetPayloads func(upTo uint64)

	// The maintenance lock guards these. clean says that the directory has no file that the current version lacks.
	clean      bool
	generation uint64
}

// NewManager returns the one Manager of a log. closeSegment must return once all committed blocks are in
// closed segments. forgetPayloads must drop the payloads up to a record from memory.
func NewManager(files *logdir.Files, closeSegment func(context.Context) error, forgetPayloads func(upTo uint64)) *Manager {
	return &Manager{files: files, closeSegment: closeSegment, forgetPayloads: forgetPayloads}
}

// StartMaintenance waits for the maintenance lock, and then removes any files that a crash has left behind.
func (m *Manager) StartMaintenance(ctx context.Context) (*Maintenance, error) {
	if err := m.files.LockMaintenance(ctx); err != nil {
		return nil, err
	}
	if err := m.cleanUp(); err != nil {
		m.files.UnlockMaintenance()
		return nil, err
	}
	return &Maintenance{Pause: proceed, Yield: proceed, manager: m, files: m.files}, nil
}

// WithMaintenance runs f between StartMaintenance and End.
func (m *Manager) WithMaintenance(ctx context.Context, f func(*Maintenance) error) error {
	mt, err := m.StartMaintenance(ctx)
	if err != nil {
		return err
	}
	defer mt.End()
	return f(mt)
}

// AddSnapshot durably stores write's output as the snapshot of a committed record. After an error or a crash, the snapshot is
// either complete or absent. Calls must not overlap.
func (m *Manager) AddSnapshot(record uint64, write func(io.Writer) error) error {
	path := m.files.SnapshotAt(record).Path
	if err := m.files.FS.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := m.files.FS.RemoveMatching(filepath.Dir(path), func(name string) bool { return strings.HasSuffix(name, datadir.TemporarySuffix) }); err != nil {
		return err
	}
	return m.files.FS.Write(path, write)
}

// Spool returns an unlinked temporary file on the log's disk. Having no name, its bytes cannot survive a crash or escape an
// erasure.
func (m *Manager) Spool() (*os.File, error) {
	f, err := os.CreateTemp(m.files.Path, "spool-*"+datadir.TemporarySuffix)
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// RepairLogStart rewrites the log start file from memory if the file is damaged, and reports whether it was.
func (m *Manager) RepairLogStart(ctx context.Context) (repaired bool, _ error) {
	differs := func() bool { return m.files.LogStartDiffers(m.files.Current().Start) }
	if !differs() {
		return false, nil
	}
	err := m.WithMaintenance(ctx, func(mt *Maintenance) error {
		// Other maintenance may have written the file and not yet updated the version.
		if repaired = differs(); !repaired {
			return nil
		}
		return mt.files.WriteLogStart(m.files.Current().Start)
	})
	return repaired, err
}

// RemoveLeftovers durably removes the files that are not part of the log.
func (m *Manager) RemoveLeftovers() error {
	if !m.files.TryLockMaintenance() {
		return errors.New("the log's files are still being replaced")
	}
	defer m.files.UnlockMaintenance()
	if err := m.files.RemovePinned(); err != nil {
		return err
	}
	// Even a clean directory may have removals that are not synced.
	m.clean = false
	if err := m.cleanUp(); err != nil {
		return err
	}
	return m.files.FS.RemoveMatching(m.files.SnapshotDir(), func(name string) bool {
		record, ok := logdir.ParseNumberName(name)
		return ok && record < m.files.Kept().Base || strings.HasSuffix(name, datadir.TemporarySuffix)
	})
}

// cleanUp makes the directory match the current version. A killed process may have renamed files without syncing their names, so
// the names are synced before any file that they supersede is removed.
func (m *Manager) cleanUp() error {
	v, dir := m.files.Current(), m.files.Path
	if m.clean || len(v.Segments) == 0 {
		return nil
	}
	if m.files.LogStartDiffers(v.Start) {
		if err := m.files.WriteLogStart(v.Start); err != nil {
			return err
		}
	}
	current := map[string]bool{}
	for _, seg := range slices.Concat(v.Relics, v.Segments) {
		current[seg.Path], m.generation = true, max(m.generation, seg.Name.Generation)
	}
	dirs := []string{dir, logdir.MergedDir(dir, format.KindMerged), logdir.MergedDir(dir, format.KindRelics), filepath.Join(dir, logdir.ErasuresName)}
	for _, d := range append(dirs, m.files.SnapshotDir()) {
		if err := m.files.FS.SyncDir(d); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	last := v.Segments[len(v.Segments)-1].FirstIndex
	for _, d := range dirs {
		err := m.files.FS.RemoveMatching(d, func(name string) bool {
			first, written := logdir.ParseNumberName(name)
			_, merged := logdir.ParseRangeName(name)
			return (merged || written && first < last) && !current[filepath.Join(d, name)] ||
				strings.HasSuffix(name, datadir.TemporarySuffix) && !logdir.IsReplicaTemporary(name) || m.files.IsStalePinned(filepath.Join(d, name))
		})
		if err != nil {
			return err
		}
	}
	if err := m.files.FS.RemoveMatching(m.files.SnapshotDir(), func(name string) bool { return m.files.IsStalePinned(filepath.Join(m.files.SnapshotDir(), name)) }); err != nil {
		return err
	}
	m.clean = true
	return nil
}

// Maintenance is the exclusive right to replace and remove a log's files, until End. An error or a crash in any method loses
// nothing, and the method may be called again. A method that has to close the last segment waits for the next commit, so the log's
// writer must be running.
type Maintenance struct {
	// FileSize is how many bytes of files are merged into one: 64 MiB by default.
	FileSize int64
	// Pause is called after every few MiB of work. It may block, and its error aborts the work.
	Pause func() error
	// WholeFilesOnly makes Truncate only remove files and compact relics. A segment that extends past the base keeps its payloads,
	// which saves rewriting it.
	WholeFilesOnly bool
	// CompactLazily makes Truncate compact a relic file only if at least an eighth of it can be freed.
	CompactLazily bool
	// Link lets Truncate turn a mostly needed file into a relic file by a hard link instead of a copy. Readers of format 1 refuse
	// such a log.
	Link bool
	// Queued, if set, is called before each file that is written, and returns its [format.Merger.Queued].
	Queued func(context.Context) (func(record uint64) bool, error)
	// Yield is called before each file that is rewritten. Its error aborts the work.
	Yield func() error
	// Permit, if set, is called before each step that removes data permanently, and its error aborts the work. done is called
	// after the step, which is short, since its new file has already been written.
	Permit func() (done func(), err error)

	manager *Manager
	files   *logdir.Files
	// releasePermit is Permit's done function for the current step.
	releasePermit func()
}

// End releases the maintenance lock.
func (mt *Maintenance) End() { mt.files.UnlockMaintenance() }

// CloseLastSegment returns once all committed blocks are in closed segments.
func (mt *Maintenance) CloseLastSegment(ctx context.Context) error {
	return mt.manager.closeSegment(ctx)
}

// closeUpTo ensures that the records up to the given one are in closed segments.
func (mt *Maintenance) closeUpTo(ctx context.Context, record uint64) error {
	v := mt.files.Current()
	if len(v.Segments) == 0 {
		return nil
	}
	start, err := mt.files.FirstBlock(v, len(v.Segments)-1)
	if err != nil || start.First > record {
		return err
	}
	return mt.CloseLastSegment(ctx)
}

func (mt *Maintenance) fileSize() int64 { return cmp.Or(mt.FileSize, defaultFileSize) }

// proceed is the hook that neither waits nor aborts.
func proceed() error { return nil }

// change runs one change to the files. If it fails halfway, the next change cleans up first.
func (mt *Maintenance) change(f func() error) error {
	if err := mt.manager.cleanUp(); err != nil {
		return err
	}
	err := f()
	if mt.manager.clean = err == nil; mt.releasePermit != nil {
		mt.releasePermit()
		mt.releasePermit = nil
	}
	return err
}

// acquirePermit is called within a change, before the first operation that a restart would not undo.
func (mt *Maintenance) acquirePermit() (err error) {
	if mt.Permit != nil && mt.releasePermit == nil {
		mt.releasePermit, err = mt.Permit()
	}
	return err
}

// removeWithPermit runs a change that needs the permit from its start.
func (mt *Maintenance) removeWithPermit(f func() error) error {
	return mt.change(func() error {
		if err := mt.acquirePermit(); err != nil {
			return err
		}
		return f()
	})
}

// RemoveSnapshot removes a snapshot other than the base. A reader that has it open is not affected.
func (mt *Maintenance) RemoveSnapshot(record uint64) error {
	if record == mt.files.Kept().Base {
		return errors.New("the log's base snapshot cannot be removed")
	}
	return mt.removeSnapshots(func(s logdir.Snapshot) bool { return s.Record == record })
}

func (mt *Maintenance) removeSnapshots(chosen func(logdir.Snapshot) bool) error {
	paths, err := mt.files.SnapshotPaths(chosen)
	if err != nil || len(paths) == 0 {
		return err
	}
	return mt.removeWithPermit(func() error { return mt.files.Discard(paths...) })
}
