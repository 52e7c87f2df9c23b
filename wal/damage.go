package wal

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/notify"
)

// maxListedChunks bounds the list in a [DamagedChunks].
const maxListedChunks = 100

// ChunkError is damage to one chunk of payloads. Their records, and the rest of the block, are intact.
type ChunkError struct {
	DamageError
	// Records are those whose payloads the chunk holds.
	Records []uint64
}

// Unwrap returns the [DamageError].
func (e *ChunkError) Unwrap() error { return &e.DamageError }

// DamagedChunks is the error of a check that found damaged chunks and went on. It lists the first 100.
type DamagedChunks []*ChunkError

func (d DamagedChunks) Error() string { return errors.Join(d.Unwrap()...).Error() }

// Unwrap returns each chunk's error.
func (d DamagedChunks) Unwrap() (all []error) {
	for _, chunk := range d {
		all = append(all, chunk)
	}
	return all
}

func (d *DamagedChunks) add(it *item) {
	if it.damage != nil && it.damage.Records[0] == it.Number && len(*d) < maxListedChunks {
		*d = append(*d, it.damage.ChunkError)
	}
}

// A damagedChunk keeps the bytes as they were found, so that a rewrite can carry them over.
type damagedChunk struct {
	*ChunkError
	entry  chunk
	stored []byte
}

// chunkFault turns a chunk's failure to inflate into a [ChunkError], and notes the damage.
func (s *segmentFiles) chunkFault(c *contents, chunk uint32, err error) error {
	err = placed(c.segment.path, c.chunks[chunk].offset, err)
	damage, ok := errors.AsType[*DamageError](err)
	if !ok {
		return err
	}
	fault := &ChunkError{DamageError: *damage, Records: c.recordsIn(chunk)}
	s.damage.add(fault.Records...)
	return fault
}

// appendDamaged adds a chunk that stands for some payloads of a damaged one, and fails its checksum too.
// It keeps the bytes only if all of the payloads stay, since they may hold one that has been erased.
func (m *merger) appendDamaged() {
	entry, stored := m.damage.entry, m.damage.stored
	if m.payloads != len(m.damage.Records) {
		entry, stored = lostChunk(m.payloads)
	}
	m.table, m.chunks = entry.appendTo(m.table), append(m.chunks, stored...)
	m.damagedPayloads += m.payloads
}

// lostChunk returns one byte that fails its checksum, to stand for damaged payloads.
func lostChunk(payloads int) (chunk, []byte) {
	stored := []byte{0}
	return chunk{codec: codecNone, payloads: uint32(payloads), stored: 1, sum: ^checksum(stored)}, stored
}

// knownDamage has the records whose payloads a read has found damaged. The zero value is ready.
type knownDamage struct {
	mu      sync.Mutex
	records roaring64.Bitmap
	// shared is an immutable copy of records, or nil.
	shared  *roaring64.Bitmap
	changed notify.Broadcast
}

func (k *knownDamage) add(records ...uint64) {
	k.change(func() { k.records.AddMany(records) })
}

func (k *knownDamage) forget(records *roaring64.Bitmap) {
	k.change(func() { k.records.AndNot(records) })
}

func (k *knownDamage) forgetAfter(record uint64) {
	k.change(func() { k.records.RemoveRange(record+1, 1<<63) })
}

// change takes a function that only adds, or only removes.
func (k *knownDamage) change(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.records.GetCardinality()
	if f(); k.records.GetCardinality() == before {
		return
	}
	k.shared = nil
	k.changed.Notify()
}

// Damaged returns the records whose payloads are known to be damaged in this copy of the log.
// Any read that meets such a payload adds to them. The set is immutable.
func (r *Reader) Damaged() *roaring64.Bitmap {
	k := &r.files.damage
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shared == nil {
		k.shared = k.records.Clone()
	}
	return k.shared
}

// DamageChanged returns a channel that is closed when [Reader.Damaged] next changes.
func (r *Reader) DamageChanged() <-chan struct{} { return r.files.damage.changed.Next() }

// CheckPayload reads a committed record's payload from its file, whatever is in memory, and fails as [Reader.Payload] does.
func (r *Reader) CheckPayload(number uint64) error {
	_, err := r.checkChunk(number)
	return err
}

// checkChunk is CheckPayload, and also returns the records for which the outcome holds.
func (r *Reader) checkChunk(number uint64) ([]uint64, error) {
	records, err := viewing(r, func(v *view) (records []uint64, _ error) {
		c, i, err := r.contentsFor(v, number)
		if err != nil {
			return nil, err
		}
		s := &c.slots[i]
		if !s.hasPayload || isGone(c.chunks[s.chunk].codec) {
			_, err := r.payload(v, number)
			return nil, err
		}
		k := &c.chunks[s.chunk]
		stored := make([]byte, k.stored)
		if err := r.files.readAt(c.segment, stored, k.offset); err != nil {
			return nil, err
		}
		if _, err = k.inflate(&r.files.unzipper, stored, nil); err != nil {
			err = r.files.chunkFault(c, s.chunk, err)
		}
		return c.recordsIn(s.chunk), err
	})
	if len(records) == 0 {
		records = []uint64{number}
	}
	if errors.Is(err, ErrDamaged) {
		r.files.damage.add(number)
	}
	return records, err
}

// recordsIn returns the records whose payloads a chunk holds.
func (c *contents) recordsIn(chunk uint32) (records []uint64) {
	for i := range c.slots {
		if c.slots[i].hasPayload && c.slots[i].chunk == chunk {
			records = append(records, c.record(i).Number)
		}
	}
	return records
}

// RecheckDamage reads the payloads in [Reader.Damaged] again, and takes out those that are
// sound now, or gone. Call it after a repair.
func (r *Reader) RecheckDamage(ctx context.Context) error {
	sound := roaring64.New()
	defer r.files.damage.forget(sound)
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
