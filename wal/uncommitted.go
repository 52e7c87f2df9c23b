package wal

import (
	"context"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// In a cluster a block is synced first and committed later, or never. Until it is committed, it lies in a segment beyond the end
// of every version, where readers cannot see it.

// publish makes the next block visible to readers.
func (r *Reader) publish(b syncedBlock) {
	r.mu.Lock()
	r.extendVersion(b)
	r.mu.Unlock()
	r.commits.Notify()
}

func (r *Reader) extendVersion(blocks ...syncedBlock) {
	r.last = blocks[len(blocks)-1]
	r.Update(func(v *logdir.Version) {
		for i := range blocks {
			if b := &blocks[i]; b.Offset == 0 {
				// Versions share the slice's array: each sees only its own length of it.
				v.Segments = append(v.Segments, b.Segment)
			}
		}
		v.End, v.EndOffset, v.Timeline = r.last.End(), r.last.EndOffset(), r.last.Timeline
	})
}

// publishUpTo makes the uncommitted blocks up to an index visible to readers.
func (r *Reader) publishUpTo(index uint64) {
	r.mu.Lock()
	if end := r.End().Block; index > end {
		r.extendVersion(r.uncommitted[:index-end]...)
		r.uncommitted = slices.Delete(r.uncommitted, 0, int(index-end))
	}
	r.mu.Unlock()
	r.commits.Notify()
}

// MarkCommitted makes a block visible that a checkpoint or a backup shows to be committed. It matters only for a cluster's log,
// whose last blocks carry no such proof themselves.
func (r *Reader) MarkCommitted(at Position) {
	r.mu.Lock()
	uncommitted := slices.ContainsFunc(r.uncommitted, func(b syncedBlock) bool { return b.End() == at })
	r.mu.Unlock()
	if uncommitted {
		r.publishUpTo(at.Block)
	}
}

// Last returns the last block that has been written, committed or not.
func (r *Reader) Last() BlockID {
	last := r.lastWritten()
	return BlockID{Term: last.Term, Index: last.End().Block}
}

// lastWritten returns the last block, committed or not.
func (r *Reader) lastWritten() syncedBlock {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.uncommitted); n > 0 {
		return r.uncommitted[n-1]
	}
	return r.last
}

// hideUncommitted removes from the first version the blocks that nothing in the directory proves to be committed. Every file that
// is derived from committed blocks counts as proof, so no such file is ever ahead of the version.
func (r *Reader) hideUncommitted(mark *format.CleanStop) error {
	if r.last.Term == 0 {
		return nil
	}
	v := r.Current()
	index, record := max(r.last.Commit, v.Start.Removed.Block+1), v.Start.Payloads
	if mark != nil {
		index = max(index, mark.End.Block)
	}
	for _, seg := range v.Segments {
		// A segment is archived only once a block after it is committed.
		index = max(index, seg.Name.Last+1)
	}
	snapshots, err := r.Snapshots()
	if err != nil {
		return err
	}
	for _, s := range snapshots {
		record = max(record, s.Record)
	}
	start, err := r.findBlock(v, index)
	if err != nil {
		return err
	}
	var tail []syncedBlock
	check := logdir.Checker{SkipDamagedChunks: true}
	err = r.Walk(context.Background(), v, start, v.End.Block, func(c *logdir.Cursor, b *logdir.Block) error {
		err := check.Check(c, b, nil, nil)
		if len(tail) == 1 && tail[0].End().Record < record {
			tail = tail[:0]
		}
		tail = append(tail, syncedBlock{*b, check.LastTime})
		return err
	})
	if err != nil {
		return err
	}
	r.last, r.uncommitted = tail[0], tail[1:]
	r.Update(func(v *logdir.Version) {
		v.Segments = slices.Clip(v.Segments[:slices.Index(v.Segments, r.last.Segment)+1])
		v.End, v.EndOffset = r.last.End(), r.last.EndOffset()
	})
	r.dropCaches()
	return nil
}
