package format

import (
	"errors"
	"slices"
	"unsafe"
)

// Contents is a block's records, decoded for random access, and the location of each payload. It is immutable once decoded.
type Contents struct {
	Header
	Records []byte
	Slots   []slot
	Chunks  []chunk
	// numbers has each slot's record, in a block of relics.
	numbers []uint64
}

// slot is one record of a block.
type slot struct {
	Time                  int64
	bodyStart, bodyEnd    uint32
	Chunk                 uint32
	payloadAt, payloadEnd uint32 // in the decompressed chunk
	endsCommand           bool
	HasPayload            bool
}

var errChunkTable = errors.New("a block's chunk table does not match its records")

// Decode fills c from the records and the chunk table that follow a header. c refers to data
// afterwards. headerAt is the header's offset in its file, from which the chunks' offsets follow.
func (c *Contents) Decode(z *Decompressor, h *Header, headerAt int64, data []byte) error {
	records, table, err := h.decodeSections(z, data)
	if err != nil {
		return err
	}
	*c = Contents{Header: *h, Records: records, Slots: make([]slot, 0, h.Count), Chunks: make([]chunk, h.chunks)}
	offset := headerAt + HeaderSize + int64(len(data))
	for i := range c.Chunks {
		c.Chunks[i] = decodeChunkEntry(table[i*ChunkEntrySize:])
		c.Chunks[i].Offset = offset
		offset += int64(c.Chunks[i].StoredSize)
	}
	if offset != headerAt+h.Size() {
		return errChunkTable
	}
	return c.fillSlots()
}

// decodeSections checks what follows a header, and returns the decompressed records and the chunk table.
func (h *Header) decodeSections(z *Decompressor, data []byte) (records, table []byte, err error) {
	table = data[h.RecordsSize:]
	if records, err = h.DecodeRecords(z, data[:h.RecordsSize], nil); err == nil && checksum(table) != h.tableSum {
		err = errors.New("a block's chunk table fails its checksum")
	}
	return records, table, err
}

// MatchesChain reports whether the records give the header's chain hash. For a merged block, Decode has checked that.
func (c *Contents) MatchesChain() bool {
	return c.Kind != KindWritten || c.chainAfter(c.Records) == c.chain
}

// Item returns the record in a slot, without its payload.
func (c *Contents) Item(i int) Item {
	s := &c.Slots[i]
	it := Item{Record: c.Record(i), PayloadSize: int(s.payloadEnd - s.payloadAt)}
	if s.HasPayload && isGone(c.Chunks[s.Chunk].Codec) {
		it.Gone = c.Chunks[s.Chunk].Codec
	}
	return it
}

// PartHeader returns the header of one of the written blocks that c contains.
func (c *Contents) PartHeader(index uint64) (part Header, _ error) {
	err := c.EachPart(c.Records, func(h *Header, _, _ int) error {
		if h.Index == index {
			part = *h
		}
		return nil
	})
	return part, err
}

// fillSlots decodes the records, and assigns their payloads to the chunks in order.
func (c *Contents) fillSlots() error {
	var current, taken uint32
	total := 0
	err := c.EachPart(c.Records, func(h *Header, at, size int) error {
		d := NewRecordDecoder(h, c.Records[at:at+size])
		for d.Next() {
			r := &d.Record
			end := at + size - len(d.rest)
			s := slot{Time: r.Time, bodyStart: uint32(end - len(r.Body)), bodyEnd: uint32(end), endsCommand: r.EndsCommand, HasPayload: r.HasPayload}
			if r.HasPayload {
				if int(current) == len(c.Chunks) || d.payloadSize > MaxMergedSize-total {
					return errChunkTable
				}
				total += d.payloadSize
				k := &c.Chunks[current]
				s.Chunk, s.payloadAt, s.payloadEnd = current, uint32(k.size), uint32(k.size+d.payloadSize)
				k.size += d.payloadSize
				if taken++; taken == k.payloads {
					current, taken = current+1, 0
				}
			}
			c.Slots = append(c.Slots, s)
			if c.Kind == KindRelics {
				c.numbers = append(c.numbers, r.Number)
			}
		}
		return d.Err
	})
	if err == nil && int(current) != len(c.Chunks) {
		return errChunkTable
	}
	return err
}

