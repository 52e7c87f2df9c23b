package lookup

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/spoormq/spoor/internal/record"
)

// A filter is a blocked Bloom filter, made of lines that each have a checksum. A key sets one bit in each word of one line,
// so a query reads one line per run. About one run in 10,000 is a false positive.
const (
	lineWords   = 8
	lineBits    = lineWords * 8 // in bytes
	lineSize    = lineBits + crc32.Size
	keysPerLine = 20

	// Neighbouring messages share a key, since they are mostly delivered together.
	neighbours = 16
	// Reading one line takes as long as copying this many more.
	linesPerRead = 48
)

// key is the hash of a topic or an id. Stored filters depend on it: see formatVersion.
type key uint64

func (t topic) key() key { return key(mix(uint64(t.number)<<8 | uint64(t.kind))) }

// idKey differs for one id of two kinds.
func idKey(kind topicKind, id []byte) key { return key(mix(uint64(kind) ^ xxhash.Sum64(id))) }

func messageKey(n record.Number) key { return topic{kind: ofMessages, number: n / neighbours}.key() }

// mix is the finaliser of SplitMix64.
func mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

func (k key) line(lines uint32) int { return int(uint64(k) >> 32 * uint64(lines) >> 32) }

// bit returns the byte and the mask of the key's bit in one word of its line.
func bit(mixed uint64, word int) (int, byte) {
	b := mixed >> (6 * word) & 63
	return word*8 + int(b>>3), 1 << (b & 7)
}

func (k key) addTo(line []byte) {
	mixed := mix(uint64(k))
	for word := range lineWords {
		at, mask := bit(mixed, word)
		line[at] |= mask
	}
}

func (k key) isIn(line []byte) bool {
	mixed := mix(uint64(k))
	for word := range lineWords {
		if at, mask := bit(mixed, word); line[at]&mask == 0 {
			return false
		}
	}
	return true
}

func linesFor(keys int) uint32 { return uint32(keys/keysPerLine + 1) }

// lineSum returns a line's checksum, which also covers its run and its index.
func (r *run) lineSum(i int, line []byte) uint32 {
	return crc32.Update(r.sum+uint32(i), crc32.IEEETable, line[:lineBits])
}

func (r *run) appendFilter(buf []byte, keys []key) []byte {
	at := len(buf)
	buf = append(buf, make([]byte, int(r.lines)*lineSize)...)
	for _, k := range keys {
		k.addTo(buf[at+k.line(r.lines)*lineSize:])
	}
	for i := range int(r.lines) {
		line := buf[at+i*lineSize:]
		binary.LittleEndian.PutUint32(line[lineBits:], r.lineSum(i, line))
	}
	return buf
}

// filterReader reads runs' filters, and keeps the last file open.
type filterReader struct {
	file *os.File
	buf  []byte
}

var errBadLine = errors.New("a filter fails its checksum")

// hasAny reports whether a run may mention any of the keys.
func (f *filterReader) hasAny(r *run, keys []key) (bool, error) {
	whole := len(keys)*linesPerRead > int(r.lines)+linesPerRead
	if whole {
		if err := f.read(r, 0, int(r.lines)); err != nil {
			return false, err
		}
	}
	for _, k := range keys {
		i, at := k.line(r.lines), 0
		if whole {
			at = i * lineSize
		} else if err := f.read(r, i, 1); err != nil {
			return false, err
		}
		line := f.buf[at:]
		if binary.LittleEndian.Uint32(line[lineBits:]) != r.lineSum(i, line) {
			return false, errBadLine
		}
		if k.isIn(line) {
			return true, nil
		}
	}
	return false, nil
}

// read loads lines into buf.
func (f *filterReader) read(r *run, first, lines int) (err error) {
	if f.file == nil || f.file.Name() != r.path {
		f.close()
		if f.file, err = os.Open(r.path); err != nil {
			return err
		}
	}
	f.buf = slices.Grow(f.buf[:0], lines*lineSize)[:lines*lineSize]
	_, err = f.file.ReadAt(f.buf, r.offset+headerSize+int64(first)*lineSize)
	return err
}

func (f *filterReader) close() {
	if f.file != nil {
		_ = f.file.Close()
		f.file = nil
	}
}
