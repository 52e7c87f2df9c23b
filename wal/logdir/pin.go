package logdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

// Pin keeps a log's files as they were at one moment. It blocks nothing: maintenance continues, and a file that it removes stays
// on disk under another name until Release or [Files.RemovePinned]. Read the files with [OpenFile].
type Pin struct {
	// Files, copied into a directory, form a complete log.
	Files []File
	End   format.Position
	Kept  format.Kept
	// Timeline is as in [Files.Timeline].
	Timeline uint32

	files *Files
	// released is how many of the first Files have been released.
	released int
}

// File is the first Size bytes of a file of the log.
type File struct {
	// Name is its path within the log's directory, with slashes.
	Name string
	Size int64
	// Final says that the file will not change. It is false for the last segment, which grows, and the log start, which is
	// replaced.
	Final bool
	// Modified, in nanoseconds, distinguishes it from a later file of the same name, as after copying another node's log. It is 0
	// for the last segment.
	Modified int64
	// Contents is set for the log start, since a new one overwrites the file.
	Contents []byte `json:",omitempty"`
}

// pinCounts are the reference counts of a log's files, by name.
type pinCounts struct {
	// mu is never held across a change to the disk. Maintenance takes it after a file has left the version and before it removes
	// the file, so every file that a Pin lists under it exists.
	mu     sync.Mutex
	counts map[string]int
	// discarding is the file that is being discarded. A Pin needs it to skip such a snapshot, since versions do not list
	// snapshots.
	discarding string
	// obsolete has the sizes of the files that are on disk only for a Pin, under the PinnedSuffix.
	obsolete map[string]int64
}

// Pin pins the log's files. It does not wait for maintenance, since the files form a complete log after each of its steps.
func (f *Files) Pin() (*Pin, error) {
	f.pins.mu.Lock()
	defer f.pins.mu.Unlock()
	p := &Pin{files: f}
	if err := p.list(); err != nil {
		return nil, err
	}
	for _, file := range p.Files {
		f.pins.counts[file.Name]++
	}
	return p, nil
}

func (p *Pin) list() error {
	f := p.files
	// The version is read after the snapshots and erasures, so that it includes the records that they refer to.
	snapshots, err := f.Snapshots()
	if err != nil {
		return err
	}
	paths, err := f.erasurePaths()
	if err != nil {
		return err
	}
	v := f.Current()
	p.End, p.Kept, p.Timeline = v.End, v.Start.Kept, v.Timeline
	for _, s := range snapshots {
		// A snapshot before the base is about to be removed, or is left from a crash.
		if s.Record >= p.Kept.Base && f.NameOf(s.Path) != f.pins.discarding {
			paths = append(paths, s.Path)
		}
	}
	for _, path := range append(paths, PathsOf(v.Relics, v.ClosedSegments())...) {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		p.Files = append(p.Files, File{Name: f.NameOf(path), Size: info.Size(), Final: true, Modified: info.ModTime().UnixNano()})
	}
	if n := len(v.Segments); n > 0 {
		p.Files = append(p.Files, File{Name: f.NameOf(v.Segments[n-1].Path), Size: v.EndOffset})
	}
	if v.Start != (format.LogStart{}) {
		contents := v.Start.Encode()
		p.Files = append(p.Files, File{Name: LogStartName, Size: int64(len(contents)), Modified: f.logStartModified(v.Start), Contents: contents})
	}
	return nil
}

// logStartModified returns the log start file's modification time. If the file no longer contains h, it returns -1, which no file
// matches.
func (f *Files) logStartModified(h format.LogStart) int64 {
	info, err := os.Stat(f.PathOf(LogStartName))
	if err != nil || f.LogStartDiffers(h) {
		return -1
	}
	return info.ModTime().UnixNano()
}

// Release unpins the files.
func (p *Pin) Release() { p.releaseFirst(len(p.Files)) }

// releaseFirst unpins the first n files.
func (p *Pin) releaseFirst(n int) {
	pins := &p.files.pins
	pins.mu.Lock()
	for ; p.released < n; p.released++ {
		name := p.Files[p.released].Name
		if pins.counts[name]--; pins.counts[name] == 0 {
			delete(pins.counts, name)
		}
	}
	pins.mu.Unlock()
	// A file that cannot be removed stays listed, and the next Discard reports the error.
	_ = p.files.removeObsolete(false)
}

// Install publishes a version without the old files, and then discards those files.
func (f *Files) Install(old []*Segment, change func(*Version)) error {
	// The version must not change while a Pin lists its files.
	f.pins.mu.Lock()
	f.Update(change)
	f.pins.mu.Unlock()
	for _, seg := range old {
		f.Retire(seg)
	}
	return f.Discard(PathsOf(old)...)
}

// Discard durably removes files, or renames them if they are pinned. The current version must not include them.
func (f *Files) Discard(paths ...string) error {
	var dirs []string
	for _, path := range paths {
		if err := f.discardOne(path); err != nil {
			return err
		}
		dirs = append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(dirs) {
		if err := f.FS.SyncDir(dir); err != nil {
			return err
		}
	}
	// A Pin may have been released meanwhile.
	return f.removeObsolete(false)
}

func (f *Files) discardOne(path string) error {
	pins, name := &f.pins, f.NameOf(path)
	pins.mu.Lock()
	pins.discarding = name
	pinned := pins.counts[name] > 0
	pins.mu.Unlock()

	var err error
	info, missing := os.Stat(path)
	if pinned = pinned && missing == nil; pinned {
		err = f.FS.Do("rename", path+datadir.PinnedSuffix, func() error { return os.Rename(path, path+datadir.PinnedSuffix) })
	} else {
		err = f.FS.RemoveUnsynced(path)
	}

	pins.mu.Lock()
	defer pins.mu.Unlock()
	if pins.discarding = ""; pinned && err == nil {
		pins.obsolete[name] = info.Size()
	}
	return err
}

// IsStalePinned reports whether a file was kept for a Pin of an earlier process.
func (f *Files) IsStalePinned(path string) bool {
	name, ok := strings.CutSuffix(f.NameOf(path), datadir.PinnedSuffix)
	f.pins.mu.Lock()
	defer f.pins.mu.Unlock()
	_, listed := f.pins.obsolete[name]
	return ok && !listed
}

// PinnedBytes returns the size of the files that are on disk only for a [Pin].
func (f *Files) PinnedBytes() (total int64) {
	f.pins.mu.Lock()
	defer f.pins.mu.Unlock()
	for _, size := range f.pins.obsolete {
		total += size
	}
	return total
}

// RemovePinned durably removes the files that are on disk only for a [Pin].
// A reader that has yet to read one of them gets [ErrFileGone].
func (f *Files) RemovePinned() error { return f.removeObsolete(true) }

func (f *Files) removeObsolete(evenIfPinned bool) (err error) {
	var names, dirs []string
	f.pins.mu.Lock()
	for name := range f.pins.obsolete {
		if evenIfPinned || f.pins.counts[name] == 0 {
			names = append(names, name)
		}
	}
	f.pins.mu.Unlock()
	slices.Sort(names)
	for _, name := range names {
		path := f.PathOf(name + datadir.PinnedSuffix)
		err, dirs = errors.Join(err, f.FS.RemoveUnsynced(path)), append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(dirs) {
		err = errors.Join(err, f.FS.SyncDir(dir))
	}
	if err != nil {
		return err
	}
	// The files stay listed until now, so that a concurrent caller cannot return before they are gone.
	f.pins.mu.Lock()
	defer f.pins.mu.Unlock()
	for _, name := range names {
		delete(f.pins.obsolete, name)
	}
	return nil
}
