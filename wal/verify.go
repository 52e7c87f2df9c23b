package wal

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Verify reads every committed byte of the log except its snapshots, and checks each checksum and the chain. It calls visit with
// each stored record in order, including some from before the log start, and blockEnd after each block. Record and payload are
// valid only during the call. A payload that is gone is nil, and is damage unless retention or an erasure explains it.
//
// It continues past a damaged chunk, whose payloads are nil too, and are added to [logdir.Files.Damaged]. If nothing else is
// wrong, the error is then a [logdir.DamagedChunks].
func (r *Reader) Verify(ctx context.Context, visit func(record Record, payload []byte) error, blockEnd func(Position) error) error {
	end := r.End()
	erased, err := r.Erasures()
	if err != nil {
		return err
	}
	var done Position
	var visited uint64
	var chunks logdir.DamagedChunks
	each := func(b *logdir.Block, it *format.Item) error {
		if it.Number <= visited || it.Number > end.Record {
			return nil
		}
		if err := r.checkMissingPayload(b, it, &erased); err != nil {
			return err
		}
		visited = it.Number
		chunks.Add(it)
		return visit(it.Record, it.Payload)
	}
	_, err = logdir.WithVersion(r.Files, func(v *logdir.Version) (start logdir.Location, err error) {
		if done.Block > 0 {
			start, err = r.findBlock(v, done.Block+1)
		} else {
			start.Index, err = v.Start.Removed.Block+1, r.EachItem(ctx, v.Relics, logdir.AllBlocks, each)
		}
		if err != nil {
			return start, err
		}
		check := logdir.Checker{SkipDamagedChunks: true}
		return start, r.Walk(ctx, v, start, end.Block, func(c *logdir.Cursor, b *logdir.Block) error {
			return check.Check(c, b, func(it *format.Item) error { return each(b, it) }, func(h *format.Header) error {
				if h.Index <= done.Block || h.Index > end.Block {
					return nil
				}
				done = h.End()
				return blockEnd(done)
			})
		})
	})
	if err = cmp.Or(err, r.strayBytes); err == nil && len(chunks) > 0 {
		return chunks
	}
	return err
}

// checkMissingPayload checks that retention or an erasure explains a payload that is gone. erased caches [logdir.Files.Erasures].
func (r *Reader) checkMissingPayload(b *logdir.Block, it *format.Item, erased *[]uint64) (err error) {
	listed := func() bool { _, ok := slices.BinarySearch(*erased, it.Number); return ok }
	switch {
	case it.Gone == format.CodecDropped && it.Number > r.Kept().Payloads:
		return format.DamageAt(b.Segment.Path, b.Offset, "the payload of record %d is marked as dropped, though retention has not reached it", it.Number)
	case it.Gone == format.CodecErased && !listed():
		// It may have been erased since the list was read.
		if *erased, err = r.Erasures(); err != nil || listed() {
			return err
		}
		return format.DamageAt(b.Segment.Path, b.Offset, "the payload of record %d is marked as erased, but no file in %s lists it", it.Number, logdir.ErasuresName)
	}
	return nil
}

// CheckPayload reads a committed record's payload from its file, bypassing the caches, and fails as [Reader.Payload] does.
func (r *Reader) CheckPayload(number uint64) error {
	_, err := r.checkChunk(number)
	return err
}

// checkChunk is CheckPayload, and also returns all records in the same chunk, which share the result.
func (r *Reader) checkChunk(number uint64) ([]uint64, error) {
	records, err := logdir.WithVersion(r.Files, func(v *logdir.Version) (records []uint64, _ error) {
		c, i, err := r.contentsFor(v, number)
		if err != nil {
			return nil, err
		}
		if it := c.Item(i); !it.HasStoredPayload() {
			_, err := r.decodedPayload(v, number)
			return nil, err
		}
		_, err = r.ReadChunk(c, c.Slots[i].Chunk)
		if _, damaged := errors.AsType[*format.ChunkError](err); err != nil && !damaged {
			return nil, err
		}
		return c.RecordsIn(c.Slots[i].Chunk), err
	})
	if len(records) == 0 {
		records = []uint64{number}
	}
	if errors.Is(err, ErrDamaged) {
		r.NoteDamage(number)
	}
	return records, err
}

// RecheckDamage rereads the payloads in [logdir.Files.Damaged], and removes from that set the ones that are now intact or gone.
// Call it after a repair.
func (r *Reader) RecheckDamage(ctx context.Context) error {
	intact := roaring64.New()
	defer r.ForgetDamage(intact)
	var checked []uint64
	for all := r.Damaged().Iterator(); all.HasNext() && ctx.Err() == nil; {
		n := all.Next()
		if _, done := slices.BinarySearch(checked, n); done {
			continue
		}
		var err error
		switch checked, err = r.checkChunk(n); {
		case err == nil, errors.Is(err, ErrGone), errors.Is(err, ErrNotFound):
			intact.AddMany(checked)
		case !errors.Is(err, ErrDamaged):
			return err
		}
	}
	return ctx.Err()
}
