package format

import (
	"errors"
	"slices"
)

// Item is a record together with its payload, or with the reason why the payload is missing.
type Item struct {
	Record
	Payload     []byte
	PayloadSize int
	Gone        byte // CodecDropped, CodecErased, CodecLost or 0
	// Damage is set instead of Payload if the payload's chunk is damaged.
	Damage *DamagedChunk
}

// HasStoredPayload reports whether the record has a payload that has been neither dropped nor erased.
func (it *Item) HasStoredPayload() bool { return it.HasPayload && it.Gone == 0 }

// CodecLost marks, in memory only, a payload whose chunk cannot be read.
const CodecLost = 0xff

// A DamagedChunk keeps a damaged chunk's bytes as they were found, so that a rewrite can preserve them.
type DamagedChunk struct {
	*ChunkError
	Entry  chunk
	Stored []byte
}

// PlaceholderDamage returns a chunk that fails its checksum, to stand in for a payload of which no intact copy is available.
func PlaceholderDamage(number uint64) *DamagedChunk {
	entry, stored := placeholderChunk(1)
	return &DamagedChunk{&ChunkError{Records: []uint64{number}}, entry, stored}
}

// A Part is one decoded written block, or one relic.
type Part struct {
	Header
	Items []Item
}

// DecodeDamaged decodes what it can of the block that data begins with, which may be cut short. It returns no parts
// if the records are damaged, and reports whether the payloads are intact too. It fails only for a newer format.
func DecodeDamaged(z *Decompressor, h *Header, data []byte) (parts []Part, whole bool, _ error) {
	var contents Contents
	size := int64(len(data))
	if HeaderSize+h.ContentsSize() > size || contents.Decode(z, h, 0, data[HeaderSize:][:h.ContentsSize()]) != nil || !contents.MatchesChain() {
		return nil, false, nil
	}
	whole = true
	plain, damage := make([][]byte, len(contents.Chunks)), make([]*DamagedChunk, len(contents.Chunks))
	for i, c := range contents.Chunks {
		stored := data[min(c.Offset, size):min(c.Offset+int64(c.StoredSize), size)]
		var err error
		if plain[i], err = c.Decompress(z, stored, nil); errors.Is(err, ErrNewerFormat) {
			return nil, false, err
		} else if err != nil {
			damage[i], whole = &DamagedChunk{&ChunkError{Records: contents.RecordsIn(uint32(i))}, c, stored}, false
		}
	}
	next := 0
	err := contents.EachPart(contents.Records, func(h *Header, _, _ int) error {
		p := Part{Header: *h, Items: make([]Item, h.Count)}
		for i := range p.Items {
			slot, it := &contents.Slots[next], &p.Items[i]
			*it = contents.Item(next)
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
	Packer  Packer
	records []byte
	// payloads are those since the last erased or damaged payload, and are not packed yet.
	payloads [][]byte
	lastTime int64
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
		b.Packer.addChunk(CodecErased, 1)
	case it.Damage != nil:
		b.packPayloads()
		entry, stored := placeholderChunk(1)
		b.Packer.table, b.Packer.pieces = entry.appendTo(b.Packer.table), append(b.Packer.pieces, stored)
	case it.HasStoredPayload():
		b.payloads = append(b.payloads, slices.Clone(it.Payload))
	}
}

func (b *BlockBuilder) packPayloads() {
	b.Packer.Pack(b.payloads, true)
	b.payloads, b.Packer.packed = b.payloads[:0], 0
}

// Seal completes h and returns its block in a new buffer.
func (b *BlockBuilder) Seal(h *Header) []byte {
	b.packPayloads()
	return b.Packer.Seal(nil, h, b.records)
}

// Reset starts the next block.
func (b *BlockBuilder) Reset() {
	b.records, b.payloads = b.records[:0], b.payloads[:0]
	b.Packer.reset()
}

// ErrFileChanged reports other damage in a file that was found to have only damaged payloads.
var ErrFileChanged = errors.New("the file has changed since it was checked")

// PatchBlock returns a block with its damaged payloads replaced by those in intact, and the records whose payloads are still
// damaged.
func PatchBlock(z *Decompressor, data []byte, intact map[uint64][]byte) (patched []byte, left []uint64, _ error) {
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
		if !slices.ContainsFunc(records, func(n uint64) bool { return intact[n] != nil }) {
			table, chunks, left = k.appendTo(table), append(chunks, stored...), append(left, records...)
			continue
		}
		// The intact copy may have only some of the chunk's payloads, so each payload gets a chunk of its own.
		for _, n := range records {
			payload := intact[n]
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
