package wal

import (
	"context"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Scan visits the committed records from the given number to the end that the log had when Scan was called. It checks their
// checksums and reads no payload chunks. A record's Body is valid only during the call. An error from visit ends the scan and is
// returned unchanged, except that [logdir.ErrStop] gives nil.
//
// A from of 0 means the first record that is kept. The scan fails with [ErrNotKept] if from is before that record, or if retention
// overtakes the scan.
func (r *Reader) Scan(ctx context.Context, from uint64, visit func(Record) error) error {
	return r.ScanBlocks(ctx, from, visit, func(Position) error { return nil })
}

// ScanBlocks is Scan, and also calls blockEnd after the records of each block.
func (r *Reader) ScanBlocks(ctx context.Context, from uint64, visit func(Record) error, blockEnd func(Position) error) error {
	v := r.Current()
	if from == 0 {
		from = v.Start.Base + 1
	}
	if from <= v.Start.Base {
		return v.NotKept("record", from)
	}
	return r.scan(ctx, from, v.End, visit, blockEnd)
}

func (r *Reader) scan(ctx context.Context, from uint64, end Position, visit func(Record) error, blockEnd func(Position) error) error {
	if from > end.Record {
		return nil
	}
	var done uint64 // the last block visited
	var decompressed []byte
	_, err := logdir.WithVersion(r.Files, func(v *logdir.Version) (start logdir.Location, err error) {
		switch {
		case done > 0:
			start, err = r.findBlock(v, done+1)
		case from <= v.Start.Removed.Record:
			err = v.NotKept("record", from)
		default:
			start, err = r.findRecord(v, from)
		}
		if err != nil {
			return start, err
		}
		var lastTime int64
		return start, r.Walk(ctx, v, start, end.Block, func(c *logdir.Cursor, b *logdir.Block) error {
			records, err := c.Read(b.RecordsAt(), int64(b.RecordsSize))
			if err != nil {
				return err
			}
			if records, err = b.DecodeRecords(&r.Decompressor, records, decompressed); err != nil {
				return b.MarkDamaged(err)
			}
			if b.Kind != format.KindWritten {
				decompressed = records
			}
			if b.Time < lastTime {
				return b.MarkDamaged(format.ErrTimeRunsBackwards)
			}
			return b.MarkIfMalformed(b.EachPart(records, func(h *format.Header, at, size int) error {
				if h.Index <= done || h.Index > end.Block || h.End().Record < from {
					return nil
				}
				d := format.NewRecordDecoder(h, records[at:at+size])
				for d.Next() {
					if d.Record.Number < from {
						continue
					}
					if err := visit(d.Record); err != nil {
						return err
					}
				}
				if d.Err != nil {
					return d.Err
				}
				done, lastTime = h.Index, d.Record.Time
				return blockEnd(h.End())
			}))
		})
	})
	return err
}

// ScanBeforeBase visits, in order, the records up to the base of [Kept] that are still in some file. It fails with [ErrNotKept] if
// retention overtakes it.
func (r *Reader) ScanBeforeBase(ctx context.Context, visit func(Record) error) error {
	var visited uint64
	v, err := logdir.WithVersion(r.Files, func(v *logdir.Version) (*logdir.Version, error) {
		return v, r.EachItem(ctx, v.Relics, logdir.AllBlocks, func(_ *logdir.Block, it *format.Item) error {
			if it.Number <= visited {
				return nil
			}
			visited = it.Number
			return visit(it.Record)
		})
	})
	if err != nil || v.Start.Base == v.Start.Removed.Record {
		return err
	}
	return r.scan(ctx, v.Start.Removed.Record+1, v.End, func(record Record) error {
		if record.Number > v.Start.Base {
			return logdir.ErrStop
		}
		return visit(record)
	}, func(Position) error { return nil })
}
