package wal

import (
	"os"
	"path/filepath"

	tidwall "github.com/tidwall/wal"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

const maxRotations = 256

// appender puts sealed blocks into segments through tidwall/wal, and does what
// that library leaves out: it follows the rotation, and syncs the directory.
type appender struct {
	disk        datadir.FS
	dir         string
	segmentSize int64

	log       *tidwall.Log    // nil until the first block
	segment   *logdir.Segment // where the next block goes
	size      int64           // of that segment
	marked    bool            // a clean-stop mark is still in the directory
	oversized bool            // log has been given a block larger than a segment
	rotated   int             // segments that log has closed
}

// open is put off until the first block, so that a Writer that writes none
// changes no file.
func (a *appender) open(index uint64) error {
	if err := a.unmark(); err != nil {
		return err
	}
	// A crash just before a rotation, or a smaller SegmentSize, leaves a full
	// last segment. Starting the next one here leaves append one case to follow.
	if a.size >= a.segmentSize {
		a.segment, a.size = logdir.NewSegment(a.dir, index), 0
		if err := a.disk.Do("create", a.segment.Path, func() error { return os.WriteFile(a.segment.Path, nil, datadir.FileMode) }); err != nil {
			return err
		}
	}
	return a.disk.Do("open", a.dir, func() (err error) {
		a.log, err = tidwall.Open(a.dir, &tidwall.Options{
			NoSync: true, SegmentSize: int(a.segmentSize), SegmentCacheSize: 1, DirPerms: datadir.DirMode, FilePerms: datadir.FileMode,
			// With the rest in the archive, the cut of a torn tail may leave it only an empty segment.
			AllowEmpty: true,
		})
		return err
	})
}

// unmark removes the clean-stop mark, which must not outlast a change of the tail.
func (a *appender) unmark() error {
	if !a.marked {
		return nil
	}
	if err := a.disk.RemoveUnsynced(filepath.Join(a.dir, logdir.CleanStopName)); err != nil {
		return err
	}
	a.marked = false
	return a.disk.SyncDir(a.dir)
}

// locate says where a block comes to lie, if it is the next.
func (a *appender) locate(b *logdir.Block) {
	b.Segment, b.Offset, b.HeaderAt = a.segment, a.size, a.size+format.FramedSize(b.Size())-b.Size()
}

// append writes and syncs a block, and gives b its place.
func (a *appender) append(b *logdir.Block, data []byte) error {
	// tidwall/wal remembers every segment that it has seen.
	if a.rotated >= maxRotations {
		if err := a.reset(); err != nil {
			return err
		}
	}
	if a.log == nil {
		if err := a.open(b.Index); err != nil {
			return err
		}
	}
	seg := a.segment
	a.oversized = a.oversized || int64(len(data)) > a.segmentSize
	if a.size == 0 {
		// The file's name is synced before its first block is written, so no
		// later segment can outlive it in a power cut.
		if err := a.disk.SyncDir(a.dir); err != nil {
			return err
		}
	}
	if err := a.disk.Do("write", seg.Path, func() error { return a.log.Write(b.Index, data) }); err != nil {
		return err
	}
	a.locate(b)
	if err := a.disk.Intercept("sync", seg.Path); err != nil {
		return err
	}
	if b.EndOffset() >= a.segmentSize {
		// Write has synced and closed the full segment, and created the next.
		a.segment, a.size = logdir.NewSegment(a.dir, b.Index+1), 0
		if a.rotated++; len(data) > oversizeBlock {
			return a.reset()
		}
		return nil
	}
	a.size = b.EndOffset()
	return a.log.Sync()
}

// releaseBuffers closes tidwall/wal after an outsize block, of which it would keep two
// copies in memory. The next block opens it again.
func (a *appender) releaseBuffers() error {
	if !a.oversized {
		return nil
	}
	return a.reset()
}

func (a *appender) reset() error {
	err := a.close()
	a.log, a.oversized, a.rotated = nil, false, 0
	return err
}

// closeSegment has the next block begin a segment.
func (a *appender) closeSegment() error {
	if a.size > 0 {
		a.size = a.segmentSize
	}
	return a.reset()
}

func (a *appender) close() error {
	if a.log == nil {
		return nil
	}
	return a.log.Close()
}
