package format

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"unsafe"
)

// A stored payload index is a skippable zstd frame before a merged block's records, which a reader that does not know it passes
// over:
//
//	magic | size of the rest | checksum of the chunk table | rows | entries | checksum
const (
	indexMagic = 0x184D2A50
	// IndexLeadSize is how much of a records section [Header.StoredIndexSize] needs.
	IndexLeadSize = 12
	// indexRowSize is one chunk's row: its last record, the end of its bytes, the end of its entries, its checksum and its codec.
	indexRowSize = 21
)

var errIndexMismatch = errors.New("a block's payload index does not match its records")

// PayloadIndex finds the payloads of one block without its records. It has a row for each chunk, and an entry for each stored
// payload: the distance from the record of the payload before, and the size. It is searched as it is encoded, so that loading it for
// a single payload is cheap. It is immutable.
type PayloadIndex struct {
	rows, entries []byte
	first         uint64 // the block's first record
	chunksAt      int64
	chunksSize    uint32
}

// StoredIndexSize returns the size of the payload index at the start of a records section, of which lead is the beginning. It is 0
// if there is none, or if a repair has since changed the block's chunks.
func (h *Header) StoredIndexSize(lead []byte) int64 {
	if h.Kind == KindWritten || len(lead) < IndexLeadSize || le.Uint32(lead) != indexMagic || le.Uint32(lead[8:]) != h.tableSum {
		return 0
	}
	return min(8+int64(le.Uint32(lead[4:])), int64(h.RecordsSize))
}

// DecodePayloadIndex checks a stored index, and returns a copy of it. headerAt is as in [Contents.Decode].
func DecodePayloadIndex(h *Header, headerAt int64, stored []byte) (*PayloadIndex, error) {
	end := len(stored) - 4
	if end < IndexLeadSize+int(h.chunks)*indexRowSize || checksum(stored[:end]) != le.Uint32(stored[end:]) {
		return nil, errors.New("a block's payload index fails its checksum")
	}
	return newPayloadIndex(h, headerAt, stored[IndexLeadSize:end]), nil
}

// BuildPayloadIndex checks the records and the chunk table that follow a header, and makes their index.
func BuildPayloadIndex(z *Decompressor, h *Header, headerAt int64, data []byte) (*PayloadIndex, error) {
	records, table, err := h.decodeSections(z, data)
	if err != nil {
		return nil, err
	}
	encoded, err := h.appendIndex(make([]byte, 0, int(h.chunks)*indexRowSize+3*int(h.Count)), records, table)
	if err != nil {
		return nil, err
	}
	return newPayloadIndex(h, headerAt, encoded), nil
}

func newPayloadIndex(h *Header, headerAt int64, encoded []byte) *PayloadIndex {
	encoded, rows := bytes.Clone(encoded), int(h.chunks)*indexRowSize
	return &PayloadIndex{
		rows: encoded[:rows], entries: encoded[rows:],
		first: h.First, chunksAt: headerAt + HeaderSize + h.ContentsSize(), chunksSize: h.ChunksSize,
	}
}

// appendIndex appends the rows and the entries for a decompressed records section and its chunk table.
func (h *Header) appendIndex(dst, records, table []byte) ([]byte, error) {
	rowAt, entriesAt := len(dst), len(dst)+len(table)/ChunkEntrySize*indexRowSize
	dst = append(dst, make([]byte, entriesAt-rowAt)...)
	var k chunk // with the payloads that it still lacks
	var end uint32
	previous := h.First - 1
	err := h.EachPart(records, func(part *Header, at, size int) error {
		d := NewRecordDecoder(part, records[at:at+size])
		for d.Next() {
			if !d.Record.HasPayload {
				continue
			}
			if k.payloads == 0 {
				if len(table) == 0 {
					return errChunkTable
				}
				k, table = decodeChunkEntry(table), table[ChunkEntrySize:]
				end += k.StoredSize
			}
			if !isGone(k.Codec) {
				dst = binary.AppendUvarint(binary.AppendUvarint(dst, d.Record.Number-previous), uint64(d.payloadSize))
			}
			previous = d.Record.Number
			if k.payloads--; k.payloads == 0 {
				row := le.AppendUint32(le.AppendUint64(dst[rowAt:rowAt], previous), end)
				le.AppendUint32(le.AppendUint32(row, uint32(len(dst)-entriesAt)), k.Checksum)
				dst[rowAt+indexRowSize-1] = k.Codec
				rowAt += indexRowSize
			}
		}
		return d.Err
	})
	if err == nil && rowAt != entriesAt {
		err = errChunkTable
	}
	return dst, err
}

// appendStoredIndex is appendIndex with the frame around it.
func (h *Header) appendStoredIndex(dst, records, table []byte) ([]byte, error) {
	start := len(dst)
	dst = le.AppendUint32(le.AppendUint32(le.AppendUint32(dst, indexMagic), 0), checksum(table))
	dst, err := h.appendIndex(dst, records, table)
	le.PutUint32(dst[start+4:], uint32(len(dst)-start-4))
	return le.AppendUint32(dst, checksum(dst[start:])), err
}

