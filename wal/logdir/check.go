package logdir

import (
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal/format"
)

// Checker checks consecutive blocks down to the last byte.
type Checker struct {
	// SkipDamagedChunks has it go on past a damaged chunk. damagedPayloads counts what those held.
	SkipDamagedChunks bool
	DamagedPayloads   int

	LastTime     int64
	decompressed []byte
}

// Check calls visit with each record of a block, and partEnd after each of the
// written blocks that it stands for. Either may be nil.
func (k *Checker) Check(c *Cursor, b *Block, visit func(*format.Item) error, partEnd func(*format.Header) error) error {
	base := b.RecordsAt()
	data, err := c.Read(base, b.EndOffset()-base)
	if err != nil {
		return err
	}
	held, err := c.files.decodeBlock(b, data[:b.ContentsSize()])
	switch {
	case err != nil:
		return err
	case !held.MatchesChain():
		return MisplacedError{b.MarkDamaged(format.ErrChainMismatch)}
	case b.Time < k.LastTime:
		return MisplacedError{b.MarkDamaged(format.ErrTimeRunsBackwards)}
	}
	var plain []byte
	var damage *format.DamagedChunk
	var nextChunk uint32
	var it format.Item
	next := 0
	err = held.EachPart(held.Records, func(h *format.Header, _, _ int) error {
		for range h.Count {
			s := &held.Slots[next]
			it = held.Item(next)
			if next++; s.HasPayload {
				chunk := &held.Chunks[s.Chunk]
				if s.Chunk == nextChunk {
					if plain, damage, err = k.decompress(c.files, held, s.Chunk, data[chunk.Offset-base:][:chunk.StoredSize]); err != nil {
						return err
					}
					nextChunk++
				}
				if damage != nil {
					it.Gone, it.Damage = 0, damage
				} else if it.HasStoredPayload() {
					it.Payload = s.Payload(plain)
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
		k.LastTime = held.LastTime()
	}
	return err
}

// decompress returns a chunk's payloads, which are valid until the next call, or else its damage.
func (k *Checker) decompress(files *Files, held *DecodedBlock, i uint32, stored []byte) ([]byte, *format.DamagedChunk, error) {
	chunk := &held.Chunks[i]
	plain, err := chunk.Decompress(&files.Decompressor, stored, k.decompressed)
	if err == nil {
		if chunk.Codec == format.CodecS2 || chunk.Codec == format.CodecZstd {
			k.decompressed = plain
		}
		return plain, nil, nil
	}
	err = files.chunkError(held, i, err)
	fault, ok := errors.AsType[*format.ChunkError](err)
	if !ok || !k.SkipDamagedChunks {
		return nil, nil, err
	}
	k.DamagedPayloads += len(fault.Records)
	return nil, &format.DamagedChunk{ChunkError: fault, Entry: *chunk, Stored: slices.Clone(stored)}, nil
}
