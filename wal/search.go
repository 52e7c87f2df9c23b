package wal

import (
	"errors"
	"slices"
	"sort"
	"sync/atomic"
	"unsafe"

	"github.com/spoormq/spoor/wal/logdir"
)

// blockIndex lists the blocks in the first bytes of a segment.
type blockIndex struct {
	blocks []logdir.BlockSummary
	size   int64
	passed Position
	// extended says that a longer index has taken the spare capacity of blocks.
	extended atomic.Bool
}

// findRecord returns the block that contains a record of the version.
func (r *Reader) findRecord(v *logdir.Version, number uint64) (logdir.Location, error) {
	return r.search(v,
		func(b *logdir.BlockSummary) bool { return b.First <= number },
		func(end Position) bool { return number <= end.Record })
}

// findBlock returns the block, perhaps a merged one, that contains a block of the version.
func (r *Reader) findBlock(v *logdir.Version, index uint64) (logdir.Location, error) {
	if index <= v.Start.Removed.Block {
		return logdir.Location{}, v.NotKept("block", index)
	}
	return r.search(v,
		func(b *logdir.BlockSummary) bool { return b.Index <= index },
		func(end Position) bool { return index <= end.Block })
}

// search returns the last block for which reached is true, or else the first block. reached must be true up to some block and
// false from there on.
//
// Damage hides the blocks after it in a segment. That fails a search only if the result could be among them, so not if within says
// that the result is at or before the last readable block's end.
func (r *Reader) search(v *logdir.Version, reached func(*logdir.BlockSummary) bool, within func(end Position) bool) (logdir.Location, error) {
	i := r.SearchSegments(v, reached)
	index, hidden := r.blockIndex(v, i)
	if len(index.blocks) == 0 {
		return logdir.Location{}, hidden
	}
	n := sort.Search(len(index.blocks), func(j int) bool { return !reached(&index.blocks[j]) })
	if n == len(index.blocks) && !within(index.passed) {
		if hidden == nil && i+1 < len(v.Segments) {
			_, hidden = r.FirstBlock(v, i+1)
		}
		if hidden != nil {
			return logdir.Location{}, hidden
		}
	}
	n = max(n, 1)
	p := logdir.Location{BlockSummary: index.blocks[n-1], SegmentIndex: i, EndOffset: index.size}
	if n < len(index.blocks) {
		p.EndOffset = index.blocks[n].Offset
	}
	return p, nil
}

// blockIndex returns the blocks of a segment. With an error, it returns those
// before the fault.
func (r *Reader) blockIndex(v *logdir.Version, i int) (*blockIndex, error) {
	seg, last := v.Segments[i], i == len(v.Segments)-1
	known, ok := r.blockIndexes.get(seg)
	switch {
	case !ok:
		known = &blockIndex{passed: Position{Block: seg.FirstIndex - 1}}
	case last && known.size == v.EndOffset, !last && known.passed.Block+1 == v.Segments[i+1].FirstIndex:
		return known, nil
	case last && known.size > v.EndOffset: // a later version has extended it
		return &blockIndex{blocks: known.blocks[:v.End.Block+1-seg.FirstIndex], size: v.EndOffset, passed: v.End}, nil
	}
	limit, err := v.CommittedSize(i)
	if err != nil {
		return known, err
	}
	c := r.NewCursor()
	if known.size > 0 {
		c.ContinueFrom(known.passed)
	}
	c.MoveTo(seg, known.passed.Block+1, known.size, limit)
	blocks := known.blocks
	if known.extended.Swap(true) {
		blocks = slices.Clip(blocks)
	}
	var b logdir.Block
	for err == nil && c.More() {
		if err = c.Next(&b); err == nil {
			blocks = append(blocks, b.Summary())
		}
	}
	if err == nil && !last {
		err = c.CheckNext(v.Segments[i+1])
	}
	index := &blockIndex{blocks: blocks, size: c.Offset, passed: c.Passed}
	if err == nil || errors.Is(err, ErrDamaged) {
		r.blockIndexes.put(seg, index, cap(blocks)*int(unsafe.Sizeof(logdir.BlockSummary{})))
	}
	return index, err
}