// CheckStoredIndex checks that the block's stored index, if it has one, is the one that its records give. data is what c was
// decoded from.
func (c *Contents) CheckStoredIndex(data []byte) error {
	size := c.StoredIndexSize(data[:c.RecordsSize])
	if size == 0 {
		return nil
	}
	want, err := c.appendStoredIndex(make([]byte, 0, size), c.Records, data[c.RecordsSize:])
	if err != nil || !bytes.Equal(want, data[:size]) {
		return errIndexMismatch
	}
	return nil
}

// Weight estimates the memory that x uses.
func (x *PayloadIndex) Weight() int { return cap(x.rows) }

// Search returns the only chunk that may have a record's payload.
func (x *PayloadIndex) Search(number uint64) (chunk int, ok bool) {
	chunks := len(x.rows) / indexRowSize
	chunk = sort.Search(chunks, func(i int) bool { return x.LastRecord(i) >= number })
	return chunk, chunk < chunks
}

// Covers reports whether a record lies between the start of the block and its last payload.
func (x *PayloadIndex) Covers(number uint64) bool {
	return number >= x.first && len(x.rows) > 0 && number <= x.LastRecord(len(x.rows)/indexRowSize-1)
}

// ChunksEnd returns the offset after the block's last chunk.
func (x *PayloadIndex) ChunksEnd() int64 { return x.chunksAt + int64(x.chunksSize) }

// LastRecord returns the record of a chunk's last payload.
func (x *PayloadIndex) LastRecord(chunk int) uint64 { return le.Uint64(x.rows[chunk*indexRowSize:]) }

// Chunk returns where a chunk is and what it contains. It reports false if its payloads are gone, or if the index is malformed.
func (x *PayloadIndex) Chunk(i int) (c IndexedChunk, ok bool) {
	ok = x.ChunkInto(i, &c)
	return c, ok
}

// ChunkInto is [PayloadIndex.Chunk], but reuses the memory of c. That invalidates the Payloads that c has returned.
func (x *PayloadIndex) ChunkInto(i int, c *IndexedChunk) bool {
	number, start, from := x.first-1, uint32(0), uint32(0)
	if i > 0 {
		before := x.rows[(i-1)*indexRowSize:]
		number, start, from = le.Uint64(before), le.Uint32(before[8:]), le.Uint32(before[12:])
	}
	row := x.rows[i*indexRowSize:]
	end, to := le.Uint32(row[8:]), le.Uint32(row[12:])
	if start > end || end > x.chunksSize || from >= to || int64(to) > int64(len(x.entries)) || isGone(row[20]) {
		return false
	}
	c.chunk = chunk{Codec: row[20], StoredSize: end - start, Checksum: le.Uint32(row[16:]), Offset: x.chunksAt + int64(start)}
	entries, slots := x.entries[from:to], slices.Grow(c.slots[:0], int(to-from)/2)
	for at := 0; at < len(entries); {
		var distance, size uint64
		distance, at = uvarintAt(entries, at)
		if size, at = uvarintAt(entries, at); at > len(entries) || size > uint64(MaxMergedSize-c.size) {
			return false
		}
		number, c.size = number+distance, c.size+int(size)
		slots = append(slots, payloadSlot{number, c.size})
	}
	c.slots = slots
	return true
}

// IndexedChunk is a chunk that a [PayloadIndex] has found.
type IndexedChunk struct {
	chunk
	slots []payloadSlot
}

// payloadSlot is a record, and where its payload ends in the decompressed chunk.
type payloadSlot struct {
	number uint64
	end    int
}

// Len returns the number of payloads in the chunk.
func (c *IndexedChunk) Len() int { return len(c.slots) }

// Payloads is [chunk.Decompress], with a result that can be searched.
func (c *IndexedChunk) Payloads(z *Decompressor, stored, buffer []byte) (Payloads, error) {
	plain, err := c.Decompress(z, stored, buffer)
	return Payloads{c.slots, plain}, err
}

// Compressed reports whether decompressing the chunk gives other bytes than those stored.
func (c *chunk) Compressed() bool { return c.Codec == CodecS2 || c.Codec == CodecZstd }

// Payloads are the decompressed payloads of a chunk, or some of them.
type Payloads struct {
	slots []payloadSlot
	plain []byte
}

// Find returns a record's payload, if p has it.
func (p *Payloads) Find(number uint64) ([]byte, bool) {
	i := sort.Search(len(p.slots), func(i int) bool { return p.slots[i].number >= number })
	if i == len(p.slots) || p.slots[i].number != number {
		return nil, false
	}
	s := slot{payloadEnd: uint32(p.slots[i].end)}
	if i > 0 {
		s.payloadAt = uint32(p.slots[i-1].end)
	}
	return s.Payload(p.plain), true
}

// Bytes returns all the payloads, end to end.
func (p *Payloads) Bytes() []byte { return p.plain }

// Only returns a copy of p with no payload but the given record's.
func (p *Payloads) Only(number uint64) Payloads {
	payload, ok := p.Find(number)
	if !ok {
		return Payloads{}
	}
	return Payloads{[]payloadSlot{{number, len(payload)}}, bytes.Clone(payload)}
}

// Weight estimates the memory that p uses.
func (p *Payloads) Weight() int { return cap(p.plain) + cap(p.slots)*int(unsafe.Sizeof(payloadSlot{})) }
