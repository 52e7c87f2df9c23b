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

// Pin is a log as it was at one moment. It makes nothing wait: an [Upkeep] goes on,
// and a file that it removes stays on disk under another name until Release, or
// until [Reader.RemovePinned]. Read the files with [OpenFile].
type Pin struct {
	// Files, copied into a directory, are that log.
	Files []File
	End   format.Position
	Kept  format.Kept
	// Timeline tells this history of the log from those that a [Fork] began.
	Timeline uint32

	files *Files
	// released counts the first Files, which it no longer keeps.
	released int
}

// File is the first Size bytes of a file of the log.
type File struct {
	// Name is its path under [Reader.Dir], with slashes.
	Name string
	Size int64
	// Final says that the file will not change. The last segment grows, and the horizon is replaced.
	Final bool
	// Modified, in nanoseconds, tells it from a file that gets its name later, as in
	// a copy of another node's log. It is 0 for the last segment.
	Modified int64
	// Contents is set for the horizon, whose successor takes its name.
	Contents []byte `json:",omitempty"`
}

// pinCounts are the reference counts of a log's files, by name.
type pinCounts struct {
	// mu is never held across a change to the disk. An Upkeep takes it after a
	// file has left the view and before it goes, so what a Pin lists under it exists.
	mu     sync.Mutex
	counts map[string]int
	// discarding is the file that is being discarded. If that is a snapshot, no view says so.
	discarding string
	// obsolete has the sizes of the files that have the datadir.PinnedSuffix.
	obsolete map[string]int64
}

// Pin pins the log's files. It does not wait for an [Upkeep]: at each step of one they are a whole log.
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
	r := p.files
	// The view comes after the snapshots and erasures, so that it reaches each of them.
	snapshots, err := r.Snapshots()
	if err != nil {
		return err
	}
	paths, err := r.erasurePaths()
	if err != nil {
		return err
	}
	v := r.Current()
	p.End, p.Kept, p.Timeline = v.End, v.Start.Kept, v.Timeline
	for _, s := range snapshots {
		// One before the base is about to be removed, or a crash has left it.
		if s.Record >= p.Kept.Base && r.NameOf(s.Path) != r.pins.discarding {
			paths = append(paths, s.Path)
		}
	}
	for _, seg := range slices.Concat(v.Relics, v.ClosedSegments()) {
		paths = append(paths, seg.Path)
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		p.Files = append(p.Files, File{Name: r.NameOf(path), Size: info.Size(), Final: true, Modified: info.ModTime().UnixNano()})
	}
	if n := len(v.Segments); n > 0 {
		p.Files = append(p.Files, File{Name: r.NameOf(v.Segments[n-1].Path), Size: v.EndOffset})
	}
	if v.Start != (format.LogStart{}) {
		contents := v.Start.Encode()
		p.Files = append(p.Files, File{Name: LogStartName, Size: int64(len(contents)), Modified: r.logStartModified(v.Start), Contents: contents})
	}
	return nil
}

// logStartModified returns -1, which no file matches, if a successor has taken the horizon's name.
func (f *Files) logStartModified(h format.LogStart) int64 {
	info, err := os.Stat(f.PathOf(LogStartName))
	if err != nil || f.LogStartDiffers(h) {
		return -1
	}
	return info.ModTime().UnixNano()
}

// Release lets go of the files.
func (p *Pin) Release() { p.releaseFirst(len(p.Files)) }

// releaseFirst lets go of the first n files.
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
	// A file that cannot be removed stays listed, and the next Upkeep that discards one reports it.
	_ = p.files.removeObsolete(false)
}

// Install publishes a version without the old files, and then discards those files.
func (f *Files) Install(old []*Segment, change func(*Version)) error {
	// The version must not change while a Pin lists its files.
	f.pins.mu.Lock()
	f.Update(change)
	f.pins.mu.Unlock()
	var paths []string
	for _, seg := range old {
		f.Retire(seg)
		paths = append(paths, seg.Path)
	}
	return f.Discard(paths...)
}

// Discard durably takes files out of the log's directories. No view may have them.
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
		path := filepath.Join(f.Path, filepath.FromSlash(name)+datadir.PinnedSuffix)
		err, dirs = errors.Join(err, f.FS.RemoveUnsynced(path)), append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(dirs) {
		err = errors.Join(err, f.FS.SyncDir(dir))
	}
	if err != nil {
		return err
	}
	// They stay listed until now, so that a second caller cannot return before they are gone.
	f.pins.mu.Lock()
	defer f.pins.mu.Unlock()
	for _, name := range names {
		delete(f.pins.obsolete, name)
	}
	return nil
}
