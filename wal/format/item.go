package format

import (
	"errors"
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
