package format

import (
	"errors"
	"slices"
)

// Item is a record with what has become of its payload.
type Item struct {
	Record
	Payload     []byte
	PayloadSize int
	Gone        byte // codecDropped, codecErased or 0
	// Damage is set in place of the payload if its chunk is damaged.
	Damage *DamagedChunk
}

// HasStoredPayload reports whether the record has a payload that has been neither dropped nor erased.
func (it *Item) HasStoredPayload() bool { return it.HasPayload && it.Gone == 0 }

// CodecLost marks, in memory only, a payload whose chunk cannot be read.
const CodecLost = 0xff

// A DamagedChunk keeps the bytes as they were found, so that a rewrite can carry them over.
type DamagedChunk struct {
	*ChunkError
	Entry  chunk
	Stored []byte
}

// PlaceholderDamage returns a chunk that fails its checksum, to stand for a payload of which there is no sound copy at hand.
func PlaceholderDamage(number uint64) *DamagedChunk {
	entry, stored := placeholderChunk(1)
	return &DamagedChunk{&ChunkError{Records: []uint64{number}}, entry, stored}
}

// A Part is a written block whose records can be read, or one relic.
type Part struct {
	Header
	Items []Item
}

// DecodeDamaged decodes what it can of the block that data begins with, which may be cut short. It returns no parts
// if the records are damaged, and reports whether the payloads are intact too. It fails only for a newer format.
func DecodeDamaged(z *Decompressor, h *Header, data []byte) (parts []Part, whole bool, _ error) {
	var held Contents
	size := int64(len(data))
	if HeaderSize+h.ContentsSize() > size || held.Decode(z, h, 0, data[HeaderSize:][:h.ContentsSize()]) != nil || !held.MatchesChain() {
		return nil, false, nil
	}
	whole = true
	plain, damage := make([][]byte, len(held.Chunks)), make([]*DamagedChunk, len(held.Chunks))
	for i, c := range held.Chunks {
		stored := data[min(c.Offset, size):min(c.Offset+int64(c.StoredSize), size)]
		var err error
		if plain[i], err = c.Decompress(z, stored, nil); errors.Is(err, ErrNewerFormat) {
			return nil, false, err
		} else if err != nil {
			damage[i], whole = &DamagedChunk{&ChunkError{Records: held.RecordsIn(uint32(i))}, c, stored}, false
		}
	}
	next := 0
	err := held.EachPart(held.Records, func(h *Header, _, _ int) error {
		p := Part{Header: *h, Items: make([]Item, h.Count)}
		for i := range p.Items {
			slot, it := &held.Slots[next], &p.Items[i]
			*it = held.Item(next)
			if next++; slot.HasPayload && damage[slot.Chunk] != nil {
				it.Gone, it.Damage = CodecLost, damage[slot.Chunk]
			} else if it.HasStoredPayload() {
				it.Payload = slot.Payload(plain[slot.Chunk])
			}
		}
		parts = append(parts, p)
		return nil
	})
	return parts, whole, err
}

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
