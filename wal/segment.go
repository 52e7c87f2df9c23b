package wal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/spoormq/spoor/internal/datadir"
)

const (
	segmentNameLength = 20
	maxOpenSegments   = 32
)

// segment is one file of blocks: as it was written, in the archive, or of relics.
type segment struct {
	kind  byte
	first uint64 // the index of its first block
	path  string
	// name is zero for a segment as it was written.
	name rangeName
	// start is where its first block begins, once a search has read that.
	start atomic.Pointer[blockStart]
	// retired is set once the latest view is without it, and before it is removed.
	retired atomic.Bool
	// suspect is set by a read that meets damage other than to a payload. A scrub settles it.
	suspect atomic.Bool
	// bare says that it is known to store no payload. The holder of an Upkeep owns it.
	bare bool
	// usage is what was last worked out of it, if anything.
	usage atomic.Pointer[usage]
}

func newSegment(dir string, first uint64) *segment {
	return &segment{kind: kindWritten, first: first, path: filepath.Join(dir, numberName(first))}
}

func numberName(n uint64) string { return fmt.Sprintf("%0*d", segmentNameLength, n) }

func parseNumberName(name string) (uint64, bool) {
	n, err := strconv.ParseUint(name, 10, 64)
	return n, err == nil && n > 0 && len(name) == segmentNameLength
}

// listSegments returns the segments that have not been archived, in order. It reads only names.
func listSegments(d datadir.FS, dir string) ([]*segment, error) {
	if err := d.Intercept("list", dir); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var segments []*segment
	for _, entry := range entries {
		name := entry.Name()
		if len(name) < segmentNameLength {
			continue
		}
		first, ok := parseNumberName(name[:segmentNameLength])
		if !ok {
			continue
		}
		switch name[segmentNameLength:] {
		case "":
			segments = append(segments, newSegment(dir, first))
		case ".START", ".END":
			// tidwall/wal would take this for an unfinished truncation, and delete segments.
			return nil, damaged(filepath.Join(dir, name), 0, "this file does not belong in the log")
		}
	}
	return segments, nil
}

// segmentFiles reads segments through a bounded set of open files.
type segmentFiles struct {
	disk     datadir.FS
	unzipper unzipper
	damage   knownDamage

	mu     sync.Mutex
	open   *simplelru.LRU[*segment, *os.File]
	closed bool
}

func newSegmentFiles(d datadir.FS) *segmentFiles {
	// NewLRU fails only for a size below 1.
	open, _ := simplelru.NewLRU(maxOpenSegments, func(_ *segment, f *os.File) { f.Close() })
	return &segmentFiles{disk: d, open: open}
}

func (s *segmentFiles) readAt(seg *segment, into []byte, offset int64) error {
	if err := s.disk.Intercept("read", seg.path); err != nil {
		return err
	}
	for {
		f, err := s.file(seg)
		if err != nil {
			return err
		}
		n, err := f.ReadAt(into, offset)
		switch {
		case errors.Is(err, os.ErrClosed): // another reader's open evicted it
		case errors.Is(err, io.EOF):
			seg.suspect.Store(true)
			return damaged(seg.path, offset+int64(n), "the segment has been cut short")
		case err != nil:
			seg.suspect.Store(true)
			return err
		default:
			return nil
		}
	}
}

func (s *segmentFiles) file(seg *segment) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	if seg.retired.Load() {
		return nil, errMoved
	}
	if f, ok := s.open.Get(seg); ok {
		return f, nil
	}
	f, err := os.Open(seg.path)
	if err != nil {
		return nil, seg.missing(err)
	}
	s.open.Add(seg, f)
	return f, nil
}

// retire closes a segment for good, so that its space is freed when it is removed.
func (s *segmentFiles) retire(seg *segment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seg.retired.Store(true)
	s.open.Remove(seg)
}

func (s *segmentFiles) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.open.Purge()
}

func (s *segment) size() (int64, error) {
	info, err := os.Stat(s.path)
	if err != nil {
		return 0, s.missing(err)
	}
	return info.Size(), nil
}

func (s *segment) missing(err error) error {
	if s.retired.Load() {
		return errMoved
	}
	if errors.Is(err, fs.ErrNotExist) {
		s.suspect.Store(true)
		return damaged(s.path, 0, "the segment is missing")
	}
	return err
}
