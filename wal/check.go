package wal

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// CheckPayload reads a committed record's payload from its file, whatever is in memory, and fails as [Reader.Payload] does.
func (r *Reader) CheckPayload(number uint64) error {
	_, err := r.checkChunk(number)
	return err
}

// checkChunk is CheckPayload, and also returns the records for which the outcome holds.
func (r *Reader) checkChunk(number uint64) ([]uint64, error) {
	records, err := logdir.WithVersion(r.Files, func(v *logdir.Version) (records []uint64, _ error) {
		c, i, err := r.contentsFor(v, number)
		if err != nil {
			return nil, err
		}
		if it := c.Item(i); !it.HasStoredPayload() {
			_, err := r.payload(v, number)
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

// RecheckDamage reads the payloads in [Reader.Damaged] again, and takes out those that are
// sound now, or gone. Call it after a repair.
func (r *Reader) RecheckDamage(ctx context.Context) error {
	sound := roaring64.New()
	defer r.ForgetDamage(sound)
	var checked []uint64
	for all := r.Damaged().Iterator(); all.HasNext() && ctx.Err() == nil; {
		n := all.Next()
		if _, done := slices.BinarySearch(checked, n); done {
			continue
		}
		var err error
		switch checked, err = r.checkChunk(n); {
		case err == nil, errors.Is(err, ErrGone), errors.Is(err, ErrNotFound):
			sound.AddMany(checked)
		case !errors.Is(err, ErrDamaged):
			return err
		}
	}
	return ctx.Err()
}
