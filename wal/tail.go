package wal

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Tail says how the log ended when it was opened.
type Tail struct {
	// CleanStop says that the log ended exactly at its clean-stop mark.
	CleanStop bool
	// Path and Offset are where its last whole block ended, or where the next
	// segment had begun.
	Path   string
	Offset int64
	// TornBytes counts the bytes after that, up to any filler, and TornReason says why they are not a valid block. A crash during a write leaves
	// such bytes, but so would later corruption of a committed last block.
	TornBytes  int64
	TornReason string
}

// Tail says how the log ended when it was opened.
func (r *Reader) Tail() Tail { return r.tail }

// tailState is what a Writer needs, beyond the version, to continue the log.
type tailState struct {
	last  *logdir.Segment // may contain no block, or not exist yet
	block int64           // where the last block begins, if it is in last
	size  int64           // of last, with any filler
	// mark is the clean-stop mark, if there is one.
	mark *format.CleanStop
}

// findEnd finds the end of the log, and publishes the Reader's first version. It fully checks the last two files, except that of
// an archive file it checks only the last block.
func (r *Reader) findEnd() (*tailState, error) {
	v, err := r.List()
	if err != nil {
		return nil, err
	}
	segments := v.Segments
	v.Segments, v.Timeline = nil, format.FirstTimeline
	e := &tailState{last: logdir.NewSegment(r.Path, 1)}
	r.last.Header = format.Header{Timeline: format.FirstTimeline, First: 1, Span: 1}
	r.tail.Path = e.last.Path
	c := r.NewCursor()
	var check logdir.Checker
	_, noMark := os.Stat(filepath.Join(r.Path, logdir.CleanStopName))
	marked := noMark == nil
	for i := max(0, len(segments)-2); i < len(segments); i++ {
		seg := segments[i]
		size, err := seg.Size()
		if err != nil {
			return nil, err
		}
		if c.Segment != nil {
			if err := c.CheckNext(seg); err != nil {
				return nil, err
			}
		}
		c.MoveTo(seg, seg.FirstIndex, 0, size)
		e.last, e.block, e.size, r.tail.Path, r.tail.Offset = seg, 0, size, seg.Path, 0
		written := size
		if i == len(segments)-1 {
			data, err := c.Read(0, size)
			if err != nil {
				return nil, err
			}
			written = int64(len(format.TrimFiller(data, 0)))
		}
		for c.Offset < written {
			var b logdir.Block
			err := c.Next(&b)
			if err == nil && (seg.Kind == format.KindWritten || !c.More()) {
				// Only the log's last block can be torn, and none after a clean stop.
				check.SkipDamagedChunks = i < len(segments)-1 || seg.Kind != format.KindWritten || marked || c.More() && headerFollows(c)
				err = check.Check(c, &b, nil, nil)
			}
			if err != nil && i < len(segments)-1 {
				return nil, err // a segment is synced before the next is created
			}
			if err != nil {
				if err := r.noteTorn(c, r.last.End().Block+1, written, err); err != nil {
					return nil, err
				}
				break
			}
			r.last, e.block, r.LogID, r.tail.Offset = syncedBlock{b, check.LastTime}, b.Offset, b.LogID, b.EndOffset()
			v.Segments, v.End, v.EndOffset, v.Timeline = segments[:i+1:i+1], b.End(), b.EndOffset(), b.Timeline
		}
	}
	if err := logdir.CheckLogStart(v.Start, r.Path, r.LogID); err != nil {
		return nil, err
	}
	r.Update(func(first *logdir.Version) { *first = *v })
	if e.mark, err = r.checkCleanStop(); err != nil {
		return nil, err
	}
	if r.vote, err = logdir.ReadVote(r.Path, &r.LogID); err != nil {
		return nil, err
	}
	err = r.hideUncommitted(e.mark)
	r.ForgetDamageAfter(r.End().Record)
	return e, err
}

// headerFollows reports whether a later block's header is at the cursor. Even if that block is torn, it proves that the previous
// one was synced.
func headerFollows(c *logdir.Cursor) bool {
	data, err := c.Read(c.Offset, min(binary.MaxVarintLen32+format.HeaderSize, c.Limit-c.Offset))
	return err == nil && containsLaterHeader(data, c.LogID, c.Passed.Block)
}

