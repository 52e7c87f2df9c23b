package wal

import (
	"encoding/binary"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// A merged block is closed once it has this much of records or of payloads. To
// read one record, all of its block's must be inflated.
const (
	mergedRecords  = 128 << 10
	mergedPayloads = 4 << 20
)

// eachPart visits the written blocks that a block stands for, each with the
// place of its records in the inflated section. Their headers have no sizes.
func (b *header) eachPart(section []byte, visit func(h *header, at, size int) error) error {
	if b.kind == kindWritten {
		return visit(b, 0, len(section))
	}
	h := header{kind: kindWritten, span: 1, logID: b.logID, timeline: b.timeline, index: b.index - 1, first: b.first, time: b.time, chain: b.previous}
	d := recordDecoder{rest: section}
	left := uint64(b.count)
	for range b.span {
		skipped, count, elapsed := d.uvarint(), d.uvarint(), d.uvarint()
		h.term, h.commit = d.uvarint(), d.uvarint()
		size := d.uvarint()
		if d.err != nil || size > uint64(len(d.rest)) || count > left || elapsed > uint64(math.MaxInt64-h.time) ||
			skipped > 1<<62-h.first || skipped > 0 && b.kind != kindRelics {
			return errMalformedRecord
		}
		h.index, h.first, h.count, h.time, h.previous = h.index+1, h.first+uint64(h.count)+skipped, uint32(count), h.time+int64(elapsed), h.chain
		if b.kind == kindMerged {
			h.chain = h.chainOver(d.rest[:size])
		}
		if err := visit(&h, len(section)-len(d.rest), int(size)); err != nil {
			return err
		}
		left, d.rest = left-count, d.rest[size:]
	}
	switch {
	case left > 0 || len(d.rest) > 0:
		return errMalformedRecord
	case h.chain != b.chain:
		return errOffChain
	}
	return nil
}

// merger writes merged blocks, or blocks of relics. Add the records of a
// written block, then end it as a part.
type merger struct {
	kind    byte
	out     io.Writer
	encoder *zstd.Encoder
	// pause is called after each block is written, and may end the work.
	pause func() error

	// end is that of the last part. Among relics, Block counts the parts of the file.
	end Position

	// The merged block so far.
	head          header
	partTime      int64
	section       []byte
	table, chunks []byte
	payloadBytes  int

	// The part so far.
	records  []byte
	count    uint32
	lastTime int64

	// The chunk so far.
	gathered []byte
	payloads int
	gone     byte
	damage   *damagedChunk

	// damagedPayloads counts those that it has carried over.
	damagedPayloads int

	packed, sealed []byte
}

func newMerger(kind byte, out io.Writer, pause func() error) *merger {
	// NewWriter fails only for a bad option.
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	return &merger{kind: kind, out: out, encoder: encoder, pause: pause}
}

func (m *merger) add(it *item) {
	if m.count == 0 {
		m.lastTime = it.Time
	}
	m.records = appendRecord(m.records, &it.Record, it.Time-m.lastTime, it.payloadSize)
	m.count, m.lastTime = m.count+1, it.Time
	if !it.HasPayload {
		return
	}
	damage := it.damage
	if it.gone != 0 {
		damage = nil
	}
	if it.gone != m.gone || damage != m.damage || it.gone == 0 && len(m.gathered)+len(it.payload) > chunkSize {
		m.endChunk()
	}
	if m.gone, m.damage = it.gone, damage; it.gone == 0 {
		m.gathered = append(m.gathered, it.payload...)
	}
	m.payloads++
	m.payloadBytes += it.payloadSize
}

func (m *merger) endChunk() {
	if m.payloads == 0 {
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
			codec, stored = codecZstd, m.packed
		}
	}
	m.table, m.chunks = appendChunkEntry(m.table, codec, m.payloads, stored), append(m.chunks, stored...)
	m.gathered, m.payloads = m.gathered[:0], 0
}

// endPart makes the records added since the last part into the written block
// that h begins. They may be fewer than it had.
func (m *merger) endPart(h header) error {
	if h.count, h.span = m.count, 1; m.kind == kindMerged {
		h.chain = h.chainOver(m.records)
	}
	if m.head.span == 0 {
		m.head = header{kind: m.kind, logID: h.logID, timeline: h.timeline, index: h.index, first: h.first, time: h.time, previous: h.previous}
		m.partTime, m.end = h.time, h.before()
	}
	for _, v := range [...]uint64{h.first - 1 - m.end.Record, uint64(h.count), uint64(h.time - m.partTime), h.term, h.commit, uint64(len(m.records))} {
		m.section = binary.AppendUvarint(m.section, v)
	}
	m.section = append(m.section, m.records...)
	m.head.span, m.head.count, m.head.chain = m.head.span+1, m.head.count+h.count, h.chain
	m.end, m.partTime, m.records, m.count = h.position(), h.time, m.records[:0], 0
	// A damaged chunk keeps its bytes only if it stays in one block.
	inDamage := m.kind == kindMerged && m.damage != nil && 0 < m.payloads && h.position().Record < slices.Max(m.damage.Records)
	if !inDamage && (len(m.section) >= mergedRecords || m.payloadBytes >= mergedPayloads) {
		return m.flush()
	}
	return nil
}

// addRelic adds a record as a part of its own.
func (m *merger) addRelic(b *block, it *item) error {
	m.add(it)
	return m.endPart(header{logID: b.logID, timeline: b.timeline, index: m.end.Block + 1, first: it.Number, time: it.Time})
}

// flush writes the parts so far as one block.
func (m *merger) flush() error {
	if m.head.span == 0 {
		return nil
	}
	m.endChunk()
	h, records := m.head, m.encoder.EncodeAll(m.section, m.packed[:0])
	h.plainSize, h.recordsSize, h.recordsSum = uint64(len(m.section)), uint32(len(records)), checksum(records)
	h.chunks, h.tableSum, h.chunksSize = uint32(len(m.table)/chunkEntrySize), checksum(m.table), uint32(len(m.chunks))
	m.sealed = appendAll(h.appendTo(binary.AppendUvarint(m.sealed[:0], uint64(h.size()))), [][]byte{records, m.table, m.chunks})
	m.head, m.section, m.table, m.chunks, m.payloadBytes = header{}, m.section[:0], m.table[:0], m.chunks[:0], 0
	if _, err := m.out.Write(m.sealed); err != nil {
		return err
	}
	return m.pause()
}

// copyBlocks adds the written blocks that b stands for, up to a record. edit sees each record first.
func (m *merger) copyBlocks(check *blockCheck, c *cursor, b *block, until uint64, edit func(*item)) error {
	if b.timeline != m.head.timeline {
		if err := m.flush(); err != nil {
			return err
		}
	}
	return check.whole(c, b, func(it *item) error {
		if it.Number <= until {
			edit(it)
			m.add(it)
		}
		return nil
	}, func(h *header) error {
		if h.first > until {
			return nil
		}
		if err := m.endPart(*h); err != nil || h.position().Record > until || m.end == h.position() {
			return err
		}
		return b.fault(errOffChain)
	})
}
