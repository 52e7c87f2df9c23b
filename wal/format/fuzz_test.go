package format

import (
	"bytes"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// FuzzMaintenanceFiles covers what maintenance writes: the log start, erasure lists and
// merged blocks. It puts correct checksums around its input.
func FuzzMaintenanceFiles(f *testing.F) {
	sampleRecords, sampleChunk := []byte("\x0a\x00\x03ab"+"\x05\x07c"), []byte("xyz")
	part := append([]byte{0, 2, 0, 0, 0, byte(len(sampleRecords))}, sampleRecords...)
	table := appendChunkEntry(nil, codecNone, 1, sampleChunk)
	f.Add(part, table, uint8(2), uint8(1), false)
	f.Add(slices.Concat(part, []byte{7}, part[1:]), appendChunkEntry(nil, codecNone, 2, sampleChunk), uint8(4), uint8(2), true)
	f.Add(make([]byte, logStartSize+rangeSize), []byte{}, uint8(0), uint8(1), false)
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithEncoderLevel(zstd.SpeedFastest))
	var z Decompressor

	f.Fuzz(func(t *testing.T, data, table []byte, count, span uint8, relics bool) {
		var id [16]byte
		file := encodeMetadata(logStartMagic, id, data)
		if h, err := DecodeLogStart(file); err == nil && !bytes.Equal(h.Encode(), file) {
			t.Errorf("%x decodes to %+v", file, h)
		}
		if numbers, err := DecodeErasure(encodeMetadata(erasureMagic, id, data), &id); err == nil && len(numbers) > len(data) {
			t.Errorf("%x decodes to %v", data, numbers)
		}

		table = table[:len(table)/ChunkEntrySize*ChunkEntrySize]
		records := encoder.EncodeAll(data, nil)
		h := Header{
			Kind: KindMerged, Index: 1, First: 1, Count: uint32(count), Span: uint64(span), plainSize: uint64(len(data)),
			RecordsSize: uint32(len(records)), recordsSum: checksum(records),
			chunks: uint32(len(table) / ChunkEntrySize), tableSum: checksum(table), ChunksSize: uint32(len(sampleChunk)),
		}
		if relics {
			h.Kind = KindRelics
		}
		var chain [32]byte
		_ = h.EachPart(data, func(part *Header, _, _ int) error { chain = part.chain; return nil })
		h.chain = chain
		h, err := DecodeHeader(h.AppendTo(nil))
		if err != nil {
			return
		}
		var c Contents
		if c.Decode(&z, &h, 0, slices.Concat(records, table)) != nil {
			return
		}
		if len(c.Slots) != int(count) {
			t.Fatalf("%d records of %d", len(c.Slots), count)
		}
		for _, s := range c.Slots {
			if s.bodyStart > s.bodyEnd || int(s.bodyEnd) > len(c.Records) || s.Time < 0 ||
				s.HasPayload && (s.payloadAt > s.payloadEnd || int(s.payloadEnd) > c.Chunks[s.Chunk].size) {
				t.Fatalf("a record lies outside its block: %+v", s)
			}
		}
	})
}

// FuzzPayloadIndex puts a correct checksum around its input.
func FuzzPayloadIndex(f *testing.F) {
	stored := []byte("xyz")
	h := Header{Kind: KindWritten, First: 1, Count: 2, chunks: 1, ChunksSize: uint32(len(stored))}
	sample, _ := h.appendIndex(nil, []byte("\x0a\x00\x03ab"+"\x05\x07c"), appendChunkEntry(nil, codecNone, 1, stored))
	f.Add(sample, uint8(1), uint64(1))

	f.Fuzz(func(t *testing.T, data []byte, chunks uint8, number uint64) {
		h := h
		h.chunks, data = uint32(chunks), append(make([]byte, IndexLeadSize), data...)
		index, err := DecodePayloadIndex(&h, 0, le.AppendUint32(data, checksum(data)))
		if err != nil {
			return
		}
		i, ok := index.Search(number)
		if !ok {
			return
		}
		k, ok := index.Chunk(i)
		if !ok {
			return
		}
		if payloads, err := k.Payloads(&Decompressor{}, stored[k.Offset-index.chunksAt:][:k.StoredSize], nil); err == nil {
			if payload, _ := payloads.Find(number); !bytes.Contains(stored, payload) {
				t.Errorf("found %q", payload)
			}
		}
	})
}
