package salvage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// A source is a copy of a log whose files may be damaged.
type source struct {
	logdir.Copy
	id [16]byte
	z  *format.Decompressor
}

// segments returns the segments and archive files, in order.
func (s source) segments() []*logdir.BlockFile {
	return logdir.SelectFiles(s.Names, func(f *logdir.BlockFile) bool { return f.Kind != format.KindRelics })
}

// relics returns, in order, the relic files that overlap a range of records.
func (s source) relics(first, last uint64) []*logdir.BlockFile {
	return logdir.SelectFiles(s.Names, func(f *logdir.BlockFile) bool {
		return f.Kind == format.KindRelics && f.First <= last && f.Last >= first
	})
}

// A scanner finds the blocks in a file, skipping any garbage between them. A header inside a payload is not mistaken for a block,
// since a payload can only contain blocks with a lower index than its own.
type scanner struct {
	source
	file *logdir.BlockFile
	// skip, if set, selects the blocks that need not be decoded. They are returned without parts.
	skip func(*format.Header) bool

	// data is what has been read from offset on. Parts refer to it, so it is never overwritten.
	data   []byte
	offset int64
	ended  bool
	// passed is the index of the last block found. flawed says that some bytes before offset were not intact blocks.
	passed uint64
	flawed bool
	// filler says that the file is the last segment, and ends in filler.
	filler bool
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
		more, err := s.ReadAt(s.file.Name, s.offset+int64(len(s.data)))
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

// skipFiller moves to the end of the last segment, if only filler is left.
func (s *scanner) skipFiller() error {
	for s.file.Last == logdir.MaxBlock && len(format.TrimFiller(s.data, s.offset)) == 0 {
		if s.ended {
			s.filler = s.filler || len(s.data) > 0
			s.discard(len(s.data))
			return nil
		}
		if err := s.fill(len(s.data) + 1); err != nil {
			return err
		}
	}
	return nil
}

// next returns nil at the end of the file.
func (s *scanner) next() (*foundBlock, error) {
	if err := s.skipFiller(); err != nil {
		return nil, err
	}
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
			return nil, format.ErrorAt(s.file.Name, s.offset+int64(headerAt), err)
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
				return nil, format.ErrorAt(s.file.Name, s.offset+int64(headerAt), err)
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
	inRange := s.file.Kind == format.KindRelics || h.Index >= s.file.First && h.End().Block <= s.file.Last
	return h.LogID == s.id && h.Kind == s.file.FirstBlock(s.file.Kind).Kind && h.Index > s.passed && inRange
}
