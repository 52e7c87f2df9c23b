package logdir

import (
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal/format"
)

// Block is a block's header and its location in a file.
type Block struct {
	format.Header
	Segment  *Segment
	Offset   int64 // of the length that tidwall/wal puts before the header
	HeaderAt int64
}

// RecordsAt is the offset of the block's records in its file.
func (b *Block) RecordsAt() int64 { return b.HeaderAt + format.HeaderSize }

// EndOffset is the offset after the block.
func (b *Block) EndOffset() int64 { return b.HeaderAt + b.Size() }

// MarkDamaged marks the block's file as suspect, and returns err with the block's location.
func (b *Block) MarkDamaged(err error) error {
	b.Segment.suspect.Store(true)
	return format.ErrorAt(b.Segment.Path, b.Offset, err)
}

// MarkIfMalformed is MarkDamaged for a decoder's error. It returns any other error, such as a visitor's, unchanged.
func (b *Block) MarkIfMalformed(err error) error {
	if errors.Is(err, format.ErrMalformedRecord) || errors.Is(err, format.ErrChainMismatch) {
		return b.MarkDamaged(err)
	}
	return err
}

// DecodedBlock is a block's contents and its location.
type DecodedBlock struct {
	format.Contents
	Segment *Segment
	Offset  int64
}

// decodeBlock decodes the records and the chunk table of a block. The result refers to data.
func (f *Files) decodeBlock(b *Block, data []byte) (*DecodedBlock, error) {
	d := &DecodedBlock{Segment: b.Segment, Offset: b.Offset}
	if err := d.Decode(&f.Decompressor, &b.Header, b.HeaderAt, data); err != nil {
		return nil, b.MarkDamaged(err)
	}
	return d, nil
}

// ReadContents reads a block's records and chunk table, and decodes them.
func (f *Files) ReadContents(b *Block) (*DecodedBlock, error) {
	buffer := new([]byte)
	// The result refers to the bytes read only if they are not compressed.
	if b.Kind != format.KindWritten {
		buffer = borrowBuffer()
		defer returnBuffer(buffer)
	}
	*buffer = slices.Grow((*buffer)[:0], int(b.ContentsSize()))
	data := (*buffer)[:b.ContentsSize()]
	if err := f.ReadAt(b.Segment, data, b.RecordsAt()); err != nil {
		return nil, err
	}
	return f.decodeBlock(b, data)
}

// ReadChunk reads one of a block's chunks from its file, and returns the payloads end to end.
func (f *Files) ReadChunk(b *DecodedBlock, i uint32) ([]byte, error) {
	k := &b.Chunks[i]
	stored := make([]byte, k.StoredSize)
	if err := f.ReadAt(b.Segment, stored, k.Offset); err != nil {
		return nil, err
	}
	plain, err := k.Decompress(&f.Decompressor, stored, nil)
	if err != nil {
		return nil, f.chunkError(b, i, err)
	}
	return plain, nil
}

// Checker checks every byte of consecutive blocks.
type Checker struct {
	// SkipDamagedChunks makes it continue past a damaged chunk. DamagedPayloads counts the payloads in such chunks.
	SkipDamagedChunks bool
	DamagedPayloads   int

	LastTime     int64
	decompressed []byte
}

// Check checks a block. It calls visit with each record, and partEnd after each written block that it contains. Either may be nil.
func (k *Checker) Check(c *Cursor, b *Block, visit func(*format.Item) error, partEnd func(*format.Header) error) error {
	base := b.RecordsAt()
	data, err := c.Read(base, b.EndOffset()-base)
	if err != nil {
		return err
	}
	contents, err := c.files.decodeBlock(b, data[:b.ContentsSize()])
	switch {
	case err != nil:
		return err
	case !contents.MatchesChain():
		return MisplacedError{b.MarkDamaged(format.ErrChainMismatch)}
	case b.Time < k.LastTime:
		return MisplacedError{b.MarkDamaged(format.ErrTimeRunsBackwards)}
	}
	if err := contents.CheckStoredIndex(data[:b.ContentsSize()]); err != nil {
		return b.MarkDamaged(err)
	}
	var plain []byte
	var damage *format.DamagedChunk
	var nextChunk uint32
	var it format.Item
	next := 0
	err = contents.EachPart(contents.Records, func(h *format.Header, _, _ int) error {
		for range h.Count {
			s := &contents.Slots[next]
			it = contents.Item(next)
			if next++; s.HasPayload {
				chunk := &contents.Chunks[s.Chunk]
				if s.Chunk == nextChunk {
					if plain, damage, err = k.decompress(c.files, contents, s.Chunk, data[chunk.Offset-base:][:chunk.StoredSize]); err != nil {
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
		k.LastTime = contents.LastTime()
	}
	return err
}

// decompress returns a chunk's payloads, which are valid until the next call, or else its damage.
func (k *Checker) decompress(files *Files, contents *DecodedBlock, i uint32, stored []byte) ([]byte, *format.DamagedChunk, error) {
	chunk := &contents.Chunks[i]
	plain, err := chunk.Decompress(&files.Decompressor, stored, k.decompressed)
	if err == nil {
		if chunk.Compressed() {
			k.decompressed = plain
		}
		return plain, nil, nil
	}
	err = files.chunkError(contents, i, err)
	fault, ok := errors.AsType[*format.ChunkError](err)
	if !ok || !k.SkipDamagedChunks {
		return nil, nil, err
	}
	k.DamagedPayloads += len(fault.Records)
	return nil, &format.DamagedChunk{ChunkError: fault, Entry: *chunk, Stored: slices.Clone(stored)}, nil
}
