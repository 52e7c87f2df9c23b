package wal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spoormq/spoor/internal/datadir"
)

// Tail says how the log ended when it was opened.
type Tail struct {
	// CleanStop says that it ended exactly where its last Writer marked a clean stop.
	CleanStop bool
	// Path and Offset are where its last whole block ended, or where the next
	// segment had begun.
	Path   string
	Offset int64
	// TornBytes counts the bytes after that, and TornReason says why they are
	// no block. A crash during a write leaves such bytes, but so would the
	// decay of a last block that had been committed.
	TornBytes  int64
	TornReason string
}

// Tail says how the log ended when it was opened.
func (r *Reader) Tail() Tail { return r.tail }

// ending is what a Writer needs, beyond the view, to continue the log.
type ending struct {
	last  *segment // may hold no block, or not exist yet
	block int64    // where the last block begins, if it is in last
	// mark is the clean-stop mark, if there is one.
	mark *cleanStop
}

// findEnd checks the last two segments whole, or of an archive file only the
// last block, and gives the Reader its first view.
func (r *Reader) findEnd(d datadir.FS) (*ending, error) {
	v, err := listFiles(d, r.dir)
	if err != nil {
		return nil, err
	}
	segments := v.segments
	v.segments, v.timeline = nil, firstTimeline
	e := &ending{last: newSegment(r.dir, 1)}
	r.last.header = header{timeline: firstTimeline, first: 1, span: 1}
	r.tail.Path = e.last.path
	c := r.newCursor()
	var check blockCheck
	_, noMark := os.Stat(filepath.Join(r.dir, cleanStopName))
	marked := noMark == nil
	for i := max(0, len(segments)-2); i < len(segments); i++ {
		seg := segments[i]
		size, err := seg.size()
		if err != nil {
			return nil, err
		}
		if c.segment != nil {
			if err := c.leadsTo(seg); err != nil {
				return nil, err
			}
		}
		c.seek(seg, seg.first, 0, size)
		e.last, e.block, r.tail.Path, r.tail.Offset = seg, 0, seg.path, 0
		for c.more() {
			var b block
			err := c.next(&b)
			if err == nil && (seg.kind == kindWritten || !c.more()) {
				// Only the log's last block can be torn, and none after a clean stop.
				check.pastDamage = i < len(segments)-1 || seg.kind != kindWritten || marked || c.more() && c.headerFollows()
				err = check.whole(c, &b, nil, nil)
			}
			if err != nil && i < len(segments)-1 {
				return nil, err // a segment is synced before the next is created
			}
			if err != nil {
				if err := r.noteTorn(c, r.last.position().Block+1, err); err != nil {
					return nil, err
				}
				break
			}
			r.last, e.block, r.id, r.tail.Offset = written{b, check.lastTime}, b.offset, b.logID, b.end()
			v.segments, v.end, v.endOffset, v.timeline = segments[:i+1:i+1], b.position(), b.end(), b.timeline
		}
	}
	if err := v.horizon.fits(r.dir, r.id); err != nil {
		return nil, err
	}
	r.current.Store(v)
	if e.mark, err = r.checkCleanStop(d); err != nil {
		return nil, err
	}
	if r.vote, err = readVote(r.dir, &r.id); err != nil {
		return nil, err
	}
	err = r.holdBack(e.mark)
	r.files.damage.forgetAfter(r.End().Record)
	return e, err
}

// headerFollows says whether the block before the cursor has a successor, however torn, and so was synced.
func (c *cursor) headerFollows() bool {
	data, err := c.read(c.offset, min(binary.MaxVarintLen32+headerSize, c.limit-c.offset))
	return err == nil && holdsLaterHeader(data, c.logID, c.passed.Block)
}

// noteTorn records the fault in the last segment as a torn tail, or returns it
// if no crash explains it. index is the block that should have come next.
func (r *Reader) noteTorn(c *cursor, index uint64, fault error) error {
	var damage *DamageError
	if !errors.As(fault, &damage) || errors.As(fault, &misplaced{}) {
		return fault
	}
	rest, err := c.read(r.tail.Offset, c.limit-r.tail.Offset)
	if err != nil {
		return err
	}
	if holdsLaterHeader(rest, c.logID, index) {
		return fault
	}
	r.tail.TornBytes, r.tail.TornReason = int64(len(rest)), damage.Reason
	return nil
}

// holdsLaterHeader says whether a block after the given one was begun, which
// proves that the given one had been synced. The log's id and the index keep a
// payload that quotes a log from counting.
func holdsLaterHeader(data []byte, logID [16]byte, index uint64) bool {
	for {
		at := bytes.Index(data, []byte(blockMagic))
		if at < 0 {
			return false
		}
		h, err := decodeHeader(data[at:])
		if err == nil && h.index > index && (h.logID == logID || logID == [16]byte{}) {
			return true
		}
		data = data[at+1:]
	}
}

// settle makes the last block durable. A killed process leaves it in the page
// cache, and after a failed sync the kernel even takes those pages for clean,
// so it is written again first. It counts as committed from here on.
func (s *Store) settle(e *ending) error {
	tail, path := s.reader.tail, e.last.path
	if !tail.CleanStop && tail.Offset > 0 {
		data := make([]byte, tail.Offset-e.block)
		if err := s.reader.files.readAt(e.last, data, e.block); err != nil {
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
	return s.disk.SyncDir(s.reader.dir)
}

// CutTornTail moves a torn tail into a new file under keepDir and returns that
// file's path. That is "" if the log has no torn tail, or the disk no room for
// a copy: a full disk is what tears most tails, and must not prevent a start.
// Call it before Run, and only once nothing shows that the torn block had been committed.
func (s *Store) CutTornTail(keepDir string) (string, error) {
	if !s.torn {
		return "", nil
	}
	tail, seg := s.reader.tail, s.appender.segment
	torn := make([]byte, tail.TornBytes)
	if err := s.reader.files.readAt(seg, torn, tail.Offset); err != nil {
		return "", err
	}
	// The name depends on the bytes: a second crash at the same place gets a
	// file of its own, and a repair that is repeated does not.
	sum := sha256.Sum256(torn)
	kept := filepath.Join(keepDir, fmt.Sprintf("%s-at-%d-%x", filepath.Base(seg.path), tail.Offset, sum[:4]))
	err := s.disk.WriteWithDir(kept, datadir.Bytes(torn))
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		kept = ""
	} else if err != nil {
		return "", err
	}
	if err := s.disk.Truncate(seg.path, tail.Offset); err != nil {
		return "", err
	}
	s.torn = false
	return kept, nil
}