// noteTorn records a fault in the last segment as a torn tail, or returns the fault if a crash cannot have caused it. index is the
// block that should have come next, and written is where the filler begins.
func (r *Reader) noteTorn(c *logdir.Cursor, index uint64, written int64, fault error) error {
	var damage *DamageError
	if !errors.As(fault, &damage) || errors.As(fault, &logdir.MisplacedError{}) {
		return fault
	}
	rest, err := c.Read(r.tail.Offset, c.Limit-r.tail.Offset)
	if err != nil {
		return err
	}
	if containsLaterHeader(rest, c.LogID, index) {
		return fault
	}
	if c.Limit-written < int64(len(format.Filler)) {
		written = c.Limit // so few bytes can equal filler by chance
	}
	r.tail.TornBytes, r.tail.TornReason = written-r.tail.Offset, damage.Reason
	return nil
}

// containsLaterHeader reports whether a block after the given one was started, which proves that the given one had been synced.
// Checking the log's id and the index rules out headers inside a payload.
func containsLaterHeader(data []byte, logID [16]byte, index uint64) bool {
	_, found := format.FindHeader(data, func(h *format.Header) bool { return h.Index > index && (h.LogID == logID || logID == [16]byte{}) })
	return found
}

// resyncTail makes the last block durable, since it counts as committed from now on. A killed process may have left it only in the
// page cache. It is rewritten first, because after a failed sync the kernel considers those pages clean.
func (s *Store) resyncTail(e *tailState) error {
	tail, path := s.reader.tail, e.last.Path
	if !tail.CleanStop && tail.Offset > 0 {
		data := make([]byte, tail.Offset-e.block)
		if err := s.reader.ReadAt(e.last, data, e.block); err != nil {
			return err
		}
		err := s.disk.Do("rewrite", path, func() error {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			_, err = f.WriteAt(data, e.block)
			return errors.Join(err, f.Close())
		})
		if err != nil {
			return err
		}
	}
	if err := s.disk.SyncFile(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return s.disk.SyncDir(s.reader.Path)
}

// CutTornTail moves a torn tail into a new file under keepDir, and returns that file's path. The path is "" if there is no torn
// tail, or no room for the copy: a full disk causes most torn tails, and must not prevent a start. Call it before Run, and only if
// nothing shows that the torn block was committed.
func (s *Store) CutTornTail(keepDir string) (string, error) {
	if !s.torn {
		return "", nil
	}
	tail, seg := s.reader.tail, s.appender.segment
	torn := make([]byte, tail.TornBytes)
	if err := s.reader.ReadAt(seg, torn, tail.Offset); err != nil {
		return "", err
	}
	// The name depends on the bytes: a second crash at the same offset gets its own file, and a repeated cut of the same tail does
	// not.
	sum := sha256.Sum256(torn)
	kept := filepath.Join(keepDir, fmt.Sprintf("%s-at-%d-%x", filepath.Base(seg.Path), tail.Offset, sum[:4]))
	err := s.disk.WriteWithDir(kept, datadir.Bytes(torn))
	if datadir.IsFull(err) {
		kept = ""
	} else if err != nil {
		return "", err
	}
	if err := s.disk.Truncate(seg.Path, tail.Offset); err != nil {
		return "", err
	}
	s.appender.moveTo(seg, tail.Offset)
	s.torn = false
	return kept, nil
}

// checkCleanStop checks the log against its clean-stop mark, and returns the mark if there is one.
func (r *Reader) checkCleanStop() (*format.CleanStop, error) {
	mark, err := r.ReadCleanStop()
	if mark == nil {
		return nil, err
	}
	if err := r.CheckReaches(mark.End.Block, "the clean-stop mark"); err != nil {
		return nil, err
	}
	at, err := r.PositionOf(mark.End.Block)
	if err != nil {
		return nil, err
	}
	if at != mark.End || (at.Block > 0 && mark.LogID != r.LogID) {
		return nil, format.DamageAt(r.PathOf(logdir.CleanStopName), 0, "the clean-stop mark does not match block %d: it or the segments come from another log", at.Block)
	}
	if at == r.End() {
		r.tail.CleanStop = r.tail.TornBytes == 0
		if !r.tail.CleanStop {
			r.strayBytes = format.DamageAt(r.tail.Path, r.tail.Offset, "%d bytes follow the block at which the broker stopped cleanly", r.tail.TornBytes)
		}
	}
	return mark, nil
}

// CheckReaches returns a [DamageError] if the log ends before a block that is known to have been committed. evidence names the
// source of that knowledge.
func (r *Reader) CheckReaches(block uint64, evidence string) error {
	end := r.End().Block
	if block <= end {
		return nil
	}
	why := "the log ends here"
	if r.tail.TornBytes > 0 {
		why = r.tail.TornReason
	}
	return format.DamageAt(r.tail.Path, r.tail.Offset, "%s, so its last whole block is %d, but %s shows that block %d was committed", why, end, evidence, block)
}
