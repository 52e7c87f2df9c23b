package wal

import (
	"slices"

	"github.com/spoormq/spoor/wal/logdir"
)

const (
	// sequentialReadAhead is how many bytes a SequentialReader reads at once while it is asked for one chunk after another.
	sequentialReadAhead = 64 << 10
	// maxKeptBuffers keeps a SequentialReader from staying as large as its largest payload.
	maxKeptBuffers = 1 << 20
)

// A SequentialReader reads many payloads in the order of the log, for one goroutine. It decompresses them into a buffer of its own,
// so a search makes no garbage, and does not evict the chunks that consumers need.
type SequentialReader struct {
	log *Reader
	// highest is the highest record that has been asked for.
	highest uint64
	block   *logdir.DecodedBlock
	// plain has the payloads of the block's chunk with the index chunk, unless it is nil.
	plain, decompressed []byte
	chunk               uint32
	// stored has bytes of the block's file, from storedAt on.
	stored   []byte
	storedAt int64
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

// Record is [Reader.Record]. It keeps its own place in the log, so several goroutines can each read a part.
func (s *SequentialReader) Record(number uint64) (Record, error) {
	if i, ok := s.find(number); ok {
		return s.block.Record(i), nil
	}
	return s.log.Record(number)
}

// Rewind begins another run of payloads, which may be earlier in the log.
func (s *SequentialReader) Rewind() { s.highest = 0 }

// find moves to the block of a record, and returns the record's index in it.
func (s *SequentialReader) find(number uint64) (i int, ok bool) {
	if s.block != nil && !s.block.Segment.Retired.Load() {
		if i, ok = s.block.Find(number); ok {
			return i, true
		}
	}
	var err error
	s.plain, s.stored = nil, s.stored[:0]
	s.block, i, err = s.log.contentsFor(s.log.Current(), number)
	return i, err == nil
}

// next leaves to [Reader.Payload] a payload that it cannot read.
func (s *SequentialReader) next(number uint64) (payload []byte, ok bool) {
	i, ok := s.find(number)
	if !ok {
		return nil, false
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
	size := int64(k.StoredSize)
	if end := s.storedAt + int64(len(s.stored)); k.Offset < s.storedAt || k.Offset+size > end {
		n, last := size, &s.block.Chunks[len(s.block.Chunks)-1]
		if k.Offset <= end {
			n = max(size, min(sequentialReadAhead, last.Offset+int64(last.StoredSize)-k.Offset))
		}
		s.stored, s.storedAt = slices.Grow(s.stored[:0], int(n))[:n], k.Offset
		if s.log.ReadAt(s.block.Segment, s.stored, k.Offset) != nil {
			s.stored = s.stored[:0]
			return nil
		}
	}
	plain, _ := k.Decompress(&s.log.Decompressor, s.stored[k.Offset-s.storedAt:][:size], s.decompressed)
	if plain != nil && k.Compressed() {
		s.decompressed = plain
	}
	return plain
}
