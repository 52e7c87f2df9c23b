package wal

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	// directBuffer is the most that a directWriter writes at once.
	directBuffer = 4 << 20

	// A disk is fast if it can write and sync a large block within fastLatency, plus its size at fastRate.
	fastLatency = 300 * time.Microsecond
	fastRate    = 500 // bytes a microsecond
	// A disk is slow once so many direct segments in a row have had no fast block. Fewer may have waited for a processor.
	slowSegments = 8
	// A slow disk is tried again after minBuffered segments, since all of those may have waited too. Each time that it is still
	// slow, the wait grows fourfold, up to maxBuffered.
	minBuffered = 16
	maxBuffered = 256
)

// writerChoice decides whether the next segment is written past the page cache. That saves most of the CPU time of a large
// block. But whatever reads the segment must then use the disk, so it pays only on a disk with bandwidth to spare.
type writerChoice struct {
	direct bool
	// slow counts the direct segments since the last fast block, and bufferFor how many more are buffered because the disk is slow.
	slow, bufferFor int
	// backoff is what bufferFor was last set to, or 0 if a block has been fast since.
	backoff int
	// These count the current segment's bytes, by the size of their blocks.
	smallBytes, largeBytes int64
}

func (c *writerChoice) observe(size int64, small bool, took time.Duration) {
	if small {
		c.smallBytes += size
	} else if c.largeBytes += size; took < fastLatency+time.Duration(size/fastRate)*time.Microsecond {
		c.slow, c.backoff = 0, 0
	}
}

// endSegment makes the choice for the next segment, and reports whether it has changed.
func (c *writerChoice) endSegment() bool {
	was := *c
	*c = writerChoice{bufferFor: max(was.bufferFor-1, 0), backoff: was.backoff}
	switch {
	case !was.direct:
		c.direct = was.largeBytes > was.smallBytes && c.bufferFor == 0
	case was.slow >= slowSegments:
		c.backoff = min(max(4*was.backoff, minBuffered), maxBuffered)
		c.bufferFor = c.backoff
	default:
		// A change reopens the writer, so it takes fewer large blocks to continue than to begin.
		c.direct, c.slow = was.largeBytes > was.smallBytes/8, was.slow+1
	}
	return c.direct != was.direct
}

// A directWriter writes blocks past the page cache, in whole sectors. So each write repeats the bytes that precede its block in
// the first sector, as the kernel would with a cached page, and ends in filler.
type directWriter struct {
	segmentSize int64
	file        *os.File // the current segment, or nil between two
	full        bool     // file takes no more blocks

	// buffer has the file's bytes from the aligned offset bufferAt on. Between two blocks, that is less than a sector.
	buffer   []byte
	bufferAt int64
}

func openDirect(segmentSize int64) (segmentWriter, error) {
	buffer, err := datadir.NewDirectBuffer(directBuffer)
	if err != nil {
		return nil, err
	}
	return &directWriter{segmentSize: segmentSize, buffer: buffer}, nil
}

// write takes the first block of an empty segment, or the one after its last.
func (w *directWriter) write(b *logdir.Block, data []byte, fillTo int64) (_ int64, err error) {
	if b.Offset == 0 {
		if w.file, err = datadir.OpenDirect(b.Segment.Path); err != nil {
			return 0, err
		}
		w.buffer, w.bufferAt = w.buffer[:0], 0
	}
	w.buffer = binary.AppendUvarint(w.buffer, uint64(len(data)))
	// The last piece leaves room for the filler.
	for piece := directBuffer / 2; len(w.buffer)+len(data) > piece; {
		n := piece - len(w.buffer)
		if _, err := w.file.WriteAt(append(w.buffer, data[:n]...), w.bufferAt); err != nil {
			return 0, err
		}
		w.buffer, w.bufferAt, data = w.buffer[:0], w.bufferAt+int64(piece), data[n:]
	}
	w.buffer = append(w.buffer, data...)

	end := b.EndOffset()
	fillTo = alignDown(min(max(end, fillTo), w.bufferAt+directBuffer) + datadir.DirectAlignment - 1)
	if _, err := w.file.WriteAt(format.AppendFiller(w.buffer, end, fillTo), w.bufferAt); err != nil {
		return 0, err
	}
	w.buffer, w.bufferAt = append(w.buffer[:0], w.buffer[alignDown(end)-w.bufferAt:]...), alignDown(end)
	if w.full = end >= w.segmentSize; w.full {
		return 0, w.file.Truncate(end)
	}
	return fillTo, nil
}

func alignDown(offset int64) int64 { return offset - offset%datadir.DirectAlignment }

func (w *directWriter) sync() error {
	if err := datadir.SyncData(w.file); err != nil || !w.full {
		return err
	}
	return w.closeFile()
}

func (w *directWriter) close() error {
	return errors.Join(w.closeFile(), datadir.FreeDirectBuffer(w.buffer))
}

func (w *directWriter) closeFile() error {
	if w.file == nil {
		return nil
	}
	err := w.file.Close()
	w.file = nil
	return err
}
