package wal

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/internal/resource/throttle"
)

// Scan visits the committed records from the given number to the end that the
// log had when Scan was called. It checks their checksums and reads no payload
// chunks. A record's Body is valid only during the call. An error from visit
// ends the scan and is returned as it is.
//
// From 0 means from the first record that is kept. The scan fails with
// [ErrNotKept] if it is to begin before that one, or if retention overtakes it.
func (r *Reader) Scan(ctx context.Context, from uint64, visit func(Record) error) error {
	return r.ScanBlocks(ctx, from, visit, func(Position) error { return nil })
}

// ScanBlocks is Scan, and also calls blockEnd after the records of each block.
func (r *Reader) ScanBlocks(ctx context.Context, from uint64, visit func(Record) error, blockEnd func(Position) error) error {
	v := r.view()
	if from == 0 {
		from = v.horizon.Base + 1
	}
	if from <= v.horizon.Base {
		return v.notKept("record", from)
	}
	return r.scan(ctx, from, v.end, visit, blockEnd)
}

func (r *Reader) scan(ctx context.Context, from uint64, end Position, visit func(Record) error, blockEnd func(Position) error) error {
	if from > end.Record {
		return nil
	}
	var done uint64 // the last block visited
	var inflated []byte
	_, err := viewing(r, func(v *view) (start place, err error) {
		switch {
		case done > 0:
			start, err = r.findBlock(v, done+1)
		case from <= v.horizon.gone.Record:
			err = v.notKept("record", from)
		default:
			start, err = r.findRecord(v, from)
		}
		if err != nil {
			return start, err
		}
		var lastTime int64
		return start, r.walk(ctx, v, start, end.Block, func(c *cursor, b *block) error {
			records, err := c.read(b.recordsAt(), int64(b.recordsSize))
			if err != nil {
				return err
			}
			if records, err = b.openRecords(&r.files.unzipper, records, inflated); err != nil {
				return b.fault(err)
			}
			if b.kind != kindWritten {
				inflated = records
			}
			if b.time < lastTime {
				return b.fault(errTimeRunsBackwards)
			}
			return b.faultIfMalformed(b.eachPart(records, func(h *header, at, size int) error {
				if h.index <= done || h.index > end.Block || h.position().Record < from {
					return nil
				}
				d := newRecordDecoder(h, records[at:at+size])
				for d.next() {
					if d.record.Number < from {
						continue
					}
					if err := visit(d.record); err != nil {
						return err
					}
				}
				if d.err != nil {
					return d.err
				}
				done, lastTime = h.index, d.record.Time
				return blockEnd(h.position())
			}))
		})
	})
	return err
}

// faultIfMalformed places the decoder's own errors, and leaves a visitor's as they are.
func (b *block) faultIfMalformed(err error) error {
	if errors.Is(err, errMalformedRecord) || errors.Is(err, errOffChain) {
		return b.fault(err)
	}
	return err
}

// walk visits the blocks of the view from start on, up to the one that holds the block last.
func (r *Reader) walk(ctx context.Context, v *view, start place, last uint64, visit func(*cursor, *block) error) error {
	c := r.newCursor()
	if gone := v.horizon.gone; start.index == gone.Block+1 {
		c.passed, c.linked = gone, true
	}
	for i := start.segment; i < len(v.segments) && c.passed.Block < last; i++ {
		limit, err := v.limit(i)
		if err != nil {
			return err
		}
		if i == start.segment {
			c.seek(v.segments[i], start.index, start.offset, limit)
		} else {
			if err := c.leadsTo(v.segments[i]); err != nil {
				return err
			}
			c.seek(v.segments[i], v.segments[i].first, 0, limit)
		}
		if err := c.visitUpTo(ctx, last, visit); err != nil {
			return err
		}
	}
	return nil
}

// walkFile visits each block of a closed file.
func (r *Reader) walkFile(ctx context.Context, seg *segment, visit func(*cursor, *block) error) error {
	size, err := seg.size()
	if err != nil {
		return err
	}
	c := r.newCursor()
	c.seek(seg, seg.first, 0, size)
	if err := c.visitUpTo(ctx, anyBlock, visit); err != nil {
		return err
	}
	return seg.checkEnd(c)
}

const anyBlock = 1<<64 - 1

func (c *cursor) visitUpTo(ctx context.Context, last uint64, visit func(*cursor, *block) error) error {
	var b block
	for c.more() && c.passed.Block < last {
		if err := throttle.Yield(ctx); err != nil {
			return err
		}
		if err := c.next(&b); err != nil {
			return err
		}
		if err := visit(c, &b); err != nil {
			return err
		}
	}
	return nil
}

// checkEnd checks, at the end of a file, that it has all the blocks that its name promises.
func (s *segment) checkEnd(c *cursor) error {
	if c.offset == 0 || s.kind == kindMerged && c.passed.Block != s.name.last || s.name.origin.kind != 0 && c.passed.Record != s.name.last {
		return damaged(s.path, c.offset, "the segment has been cut short")
	}
	return nil
}
