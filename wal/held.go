package wal

import (
	"context"
	"slices"
)

// In a cluster a block is synced first and committed later, or never. In between
// it is held: it lies in a segment, after the end of every view.

// show adds the next block to the view.
func (r *Reader) show(b written) {
	r.changing.Lock()
	r.extendView(b)
	r.changing.Unlock()
	r.commits.Notify()
}

func (r *Reader) extendView(blocks ...written) {
	v := *r.view()
	for i := range blocks {
		if b := &blocks[i]; b.offset == 0 {
			// Views share the slice's array: each sees only its own length of it.
			v.segments = append(v.segments, b.segment)
		}
	}
	r.last = blocks[len(blocks)-1]
	v.end, v.endOffset, v.timeline = r.last.position(), r.last.end(), r.last.timeline
	r.current.Store(&v)
}

// showHeld adds the held blocks up to an index to the view.
func (r *Reader) showHeld(index uint64) {
	r.changing.Lock()
	if end := r.End().Block; index > end {
		r.extendView(r.held[:index-end]...)
		r.held = slices.Delete(r.held, 0, int(index-end))
	}
	r.changing.Unlock()
	r.commits.Notify()
}

// Vouch tells the Reader that a block was committed, as a checkpoint or a backup
// shows. It matters only in a cluster's log, whose last blocks cannot show that themselves.
func (r *Reader) Vouch(at Position) {
	r.changing.Lock()
	held := slices.ContainsFunc(r.held, func(b written) bool { return b.position() == at })
	r.changing.Unlock()
	if held {
		r.showHeld(at.Block)
	}
}

// Last returns the last block that has been written, committed or not.
func (r *Reader) Last() Stamp {
	last := r.lastWritten()
	return Stamp{Term: last.term, Index: last.position().Block}
}

// lastWritten returns the last block, committed or not.
func (r *Reader) lastWritten() written {
	r.changing.Lock()
	defer r.changing.Unlock()
	if n := len(r.held); n > 0 {
		return r.held[n-1]
	}
	return r.last
}

// holdBack takes the blocks out of a first view that nothing in the directory
// shows to be committed. Each file that is made from committed blocks counts as
// evidence, so none of them is ever ahead of the view.
func (r *Reader) holdBack(mark *cleanStop) error {
	if r.last.term == 0 {
		return nil
	}
	v := *r.view()
	index, record := max(r.last.commit, v.horizon.gone.Block+1), v.horizon.Payloads
	if mark != nil {
		index = max(index, mark.end.Block)
	}
	for _, seg := range v.segments {
		// A segment is archived only once a block after it is committed.
		index = max(index, seg.name.last+1)
	}
	snapshots, err := r.Snapshots()
	if err != nil {
		return err
	}
	for _, s := range snapshots {
		record = max(record, s.Record)
	}
	start, err := r.findBlock(&v, index)
	if err != nil {
		return err
	}
	var tail []written
	check := blockCheck{pastDamage: true}
	err = r.walk(context.Background(), &v, start, v.end.Block, func(c *cursor, b *block) error {
		err := check.whole(c, b, nil, nil)
		if len(tail) == 1 && tail[0].position().Record < record {
			tail = tail[:0]
		}
		tail = append(tail, written{*b, check.lastTime})
		return err
	})
	if err != nil {
		return err
	}
	r.last, r.held = tail[0], tail[1:]
	v.segments = slices.Clip(v.segments[:slices.Index(v.segments, r.last.segment)+1])
	v.end, v.endOffset = r.last.position(), r.last.end()
	r.current.Store(&v)
	r.dropCaches()
	return nil
}
