package format

import (
	"encoding/binary"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// A merged block is closed once it has this many bytes of records or of payloads. Reading one record means decompressing all
// records of its block.
const (
	mergedRecords  = 128 << 10
	mergedPayloads = 4 << 20
)

// EachPart visits the written blocks that a block contains, each with the offset and size of its records in the decompressed
// section. Their headers have no sizes. A written block contains only itself.
func (b *Header) EachPart(section []byte, visit func(h *Header, at, size int) error) error {
	if b.Kind == KindWritten {
		return visit(b, 0, len(section))
	}
	h := Header{Kind: KindWritten, Span: 1, LogID: b.LogID, Timeline: b.Timeline, Index: b.Index - 1, First: b.First, Time: b.Time, chain: b.PreviousChain}
	d := RecordDecoder{rest: section}
	left := uint64(b.Count)
	for range b.Span {
		skipped, count, elapsed := d.uvarint(), d.uvarint(), d.uvarint()
		h.Term, h.Commit = d.uvarint(), d.uvarint()
		size := d.uvarint()
		if d.Err != nil || size > uint64(len(d.rest)) || count > left || elapsed > uint64(math.MaxInt64-h.Time) ||
			skipped > 1<<62-h.First || skipped > 0 && b.Kind != KindRelics {
			return ErrMalformedRecord
		}
		h.Index, h.First, h.Count, h.Time, h.PreviousChain = h.Index+1, h.First+uint64(h.Count)+skipped, uint32(count), h.Time+int64(elapsed), h.chain
		if b.Kind == KindMerged {
			h.chain = h.chainAfter(d.rest[:size])
		}
		if err := visit(&h, len(section)-len(d.rest), int(size)); err != nil {
			return err
		}
		left, d.rest = left-count, d.rest[size:]
	}
	switch {
	case left > 0 || len(d.rest) > 0:
		return ErrMalformedRecord
	case h.chain != b.chain:
		return ErrChainMismatch
	}
	return nil
}

// Merger writes merged blocks, or blocks of relics. For each written block, call BeginPart, Add for each record, and EndPart. Call
// Flush at the end.
type Merger struct {
	kind    byte
	out     io.Writer
	encoder *zstd.Encoder
	// pause is called after each block is written. Its error aborts the work.
	pause func() error

	// Queued reports whether a record's payload has yet to be delivered. By default none has.
	Queued func(record uint64) bool

	// End is the end of the last part. In a relic file, its Block counts the file's parts.
	End Position

	// The merged block so far.
	head          Header
	partTime      int64
	section       []byte
	table, chunks []byte
	payloadBytes  int

	// The part so far.
	records  []byte
	count    uint32
	lastTime int64

	// The chunk so far.
	gathered  []byte
	payloads  int
	anyQueued bool
	gone      byte
	damage    *DamagedChunk

	// DamagedPayloads counts the damaged payloads that it has copied.
	DamagedPayloads int

	packed, sealed []byte
}

// NewMerger returns a Merger that writes blocks of KindMerged or KindRelics to out.
func NewMerger(kind byte, out io.Writer, pause func() error) *Merger {
	// NewWriter fails only for a bad option.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	return &Merger{kind: kind, out: out, encoder: encoder, pause: pause, Queued: func(uint64) bool { return false }}
}

// BeginPart starts a part. It starts a new merged block if the timeline changes.
func (m *Merger) BeginPart(timeline uint32) error {
	if timeline == m.head.Timeline {
		return nil
	}
	return m.Flush()
}

// AppendMerged copies the output of another merger, which has been flushed, to this empty one.
func (m *Merger) AppendMerged(other *Merger, output io.Reader) error {
	m.End, m.DamagedPayloads = other.End, other.DamagedPayloads
	_, err := io.Copy(m.out, output)
	return err
}

// Add adds a record to the current part.
func (m *Merger) Add(it *Item) {
	if m.count == 0 {
		m.lastTime = it.Time
	}
	m.records = AppendRecord(m.records, &it.Record, it.Time-m.lastTime, it.PayloadSize)
	m.count, m.lastTime = m.count+1, it.Time
	if !it.HasPayload {
		return
	}
	damage := it.Damage
	if it.Gone != 0 {
		damage = nil
	}
	limit, queued := ChunkSize, it.Gone == 0 && m.Queued(it.Number)
	if queued || m.anyQueued {
		limit = queuedChunkSize
	}
	if it.Gone != m.gone || damage != m.damage || it.Gone == 0 && len(m.gathered)+len(it.Payload) > limit {
		m.endChunk()
	}
	m.anyQueued = m.anyQueued || queued
	if m.gone, m.damage = it.Gone, damage; it.Gone == 0 {
		m.gathered = append(m.gathered, it.Payload...)
	}
	m.payloads++
	m.payloadBytes += it.PayloadSize
}

func (m *Merger) endChunk() {
	if m.anyQueued = false; m.payloads == 0 {
		return
	}
	if m.damage != nil {
		m.appendDamaged()
		m.payloads = 0
		return
	}
	codec, stored := m.gone, m.gathered
	if codec == 0 && len(stored) > 0 {
		if m.packed = m.encoder.EncodeAll(stored, m.packed[:0]); len(m.packed) < len(stored) {
			codec, stored = CodecZstd, m.packed
		}
	}
	m.table, m.chunks = appendChunkEntry(m.table, codec, m.payloads, stored), append(m.chunks, stored...)
	m.gathered, m.payloads = m.gathered[:0], 0
}

// EndPart completes a part from the header of its written block and the records added since the last part. These may be fewer than
// the block had.
func (m *Merger) EndPart(h Header) error {
	if h.Count, h.Span = m.count, 1; m.kind == KindMerged {
		h.chain = h.chainAfter(m.records)
	}
	if m.head.Span == 0 {
		m.head = Header{Kind: m.kind, LogID: h.LogID, Timeline: h.Timeline, Index: h.Index, First: h.First, Time: h.Time, PreviousChain: h.PreviousChain}
		m.partTime, m.End = h.Time, h.Start()
	}
	for _, v := range [...]uint64{h.First - 1 - m.End.Record, uint64(h.Count), uint64(h.Time - m.partTime), h.Term, h.Commit, uint64(len(m.records))} {
		m.section = binary.AppendUvarint(m.section, v)
	}
	m.section = append(m.section, m.records...)
	m.head.Span, m.head.Count, m.head.chain = m.head.Span+1, m.head.Count+h.Count, h.chain
	m.End, m.partTime, m.records, m.count = h.End(), h.Time, m.records[:0], 0
	// A damaged chunk keeps its bytes only if it stays in one block.
	inDamage := m.kind == KindMerged && m.damage != nil && 0 < m.payloads && h.End().Record < slices.Max(m.damage.Records)
	if !inDamage && (len(m.section) >= mergedRecords || m.payloadBytes >= mergedPayloads) {
		return m.Flush()
	}
	return nil
}

// AddRelic adds a record as a part of its own.
func (m *Merger) AddRelic(logID [16]byte, timeline uint32, it *Item) error {
	m.Add(it)
	return m.EndPart(Header{LogID: logID, Timeline: timeline, Index: m.End.Block + 1, First: it.Number, Time: it.Time})
}

// Flush writes the parts so far as one block.
func (m *Merger) Flush() error {
	if m.head.Span == 0 {
		return nil
	}
	m.endChunk()
	h, records := m.head, m.packed[:0]
	if len(m.chunks) > 0 {
		var err error
		if records, err = h.appendStoredIndex(records, m.section, m.table); err != nil {
			return err
		}
	}
	records = m.encoder.EncodeAll(m.section, records)
	h.plainSize = uint64(len(m.section))
	length := binary.AppendUvarint(m.sealed[:0], uint64(HeaderSize+len(records)+len(m.table)+len(m.chunks)))
	m.packed, m.sealed = records, h.appendBlock(length, records, m.table, m.chunks)
	m.head, m.section, m.table, m.chunks, m.payloadBytes = Header{}, m.section[:0], m.table[:0], m.chunks[:0], 0
	if _, err := m.out.Write(m.sealed); err != nil {
		return err
	}
	return m.pause()
}

// appendDamaged adds a chunk that stands in for some payloads of a damaged chunk, and also fails its checksum. The original bytes
// are kept only if all their payloads stay, since they may contain one that has been erased.
func (m *Merger) appendDamaged() {
	entry, stored := m.damage.Entry, m.damage.Stored
	if m.payloads != len(m.damage.Records) {
		entry, stored = placeholderChunk(m.payloads)
	}
	m.table, m.chunks = entry.appendTo(m.table), append(m.chunks, stored...)
	m.DamagedPayloads += m.payloads
}
