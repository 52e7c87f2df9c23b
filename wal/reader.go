package wal

import (
	"context"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// How a Reader divides its part of the memory budget.
const (
	blockIndexCacheShare   = 1
	contentsCacheShare     = 3
	payloadIndexCacheShare = 3
	chunkCacheShare        = 7
)

// Reader reads the committed part of a log. It is safe for concurrent use. It reads the files itself and not through tidwall/wal,
// so it never blocks the [Writer].
type Reader struct {
	*logdir.Files

	tail   Tail
	recent atomic.Pointer[recent] // nil without a Group
	lock   *logdir.Lock
	// ownsLock is false for a Store's Reader, which closes with the Store.
	ownsLock bool
	// vote is what the log had when it was opened.
	vote Vote
	// strayBytes is the damage that Verify reports for bytes after a clean stop.
	strayBytes error

	blockIndexes   *cache[*logdir.Segment, *blockIndex]
	blocks         *cache[cacheKey, *logdir.DecodedBlock]
	payloadIndexes *cache[cacheKey, *format.PayloadIndex]
	chunks         *cache[chunkKey, *cachedChunk]
	lastBlock      atomic.Pointer[logdir.DecodedBlock]
	lastChunk      atomic.Pointer[cachedChunk]
	chunkReads     atomic.Uint64

	// mu guards the last committed block and, in a cluster, the blocks after it
	// that are synced here but not known to be committed.
	mu          sync.Mutex
	last        syncedBlock
	uncommitted []syncedBlock

	commits notify.Broadcast
}

// cacheKey is an offset in a file.
type cacheKey struct {
	segment *logdir.Segment
	offset  int64
}

// OpenReader opens the log of a stopped or crashed broker, or a read-only copy of one. It changes nothing: a torn tail stays on
// disk, hidden from the Reader and reported by [Reader.Tail]. It takes a shared lock, so it fails with [ErrLocked] while a Writer
// has the log.
func OpenReader(dir string) (*Reader, error) {
	r, _, err := openReader(dir, logdir.LockToRead, nil, nil)
	if err != nil {
		return nil, err
	}
	r.ownsLock = true
	r.commits.Close(ErrClosed)
	return r, nil
}

func openReader(dir string, mode logdir.LockMode, d datadir.FS, budget *memory.Budget) (*Reader, *tailState, error) {
	lock, err := logdir.LockDir(dir, mode)
	if err != nil {
		return nil, nil, err
	}
	share := budget.Size(memory.LogCache) / (blockIndexCacheShare + contentsCacheShare + payloadIndexCacheShare + chunkCacheShare)
	r := &Reader{
		Files:          logdir.New(dir, [16]byte{}, d),
		lock:           lock,
		blockIndexes:   newCache[*logdir.Segment, *blockIndex](blockIndexCacheShare * share),
		blocks:         newCache[cacheKey, *logdir.DecodedBlock](contentsCacheShare * share),
		payloadIndexes: newCache[cacheKey, *format.PayloadIndex](payloadIndexCacheShare * share),
		chunks:         newCache[chunkKey, *cachedChunk](chunkCacheShare * share),
	}
	e, err := r.findEnd()
	if err != nil {
		_ = r.release() // the first error says more
		return nil, nil, err
	}
	return r, e, nil
}

// ID returns the log's random id, which becomes permanent with its first block.
func (r *Reader) ID() [16]byte { return r.LogID }

// Dir returns the log's directory.
func (r *Reader) Dir() string { return r.Path }

// Record returns one committed record. Its Body is immutable and stays valid. Before the log start it finds the relics, and fails
// with [ErrNotKept] for records that are gone.
func (r *Reader) Record(number uint64) (Record, error) {
	return logdir.WithVersion(r.Files, func(v *logdir.Version) (Record, error) {
		c, i, err := r.contentsFor(v, number)
		if err != nil {
			return Record{}, err
		}
		return c.Record(i), nil
	})
}

// PositionOf returns the end of a committed block. Block 0 is the start of the log.
func (r *Reader) PositionOf(block uint64) (Position, error) {
	return logdir.WithVersion(r.Files, func(v *logdir.Version) (Position, error) { return r.positionOf(v, block) })
}

func (r *Reader) positionOf(v *logdir.Version, block uint64) (at Position, _ error) {
	switch {
	case block == 0:
		return Position{}, nil
	case block == v.End.Block:
		return v.End, nil
	case block > v.End.Block:
		return Position{}, fmt.Errorf("block %d is %w, which ends at block %d", block, ErrNotFound, v.End.Block)
	case block == v.Start.Removed.Block:
		return v.Start.Removed, nil
	}
	p, err := r.findBlock(v, block)
	if err != nil {
		return at, err
	}
	b, err := r.BlockAt(v, p)
	if err != nil {
		return at, err
	}
	if at = b.End(); at.Block == block {
		return at, nil
	}
	c, err := r.contentsAt(v, p)
	if err != nil {
		return at, err
	}
	h, err := c.PartHeader(block)
	return h.End(), err
}

// RecordAt returns the number of the last record at or before a time, or 0 if there is none. For a time before the log start, it
// fails with [ErrNotKept].
func (r *Reader) RecordAt(micros int64) (uint64, error) {
	return logdir.WithVersion(r.Files, func(v *logdir.Version) (uint64, error) {
		if v.Start.Base > 0 && micros < v.Start.Time {
			return 0, fmt.Errorf("that time is %w: %s", ErrNotKept, v.DescribeStart())
		}
		if v.End.Record == 0 {
			return 0, nil
		}
		p, err := r.search(v,
			func(b *logdir.BlockSummary) bool { return b.Time <= micros },
			func(Position) bool { return false })
		if err != nil {
			return 0, err
		}
		c, err := r.contentsAt(v, p)
		if err != nil {
			return 0, err
		}
		n := sort.Search(len(c.Slots), func(i int) bool { return c.Slots[i].Time > micros })
		return c.First + uint64(n) - 1, nil
	})
}

// contentsFor returns the block that contains a record, and the record's index in it.
func (r *Reader) contentsFor(v *logdir.Version, number uint64) (*logdir.DecodedBlock, int, error) {
	if c := r.lastBlock.Load(); c != nil && !c.Segment.Retired.Load() {
		if i, ok := c.Find(number); ok {
			return c, i, nil
		}
	}
	within, p, err := r.locate(v, number)
	if err != nil {
		return nil, 0, err
	}
	c, err := r.contentsAt(within, p)
	if err != nil {
		return nil, 0, err
	}
	i, ok := c.Find(number)
	switch {
	case ok:
		r.lastBlock.Store(c)
		return c, i, nil
	case c.Kind == format.KindRelics:
		return nil, 0, v.NotKept("record", number)
	}
	return nil, 0, format.DamageAt(c.Segment.Path, c.Offset, "record %d is in neither block %d nor the next", number, c.Index)
}

// locate returns the block that would contain a record, in v or among its relics.
func (r *Reader) locate(v *logdir.Version, number uint64) (within *logdir.Version, p logdir.Location, err error) {
	if number == 0 || number > v.End.Record {
		return nil, p, fmt.Errorf("record %d is %w, which ends at record %d", number, ErrNotFound, v.End.Record)
	}
	if within, err = v.ForRecord(number); err == nil {
		p, err = r.findRecord(within, number)
	}
	return within, p, err
}

func (r *Reader) contentsAt(v *logdir.Version, p logdir.Location) (*logdir.DecodedBlock, error) {
	key := cacheKey{v.Segments[p.SegmentIndex], p.Offset}
	if c, ok := r.blocks.get(key); ok {
		return c, nil
	}
	b, err := r.BlockAt(v, p)
	if err != nil {
		return nil, err
	}
	c, err := r.ReadContents(b)
	if err != nil {
		return nil, err
	}
	r.blocks.put(key, c, c.Weight())
	return c, nil
}

// Wait returns once the given record is committed. It fails when ctx ends, or
// when the record can no longer come: with the Writer's error, or [ErrClosed].
// A log opened with OpenReader never grows.
func (r *Reader) Wait(ctx context.Context, record uint64) error {
	return r.commits.WaitUntil(ctx, func() bool { return r.End().Record >= record })
}

func (r *Reader) cacheSize() int {
	return r.blockIndexes.size() + r.blocks.size() + r.payloadIndexes.size() + r.chunks.size()
}

func (r *Reader) dropCaches() {
	r.lastBlock.Store(nil)
	r.lastChunk.Store(nil)
	r.payloadIndexes.purge()
	r.blockIndexes.purge()
	r.blocks.purge()
	r.chunks.purge()
}

// Close releases the Reader's files and its lock. It does nothing to the Reader of a [Store], which closes with the Store.
func (r *Reader) Close() error {
	if !r.ownsLock {
		return nil
	}
	return r.release()
}

func (r *Reader) release() error {
	r.commits.Close(ErrClosed)
	r.Files.Close()
	r.dropCaches()
	return r.lock.Close()
}

func (r *Reader) forgetPayloads(upTo uint64) {
	if recent := r.recent.Load(); recent != nil {
		recent.trim(0, upTo)
	}
	r.dropCaches()
}
