package wal

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

var (
	errTimeRunsBackwards = errors.New("a block is older than the record before it")
	errOffChain          = errors.New("a block's records do not give its chain hash")
)

// Verify reads every committed byte of the log but its snapshots, and checks
// each checksum and the chain. It calls visit with each record that a file
// holds, in order, so also with some from before [Kept.Base], and blockEnd
// after each block. Record and payload are valid only during the call. The
// payload is nil if it is gone, for which retention or an erasure must account.
//
// It goes on past a damaged chunk, whose payloads are nil too, and are in
// [Reader.Damaged]. If nothing else is wrong, the error is then a [DamagedChunks].
func (r *Reader) Verify(ctx context.Context, visit func(record Record, payload []byte) error, blockEnd func(Position) error) error {
	end := r.End()
	account := accounts{r: r}
	if err := account.load(); err != nil {
		return err
	}
	var done Position
	var visited uint64
	var chunks DamagedChunks
	each := func(b *block, it *item) error {
		if it.Number <= visited || it.Number > end.Record {
			return nil
		}
		if err := account.check(b, it); err != nil {
			return err
		}
		visited = it.Number
		chunks.add(it)
		return visit(it.Record, it.payload)
	}
	_, err := viewing(r, func(v *view) (start place, err error) {
		if done.Block > 0 {
			start, err = r.findBlock(v, done.Block+1)
		} else {
			start.index, err = v.horizon.gone.Block+1, r.eachRelic(ctx, v, each)
		}
		if err != nil {
			return start, err
		}
		check := blockCheck{pastDamage: true}
		return start, r.walk(ctx, v, start, end.Block, func(c *cursor, b *block) error {
			return check.whole(c, b, func(it *item) error { return each(b, it) }, func(h *header) error {
				if h.index <= done.Block || h.index > end.Block {
					return nil
				}
				done = h.position()
				return blockEnd(done)
			})
		})
	})
	if err = cmp.Or(err, r.strayBytes); err == nil && len(chunks) > 0 {
		return chunks
	}
	return err
}

func (r *Reader) eachRelic(ctx context.Context, v *view, visit func(*block, *item) error) error {
	check := blockCheck{pastDamage: true}
	for _, seg := range v.relics {
		err := r.walkFile(ctx, seg, func(c *cursor, b *block) error {
			return check.whole(c, b, func(it *item) error { return visit(b, it) }, nil)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ScanEarlier visits the records up to [Kept.Base] that are still in some
// file, in order. It fails with [ErrNotKept] if retention overtakes it.
func (r *Reader) ScanEarlier(ctx context.Context, visit func(Record) error) error {
	var visited uint64
	v, err := viewing(r, func(v *view) (*view, error) {
		return v, r.eachRelic(ctx, v, func(_ *block, it *item) error {
			if it.Number <= visited {
				return nil
			}
			visited = it.Number
			return visit(it.Record)
		})
	})
	if err != nil || v.horizon.Base == v.horizon.gone.Record {
		return err
	}
	err = r.scan(ctx, v.horizon.gone.Record+1, v.end, func(record Record) error {
		if record.Number > v.horizon.Base {
			return errEnough
		}
		return visit(record)
	}, func(Position) error { return nil })
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// errEnough ends a walk that has found what it was for.
var errEnough = errors.New("enough")

// accounts checks that a payload is gone for a reason.
type accounts struct {
	r      *Reader
	erased []uint64
}

func (a *accounts) load() (err error) {
	a.erased, err = a.r.Erasures()
	return err
}

func (a *accounts) check(b *block, it *item) error {
	listed := func() bool { _, ok := slices.BinarySearch(a.erased, it.Number); return ok }
	switch {
	case it.gone == codecDropped && it.Number > a.r.Kept().Payloads:
		return damaged(b.segment.path, b.offset, "the payload of record %d is marked as dropped, though retention has not reached it", it.Number)
	case it.gone == codecErased && !listed():
		// It may have been erased since the list was read.
		if err := a.load(); err != nil || listed() {
			return err
		}
		return damaged(b.segment.path, b.offset, "the payload of record %d is marked as erased, but no file in %s lists it", it.Number, erasuresName)
	}
	return nil
}

// item is a record with what has become of its payload.
type item struct {
	Record
	payload     []byte
	payloadSize int
	gone        byte // codecDropped, codecErased or 0
	// damage is set in place of the payload if its chunk is damaged.
	damage *damagedChunk
}

// blockCheck checks consecutive blocks down to the last byte.
type blockCheck struct {
	// pastDamage has it go on past a damaged chunk. damagedPayloads counts what those held.
	pastDamage      bool
	damagedPayloads int

	lastTime int64
	inflated []byte
}

// whole calls visit with each record of a block, and partEnd after each of the
// written blocks that it stands for. Either may be nil.
func (k *blockCheck) whole(c *cursor, b *block, visit func(*item) error, partEnd func(*header) error) error {
	base := b.recordsAt()
	data, err := c.read(base, b.end()-base)
	if err != nil {
		return err
	}
	z := &c.files.unzipper
	held, err := decodeContents(z, b, data[:int64(b.recordsSize)+b.tableSize()])
	switch {
	case err != nil:
		return b.fault(err)
	case b.kind == kindWritten && b.chainOver(held.records) != b.chain:
		return misplaced{b.fault(errOffChain)}
	case b.time < k.lastTime:
		return misplaced{b.fault(errTimeRunsBackwards)}
	}
	var plain []byte
	var damage *damagedChunk
	var nextChunk uint32
	var it item
	next := 0
	err = held.eachPart(held.records, func(h *header, _, _ int) error {
		for range h.count {
			s := &held.slots[next]
			it = item{Record: held.record(next), payloadSize: int(s.payloadEnd - s.payloadAt)}
			if next++; s.hasPayload {
				chunk := &held.chunks[s.chunk]
				if s.chunk == nextChunk {
					if plain, damage, err = k.inflate(c.files, held, s.chunk, data[chunk.offset-base:][:chunk.stored]); err != nil {
						return err
					}
					nextChunk++
				}
				switch {
				case damage != nil:
					it.damage = damage
				case isGone(chunk.codec):
					it.gone = chunk.codec
				default:
					it.payload = s.payload(plain)
				}
			}
			if visit != nil {
				if err := visit(&it); err != nil {
					return err
				}
			}
		}
		if partEnd == nil {
			return nil
		}
		return partEnd(h)
	})
	if err == nil {
		k.lastTime = held.lastTime()
	}
	return err
}

// inflate returns a chunk's payloads, which are valid until the next call, or else its damage.
func (k *blockCheck) inflate(files *segmentFiles, held *contents, i uint32, stored []byte) ([]byte, *damagedChunk, error) {
	chunk := &held.chunks[i]
	plain, err := chunk.inflate(&files.unzipper, stored, k.inflated)
	if err == nil {
		if chunk.codec == codecS2 || chunk.codec == codecZstd {
			k.inflated = plain
		}
		return plain, nil, nil
	}
	err = files.chunkFault(held, i, err)
	fault, ok := errors.AsType[*ChunkError](err)
	if !ok || !k.pastDamage {
		return nil, nil, err
	}
	k.damagedPayloads += len(fault.Records)
	return nil, &damagedChunk{fault, *chunk, slices.Clone(stored)}, nil
}
