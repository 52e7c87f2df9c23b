package wal

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"syscall"
)

const (
	// sectorSize is how much is given up for one read error.
	sectorSize = 4096
	// readSize is how much of a local file a Copy gives at once.
	readSize = 1 << 20
)

// A Copy is the files of a log, wherever they are. The zero value has none.
type Copy struct {
	// Names are as in [File].
	Names []string
	// ReadAt returns some of a file's bytes from an offset on, and none at its end. The caller does not change them.
	ReadAt func(name string, offset int64) ([]byte, error)
}

// WriteFile writes all of one file to w.
func (c Copy) WriteFile(w io.Writer, name string) error {
	for offset := int64(0); ; {
		data, err := c.ReadAt(name, offset)
		if err != nil || len(data) == 0 {
			return err
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		offset += int64(len(data))
	}
}

// Read returns all of one file.
func (c Copy) Read(name string) ([]byte, error) {
	var data bytes.Buffer
	err := c.WriteFile(&data, name)
	return data.Bytes(), err
}

func (c Copy) segments() []*remnant {
	return remnants(c.Names, func(f *remnant) bool { return f.kind != kindRelics })
}

// readAround reads up to readSize bytes between two offsets, with zeros for the sectors that the disk cannot give.
func readAround(path string, offset, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(min(min(info.Size(), limit)-offset, readSize), 0))
	if _, err := f.ReadAt(data, offset); !errors.Is(err, syscall.EIO) {
		return data, err
	}
	clear(data)
	for at := 0; at < len(data); at += sectorSize {
		if _, err := f.ReadAt(data[at:min(at+sectorSize, len(data))], offset+int64(at)); err != nil && !errors.Is(err, syscall.EIO) {
			return nil, err
		}
	}
	return data, nil
}

// A source gives the readable parts of some files in order, and reads no file that it can pass over.
type source struct {
	Copy
	id    [16]byte
	z     *unzipper
	files []*remnant
	open  *sifter
	parts []part
}

// seek returns the first part of at least that index, or nil. The index must never go down.
func (s *source) seek(index uint64) (*part, error) {
	for {
		for ; len(s.parts) > 0; s.parts = s.parts[1:] {
			if s.parts[0].index >= index {
				return &s.parts[0], nil
			}
		}
		if s.open != nil && s.open.file.last >= index {
			s.open.unwanted = func(h *header) bool { return h.position().Block < index }
			f, err := s.open.next()
			if err != nil {
				return nil, err
			}
			if f != nil {
				s.parts = f.parts
				continue
			}
		}
		for len(s.files) > 0 && s.files[0].last < index {
			s.files = s.files[1:]
		}
		if s.open = nil; len(s.files) == 0 {
			return nil, nil
		}
		s.open, s.files = &sifter{file: s.files[0], from: s.Copy, id: s.id, z: s.z}, s.files[1:]
	}
}

// each visits the items up to a record.
func (s *source) each(last uint64, visit func(*item)) error {
	for {
		p, err := s.seek(0)
		if p == nil || p.first > last {
			return err
		}
		for i := range p.items {
			if p.items[i].Number <= last {
				visit(&p.items[i])
			}
		}
		s.parts = s.parts[1:]
	}
}

// Payloads visits those of the given records, in ascending order, whose payloads the copy has with the right
// checksum, however its files are archived or shortened. Record and payload are valid only during the call.
func (c Copy) Payloads(logID [16]byte, numbers []uint64, visit func(r Record, payload []byte) error) error {
	records := newRecordFinder(c, logID, &unzipper{})
	for _, n := range numbers {
		it, err := records.find(n)
		if err == nil && it != nil && it.payload != nil {
			err = visit(it.Record, it.payload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A recordFinder looks records up in a Copy, in ascending order. Beyond one file
// for each record, it reads only the beginnings of a few others.
type recordFinder struct {
	from             Copy
	id               [16]byte
	z                *unzipper
	relics, segments []*remnant
	// starts has the first record of each segment that a search has looked at.
	starts map[*remnant]uint64

	open  *sifter
	parts []part
}

func newRecordFinder(from Copy, logID [16]byte, z *unzipper) *recordFinder {
	relics := remnants(from.Names, func(f *remnant) bool { return f.kind == kindRelics })
	return &recordFinder{from: from, id: logID, z: z, relics: relics, segments: from.segments(), starts: map[*remnant]uint64{}}
}

// find returns nil if the copy has no such record that can be read.
func (f *recordFinder) find(number uint64) (*item, error) {
	file, err := f.fileOf(number)
	if file == nil {
		return nil, err
	}
	if f.open == nil || f.open.file != file {
		f.open, f.parts = &sifter{file: file, from: f.from, id: f.id, z: f.z}, nil
	}
	f.open.unwanted = func(h *header) bool { return h.kind != kindRelics && h.position().Record < number }
	for {
		for ; len(f.parts) > 0; f.parts = f.parts[1:] {
			if p := &f.parts[0]; number < p.first {
				return nil, nil
			} else if number-p.first < uint64(len(p.items)) {
				return &p.items[number-p.first], nil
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
func (f *recordFinder) each(first, last uint64, visit func(it *item, relic bool) error) error {
	start, err := f.segmentsUpTo(first)
	if err != nil {
		return err
	}
	relics := slices.DeleteFunc(slices.Clone(f.relics), func(file *remnant) bool { return file.last < first || file.first > last })
	for i, files := range [][]*remnant{relics, f.segments[max(start, 1)-1:]} {
		unread := (&source{Copy: f.from, id: f.id, z: f.z, files: files}).each(last, func(it *item) {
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
func (f *recordFinder) fileOf(number uint64) (*remnant, error) {
	if i := sort.Search(len(f.relics), func(i int) bool { return f.relics[i].last >= number }); i < len(f.relics) && f.relics[i].first <= number {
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
			s := sifter{file: file, from: f.from, id: f.id, unwanted: func(*header) bool { return true }}
			first, err := s.next()
			if err != nil {
				return 0, err
			}
			if first == nil {
				continue
			}
			f.starts[file] = first.first
		}
		return f.starts[file], nil
	}
	return anyBlock, nil
}