// Find returns the index of a record's slot, if the block contains that record.
func (c *Contents) Find(number uint64) (int, bool) {
	if c.Kind == KindRelics {
		return slices.BinarySearch(c.numbers, number)
	}
	return int(number - c.First), number-c.First < uint64(len(c.Slots))
}

// Record returns the record in a slot.
func (c *Contents) Record(i int) Record {
	s, number := &c.Slots[i], c.First+uint64(i)
	if c.Kind == KindRelics {
		number = c.numbers[i]
	}
	return Record{Number: number, Time: s.Time, EndsCommand: s.endsCommand, Body: c.Records[s.bodyStart:s.bodyEnd:s.bodyEnd], HasPayload: s.HasPayload}
}

// LastTime is the time of the last record in or before the block.
func (c *Contents) LastTime() int64 {
	if len(c.Slots) == 0 {
		return c.Time
	}
	return c.Slots[len(c.Slots)-1].Time
}

// Weight estimates the memory that c uses.
func (c *Contents) Weight() int {
	return len(c.Records) + 8*len(c.numbers) + len(c.Slots)*int(unsafe.Sizeof(slot{})) + len(c.Chunks)*int(unsafe.Sizeof(chunk{}))
}

// Payload cuts the record's payload out of its decompressed chunk.
func (s *slot) Payload(plain []byte) []byte {
	if s.payloadAt == s.payloadEnd {
		return []byte{}
	}
	return plain[s.payloadAt:s.payloadEnd:s.payloadEnd]
}

// RecordsIn returns the records whose payloads a chunk contains.
func (c *Contents) RecordsIn(chunk uint32) (records []uint64) {
	for i := range c.Slots {
		if c.Slots[i].HasPayload && c.Slots[i].Chunk == chunk {
			records = append(records, c.Record(i).Number)
		}
	}
	return records
}

// DecodeRecords checks the records section and returns it. A compressed one is decompressed, into buffer if that is large enough.
func (h *Header) DecodeRecords(z *Decompressor, stored, buffer []byte) ([]byte, error) {
	if checksum(stored) != h.recordsSum {
		return nil, errors.New("a block's records fail their checksum")
	}
	if h.Kind == KindWritten {
		return stored, nil
	}
	if plain, ok := z.decompress(stored, buffer, int(h.plainSize)); ok {
		return plain, nil
	}
	return nil, ErrMalformedRecord
}

// EachBody checks the header and records of a written block, and visits each record's body. lastTime is as in [Contents.LastTime].
func EachBody(data []byte, visit func([]byte)) (h Header, lastTime int64, err error) {
	if h, err = DecodeHeader(data); err != nil {
		return h, 0, err
	}
	if h.Kind != KindWritten || h.Size() != int64(len(data)) {
		return h, 0, errors.New("a block's length does not match its header")
	}
	records, err := h.DecodeRecords(nil, data[HeaderSize:][:h.RecordsSize], nil)
	if err != nil {
		return h, 0, err
	}
	d := NewRecordDecoder(&h, records)
	for d.Next() {
		visit(d.Record.Body)
	}
	return h, d.Record.Time, d.Err
}

// ErasedRecords returns the records whose payloads are erased, in a written block that [EachBody] has accepted.
func ErasedRecords(b *Header, data []byte) (numbers []uint64, _ error) {
	described, some := data[HeaderSize:][:b.ContentsSize()], false
	for entry := range slices.Chunk(described[b.RecordsSize:], ChunkEntrySize) {
		some = some || decodeChunkEntry(entry).Codec == CodecErased
	}
	if !some {
		return nil, nil
	}
	var c Contents
	if err := c.Decode(nil, b, 0, described); err != nil {
		return nil, err
	}
	for i, s := range c.Slots {
		if s.HasPayload && c.Chunks[s.Chunk].Codec == CodecErased {
			numbers = append(numbers, b.First+uint64(i))
		}
	}
	return numbers, nil
}
