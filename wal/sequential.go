package wal

import (
	"slices"

	"github.com/spoormq/spoor/wal/logdir"
)

// maxKeptBuffers keeps a SequentialReader from staying as large as its largest payload.
const maxKeptBuffers = 1 << 20

// A SequentialReader reads many payloads in the order of the log, for one goroutine. It decompresses them into a buffer of its own,
// so a search makes no garbage, and does not evict the chunks that consumers need.
type SequentialReader struct {
	log *Reader
	// highest is the highest record that has been asked for.
	highest uint64
	block   *logdir.DecodedBlock
	// plain has the payloads of the block's chunk with the index chunk, unless it is nil.
	plain                []byte
	chunk                uint32
	stored, decompressed []byte
}

// Sequential returns a new SequentialReader.
func (r *Reader) Sequential() *SequentialReader { return &SequentialReader{log: r} }

// Payload is [Reader.Payload], except that the result is valid only until the next call.
func (s *SequentialReader) Payload(number uint64) ([]byte, error) {
	if number > s.highest {
		s.highest = number
		if payload, ok := s.next(number); ok {
			return payload, nil
		}
	}
	return s.log.Payload(number)
}

// next leaves to [Reader.Payload] a payload that it cannot read.
func (s *SequentialReader) next(number uint64) (payload []byte, ok bool) {
	var i int
	if s.block != nil && !s.block.Segment.Retired.Load() {
		i, ok = s.block.Find(number)
	}
	if !ok {
		var err error
		s.plain = nil
		if s.block, i, err = s.log.contentsFor(s.log.Current(), number); err != nil {
			return nil, false
		}
	}
	slot := &s.block.Slots[i]
	if !slot.HasPayload {
		return nil, false
	}
	if s.plain == nil || s.chunk != slot.Chunk {
		if s.chunk, s.plain = slot.Chunk, s.readChunk(slot.Chunk); s.plain == nil {
			return nil, false
		}
	}
	return slot.Payload(s.plain), true
}

// readChunk returns nil if the chunk is gone or unreadable.
func (s *SequentialReader) readChunk(i uint32) []byte {
	if cap(s.stored)+cap(s.decompressed) > maxKeptBuffers {
		s.stored, s.decompressed = nil, nil
	}
	k := &s.block.Chunks[i]
	s.stored = slices.Grow(s.stored[:0], int(k.StoredSize))[:k.StoredSize]
	if s.log.ReadAt(s.block.Segment, s.stored, k.Offset) != nil {
		return nil
	}
	plain, _ := k.Decompress(&s.log.Decompressor, s.stored, s.decompressed)
	if plain != nil && k.Compressed() {
		s.decompressed = plain
	}
	return plain
}
