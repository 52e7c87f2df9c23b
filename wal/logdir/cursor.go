package logdir

import (
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"

	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal/format"
)

const (
	// In a run of blocks below smallBlock, a cursor reads ahead: a system call for each header would cost more than the payload
	// bytes that come along. It reads as far as the run has been long, so a few small blocks among large ones cost little.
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
	// Passed is the end of the block before Offset. Only its Block is known until linked is set.
	Passed format.Position
	linked bool

	window   []byte
	windowAt int64
	ahead    int64
}

// NewCursor returns a cursor that is not in any segment yet.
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

// ContinueFrom makes the cursor check that its next block continues the chain from end. Call it before MoveTo.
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
	if size < smallBlock {
		c.ahead = min(c.ahead+int64(size), readAhead)
	} else {
		c.ahead = 0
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
		return MisplacedError{format.DamageAt(b.Segment.Path, b.Offset, "found a block of kind %d, expected kind %d", b.Kind, kind)}
	}
	if b.Index != c.Passed.Block+1 {
		return MisplacedError{format.DamageAt(b.Segment.Path, b.Offset, "found block %d, expected block %d", b.Index, c.Passed.Block+1)}
	}
	if c.linked {
		if err := b.CheckContinues(c.Passed); err != nil {
			return MisplacedError{b.MarkDamaged(err)}
		}
	}
	return nil
}

// MisplacedError is damage that a crash cannot cause: intact bytes that do not belong where they are.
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
		return format.DamageAt(next.Path, 0, "the segment before this one already contains block %d", next.FirstIndex)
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

// MaxBlock is the upper limit that includes every block.
const MaxBlock = 1<<64 - 1

// BlockSummary is what a search needs to know of a block.
type BlockSummary struct {
	Index  uint64
	First  uint64
	Time   int64
	Offset int64
}

// Summary returns the block's summary.
func (b *Block) Summary() BlockSummary {
	return BlockSummary{Index: b.Index, First: b.First, Time: b.Time, Offset: b.Offset}
}

// Location is a block in a version.
type Location struct {
	BlockSummary
	SegmentIndex int // in Version.Segments
	// EndOffset is where the block ends, if a search has found it.
	EndOffset int64
}

// FirstBlockOf returns the location of the first block of a version's segment, given that block's index.
func FirstBlockOf(index uint64, segment int) Location {
	return Location{BlockSummary: BlockSummary{Index: index}, SegmentIndex: segment}
}

// Walk visits the version's blocks from start, up to the one that contains the block last. If visit returns
// [ErrStop], Walk stops and returns nil.
func (f *Files) Walk(ctx context.Context, v *Version, start Location, last uint64, visit func(*Cursor, *Block) error) error {
	c := f.NewCursor()
	if gone := v.Start.Removed; start.Index == gone.Block+1 {
		c.ContinueFrom(gone)
	}
	for i := start.SegmentIndex; i < len(v.Segments) && c.Passed.Block < last; i++ {
		limit, err := v.CommittedSize(i)
		if err != nil {
			return err
		}
		if i > start.SegmentIndex {
			if err := c.CheckNext(v.Segments[i]); err != nil {
				return err
			}
			start.Index, start.Offset = v.Segments[i].FirstIndex, 0
		}
		c.MoveTo(v.Segments[i], start.Index, start.Offset, limit)
		if err := c.visitUpTo(ctx, last, visit); errors.Is(err, ErrStop) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// WalkFile visits each block of a closed file.
func (f *Files) WalkFile(ctx context.Context, seg *Segment, visit func(*Cursor, *Block) error) error {
	size, err := seg.Size()
	if err != nil {
		return err
	}
	return f.NewCursor().walkFile(ctx, seg, size, visit)
}

// walkFile visits the blocks in the first size bytes of a file, and checks that it has all that its name promises.
func (c *Cursor) walkFile(ctx context.Context, seg *Segment, size int64, visit func(*Cursor, *Block) error) error {
	c.MoveTo(seg, seg.FirstIndex, 0, size)
	if err := c.visitUpTo(ctx, MaxBlock, visit); err != nil {
		return err
	}
	if c.Offset == 0 || seg.Kind == format.KindMerged && c.Passed.Block != seg.Name.Last || seg.Name.Origin.Kind != 0 && c.Passed.Record != seg.Name.Last {
		return format.DamageAt(seg.Path, c.Offset, "the segment has been cut short")
	}
	return nil
}

// AllBlocks selects every block.
func AllBlocks(*Block) bool { return true }

// EachItem visits each record, with its payload, in the chosen blocks of closed files. It continues past damaged chunks.
func (f *Files) EachItem(ctx context.Context, files []*Segment, chosen func(*Block) bool, visit func(*Block, *format.Item) error) error {
	check := Checker{SkipDamagedChunks: true}
	for _, seg := range files {
		err := f.WalkFile(ctx, seg, func(c *Cursor, b *Block) error {
			if !chosen(b) {
				return nil
			}
			return check.Check(c, b, func(it *format.Item) error { return visit(b, it) }, nil)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// EachContents visits the chosen blocks of a closed file. It reads no payload.
func (f *Files) EachContents(ctx context.Context, seg *Segment, chosen func(*Block) bool, visit func(*DecodedBlock) error) error {
	return f.WalkFile(ctx, seg, func(c *Cursor, b *Block) error {
		if !chosen(b) {
			return nil
		}
		data, err := c.Read(b.RecordsAt(), b.ContentsSize())
		if err != nil {
			return err
		}
		contents, err := f.decodeBlock(b, data)
		if err != nil {
			return err
		}
		return visit(contents)
	})
}

func (c *Cursor) visitUpTo(ctx context.Context, last uint64, visit func(*Cursor, *Block) error) error {
	var b Block
	for c.More() && c.Passed.Block < last {
		if err := throttle.Yield(ctx); err != nil {
			return err
		}
		if err := c.Next(&b); err != nil {
			return err
		}
		if err := visit(c, &b); err != nil {
			return err
		}
	}
	return nil
}

// BlockAt reads one block's header.
func (f *Files) BlockAt(v *Version, p Location) (*Block, error) {
	limit, err := v.CommittedSize(p.SegmentIndex)
	if err != nil {
		return nil, err
	}
	c := f.NewCursor()
	c.MoveTo(v.Segments[p.SegmentIndex], p.Index, p.Offset, limit)
	var b Block
	if p.Offset >= limit {
		return nil, format.DamageAt(c.Segment.Path, limit, "the segment has been cut short")
	}
	return &b, c.Next(&b)
}

// FirstBlock returns the summary of the first block in a version's segment.
func (f *Files) FirstBlock(v *Version, i int) (*BlockSummary, error) {
	seg := v.Segments[i]
	if start := seg.firstBlock.Load(); start != nil {
		return start, nil
	}
	b, err := f.BlockAt(v, FirstBlockOf(seg.FirstIndex, i))
	if err != nil {
		return nil, err
	}
	start := b.Summary()
	seg.firstBlock.Store(&start)
	return &start, nil
}

// SearchSegments returns the last segment for whose first block reached is true, or else 0. It is a binary search that skips
// unreadable segments, so that damage in old history does not hide the rest.
func (f *Files) SearchSegments(v *Version, reached func(*BlockSummary) bool) int {
	low, high := 0, len(v.Segments)
	for high-low > 1 {
		middle := (low + high) / 2
		probe := middle
		start, err := f.FirstBlock(v, probe)
		for err != nil && probe+1 < high {
			probe++
			start, err = f.FirstBlock(v, probe)
		}
		if err == nil && reached(start) {
			low = probe
		} else {
			high = middle
		}
	}
	return low
}
