package wal

import (
	"slices"

	"github.com/spoormq/spoor/wal/format"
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
	// block has the record that was read last.
	block *logdir.DecodedBlock

	// index is of the block of the last payload, and segment is its file. So a payload is found without decoding any record.
	index   *format.PayloadIndex
	segment *logdir.Segment
	// payloads are those of chunk, or none.
	chunk        format.IndexedChunk
	payloads     format.Payloads
	decompressed []byte
	// stored has bytes of the segment, from storedAt on.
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
	s.block, i, err = s.log.contentsFor(s.log.Current(), number)
	return i, err == nil
}

// next leaves to [Reader.Payload] a payload that it cannot read.
func (s *SequentialReader) next(number uint64) (payload []byte, ok bool) {
	if s.index == nil || s.segment.Retired.Load() || !s.index.Covers(number) {
		s.payloads, s.stored = format.Payloads{}, s.stored[:0]
		var err error
		if s.segment, s.index, err = s.log.payloadIndexFor(s.log.Current(), number); err != nil {
			return nil, false
		}
	}
	if payload, ok = s.payloads.Find(number); ok {
		return payload, true
	}
	s.payloads = format.Payloads{}
	if i, ok := s.index.Search(number); ok && s.index.ChunkInto(i, &s.chunk) {
		s.readChunk()
	}
	return s.payloads.Find(number)
}

// readChunk sets payloads, unless the chunk is unreadable.
func (s *SequentialReader) readChunk() {
	if cap(s.stored)+cap(s.decompressed) > maxKeptBuffers {
		s.stored, s.decompressed = nil, nil
	}
	k := &s.chunk
	size := int64(k.StoredSize)
	if end := s.storedAt + int64(len(s.stored)); k.Offset < s.storedAt || k.Offset+size > end {
		n := size
		if k.Offset <= end {
			n = max(size, min(sequentialReadAhead, s.index.ChunksEnd()-k.Offset))
		}
		s.stored, s.storedAt = slices.Grow(s.stored[:0], int(n))[:n], k.Offset
		if s.log.ReadAt(s.segment, s.stored, k.Offset) != nil {
			s.stored = s.stored[:0]
			return
		}
	}
	payloads, err := k.Payloads(&s.log.Decompressor, s.stored[k.Offset-s.storedAt:][:size], s.decompressed)
	if err != nil {
		return
	}
	if s.payloads = payloads; k.Compressed() {
		s.decompressed = payloads.Bytes()
	}
}
