package archive

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Maintenance is the sole right to replace and remove a log's files, until End. An
// error or a crash in any of its methods loses nothing, and the method may be
// called again. Those that touch the last segment need the Writer to be running.
type Maintenance struct {
	// FileSize is how many bytes of files are merged into one: 64 MiB by default.
	FileSize int64
	// Pause, if set, is called after each few MiB of work. It may wait, and its error ends the work.
	Pause func() error
	// Roughly has Shorten only remove files and thin out relics. A segment that
	// reaches past the base keeps its payloads, which saves rewriting it.
	Roughly bool
	// Tolerant has Shorten thin out only the relic files of which an eighth is needless.
	Tolerant bool
	// Link lets Shorten keep a file that is mostly needed as a relic file, without copying it. Readers of format 1 refuse such a log.
	Link bool
	// Yield, if set, is called before each file that is rewritten to thin it out or to erase. Its error ends the work.
	Yield func() error
	// Permit, if set, is asked before each step that removes something for good, and its error ends
	// the work. The step is short, since what it needs is written by then. done is called after it.
	Permit func() (done func(), err error)

	manager *Manager
	files   *logdir.Files
	// releasePermit is the done of the step that is under way.
	releasePermit func()
}

// End lets the next Upkeep or Lease begin.
func (mt *Maintenance) End() { mt.files.UnlockMaintenance() }

// Awaited reports whether another Upkeep or a Lease is waiting for this one to end.
func (mt *Maintenance) Awaited() bool { return mt.files.MaintenanceAwaited() }

// RevokeLeases must be called before the caller decides what to remove. No new lease is granted until End.
func (mt *Maintenance) RevokeLeases() { mt.files.RevokeLeases() }

// CloseLastSegment returns once all committed blocks are in closed segments.
func (mt *Maintenance) CloseLastSegment(ctx context.Context) error {
	return mt.manager.closeSegment(ctx)
}

// closeUpTo sees to it that the records up to the given one lie in closed segments.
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

func (mt *Maintenance) pause() error {
	if mt.Pause == nil {
		return nil
	}
	return mt.Pause()
}

func (mt *Maintenance) yield() error {
	if mt.Yield == nil {
		return nil
	}
	return mt.Yield()
}

// cleanUp makes the directory what the view says. A killed process may have
// renamed files without syncing their names, so those are synced before
// anything that they replace is removed.
func (mt *Maintenance) cleanUp() error {
	s, v, dir := mt.manager, mt.files.Current(), mt.files.Path
	if s.clean || len(v.Segments) == 0 {
		return nil
	}
	if mt.files.LogStartDiffers(v.Start) {
		if err := mt.files.WriteLogStart(v.Start); err != nil {
			return err
		}
	}
	current := map[string]bool{}
	for _, seg := range slices.Concat(v.Relics, v.Segments) {
		current[seg.Path], s.generation = true, max(s.generation, seg.Name.Generation)
	}
	dirs := []string{dir, logdir.MergedDir(dir, format.KindMerged), logdir.MergedDir(dir, format.KindRelics), filepath.Join(dir, logdir.ErasuresName)}
	for _, d := range append(dirs, mt.files.SnapshotDir()) {
		if err := mt.files.FS.SyncDir(d); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	last := v.Segments[len(v.Segments)-1].FirstIndex
	for _, d := range dirs {
		err := mt.files.FS.RemoveMatching(d, func(name string) bool {
			first, written := logdir.ParseNumberName(name)
			_, merged := logdir.ParseRangeName(name)
			return (merged || written && first < last) && !current[filepath.Join(d, name)] ||
				strings.HasSuffix(name, datadir.TemporarySuffix) && !logdir.IsReplicaTemporary(name) || mt.files.IsStalePinned(filepath.Join(d, name))
		})
		if err != nil {
			return err
		}
	}
	if err := mt.files.FS.RemoveMatching(mt.files.SnapshotDir(), func(name string) bool { return mt.files.IsStalePinned(filepath.Join(mt.files.SnapshotDir(), name)) }); err != nil {
		return err
	}
	s.clean = true
	return nil
}

// change runs one change of the files. If it fails halfway, the next one tidies up first.
func (mt *Maintenance) change(f func() error) error {
	if err := mt.cleanUp(); err != nil {
		return err
	}
	err := f()
	if mt.manager.clean = err == nil; mt.releasePermit != nil {
		mt.releasePermit()
		mt.releasePermit = nil
	}
	return err
}

// acquirePermit comes within a change, before the first operation that a restart would not take back.
func (mt *Maintenance) acquirePermit() (err error) {
	if mt.Permit != nil && mt.releasePermit == nil {
		mt.releasePermit, err = mt.Permit()
	}
	return err
}

// removeWithPermit is a change that is all one step.
func (mt *Maintenance) removeWithPermit(f func() error) error {
	return mt.change(func() error {
		if err := mt.acquirePermit(); err != nil {
			return err
		}
		return f()
	})
}

// RemoveSnapshot removes a snapshot other than the base. Whoever has it open can read on.
func (mt *Maintenance) RemoveSnapshot(record uint64) error {
	if record == mt.files.Kept().Base {
		return errors.New("the log cannot do without its base snapshot")
	}
	return mt.removeSnapshots(func(n uint64) bool { return n == record })
}

func (mt *Maintenance) removeSnapshots(chosen func(record uint64) bool) error {
	all, err := mt.files.Snapshots()
	var paths []string
	for _, s := range all {
		if chosen(s.Record) {
			paths = append(paths, s.Path)
		}
	}
	if err != nil || len(paths) == 0 {
		return err
	}
	return mt.removeWithPermit(func() error { return mt.files.Discard(paths...) })
}
