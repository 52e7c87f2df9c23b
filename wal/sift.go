package wal

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"path"
	"slices"
)

// codecLost marks, in memory only, a payload whose chunk cannot be read.
const codecLost = 0xff

// A remnant is a file of blocks that may be damaged.
type remnant struct {
	name string
	kind byte
	// A segment as it was written reaches to the next file.
	rangeName

	// What a survey has found. The rest counts only if it is sound.
	sound       bool
	before, end Position
	lastTime    int64
}

// parseRemnant returns nil for a name that is not that of a file of blocks.
func parseRemnant(name string) *remnant {
	if first, ok := parseNumberName(name); ok {
		return &remnant{name: name, kind: kindWritten, rangeName: rangeName{first: first, last: anyBlock}}
	}
	kind := map[string]byte{archiveName: kindMerged, relicsName: kindRelics}[path.Dir(name)]
	if n, ok := parseRangeName(path.Base(name)); ok && kind != 0 {
		return &remnant{name: name, kind: kind, rangeName: n}
	}
	return nil
}

// remnants returns the wanted files in order, and of those that overlap the latest.
func remnants(names []string, wanted func(*remnant) bool) (files []*remnant) {
	var all []*remnant
	for _, name := range names {
		if f := parseRemnant(name); f != nil && wanted(f) {
			all = append(all, f)
		}
	}
	slices.SortFunc(all, func(a, b *remnant) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.generation, a.generation))
	})
	for _, f := range all {
		if n := len(files); n > 0 && files[n-1].kind == kindWritten {
			files[n-1].last = f.first - 1
		}
		if n := len(files); n == 0 || f.first > files[n-1].last {
			files = append(files, f)
		}
	}
	return files
}

// A part is a written block whose records can be read, or one relic.
type part struct {
	header
	items []item
}

// A sifter finds the blocks in a file, whatever lies between them. A payload
// cannot pass for one: it can quote only blocks that came before its own.
type sifter struct {
	file *remnant
	from Copy
	id   [16]byte
	z    *unzipper
	// unwanted, if set, picks the blocks that need not be decoded. They are found without parts.
	unwanted func(*header) bool

	// data is what has been read from offset on. Parts refer to it, so it is never overwritten.
	data   []byte
	offset int64
	ended  bool
	// passed is the last block found. flawed says that not all before offset was whole blocks.
	passed uint64
	flawed bool
}

// A find is an intact header, with the parts if its records are intact too.
type find struct {
	header
	parts []part
	whole bool
}

// fill reads until data has so many bytes, or the file ends.
func (s *sifter) fill(size int) error {
	for len(s.data) < size && !s.ended {
		more, err := s.from.ReadAt(s.file.name, s.offset+int64(len(s.data)))
		if err != nil {
			return err
		}
		s.data, s.ended = append(slices.Grow(s.data, max(size-len(s.data), len(more))), more...), len(more) == 0
	}
	return nil
}

func (s *sifter) discard(size int) { s.data, s.offset = s.data[size:], s.offset+int64(size) }

// nextMagic returns where in data a header may begin, at from or later, or -1 at the end of the file.
func (s *sifter) nextMagic(from int) (int, error) {
	// So much stays of what is passed over: more than a block's length and a magic that is cut in two.
	const kept = 2 * binary.MaxVarintLen64
	for {
		if i := bytes.Index(s.data[from:], []byte(blockMagic)); i >= 0 {
			return from + i, s.fill(from + i + headerSize)
		}
		if s.ended {
			return -1, nil
		}
		from = max(from, len(s.data)-len(blockMagic)+1)
		if extra := len(s.data) - kept; extra > 0 {
			s.discard(extra)
			from -= extra
		}
		if err := s.fill(len(s.data) + 1); err != nil {
			return 0, err
		}
	}
}

// next returns nil at the end of the file.
func (s *sifter) next() (*find, error) {
	for from := 0; ; {
		headerAt, err := s.nextMagic(from)
		if err != nil {
			return nil, err
		}
		if headerAt < 0 {
			s.flawed = s.flawed || len(s.data) > 0
			s.discard(len(s.data))
			return nil, nil
		}
		h, err := decodeHeader(s.data[headerAt:])
		if errors.Is(err, ErrNewerFormat) {
			return nil, placed(s.file.name, s.offset+int64(headerAt), err)
		}
		if from = headerAt + 1; err != nil || !s.admits(&h) {
			continue
		}
		f := &find{header: h}
		if s.unwanted == nil || !s.unwanted(&h) {
			if err := s.fill(headerAt + int(h.size())); err != nil {
				return nil, err
			}
			if err := s.open(f, s.data[headerAt:]); err != nil {
				return nil, placed(s.file.name, s.offset+int64(headerAt), err)
			}
		}
		// What is left of the block before is no flaw of this one, which would then pass for torn.
		remains, framed := bytes.CutSuffix(s.data[:headerAt], binary.AppendUvarint(nil, uint64(h.size())))
		f.whole = f.whole && framed
		if s.passed, s.flawed = h.position().Block, s.flawed || !f.whole || len(remains) > 0; f.whole {
			s.discard(headerAt + int(h.size()))
		} else {
			s.discard(headerAt + headerSize)
		}
		return f, nil
	}
}

func (s *sifter) admits(h *header) bool {
	inRange := s.file.kind == kindRelics || h.index >= s.file.first && h.position().Block <= s.file.last
	return h.logID == s.id && h.kind == s.file.blocks(s.file.kind).kind && h.index > s.passed && inRange
}

// open reads what it can of the block that data begins with. It fails only for a newer format.
func (s *sifter) open(f *find, data []byte) error {
	b := &block{header: f.header}
	chunksAt := headerSize + int64(b.recordsSize) + b.tableSize()
	if chunksAt > int64(len(data)) {
		return nil
	}
	held, err := decodeContents(s.z, b, data[headerSize:chunksAt])
	if err != nil || b.kind == kindWritten && b.chainOver(held.records) != b.chain {
		return nil
	}
	f.whole = true
	plain, damage := make([][]byte, len(held.chunks)), make([]*damagedChunk, len(held.chunks))
	for i := range held.chunks {
		c, size := &held.chunks[i], int64(len(data))
		stored := data[min(c.offset, size):min(c.offset+int64(c.stored), size)]
		plain[i], err = c.inflate(s.z, stored, nil)
		if errors.Is(err, ErrNewerFormat) {
			return err
		}
		if err != nil {
			damage[i] = &damagedChunk{&ChunkError{Records: held.recordsIn(uint32(i))}, *c, stored}
			c.codec, f.whole = codecLost, false
		}
	}
	next := 0
	return held.eachPart(held.records, func(h *header, _, _ int) error {
		p := part{header: *h, items: make([]item, h.count)}
		for i := range p.items {
			slot, it := &held.slots[next], &p.items[i]
			*it = item{Record: held.record(next), payloadSize: int(slot.payloadEnd - slot.payloadAt)}
			if next++; !slot.hasPayload {
				continue
			}
			if codec := held.chunks[slot.chunk].codec; isGone(codec) || codec == codecLost {
				it.gone, it.damage = codec, damage[slot.chunk]
			} else {
				it.payload = slot.payload(plain[slot.chunk])
			}
		}
		f.parts = append(f.parts, p)
		return nil
	})
}
