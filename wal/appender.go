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

// appender writes sealed blocks to segments through tidwall/wal, and does what that library leaves out: it tracks which segment is
// current, and syncs the directory.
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

// open is deferred until the first block, so that a Writer that writes nothing changes no file.
func (a *appender) open(index uint64) error {
	if err := a.unmark(); err != nil {
		return err
	}
	// A crash just before a rotation, or a smaller SegmentSize, leaves a full last segment. Starting the next segment here spares
	// append that case.
	if a.size >= a.segmentSize {
		a.segment, a.size = logdir.NewSegment(a.dir, index), 0
		if err := a.disk.Do("create", a.segment.Path, func() error { return os.WriteFile(a.segment.Path, nil, datadir.FileMode) }); err != nil {
			return err
		}
	}
	return a.disk.Do("open", a.dir, func() (err error) {
		a.log, err = tidwall.Open(a.dir, &tidwall.Options{
			NoSync: true, SegmentSize: int(a.segmentSize), SegmentCacheSize: 1, DirPerms: datadir.DirMode, FilePerms: datadir.FileMode,
			// If the other segments are archived, cutting a torn tail may leave only an empty one.
			AllowEmpty: true,
		})
		return err
	})
}

// unmark removes the clean-stop mark, which must be gone before the log's tail changes.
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

// locate gives b the location that the next block will have.
func (a *appender) locate(b *logdir.Block) {
	b.Segment, b.Offset, b.HeaderAt = a.segment, a.size, a.size+format.FramedSize(b.Size())-b.Size()
}

// append writes and syncs a block, and sets b's location.
func (a *appender) append(b *logdir.Block, data []byte) error {
	// tidwall/wal keeps an entry for every segment that it has seen, so it is reopened now and then.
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
		// Sync the file's name before its first block is written, so that a power cut cannot keep a later segment and lose this
		// one.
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

// releaseBuffers closes tidwall/wal after an oversized block, of which it would keep two copies in memory. The next block reopens
// it.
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

// closeSegment makes the next block start a new segment.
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
