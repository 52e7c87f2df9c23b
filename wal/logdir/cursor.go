package logdir

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/wal/format"
)

const (
	// After a block below smallBlock, a cursor reads ahead: a system call for
	// each header would cost more than the payload bytes that come along.
	smallBlock = 8 << 10
	readAhead  = 64 << 10
)

// Cursor steps through block headers, and checks that each block continues the
// one before it.
type Cursor struct {
	files *Files
	// LogID is the log that blocks must belong to. If it is zero, the first block sets it.
	LogID [16]byte

	Segment       *Segment
	Offset, Limit int64
	// Passed is the end of the block before offset. Only its Block is known
	// until linked is set.
	Passed format.Position
	linked bool

	window   []byte
	windowAt int64
	ahead    int64
}

func (f *Files) NewCursor() *Cursor { return &Cursor{files: f, LogID: f.LogID} }

// MoveTo moves to the block with the given index, at offset in seg. limit is
// where the segment's blocks end.
func (c *Cursor) MoveTo(seg *Segment, index uint64, offset, limit int64) {
	c.Segment, c.Offset, c.Limit, c.window = seg, offset, limit, c.window[:0]
	if c.Passed.Block != index-1 {
		c.Passed, c.linked = format.Position{Block: index - 1}, false
	}
	c.linked = c.linked || index == 1
}

// ContinueFrom makes the cursor check that its next block continues the chain from end. Call it before Seek.
func (c *Cursor) ContinueFrom(end format.Position) { c.Passed, c.linked = end, true }

// More reports whether the segment has bytes after the cursor.
func (c *Cursor) More() bool { return c.Offset < c.Limit }

// Next reads the header at the cursor into b and moves past that block.
func (c *Cursor) Next(b *Block) error {
	data, err := c.Read(c.Offset, min(binary.MaxVarintLen32+format.HeaderSize, c.Limit-c.Offset))
	if err != nil {
		return err
	}
	*b = Block{Segment: c.Segment, Offset: c.Offset}
	size, n := binary.Uvarint(data)
	if n <= 0 {
		return b.MarkDamaged(errors.New("no block starts here"))
	}
	b.HeaderAt = c.Offset + int64(n)
	if b.Header, err = format.DecodeHeader(data[n:]); err != nil {
		return b.MarkDamaged(err)
	}
	if size != uint64(b.Size()) {
		return b.MarkDamaged(errors.New("a block's length does not match its header"))
	}
	if b.EndOffset() > c.Limit {
		return b.MarkDamaged(errors.New("the file ends inside a block"))
	}
	if err := c.checkSequence(b); err != nil {
		return err
	}
	c.Offset, c.Passed, c.linked = b.EndOffset(), b.End(), true
	c.ahead = 0
	if size < smallBlock {
		c.ahead = readAhead
	}
	return nil
}

// checkSequence checks that an intact block belongs at the cursor.
func (c *Cursor) checkSequence(b *Block) error {
	if c.LogID == [16]byte{} {
		c.LogID = b.LogID
	}
	if b.LogID != c.LogID {
		return MisplacedError{format.DamageAt(b.Segment.Path, b.Offset, "block %d belongs to log %x, not to log %x", b.Index, b.LogID, c.LogID)}
	}
	if kind := b.Segment.blockKind(); b.Kind != kind {
		return MisplacedError{format.DamageAt(b.Segment.Path, b.Offset, "a block of kind %d lies where kind %d belongs", b.Kind, kind)}
	}
	if b.Index != c.Passed.Block+1 {
		return MisplacedError{format.DamageAt(b.Segment.Path, b.Offset, "block %d lies where block %d belongs", b.Index, c.Passed.Block+1)}
	}
	if c.linked {
		if err := b.CheckContinues(c.Passed); err != nil {
			return MisplacedError{b.MarkDamaged(err)}
		}
	}
	return nil
}

// MisplacedError is damage that no crash explains: intact bytes in the wrong place.
type MisplacedError struct{ error }

func (m MisplacedError) Unwrap() error { return m.error }

// CheckNext checks, at the end of a segment, that the next one starts with the next block.
func (c *Cursor) CheckNext(next *Segment) error {
	want := c.Passed.Block + 1
	switch {
	case next.FirstIndex > want:
		return format.DamageAt(c.Segment.Path, c.Offset, "blocks %d to %d are missing: this segment was cut short, or segment %s was removed",
			want, next.FirstIndex-1, filepath.Join(filepath.Dir(next.Path), numberName(want)))
	case next.FirstIndex < want:
		return format.DamageAt(next.Path, 0, "the segment before this one already holds block %d", next.FirstIndex)
	}
	return nil
}

// Read returns bytes of the current segment, valid until the next read.
func (c *Cursor) Read(offset, size int64) ([]byte, error) {
	if at := offset - c.windowAt; at >= 0 && at+size <= int64(len(c.window)) {
		return c.window[at : at+size], nil
	}
	n := int(max(size, min(c.ahead, c.Limit-offset)))
	c.window, c.windowAt = slices.Grow(c.window[:0], n)[:n], offset
	if err := c.files.ReadAt(c.Segment, c.window, offset); err != nil {
		c.window = c.window[:0]
		return nil, err
	}
	return c.window[:size], nil
}
