package wal

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/wal/format"
)

var le = binary.LittleEndian

func checksum(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

// handmadeBlock builds a first block from docs/format.md alone. edit may change
// its header before the checksum is added.
func handmadeBlock(count uint32, records, table, chunks []byte, edit func(header []byte)) []byte {
	h := make([]byte, 160)
	copy(h, "SPLB\x01\x00\x01\x00sixteen byte id.")
	for at, v := range map[int]uint32{
		24: 1, 28: count, 32: 1, 56: 1, 64: 1000,
		72: uint32(len(records)), 76: uint32(len(table) / 13), 80: uint32(len(chunks)), 84: checksum(records), 88: checksum(table),
	} {
		binary.LittleEndian.PutUint32(h[at:], v)
	}
	if count > 0 {
		chain := sha256.Sum256(slices.Concat(h[92:124], h[56:72], records))
		copy(h[124:], chain[:])
	}
	if edit != nil {
		edit(h)
	}
	binary.LittleEndian.PutUint32(h[156:], checksum(h[:156]))
	block := slices.Concat(h, records, table, chunks)
	return append(binary.AppendUvarint(nil, uint64(len(block))), block...)
}

func handmadeTable(codec byte, payloads uint32, chunk []byte) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint32([]byte{codec}, payloads), uint32(len(chunk))), checksum(chunk))
}

var (
	sampleRecords = []byte("\x0a\x00\x03ab" + "\x05\x07c")
	sampleChunk   = []byte("xyz")
)

func firstSegment(dir string) string { return filepath.Join(dir, "00000000000000000001") }

func TestBytesOnDiskAreAsDocumented(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, Options{}, &history{})
	l.reader.LogID = [16]byte([]byte("sixteen byte id."))
	var b Batch
	b.Add(1, 1000, []byte("ab"), []byte("xyz"))
	b.Add(2, 1007, []byte("c"), nil)
	b.EndCommand()
	l.Append(&b)
	l.run(nil).stopCleanly()

	want := handmadeBlock(2, sampleRecords, handmadeTable(0, 1, sampleChunk), sampleChunk, nil)
	if got := readFile(t, firstSegment(dir)); !bytes.Equal(got, want) {
		t.Errorf("the segment is\n%x, want\n%x", got, want)
	}
	mark := slices.Concat([]byte("SPCS\x01\x00sixteen byte id."), le.AppendUint64(le.AppendUint64(nil, 1), 2), want[2+124:2+156])
	if got := readFile(t, filepath.Join(dir, "clean-stop")); !bytes.Equal(got, le.AppendUint32(mark, checksum(mark))) {
		t.Errorf("the mark is %x", got)
	}
}

func TestIntactBlocksAreNeverTakenForTorn(t *testing.T) {
	for _, c := range []struct {
		want  error
		text  string
		codec byte
		edit  func([]byte)
	}{
		{ErrNewerFormat, "format version 2", 0, func(h []byte) { h[4] = 2 }},
		{ErrNewerFormat, "block kind 9", 0, func(h []byte) { h[6] = 9 }},
		{ErrNewerFormat, "record codec 2", 0, func(h []byte) { h[7] = 2 }},
		{ErrNewerFormat, "payload codec 5", 5, nil},
		{ErrDamaged, "chain hash", 0, func(h []byte) { h[124]++ }},
		{ErrDamaged, "continue the chain", 0, func(h []byte) { h[92]++ }},
		{ErrDamaged, "starts at record 2", 0, func(h []byte) { h[56]++ }},
	} {
		dir := t.TempDir()
		writeFile(t, firstSegment(dir), handmadeBlock(2, sampleRecords, handmadeTable(c.codec, 1, sampleChunk), sampleChunk, c.edit))
		if _, err := Open(dir, Options{}); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v, want %v with %q", err, c.want, c.text)
		}
	}
}

// readEverything demands that a log which opens also reads without an error, but for one that only Verify looks for.
func readEverything(t *testing.T, dir string) {
	r, err := OpenReader(dir)
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat) {
		return
	}
	must(t, err)
	defer r.Close()
	var h history
	err = r.Verify(t.Context(), func(got Record, payload []byte) error {
		got.Body = bytes.Clone(got.Body)
		h.entries = append(h.entries, entry{got, bytes.Clone(payload)})
		return nil
	}, func(end Position) error { h.ends = append(h.ends, end); return nil })
	if errors.Is(err, ErrDamaged) && strings.Contains(err.Error(), "is marked as") {
		return // a payload is gone, and neither retention nor an erasure explains it
	}
	must(t, err)
	must(t, h.check(t, r))
}

func FuzzSegment(f *testing.F) {
	l, dir := smallLog(f)
	l.crash()
	f.Add(readFile(f, firstSegment(dir)))
	dir = f.TempDir()
	f.Fuzz(func(t *testing.T, segment []byte) {
		writeFile(t, firstSegment(dir), segment)
		readEverything(t, dir)
	})
}

// FuzzBlock puts correct checksums around its input, to reach the decoders behind them.
func FuzzBlock(f *testing.F) {
	f.Add(uint32(2), sampleRecords, byte(0), uint32(1), sampleChunk, uint8(0), byte(0))
	f.Add(uint32(2), sampleRecords, byte(format.CodecErased), uint32(1), []byte{}, uint8(0), byte(0))
	f.Add(uint32(2), sampleRecords, byte(1), uint32(1), []byte("\x03\x08xyz"), uint8(0), byte(0))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, count uint32, records []byte, codec byte, payloads uint32, chunk []byte, at uint8, flip byte) {
		writeFile(t, firstSegment(dir), handmadeBlock(count, records, handmadeTable(codec, payloads, chunk), chunk,
			func(h []byte) { h[at%format.HeaderSize] ^= flip }))
		readEverything(t, dir)
	})
}

func FuzzCleanStop(f *testing.F) {
	f.Add((&format.CleanStop{End: Position{Block: 3, Record: 9}}).Encode()[:70])
	f.Fuzz(func(t *testing.T, data []byte) {
		data = le.AppendUint32(slices.Clip(data), checksum(data))
		if mark, err := format.DecodeCleanStop(data); err == nil && !bytes.Equal(mark.Encode(), data) {
			t.Errorf("%x decodes to %+v", data, mark)
		}
	})
}
