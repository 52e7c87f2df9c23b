package format

import (
	"errors"
	"slices"
)

// A BlockBuilder turns the items of one part back into a written block.
type BlockBuilder struct {
	packer  Packer
	records []byte
	// payloads are those since the last erased or damaged payload, and are not packed yet.
	payloads [][]byte
	lastTime int64
}

// NewBlockBuilder returns an empty builder.
func NewBlockBuilder(compress bool) BlockBuilder {
	return BlockBuilder{packer: Packer{Compress: compress}}
}

// Add adds a record. A block with a dropped payload cannot be sealed.
func (b *BlockBuilder) Add(it *Item) {
	if len(b.records) == 0 {
		b.lastTime = it.Time
	}
	b.records, b.lastTime = AppendRecord(b.records, &it.Record, it.Time-b.lastTime, it.PayloadSize), it.Time
	switch {
	case it.Gone == CodecErased:
		b.packPayloads()
		b.packer.table = appendChunkEntry(b.packer.table, CodecErased, 1, nil)
	case it.Damage != nil:
		b.packPayloads()
		entry, stored := placeholderChunk(1)
		b.packer.table, b.packer.chunks = entry.appendTo(b.packer.table), append(b.packer.chunks, stored...)
	case it.HasStoredPayload():
		b.payloads = append(b.payloads, slices.Clone(it.Payload))
	}
}

func (b *BlockBuilder) packPayloads() {
	b.packer.Pack(b.payloads, true)
	b.payloads, b.packer.packed = b.payloads[:0], 0
}

// Seal completes h and returns its block in a new buffer.
func (b *BlockBuilder) Seal(h *Header) []byte {
	b.packPayloads()
	return b.packer.Seal(nil, h, b.records)
}

// Reset starts the next block.
func (b *BlockBuilder) Reset() {
	b.records, b.payloads, b.packer.table, b.packer.chunks = b.records[:0], b.payloads[:0], b.packer.table[:0], b.packer.chunks[:0]
}

var ErrFileChanged = errors.New("the file has changed since it was checked")

func PatchBlock(z *Decompressor, data []byte, sound map[uint64][]byte) (healed []byte, left []uint64, _ error) {
	h, err := DecodeHeader(data)
	if err != nil || h.Size() != int64(len(data)) {
		return nil, nil, ErrFileChanged
	}
	var c Contents
	if c.Decode(z, &h, 0, data[HeaderSize:][:h.ContentsSize()]) != nil {
		return nil, nil, ErrFileChanged
	}
	var table, chunks []byte
	for i, k := range c.Chunks {
		stored := data[k.Offset:][:k.StoredSize]
		var records []uint64
		if _, err := k.Decompress(z, stored, nil); err != nil {
			records = c.RecordsIn(uint32(i))
		}
		if !slices.ContainsFunc(records, func(n uint64) bool { return sound[n] != nil }) {
			table, chunks, left = k.appendTo(table), append(chunks, stored...), append(left, records...)
			continue
		}
		// The sound copy may end inside the chunk, so each payload gets one of its own.
		for _, n := range records {
			payload := sound[n]
			entry := chunk{payloads: 1, StoredSize: uint32(len(payload)), Checksum: checksum(payload)}
			if payload == nil {
				entry, payload = placeholderChunk(1)
				left = append(left, n)
			}
			table, chunks = entry.appendTo(table), append(chunks, payload...)
		}
	}
	return h.appendBlock(nil, data[HeaderSize:][:h.RecordsSize], table, chunks), left, nil
}
