// Package logdir tracks which files make up a log, and reads their blocks. A new kind of file gets its name in names.go. It is not
// a promised API.
//
// There are three kinds of files of blocks. A segment is as the writer wrote it. An archive file replaces closed segments, and is
// compressed harder. A relic file has the records from before the log start that are still needed, such as a queued message.
//
// Only the last segment grows, and no other file of blocks ever changes. A reader works on an immutable [Version], through a
// [Cursor]. Maintenance writes a successor to a file, and [Files.Install] publishes a version with it before the old file is
// removed. A read that finds its file gone retries with the current version. A [Pin] counts references to files, so that a backup
// keeps its version and only the unlink waits.
package logdir

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

const maxOpenSegments = 128

// Files is an open log directory. It knows which files make up the log, reads them through a bounded
// set of descriptors, and decides when a replaced file can be deleted. It is safe for concurrent use.
type Files struct {
	Path string
	// LogID is set while the log is opened, and never changes afterwards.
	LogID [16]byte
	FS    datadir.FS

	Decompressor format.Decompressor
	damage       knownDamage
	diskWaits    atomic.Uint64

	// versionMu is held from loading a version to storing the next.
	versionMu sync.Mutex
	current   atomic.Pointer[Version]

	// maintenance is the maintenance lock, and waiting counts the goroutines that wait for it.
	maintenance *semaphore.Weighted
	waiting     atomic.Int32
	pins        pinCounts
	leases      sync.Map // its keys are the *Lease values in force

	mu     sync.Mutex
	open   *simplelru.LRU[*Segment, *os.File]
	closed bool
}

// New returns the Files of a directory, with an empty version. It reads nothing: see [Files.List].
// With a zero logID, a cursor accepts the blocks of any one log.
func New(dir string, logID [16]byte, disk datadir.FS) *Files {
	s := &Files{
		Path: dir, LogID: logID, FS: disk, maintenance: semaphore.NewWeighted(1),
		pins: pinCounts{counts: map[string]int{}, obsolete: map[string]int64{}},
	}
	// NewLRU fails only for a size below 1.
	s.open, _ = simplelru.NewLRU(maxOpenSegments, func(_ *Segment, f *os.File) { f.Close() })
	s.current.Store(&Version{})
	return s
}

// ReadAt fills into from a file. A file that is missing or too short is damage, unless it is [ErrReplaced].
func (f *Files) ReadAt(seg *Segment, into []byte, offset int64) error {
	if err := f.FS.Intercept("read", seg.Path); err != nil {
		return err
	}
	for {
		file, err := f.file(seg)
		if err != nil {
			return err
		}
		n, err := file.ReadAt(into, offset)
		switch {
		case errors.Is(err, os.ErrClosed): // another reader's open evicted it
		case errors.Is(err, io.EOF):
			seg.suspect.Store(true)
			return format.DamageAt(seg.Path, offset+int64(n), "the segment has been cut short")
		case err != nil:
			seg.suspect.Store(true)
			return err
		default:
			return nil
		}
	}
}

func (f *Files) file(seg *Segment) (*os.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, ErrClosed
	}
	if seg.Retired.Load() {
		return nil, ErrReplaced
	}
	if file, ok := f.open.Get(seg); ok {
		return file, nil
	}
	file, err := os.Open(seg.Path)
	if err != nil {
		return nil, seg.explainOpenError(err)
	}
	f.open.Add(seg, file)
	return file, nil
}

// Retire closes a file permanently, so that removing it frees its space. Later reads get [ErrReplaced].
func (f *Files) Retire(seg *Segment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	seg.Retired.Store(true)
	f.open.Remove(seg)
}

// CloseDescriptors closes the cached descriptors. Later reads open their files again.
func (f *Files) CloseDescriptors() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open.Purge()
}

// Close closes the files. Later reads get [ErrClosed].
func (f *Files) Close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.CloseDescriptors()
}
