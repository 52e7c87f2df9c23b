package salvage

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"sort"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// A partReader returns the readable parts of some files in order. It does not read files that it can skip.
type partReader struct {
	source
	files []*logdir.BlockFile
	open  *scanner
	parts []format.Part
}

// seek returns the first part with at least the given index, or nil. The index must never decrease.
func (s *partReader) seek(index uint64) (*format.Part, error) {
	for {
		for ; len(s.parts) > 0; s.parts = s.parts[1:] {
			if s.parts[0].Index >= index {
				return &s.parts[0], nil
			}
		}
		if s.open != nil && s.open.file.Last >= index {
			s.open.skip = func(h *format.Header) bool { return h.End().Block < index }
			f, err := s.open.next()
			if err != nil {
				return nil, err
			}
			if f != nil {
				s.parts = f.parts
				continue
			}
		}
		for len(s.files) > 0 && s.files[0].Last < index {
			s.files = s.files[1:]
		}
		if s.open = nil; len(s.files) == 0 {
			return nil, nil
		}
		s.open, s.files = &scanner{source: s.source, file: s.files[0]}, s.files[1:]
	}
}

// each visits the items up to a record.
func (s *partReader) each(last uint64, visit func(*format.Item)) error {
	for {
		p, err := s.seek(0)
		if p == nil || p.First > last {
			return err
		}
		for i := range p.Items {
			if p.Items[i].Number <= last {
				visit(&p.Items[i])
			}
		}
		s.parts = s.parts[1:]
	}
}

// ReadPayloads visits each of the given records, which must be in ascending order, whose payload the copy has with a correct
// checksum. It does not matter how the copy is archived or truncated. Record and payload are valid only during the call.
func ReadPayloads(c logdir.Copy, logID [16]byte, numbers []uint64, visit func(r format.Record, payload []byte) error) error {
	records := newRecordFinder(source{c, logID, &format.Decompressor{}})
	for _, n := range numbers {
		it, err := records.find(n)
		if err == nil && it != nil && it.Payload != nil {
			err = visit(it.Record, it.Payload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A recordFinder looks up records in a Copy, in ascending order. Besides the file with each record, it reads only the first blocks
// of a few others.
type recordFinder struct {
	from             source
	relics, segments []*logdir.BlockFile
	// starts has the first record of each segment that a search has looked at.
	starts map[*logdir.BlockFile]uint64

	open  *scanner
	parts []format.Part
}

func newRecordFinder(from source) *recordFinder {
	return &recordFinder{from: from, relics: from.relics(0, math.MaxUint64), segments: from.segments(), starts: map[*logdir.BlockFile]uint64{}}
}

// find returns nil if the copy does not have the record, or it is unreadable.
func (f *recordFinder) find(number uint64) (*format.Item, error) {
	file, err := f.fileOf(number)
	if file == nil {
		return nil, err
	}
	if f.open == nil || f.open.file != file {
		f.open, f.parts = &scanner{source: f.from, file: file}, nil
	}
	f.open.skip = func(h *format.Header) bool { return h.Kind != format.KindRelics && h.End().Record < number }
	for {
		for ; len(f.parts) > 0; f.parts = f.parts[1:] {
			if p := &f.parts[0]; number < p.First {
				return nil, nil
			} else if number-p.First < uint64(len(p.Items)) {
				return &p.Items[number-p.First], nil
			}
		}
		block, err := f.open.next()
		if block == nil {
			return nil, err
		}
		f.parts = block.parts
	}
}

// each visits the records between two numbers that can be read, in order, and says which are relics.
func (f *recordFinder) each(first, last uint64, visit func(it *format.Item, relic bool) error) error {
	start, err := f.segmentsUpTo(first)
	if err != nil {
		return err
	}
	relics := slices.DeleteFunc(slices.Clone(f.relics), func(file *logdir.BlockFile) bool { return file.Last < first || file.First > last })
	for i, files := range [][]*logdir.BlockFile{relics, f.segments[max(start, 1)-1:]} {
		unread := (&partReader{source: f.from, files: files}).each(last, func(it *format.Item) {
			if it.Number >= first && err == nil {
				first, err = it.Number+1, visit(it, i == 0)
			}
		})
		if err = cmp.Or(err, unread); err != nil {
			return err
		}
	}
	return nil
}

// fileOf returns the one file that may have a record, or nil.
func (f *recordFinder) fileOf(number uint64) (*logdir.BlockFile, error) {
	if i := sort.Search(len(f.relics), func(i int) bool { return f.relics[i].Last >= number }); i < len(f.relics) && f.relics[i].First <= number {
		return f.relics[i], nil
	}
	n, err := f.segmentsUpTo(number)
	if n == 0 || err != nil {
		return nil, err
	}
	return f.segments[n-1], nil
}

// segmentsUpTo counts the segments that begin at or before a record.
func (f *recordFinder) segmentsUpTo(number uint64) (n int, err error) {
	n = sort.Search(len(f.segments), func(i int) bool {
		start, failure := f.startOf(i)
		err = cmp.Or(err, failure)
		return start > number
	})
	return n, err
}

// startOf returns the first record that can be found in a segment, or in those after it.
func (f *recordFinder) startOf(i int) (uint64, error) {
	for _, file := range f.segments[i:] {
		if f.starts[file] == 0 {
			s := scanner{source: f.from, file: file, skip: func(*format.Header) bool { return true }}
			first, err := s.next()
			if err != nil {
				return 0, err
			}
			if first == nil {
				continue
			}
			f.starts[file] = first.First
		}
		return f.starts[file], nil
	}
	return logdir.MaxBlock, nil
}

// PatchPayloads copies a file of blocks to w, replacing damaged payloads with those in intact, and returns the records whose
// payloads are still damaged. The file must have no other damage. With a nil map, it serves to list the damaged payloads.
func PatchPayloads(w io.Writer, file io.Reader, intact map[uint64][]byte) (left []uint64, _ error) {
	var z format.Decompressor
	var data []byte
	for in := bufio.NewReader(file); ; {
		size, err := binary.ReadUvarint(in)
		switch {
		case errors.Is(err, io.EOF):
			return left, nil
		case err != nil:
			return nil, err
		case size > format.MaxMergedSize:
			return nil, format.ErrFileChanged
		}
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := io.ReadFull(in, data); err != nil {
			return nil, err
		}
		patched, damaged, err := format.PatchBlock(&z, data, intact)
		if err == nil {
			_, err = w.Write(format.AppendFramed(nil, patched))
		}
		if left = append(left, damaged...); err != nil {
			return nil, err
		}
	}
}
