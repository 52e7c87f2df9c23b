package logdir

import (
	"context"

	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal/format"
)

const MaxBlock = 1<<64 - 1

// BlockSummary is what a search needs to know of a block.
type BlockSummary struct {
	Index  uint64
	First  uint64
	Time   int64
	Offset int64
}

func (b *Block) Summary() BlockSummary {
	return BlockSummary{Index: b.Index, First: b.First, Time: b.Time, Offset: b.Offset}
}

// Location is a block in a view.
type Location struct {
	BlockSummary
	SegmentIndex int // in view.segments
}

// FirstBlockOf returns the location of the first block of a version's segment, given that block's index.
func FirstBlockOf(index uint64, segment int) Location {
	return Location{BlockSummary: BlockSummary{Index: index}, SegmentIndex: segment}
}

// Walk visits the blocks of the view from start on, up to the one that holds the block last.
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
		if i == start.SegmentIndex {
			c.MoveTo(v.Segments[i], start.Index, start.Offset, limit)
		} else {
			if err := c.CheckNext(v.Segments[i]); err != nil {
				return err
			}
			c.MoveTo(v.Segments[i], v.Segments[i].FirstIndex, 0, limit)
		}
		if err := c.visitUpTo(ctx, last, visit); err != nil {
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
	c := f.NewCursor()
	c.MoveTo(seg, seg.FirstIndex, 0, size)
	if err := c.visitUpTo(ctx, MaxBlock, visit); err != nil {
		return err
	}
	return seg.checkEnd(c)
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
		held, err := f.decodeBlock(b, data)
		if err != nil {
			return err
		}
		return visit(held)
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

// SearchSegments is a binary search that steps over unreadable segments, so
// that damage in old history does not hide the rest.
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
