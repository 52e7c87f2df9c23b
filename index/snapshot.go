package index

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sort"
)

// A snapshot is a checkpoint's keys and values, in a file that needs no Pebble:
//
//	"SPOORSNP", then the version in 4 bytes
//	sections, each a run of pairs: key and value, each after its length as a varint
//	the directory: for each section its last key after its length, its size and its CRC-32C, as varints
//	the directory's size in 8 bytes and its CRC-32C in 4
//
// Fixed-size numbers are big-endian. Keys are in order, so a reader that has the
// directory can read one queue's pages and no others.
const (
	snapshotMagic   = "SPOORSNP"
	snapshotVersion = 1
	snapshotHead    = len(snapshotMagic) + 4
	snapshotFoot    = 12
	sectionSize     = 16 << 10
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

func appendSized(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// cutSized returns what appendSized appended at the front of b, and the rest.
func cutSized(b []byte) (sized, rest []byte, err error) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil, errMalformed
	}
	return b[n : n+int(size)], b[n+int(size):], nil
}

// WriteSnapshot writes the state, to which no record may have been applied since its checkpoint; a [State.ReadOnlyState]
// qualifies. It copies pages without decoding them.
func (s *State) WriteSnapshot(w io.Writer) (err error) {
	defer catch(&err)
	if s.RecordsSinceCheckpoint() > 0 {
		return errors.New("a snapshot is written from a checkpoint, but this state has changed since its checkpoint")
	}
	// A bufio.Writer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, 1<<20)
	_, _ = out.Write(binary.BigEndian.AppendUint32([]byte(snapshotMagic), snapshotVersion))
	var section, lastKey, directory []byte
	endSection := func() {
		directory = binary.AppendUvarint(appendSized(directory, lastKey), uint64(len(section)))
		directory = binary.AppendUvarint(directory, uint64(checksum(section)))
		_, err = out.Write(section)
		section = section[:0]
	}
	s.store.scan(nil, []byte{0xff}, func(key, value []byte) (bool, error) {
		section, lastKey = appendSized(appendSized(section, key), value), append(lastKey[:0], key...)
		if len(section) >= sectionSize {
			endSection()
		}
		return err == nil, nil
	})
	if len(section) > 0 {
		endSection()
	}
	_, _ = out.Write(directory)
	_, _ = out.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(len(directory))), checksum(directory)))
	return out.Flush()
}

// OpenSnapshot returns the state in a snapshot file, and reads its pages only
// as they are needed. Records can be applied to the state, and its first
// Checkpoint moves it to a temporary index.
func OpenSnapshot(path string) (*State, error) {
	file, err := openSnapshotFile(path)
	if err != nil {
		return nil, err
	}
	st := newStore(readerSizes)
	st.source = file
	return loadState(st)
}

// Restore loads a snapshot file into s, which must be new and empty. If it is interrupted, the next Open reports the index
// as damaged.
func (s *State) Restore(path string) (err error) {
	defer catch(&err)
	file, err := openSnapshotFile(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := s.store.copyFrom(file); err != nil {
		return err
	}
	s.load()
	return s.Flush()
}

// snapshotFile is a source that reads a snapshot a section at a time.
type snapshotFile struct {
	*os.File
	sections []snapshotSection
}

type snapshotSection struct {
	lastKey      []byte
	offset, size int64
	checksum     uint32
}

func openSnapshotFile(path string) (*snapshotFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &snapshotFile{File: file}
	if err := f.readDirectory(); err != nil {
		return nil, errors.Join(fmt.Errorf("snapshot %s: %w", path, err), file.Close())
	}
	return f, nil
}

func (f *snapshotFile) readDirectory() error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var head [snapshotHead]byte
	var foot [snapshotFoot]byte
	room := info.Size() - int64(snapshotHead+snapshotFoot)
	if room < 0 {
		return damaged(errors.New("the file is truncated"))
	}
	if err := errors.Join(f.readAt(head[:], 0), f.readAt(foot[:], info.Size()-snapshotFoot)); err != nil {
		return err
	}
	size := binary.BigEndian.Uint64(foot[:])
	if string(head[:len(snapshotMagic)]) != snapshotMagic || size == 0 || size > uint64(room) {
		return damaged(errors.New("the file is truncated, or is not a snapshot"))
	}
	if version := binary.BigEndian.Uint32(head[len(snapshotMagic):]); version != snapshotVersion {
		// No checksum covers the version. A log with a newer snapshot is refused at its format record.
		return damaged(fmt.Errorf("it has the unknown version %d", version))
	}
	directory := make([]byte, size)
	end := info.Size() - snapshotFoot - int64(size)
	if err := f.readAt(directory, end); err != nil {
		return err
	}
	if checksum(directory) != binary.BigEndian.Uint32(foot[8:]) {
		return damaged(errors.New("its directory fails its checksum"))
	}
	for offset := int64(snapshotHead); len(directory) > 0; {
		lastKey, rest, err := cutSized(directory)
		size, n := binary.Uvarint(rest)
		sum, m := binary.Uvarint(rest[max(n, 0):])
		if err != nil || n <= 0 || m <= 0 || size > uint64(end-offset) {
			return damaged(errMalformed)
		}
		f.sections = append(f.sections, snapshotSection{lastKey, offset, int64(size), uint32(sum)})
		offset, directory = offset+int64(size), rest[n+m:]
	}
	return nil
}

func (f *snapshotFile) readAt(b []byte, offset int64) error {
	_, err := f.ReadAt(b, offset)
	return err
}

func (f *snapshotFile) scan(lower, upper []byte, visit visitor) error {
	from := sort.Search(len(f.sections), func(i int) bool { return bytes.Compare(f.sections[i].lastKey, lower) >= 0 })
	for _, section := range f.sections[from:] {
		more, err := f.scanSection(section, lower, upper, visit)
		if err != nil {
			return fmt.Errorf("snapshot %s, at byte %d: %w", f.Name(), section.offset, err)
		}
		if !more {
			break
		}
	}
	return nil
}

func (f *snapshotFile) scanSection(section snapshotSection, lower, upper []byte, visit visitor) (more bool, err error) {
	b := make([]byte, section.size)
	if err := f.readAt(b, section.offset); err != nil {
		return false, err
	}
	if checksum(b) != section.checksum {
		return false, damaged(errors.New("a section fails its checksum"))
	}
	for more = true; more && err == nil && len(b) > 0; {
		var key, value []byte
		if key, b, err = cutSized(b); err == nil {
			value, b, err = cutSized(b)
		}
		if more = bytes.Compare(key, upper) < 0; more && err == nil && bytes.Compare(key, lower) >= 0 {
			more, err = visit(key, value)
		}
	}
	return more, err
}
