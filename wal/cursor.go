package wal

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
)

const (
	// After a block below smallBlock, a cursor reads ahead: a system call for
	// each header would cost more than the payload bytes that come along.
	smallBlock = 8 << 10
	readAhead  = 64 << 10
)

// block is a header and the place where it was found.
type block struct {
	header
	segment  *segment
	offset   int64 // of the length that tidwall/wal puts before the header
	headerAt int64
}

func (b *block) recordsAt() int64 { return b.headerAt + headerSize }

func (b *block) end() int64 { return b.headerAt + b.size() }

func (b *block) fault(err error) error {
	b.segment.suspect.Store(true)
	return placed(b.segment.path, b.offset, err)
}

// openRecords checks the records section and inflates it, in buffer if need be and that is large enough.
func (b *block) openRecords(z *unzipper, stored, buffer []byte) ([]byte, error) {
	if checksum(stored) != b.recordsSum {
		return nil, errors.New("a block's records fail their checksum")
	}
	if b.kind == kindWritten {
		return stored, nil
	}
	if plain, ok := z.inflate(stored, buffer, int(b.plainSize)); ok {
		return plain, nil
	}
	return nil, errMalformedRecord
}

// cursor steps through block headers, and checks that each block continues the
// one before it.
type cursor struct {
	files *segmentFiles
	// logID is the log that blocks must belong to. If it is zero, the first block sets it.
	logID [16]byte

	segment       *segment
	offset, limit int64
	// passed is the end of the block before offset. Only its Block is known
	// until linked is set.
	passed Position
	linked bool

	window   []byte
	windowAt int64
	ahead    int64
}

// seek moves to the block with the given index, at offset in seg. limit is
// where the segment's blocks end.
func (c *cursor) seek(seg *segment, index uint64, offset, limit int64) {
	c.segment, c.offset, c.limit, c.window = seg, offset, limit, c.window[:0]
	if c.passed.Block != index-1 {
		c.passed, c.linked = Position{Block: index - 1}, false
	}
	c.linked = c.linked || index == 1
}

func (c *cursor) more() bool { return c.offset < c.limit }

// next reads the header at the cursor into b and moves past that block.
func (c *cursor) next(b *block) error {
	data, err := c.read(c.offset, min(binary.MaxVarintLen32+headerSize, c.limit-c.offset))
	if err != nil {
		return err
	}
	*b = block{segment: c.segment, offset: c.offset}
	size, n := binary.Uvarint(data)
	if n <= 0 {
		return b.fault(errors.New("no block starts here"))
	}
	b.headerAt = c.offset + int64(n)
	if b.header, err = decodeHeader(data[n:]); err != nil {
		return b.fault(err)
	}
	if size != uint64(b.size()) {
		return b.fault(errors.New("a block's length does not match its header"))
	}
	if b.end() > c.limit {
		return b.fault(errors.New("the file ends inside a block"))
	}
	if err := c.admit(b); err != nil {
		return err
	}
	c.offset, c.passed, c.linked = b.end(), b.position(), true
	c.ahead = 0
	if size < smallBlock {
		c.ahead = readAhead
	}
	return nil
}

// admit checks that an intact block belongs at the cursor.
func (c *cursor) admit(b *block) error {
	if c.logID == [16]byte{} {
		c.logID = b.logID
	}
	if b.logID != c.logID {
		return misplaced{damaged(b.segment.path, b.offset, "block %d belongs to log %x, not to log %x", b.index, b.logID, c.logID)}
	}
	if kind := b.segment.blockKind(); b.kind != kind {
		return misplaced{damaged(b.segment.path, b.offset, "a block of kind %d lies where kind %d belongs", b.kind, kind)}
	}
	if b.index != c.passed.Block+1 {
		return misplaced{damaged(b.segment.path, b.offset, "block %d lies where block %d belongs", b.index, c.passed.Block+1)}
	}
	if c.linked {
		if err := b.follows(c.passed); err != nil {
			return misplaced{b.fault(err)}
		}
	}
	return nil
}

// misplaced is damage that no crash explains: intact bytes in the wrong place.
type misplaced struct{ error }

func (m misplaced) Unwrap() error { return m.error }

// leadsTo checks, at the end of a segment, that the next one starts with the next block.
func (c *cursor) leadsTo(next *segment) error {
	want := c.passed.Block + 1
	switch {
	case next.first > want:
		return damaged(c.segment.path, c.offset, "blocks %d to %d are missing: this segment was cut short, or segment %s was removed",
			want, next.first-1, filepath.Join(filepath.Dir(next.path), numberName(want)))
	case next.first < want:
		return damaged(next.path, 0, "the segment before this one already holds block %d", next.first)
	}
	return nil
}

// read returns bytes of the current segment, valid until the next read.
func (c *cursor) read(offset, size int64) ([]byte, error) {
	if at := offset - c.windowAt; at >= 0 && at+size <= int64(len(c.window)) {
		return c.window[at : at+size], nil
	}
	n := int(max(size, min(c.ahead, c.limit-offset)))
	c.window, c.windowAt = slices.Grow(c.window[:0], n)[:n], offset
	if err := c.files.readAt(c.segment, c.window, offset); err != nil {
		c.window = c.window[:0]
		return nil, err
	}
	return c.window[:size], nil
}
