package lookup

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"sort"

	"github.com/spoormq/spoor/wal"
)

// A file contains consecutive runs, each a header followed by its filter, and is named for its first record. Files are
// appended to and never synced: whatever a crash leaves fails a checksum, and is rebuilt.
const (
	// formatVersion enters each checksum. Raise it when the layout, the keys or
	// what a record mentions change, and old summaries are rebuilt.
	formatVersion = 2

	headerSize = 4*8 + 2*32 + 2*4 + crc32.Size
)

// run is the summary of some whole blocks.
type run struct {
	first uint64
	end   wal.Position
	// previousChain is the chain hash before record first. It links the runs, so checking the last run's end against the log
	// also checks all earlier runs.
	previousChain [32]byte
	// oldest is the lowest message number that the run mentions, or first.
	oldest uint64
	// kinds are those of its topics. A query for others need not read its filter.
	kinds kindSet
	lines uint32
	sum   uint32

	path   string
	offset int64
}

func fileName(first uint64) string { return fmt.Sprintf("%020d.runs", first) }

// next returns the offset after the run.
func (r *run) next() int64 { return r.offset + headerSize + int64(r.lines)*lineSize }

func headerSum(logID [16]byte, head []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(logID[:])+formatVersion, crc32.IEEETable, head[:headerSize-crc32.Size])
}

// seal sets the run's checksum and returns its header.
func (r *run) seal(logID [16]byte) []byte {
	var head []byte
	for _, n := range []uint64{r.first, r.oldest, r.end.Record, r.end.Block} {
		head = binary.LittleEndian.AppendUint64(head, n)
	}
	head = append(append(head, r.previousChain[:]...), r.end.Chain[:]...)
	head = binary.LittleEndian.AppendUint32(head, r.lines)
	head = binary.LittleEndian.AppendUint32(head, uint32(r.kinds))
	r.sum = headerSum(logID, head)
	return binary.LittleEndian.AppendUint32(head, r.sum)
}

func decodeHeader(logID [16]byte, head []byte) (*run, bool) {
	le := binary.LittleEndian
	r := &run{
		first: le.Uint64(head), oldest: le.Uint64(head[8:]), previousChain: [32]byte(head[32:]),
		end:   wal.Position{Record: le.Uint64(head[16:]), Block: le.Uint64(head[24:]), Chain: [32]byte(head[64:])},
		lines: le.Uint32(head[96:]), kinds: kindSet(le.Uint32(head[100:])), sum: le.Uint32(head[104:]),
	}
	return r, r.sum == headerSum(logID, head) && r.lines > 0 && r.oldest <= r.first && r.first <= r.end.Record
}

// loadRuns returns the stored runs within retained history, up to the first that is unreadable, out of order or from another
// log.
func loadRuns(dir string, log *wal.Reader) (runs []*run) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		runs = appendRuns(runs, filepath.Join(dir, file.Name()), log.ID(), log.Kept().Base)
	}
	isForeign := func(i int) bool {
		end, err := log.PositionOf(runs[i].end.Block)
		return err != nil || end != runs[i].end
	}
	if len(runs) > 0 && isForeign(len(runs)-1) {
		// sort.Search has tested the run before the index that it returns, so that run is known to be this log's.
		runs = runs[:sort.Search(len(runs), isForeign)]
	}
	return runs
}

func appendRuns(runs []*run, path string, logID [16]byte, base uint64) []*run {
	file, err := os.Open(path)
	if err != nil {
		return runs
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return runs
	}
	head := make([]byte, headerSize)
	for offset := int64(0); ; {
		if _, err := file.ReadAt(head, offset); err != nil {
			return runs
		}
		r, ok := decodeHeader(logID, head)
		r.path, r.offset = path, offset
		if !ok || r.next() > info.Size() || len(runs) > 0 && !r.continues(runs[len(runs)-1]) {
			return runs
		}
		if offset = r.next(); r.end.Record > base {
			runs = append(runs, r)
		}
	}
}

func (r *run) continues(last *run) bool {
	return r.first == last.end.Record+1 && r.previousChain == last.end.Chain
}
