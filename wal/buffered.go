package wal

import (
	"errors"
	"os"

	tidwall "github.com/tidwall/wal"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// fillerWrite is how much filler is written at once. Linux caches a larger write in larger units, which slows each later sync.
const fillerWrite = 16 << 10

// A bufferedWriter writes blocks with tidwall/wal, through the page cache. That library writes at its own offset, so a second
// descriptor can put filler ahead of it, and can sync the data alone.
type bufferedWriter struct {
	log         *tidwall.Log
	segmentSize int64
	file        *os.File // the current segment, or nil between two
}

func openBuffered(dir string, segmentSize int64) (segmentWriter, error) {
	log, err := tidwall.Open(dir, &tidwall.Options{
		NoSync: true, SegmentSize: int(segmentSize), SegmentCacheSize: 1, DirPerms: datadir.DirMode, FilePerms: datadir.FileMode,
		// If the other segments are archived, cutting a torn tail may leave only an empty one.
		AllowEmpty: true,
	})
	if err != nil {
		return nil, err
	}
	return &bufferedWriter{log: log, segmentSize: segmentSize}, nil
}

func (w *bufferedWriter) write(b *logdir.Block, data []byte, fillTo int64) (_ int64, err error) {
	// A descriptor reports only the write errors that come after it was opened.
	if w.file == nil {
		if w.file, err = os.OpenFile(b.Segment.Path, os.O_WRONLY, 0); err != nil {
			return 0, err
		}
	}
	if err := w.log.Write(b.Index, data); err != nil {
		return 0, err
	}
	if b.EndOffset() >= w.segmentSize {
		// Write has synced and closed the full segment, and created the next.
		return 0, w.closeFile()
	}
	var filler []byte
	for at := b.EndOffset(); at < fillTo && err == nil; at += int64(len(filler)) {
		filler = format.AppendFiller(filler[:0], at, min(at-at%fillerWrite+fillerWrite, fillTo))
		_, err = w.file.WriteAt(filler, at)
	}
	if datadir.IsFull(err) {
		// The block itself had room, and the next ones may need what the filler has taken.
		return 0, w.file.Truncate(b.EndOffset())
	}
	return fillTo, err
}

func (w *bufferedWriter) sync() error {
	if w.file == nil {
		return nil
	}
	return datadir.SyncData(w.file)
}

func (w *bufferedWriter) closeFile() error {
	if w.file == nil {
		return nil
	}
	err := w.file.Close()
	w.file = nil
	return err
}

func (w *bufferedWriter) close() error { return errors.Join(w.log.Close(), w.closeFile()) }
