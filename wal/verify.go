package wal

import (
	"cmp"
	"context"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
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
	account := missingPayloadCheck{r: r}
	if err := account.load(); err != nil {
		return err
	}
	var done Position
	var visited uint64
	var chunks logdir.DamagedChunks
	each := func(b *logdir.Block, it *format.Item) error {
		if it.Number <= visited || it.Number > end.Record {
			return nil
		}
		if err := account.check(b, it); err != nil {
			return err
		}
		visited = it.Number
		chunks.Add(it)
		return visit(it.Record, it.Payload)
	}
	_, err := logdir.WithVersion(r.Files, func(v *logdir.Version) (start logdir.Location, err error) {
		if done.Block > 0 {
			start, err = r.findBlock(v, done.Block+1)
		} else {
			start.Index, err = v.Start.Removed.Block+1, r.eachRelic(ctx, v, each)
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

func (r *Reader) eachRelic(ctx context.Context, v *logdir.Version, visit func(*logdir.Block, *format.Item) error) error {
	check := logdir.Checker{SkipDamagedChunks: true}
	for _, seg := range v.Relics {
		err := r.WalkFile(ctx, seg, func(c *logdir.Cursor, b *logdir.Block) error {
			return check.Check(c, b, func(it *format.Item) error { return visit(b, it) }, nil)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// missingPayloadCheck checks that a payload is gone for a reason.
type missingPayloadCheck struct {
	r      *Reader
	erased []uint64
}

func (a *missingPayloadCheck) load() (err error) {
	a.erased, err = a.r.Erasures()
	return err
}

func (a *missingPayloadCheck) check(b *logdir.Block, it *format.Item) error {
	listed := func() bool { _, ok := slices.BinarySearch(a.erased, it.Number); return ok }
	switch {
	case it.Gone == format.CodecDropped && it.Number > a.r.Kept().Payloads:
		return format.DamageAt(b.Segment.Path, b.Offset, "the payload of record %d is marked as dropped, though retention has not reached it", it.Number)
	case it.Gone == format.CodecErased && !listed():
		// It may have been erased since the list was read.
		if err := a.load(); err != nil || listed() {
			return err
		}
		return format.DamageAt(b.Segment.Path, b.Offset, "the payload of record %d is marked as erased, but no file in %s lists it", it.Number, logdir.ErasuresName)
	}
	return nil
}
