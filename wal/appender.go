package wal

import (
	"os"
	"path/filepath"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	// maxRotations is how many segments a segmentWriter writes before it is reopened, since tidwall/wal keeps an entry for each.
	maxRotations = 256
	// A block is small below 1/smallShare of a segment, and then has 1/fillerShare of a segment of filler written ahead of it. A sync
	// that does not extend its file takes a third to a half less time. For a large block, that is less than the filler costs.
	fillerShare = 16
	smallShare  = 128
	// After a large block, so many small ones get no filler, since the next large one would only overwrite it.
	fillerPause = 8
)

// A segmentWriter writes blocks at the end of the last segment. If a block fills the segment, the file ends with that block.
type segmentWriter interface {
	// write writes a block, and then filler up to an offset. It returns where the filler that it has written ends.
	write(b *logdir.Block, data []byte, fillTo int64) (int64, error)
	// sync makes the block durable.
	sync() error
	close() error
}

// appender writes sealed blocks to segments. It tracks which segment is current, keeps filler ahead of small blocks, syncs the
// directory, and chooses for each segment between a bufferedWriter and a directWriter.
type appender struct {
	disk        datadir.FS
	dir         string
	segmentSize int64

	segment *logdir.Segment // where the next block goes
	size    int64           // of that segment's blocks
	filled  int64           // where its filler ends, if that is after size
	pause   int             // how many more small blocks get no filler
	full    bool            // the next block must start a new segment
	marked  bool            // a clean-stop mark is still in the directory

	writer    segmentWriter // nil until the first block
	choice    writerChoice
	oversized bool // writer has been given a block larger than a segment
	rotated   int  // segments that writer has filled
}

// moveTo sets where the next block goes: after size bytes of a segment, which has no filler.
func (a *appender) moveTo(segment *logdir.Segment, size int64) {
	a.segment, a.size, a.filled, a.full = segment, size, 0, false
}

// prepare opens the segment for a block. It is deferred until the first block, so that a Writer that writes nothing changes no
// file.
func (a *appender) prepare(index uint64) error {
	if err := a.unmark(); err != nil {
		return err
	}
	// A crash just before a rotation, or a smaller SegmentSize, leaves a full last segment too.
	full := a.full || a.size >= a.segmentSize
	if full || a.writer == nil || a.rotated >= maxRotations {
		if err := a.reset(); err != nil {
			return err
		}
	}
	if full {
		a.moveTo(logdir.NewSegment(a.dir, index), 0)
	}
	if a.size == 0 {
		// Sync the file's name before its first block is written, so that a power cut cannot keep a later segment and lose this
		// one.
		if err := a.disk.DoAndSyncDir("create", a.segment.Path, func() error { return os.WriteFile(a.segment.Path, nil, datadir.FileMode) }); err != nil {
			return err
		}
	}
	if a.writer != nil {
		return nil
	}
	return a.disk.Do("open", a.dir, func() (err error) {
		if a.choice.direct = a.choice.direct && a.size == 0; a.choice.direct {
			a.writer, err = openDirect(a.segmentSize)
		} else {
			a.writer, err = openBuffered(a.dir, a.segmentSize)
		}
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
	if err := a.prepare(b.Index); err != nil {
		return err
	}
	a.locate(b)
	a.oversized = a.oversized || b.Size() > a.segmentSize
	began, small := time.Now(), b.Size() < a.segmentSize/smallShare
	end, fillTo := b.EndOffset(), int64(0)
	if !small {
		a.pause = fillerPause
	} else if a.pause > 0 {
		a.pause--
	} else if end > a.filled {
		// Filler stays within the segment's size, so the block that fills the segment covers it all.
		fillTo = min(end+a.segmentSize/fillerShare, a.segmentSize)
	}
	err := a.disk.Do("write", a.segment.Path, func() error {
		filled, err := a.writer.write(b, data, fillTo)
		a.filled = max(a.filled, filled)
		return err
	})
	if err == nil {
		err = a.disk.Do("sync", a.segment.Path, a.writer.sync)
	}
	if err != nil {
		return err
	}
	a.choice.observe(b.Size(), small, time.Since(began))
	if a.size = end; end < a.segmentSize {
		return nil
	}
	a.moveTo(logdir.NewSegment(a.dir, b.Index+1), 0)
	if a.rotated++; a.choice.endSegment() || len(data) > oversizeBlock {
		return a.reset()
	}
	return nil
}

// idle frees what only a busy log needs. The next block opens a bufferedWriter.
func (a *appender) idle() error {
	direct := a.choice.direct
	if a.choice = (writerChoice{}); !direct && !a.oversized {
		return nil
	}
	return a.reset()
}

// reset closes the writer and removes the filler. No segment but the last may have any, and tidwall/wal cannot open one that does.
func (a *appender) reset() error {
	err := a.close()
	if a.oversized, a.rotated = false, 0; err != nil || a.filled <= a.size {
		return err
	}
	a.filled = 0
	return a.disk.Truncate(a.segment.Path, a.size)
}

// closeSegment makes the next block start a new segment.
func (a *appender) closeSegment() { a.full = a.size > 0 }

func (a *appender) close() error {
	if a.writer == nil {
		return nil
	}
	err := a.writer.close()
	a.writer = nil
	return err
}
