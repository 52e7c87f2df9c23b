package wal

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spoormq/spoor/internal/datadir"
)

const pinnedSuffix = datadir.PinnedSuffix

// Pin is a log as it was at one moment. It makes nothing wait: an [Upkeep] goes on,
// and a file that it removes stays on disk under another name until Release, or
// until [Reader.RemovePinned]. Read the files with [OpenFile].
type Pin struct {
	// Files, copied into a directory, are that log.
	Files []File
	End   Position
	Kept  Kept
	// Timeline tells this history of the log from those that a [Fork] began.
	Timeline uint32

	r *Reader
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
	// leaving is the file that is being discarded. If that is a snapshot, no view says so.
	leaving string
	// obsolete has the sizes of the files that have the pinnedSuffix.
	obsolete map[string]int64
}

// Pin pins the log's files. It does not wait for an [Upkeep]: at each step of one they are a whole log.
func (r *Reader) Pin() (*Pin, error) {
	r.pins.mu.Lock()
	defer r.pins.mu.Unlock()
	p := &Pin{r: r}
	if err := p.list(); err != nil {
		return nil, err
	}
	for _, f := range p.Files {
		r.pins.counts[f.Name]++
	}
	return p, nil
}

func (p *Pin) list() error {
	r := p.r
	// The view comes after the snapshots and erasures, so that it reaches each of them.
	snapshots, err := r.Snapshots()
	if err != nil {
		return err
	}
	paths, err := r.erasureFiles()
	if err != nil {
		return err
	}
	v := r.view()
	p.End, p.Kept, p.Timeline = v.end, v.horizon.Kept, v.timeline
	for _, s := range snapshots {
		// One before the base is about to be removed, or a crash has left it.
		if s.Record >= p.Kept.Base && r.nameOf(s.Path) != r.pins.leaving {
			paths = append(paths, s.Path)
		}
	}
	for _, seg := range slices.Concat(v.relics, v.closed()) {
		paths = append(paths, seg.path)
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		p.Files = append(p.Files, File{Name: r.nameOf(path), Size: info.Size(), Final: true, Modified: info.ModTime().UnixNano()})
	}
	if n := len(v.segments); n > 0 {
		p.Files = append(p.Files, File{Name: r.nameOf(v.segments[n-1].path), Size: v.endOffset})
	}
	if v.horizon != (horizon{}) {
		contents := v.horizon.encode()
		p.Files = append(p.Files, File{Name: horizonName, Size: int64(len(contents)), Modified: horizonModified(r.dir, v.horizon), Contents: contents})
	}
	return nil
}

// horizonModified returns -1, which no file matches, if a successor has taken the horizon's name.
func horizonModified(dir string, h horizon) int64 {
	info, err := os.Stat(filepath.Join(dir, horizonName))
	if stored, _ := readHorizon(dir); err != nil || stored != h {
		return -1
	}
	return info.ModTime().UnixNano()
}

// Release lets go of the files.
func (p *Pin) Release() { p.releaseFirst(len(p.Files)) }

// releaseFirst lets go of the first n files.
func (p *Pin) releaseFirst(n int) {
	pins := &p.r.pins
	pins.mu.Lock()
	for ; p.released < n; p.released++ {
		name := p.Files[p.released].Name
		if pins.counts[name]--; pins.counts[name] == 0 {
			delete(pins.counts, name)
		}
	}
	pins.mu.Unlock()
	// A file that cannot be removed stays listed, and the next Upkeep that discards one reports it.
	_ = p.r.removeObsolete(false)
}

// changePinnable changes the view between two listings of a Pin's files.
func (r *Reader) changePinnable(change func(*view)) {
	r.pins.mu.Lock()
	defer r.pins.mu.Unlock()
	r.changeView(change)
}

// discard durably takes files out of the log's directories. No view may have them.
func (u *Upkeep) discard(paths ...string) error {
	var dirs []string
	for _, path := range paths {
		if err := u.discardOne(path); err != nil {
			return err
		}
		dirs = append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(dirs) {
		if err := u.s.disk.SyncDir(dir); err != nil {
			return err
		}
	}
	// A Pin may have been released meanwhile.
	return u.r.removeObsolete(false)
}

func (u *Upkeep) discardOne(path string) error {
	pins, name := &u.r.pins, u.r.nameOf(path)
	pins.mu.Lock()
	pins.leaving = name
	pinned := pins.counts[name] > 0
	pins.mu.Unlock()

	var err error
	info, missing := os.Stat(path)
	if pinned = pinned && missing == nil; pinned {
		err = u.s.disk.Do("rename", path+pinnedSuffix, func() error { return os.Rename(path, path+pinnedSuffix) })
	} else {
		err = u.s.disk.RemoveUnsynced(path)
	}

	pins.mu.Lock()
	defer pins.mu.Unlock()
	if pins.leaving = ""; pinned && err == nil {
		pins.obsolete[name] = info.Size()
	}
	return err
}

// isStray reports whether a file was kept for a Pin of an earlier process.
func (r *Reader) isStray(path string) bool {
	name, ok := strings.CutSuffix(r.nameOf(path), pinnedSuffix)
	r.pins.mu.Lock()
	defer r.pins.mu.Unlock()
	_, listed := r.pins.obsolete[name]
	return ok && !listed
}

// PinnedBytes returns the size of the files that are on disk only for a [Pin].
func (r *Reader) PinnedBytes() (total int64) {
	r.pins.mu.Lock()
	defer r.pins.mu.Unlock()
	for _, size := range r.pins.obsolete {
		total += size
	}
	return total
}

// RemovePinned durably removes the files that are on disk only for a [Pin].
// A reader that has yet to read one of them gets [ErrFileGone].
func (r *Reader) RemovePinned() error { return r.removeObsolete(true) }

func (r *Reader) removeObsolete(evenIfPinned bool) (err error) {
	var names, dirs []string
	r.pins.mu.Lock()
	for name := range r.pins.obsolete {
		if evenIfPinned || r.pins.counts[name] == 0 {
			names = append(names, name)
		}
	}
	r.pins.mu.Unlock()
	slices.Sort(names)
	for _, name := range names {
		path := filepath.Join(r.dir, filepath.FromSlash(name)+pinnedSuffix)
		err, dirs = errors.Join(err, r.files.disk.RemoveUnsynced(path)), append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(dirs) {
		err = errors.Join(err, r.files.disk.SyncDir(dir))
	}
	if err != nil {
		return err
	}
	// They stay listed until now, so that a second caller cannot return before they are gone.
	r.pins.mu.Lock()
	defer r.pins.mu.Unlock()
	for _, name := range names {
		delete(r.pins.obsolete, name)
	}
	return nil
}

func (r *Reader) nameOf(path string) string {
	// Every path is made from dir.
	name, _ := filepath.Rel(r.dir, path)
	return filepath.ToSlash(name)
}
