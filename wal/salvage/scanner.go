package salvage

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// A blockFile is a file of blocks that may be damaged.
type blockFile struct {
	name string
	kind byte
	// A segment's name has no end, so its range extends to the next file.
	logdir.RangeName

	// Inspect sets these. The others are valid only if intact is set.
	intact      bool
	before, end format.Position
	lastTime    int64
}

// parseBlockFile returns nil unless the name is that of a file of blocks.
func parseBlockFile(name string) *blockFile {
	if kind, n, ok := logdir.ParseFileName(name); ok {
		return &blockFile{name: name, kind: kind, RangeName: n}
	}
	return nil
}

// blockFiles returns the wanted files in order. Of overlapping files, it returns the newest.
func blockFiles(names []string, wanted func(*blockFile) bool) (files []*blockFile) {
	var all []*blockFile
	for _, name := range names {
		if f := parseBlockFile(name); f != nil && wanted(f) {
			all = append(all, f)
		}
	}
	slices.SortFunc(all, func(a, b *blockFile) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Generation, a.Generation))
	})
	for _, f := range all {
		if n := len(files); n > 0 && files[n-1].kind == format.KindWritten {
			files[n-1].Last = f.First - 1
		}
		if n := len(files); n == 0 || f.First > files[n-1].Last {
			files = append(files, f)
		}
	}
	return files
}

// A scanner finds the blocks in a file, skipping any garbage between them. A header inside a payload is not mistaken for a block,
// since a payload can only contain blocks with a lower index than its own.
type scanner struct {
	file *blockFile
	from logdir.Copy
	id   [16]byte
	z    *format.Decompressor
	// skip, if set, selects the blocks that need not be decoded. They are returned without parts.
	skip func(*format.Header) bool

	// data is what has been read from offset on. Parts refer to it, so it is never overwritten.
	data   []byte
	offset int64
	ended  bool
	// passed is the index of the last block found. flawed says that some bytes before offset were not intact blocks.
	passed uint64
	flawed bool
}

// A foundBlock is an intact header, with the parts if its records are intact too.
type foundBlock struct {
	format.Header
	parts  []format.Part
	intact bool
}

// fill reads until data has so many bytes, or the file ends.
func (s *scanner) fill(size int) error {
	for len(s.data) < size && !s.ended {
		more, err := s.from.ReadAt(s.file.name, s.offset+int64(len(s.data)))
		if err != nil {
			return err
		}
		s.data, s.ended = append(slices.Grow(s.data, max(size-len(s.data), len(more))), more...), len(more) == 0
	}
	return nil
}

func (s *scanner) discard(size int) { s.data, s.offset = s.data[size:], s.offset+int64(size) }

// nextMagic returns where in data a header may begin, at from or later, or -1 at the end of the file.
func (s *scanner) nextMagic(from int) (int, error) {
	// This much of the skipped data is kept: enough for a block's length, and a magic that is split across two reads.
	const kept = 2 * binary.MaxVarintLen64
	for {
		if i := bytes.Index(s.data[from:], []byte(format.BlockMagic)); i >= 0 {
			return from + i, s.fill(from + i + format.HeaderSize)
		}
		if s.ended {
			return -1, nil
		}
		from = max(from, len(s.data)-len(format.BlockMagic)+1)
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
func (s *scanner) next() (*foundBlock, error) {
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
		h, err := format.DecodeHeader(s.data[headerAt:])
		if errors.Is(err, format.ErrNewerFormat) {
			return nil, format.ErrorAt(s.file.name, s.offset+int64(headerAt), err)
		}
		if from = headerAt + 1; err != nil || !s.belongs(&h) {
			continue
		}
		f := &foundBlock{Header: h}
		if s.skip == nil || !s.skip(&h) {
			if err := s.fill(headerAt + int(h.Size())); err != nil {
				return nil, err
			}
			if f.parts, f.intact, err = format.DecodeDamaged(s.z, &h, s.data[headerAt:]); err != nil {
				return nil, format.ErrorAt(s.file.name, s.offset+int64(headerAt), err)
			}
		}
		// Garbage from the previous block does not make this block damaged. If it did, a last block would be mistaken for torn.
		garbage, framed := bytes.CutSuffix(s.data[:headerAt], binary.AppendUvarint(nil, uint64(h.Size())))
		f.intact = f.intact && framed
		if s.passed, s.flawed = h.End().Block, s.flawed || !f.intact || len(garbage) > 0; f.intact {
			s.discard(headerAt + int(h.Size()))
		} else {
			s.discard(headerAt + format.HeaderSize)
		}
		return f, nil
	}
}

func (s *scanner) belongs(h *format.Header) bool {
	inRange := s.file.kind == format.KindRelics || h.Index >= s.file.First && h.End().Block <= s.file.Last
	return h.LogID == s.id && h.Kind == s.file.FirstBlock(s.file.kind).Kind && h.Index > s.passed && inRange
}

// segmentsOf returns the segments and archive files of a copy, in order.
func segmentsOf(c logdir.Copy) []*blockFile {
	return blockFiles(c.Names, func(f *blockFile) bool { return f.kind != format.KindRelics })
}
