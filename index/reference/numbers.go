package reference

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"math"
	"os"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

const (
	// A shard has the numbers that differ only in this many low bits. Its bitmap takes at most 2 MiB.
	shardBits = 24
	shardMask = 1<<shardBits - 1
	// Bitmaps larger than defaultSpillAt in total are spilled to the file. Their size is checked every checkEvery additions.
	defaultSpillAt = 2 << 20
	checkEvery     = 1 << 14
)

// Numbers is a set of record numbers that takes a few MiB of memory however large it is, and keeps the rest in a temporary
// file. It is fast when queried in ascending order, and is not safe for concurrent use. After a failed read its results are
// wrong, so check [Set.Err] before acting on them.
type Numbers struct {
	dir     string
	spillAt uint64
	added   int

	shards []*shard
	file   *os.File
	size   int64
	// loaded is the one shard whose runs are in memory too.
	loaded *shard
	err    error
}

type shard struct {
	first uint64
	// The shard's numbers are the union of recent and of the runs in the file.
	recent roaring.Bitmap
	runs   []run
	// whole is that union, while the shard is loaded.
	whole *roaring.Bitmap
	// count is valid if counted is set.
	count   uint64
	counted bool
}

type run struct{ offset, size int64 }

// Add adds a number.
func (s *Numbers) Add(n uint64) {
	i, found := s.find(n)
	if !found {
		s.shards = slices.Insert(s.shards, i, &shard{first: n &^ shardMask})
	}
	sh := s.shards[i]
	if !sh.recent.CheckedAdd(uint32(n & shardMask)) {
		return
	}
	if sh.counted = false; sh.whole != nil {
		sh.whole.Add(uint32(n & shardMask))
	}
	if s.added++; s.added%checkEvery == 0 && s.inMemory() > s.spillAt {
		s.spill()
	}
}

func (s *Numbers) inMemory() (size uint64) {
	for _, sh := range s.shards {
		size += sh.recent.GetSizeInBytes()
	}
	return size
}

// spill keeps in memory what it cannot write, because on a full disk retention must still run to make room.
func (s *Numbers) spill() {
	if err := s.writeRuns(); err != nil {
		s.spillAt *= 2
	}
}

func (s *Numbers) writeRuns() error {
	if s.file == nil {
		f, err := os.CreateTemp(s.dir, "spoor-references-")
		if err != nil {
			return err
		}
		s.file = f
		if err := os.Remove(f.Name()); err != nil {
			return err
		}
	}
	for _, sh := range s.shards {
		if sh.recent.IsEmpty() {
			continue
		}
		sh.recent.RunOptimize()
		data, err := sh.recent.ToBytes()
		if err == nil {
			_, err = s.file.WriteAt(data, s.size)
		}
		if err != nil {
			return err
		}
		sh.runs, sh.recent = append(sh.runs, run{s.size, int64(len(data))}), roaring.Bitmap{}
		s.size += int64(len(data))
	}
	return nil
}

// bitmap returns all of a shard's numbers.
func (s *Numbers) bitmap(sh *shard) *roaring.Bitmap {
	switch {
	case len(sh.runs) == 0:
		return &sh.recent
	case sh == s.loaded:
		return sh.whole
	case s.loaded != nil:
		s.loaded.whole = nil
	}
	s.loaded, sh.whole = sh, sh.recent.Clone()
	for _, r := range sh.runs {
		data, part := make([]byte, r.size), roaring.New()
		_, err := s.file.ReadAt(data, r.offset)
		if err == nil {
			_, err = part.ReadFrom(bytes.NewReader(data))
		}
		if err != nil {
			s.err = fmt.Errorf("read back the list of records that are still needed: %w", err)
			break
		}
		sh.whole.Or(part)
	}
	return sh.whole
}

// find returns the index that a number's shard has, or would have.
func (s *Numbers) find(n uint64) (int, bool) {
	return slices.BinarySearchFunc(s.shards, n&^shardMask, func(sh *shard, first uint64) int { return cmp.Compare(sh.first, first) })
}

// Contains reports whether the set has a number.
func (s *Numbers) Contains(n uint64) bool {
	i, found := s.find(n)
	return found && s.bitmap(s.shards[i]).Contains(uint32(n&shardMask))
}

// Rank counts the numbers up to and including n.
func (s *Numbers) Rank(n uint64) (rank uint64) {
	i, found := s.find(n)
	for _, sh := range s.shards[:i] {
		if !sh.counted {
			sh.count, sh.counted = s.bitmap(sh).GetCardinality(), true
		}
		rank += sh.count
	}
	if found {
		rank += s.bitmap(s.shards[i]).Rank(uint32(n & shardMask))
	}
	return rank
}

// Between returns the numbers from first to last, in order. Nothing may be added meanwhile.
func (s *Numbers) Between(first, last uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		i, _ := s.find(first)
		for _, sh := range s.shards[i:] {
			all := s.bitmap(sh).Iterator()
			for all.AdvanceIfNeeded(uint32(max(first, sh.first) & shardMask)); all.HasNext(); {
				if n := sh.first | uint64(all.Next()); n > last || !yield(n) {
					return
				}
			}
		}
	}
}

// All returns the numbers in order. Nothing may be added meanwhile.
func (s *Numbers) All() iter.Seq[uint64] { return s.Between(0, math.MaxUint64) }

func (s *Numbers) close() {
	if s.file != nil {
		s.file.Close()
	}
}
