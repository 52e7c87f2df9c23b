package series

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"os"
	"path/filepath"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// A file can be used without the others. It has a slice of no records that lists every subject, and then consecutive slices.
//
// They are stored in frames: a length, a position that the log had reached, some slices, and a checksum that continues the one
// before. So if the log has the last frame's position, the whole file is about that log. Files are appended to and never synced:
// whatever a crash leaves fails a checksum, and is rebuilt.
type file struct {
	dir string
	// after and time are those of the record before its first.
	after record.Number
	time  record.Time
}

const (
	// formatVersion enters each checksum. Raise it when the layout or the counting changes, and old summaries are rebuilt.
	formatVersion = 2

	nameFormat   = "%020d-%d.series"
	lengthSize   = 4
	positionSize = 8 + 8 + 32
)

func (f file) name() string { return fmt.Sprintf(nameFormat, f.after, f.time) }
func (f file) path() string { return filepath.Join(f.dir, f.name()) }

// listFiles returns a directory's files in order. One that cannot be listed has none.
func listFiles(dir string) (files []file) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		f := file{dir: dir}
		if _, err := fmt.Sscanf(entry.Name(), nameFormat, &f.after, &f.time); err == nil && f.name() == entry.Name() {
			files = append(files, f)
		}
	}
	return files
}

// firstSum returns the checksum that the first frame continues.
func (f file) firstSum(log *wal.Reader) uint32 {
	return crc32.ChecksumIEEE(fmt.Append(nil, formatVersion, log.ID(), f.name()))
}

// makeFrame returns a frame, and its checksum.
func makeFrame(previousSum uint32, reached wal.Position, slices []byte) ([]byte, uint32) {
	le := binary.LittleEndian
	b := le.AppendUint32(nil, uint32(positionSize+len(slices)))
	b = append(le.AppendUint64(le.AppendUint64(b, reached.Record), reached.Block), reached.Chain[:]...)
	b = append(b, slices...)
	sum := crc32.Update(previousSum, crc32.IEEETable, b)
	return le.AppendUint32(b, sum), sum
}

// contents are the usable frames of a file.
type contents struct {
	// initial lists every subject. frames have the other slices.
	initial slice
	frames  [][]byte
	// size is where the frames end, or 0 if there are none, and sum is the last one's checksum.
	size int
	sum  uint32
}

// read returns the frames before any damage, or none if the file is not about this log.
func (f file) read(log *wal.Reader) contents {
	data, _ := os.ReadFile(f.path())
	c, le := contents{sum: f.firstSum(log)}, binary.LittleEndian
	var reached wal.Position
	for rest := data; len(rest) >= lengthSize; rest = data[c.size:] {
		end := lengthSize + int64(le.Uint32(rest))
		if end < lengthSize+positionSize || end+crc32.Size > int64(len(rest)) {
			break
		}
		sum, body := crc32.Update(c.sum, crc32.IEEETable, rest[:end]), rest[lengthSize:end]
		if sum != le.Uint32(rest[end:]) {
			break
		}
		reached = wal.Position{Record: le.Uint64(body), Block: le.Uint64(body[8:]), Chain: [32]byte(body[16:])}
		c.frames, c.size, c.sum = append(c.frames, body[positionSize:]), c.size+int(end)+crc32.Size, sum
	}
	if at, err := log.PositionOf(reached.Block); c.size == 0 || err != nil || at != reached {
		return contents{}
	}
	in := input{rest: c.frames[0]}
	c.initial = slice{last: f.after, lastTime: f.time}
	if c.initial.readNext(&in); in.failed {
		return contents{}
	}
	c.frames[0] = in.rest
	return c
}

// slices returns the slices after the initial one. Each is valid until the next.
func (c *contents) slices() iter.Seq[*slice] {
	return func(yield func(*slice) bool) {
		s := c.initial
		for _, frame := range c.frames {
			for in := (input{rest: frame}); len(in.rest) > 0; {
				if s.readNext(&in); in.failed || !yield(&s) {
					return
				}
			}
		}
	}
}
