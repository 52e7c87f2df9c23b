package wal

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// How a Reader divides its part of the memory budget.
const (
	directoryCacheShare = 1
	contentsCacheShare  = 4
	chunkCacheShare     = 8
)

// Reader reads the committed part of a log. It is safe for concurrent use, and
// reads segment files by itself, so it never holds up the [Writer].
type Reader struct {
	dir    string
	id     [16]byte
	tail   Tail
	recent atomic.Pointer[recent] // nil without a Group
	lock   *dirLock               // nil with a Writer, which holds the lock
	// vote is what the log had when it was opened.
	vote Vote
	// strayBytes is the damage that Verify reports for bytes after a clean stop.
	strayBytes error

	files       *segmentFiles
	directories *cache[*segment, *directory]
	blocks      *cache[spot, *contents]
	chunks      *cache[spot, []byte]
	lastBlock   atomic.Pointer[contents]

	// changing is held from loading a view to storing the next.
	changing sync.Mutex
	current  atomic.Pointer[view]
	// changing also guards these: the last block of the view and, in a cluster,
	// those after it that are synced here and not known to be committed.
	last written
	held []written

	// An Upkeep has the turn, and a Lease takes it to begin. waiting counts those who want it.
	turn    *semaphore.Weighted
	waiting atomic.Int32
	pins    pinCounts
	leases  leases

	commits notify.Broadcast
}

// view is the log as it was at one moment. It is immutable.
type view struct {
	horizon   horizon
	relics    []*segment
	segments  []*segment // each holds a block
	end       Position
	endOffset int64 // in the last segment
	timeline  uint32
}

func (r *Reader) changeView(change func(*view)) {
	r.changing.Lock()
	defer r.changing.Unlock()
	v := *r.view()
	change(&v)
	r.current.Store(&v)
}

// viewing reads from the latest view, again if a file is replaced meanwhile.
func viewing[T any](r *Reader, read func(*view) (T, error)) (T, error) {
	for {
		if result, err := read(r.view()); !errors.Is(err, errMoved) {
			return result, err
		}
	}
}

// limit returns where the committed blocks of a segment end.
func (v *view) limit(i int) (int64, error) {
	if i == len(v.segments)-1 {
		return v.endOffset, nil
	}
	return v.segments[i].size()
}

// spot is a place in a file.
type spot struct {
	segment *segment
	offset  int64
}

// OpenReader opens the log of a stopped or crashed broker, or a read-only copy
// of one. It changes nothing: a torn tail stays where it is, is left out of
// what the Reader sees, and is reported by [Reader.Tail]. Readers share the
// directory's lock, so it fails with [ErrLocked] while a Writer has the log.
func OpenReader(dir datadir.Part) (*Reader, error) {
	lock, err := lockDir(dir.String(), lockToRead)
	if err != nil {
		return nil, err
	}
	r, _, err := openReader(dir.String(), nil, nil)
	if err != nil {
		lock.Close()
		return nil, err
	}
	r.lock = lock
	r.commits.Close(ErrClosed)
	return r, nil
}

func openReader(dir string, d datadir.FS, budget *memory.Budget) (*Reader, *ending, error) {
	share := budget.Size(memory.LogCache) / (directoryCacheShare + contentsCacheShare + chunkCacheShare)
	r := &Reader{
		dir:         dir,
		files:       newSegmentFiles(d),
		directories: newCache[*segment, *directory](directoryCacheShare * share),
		blocks:      newCache[spot, *contents](contentsCacheShare * share),
		chunks:      newCache[spot, []byte](chunkCacheShare * share),
		turn:        semaphore.NewWeighted(1),
		pins:        pinCounts{counts: map[string]int{}, obsolete: map[string]int64{}},
		leases:      leases{granted: map[*Lease]bool{}},
	}
	e, err := r.findEnd(d)
	if err != nil {
		r.files.close()
		return nil, nil, err
	}
	return r, e, nil
}

func (r *Reader) view() *view { return r.current.Load() }

func (r *Reader) newCursor() *cursor { return &cursor{files: r.files, logID: r.id} }

// ID returns the random name that tells this log from any other. A log gets it
// for good with its first block.
func (r *Reader) ID() [16]byte { return r.id }

// Timeline tells this history of the log from those that a restore or a detachment began.
func (r *Reader) Timeline() uint32 { return r.view().timeline }

// Dir returns the log's directory.
func (r *Reader) Dir() string { return r.dir }

// End returns the end of the last committed block.
func (r *Reader) End() Position { return r.view().end }

// Record returns one committed record. Its Body is immutable and stays valid.
// Of those that [Reader.Kept] leaves out it finds the ones that are still
// needed, and fails with [ErrNotKept] for any that are gone.
func (r *Reader) Record(number uint64) (Record, error) {
	return viewing(r, func(v *view) (Record, error) {
		c, i, err := r.contentsFor(v, number)
		if err != nil {
			return Record{}, err
		}
		return c.record(i), nil
	})
}

// Payload returns a record's payload, which is immutable and stays valid. It
// may share 64 KiB with its neighbours, so copy it to keep it for long. Like
// [Group.Recent], which it tries first, it also finds an unsynced payload.
// One that is gone gives [ErrNotKept] or [ErrErased].
func (r *Reader) Payload(number uint64) ([]byte, error) {
	if recent := r.recent.Load(); recent != nil {
		if payload, ok := recent.get(number); ok {
			return payload, nil
		}
	}
	return viewing(r, func(v *view) ([]byte, error) { return r.payload(v, number) })
}

func (r *Reader) payload(v *view, number uint64) ([]byte, error) {
	c, i, err := r.contentsFor(v, number)
	if err != nil {
		return nil, err
	}
	s := &c.slots[i]
	if !s.hasPayload {
		return nil, fmt.Errorf("record %d: %w", number, ErrNoPayload)
	}
	k := &c.chunks[s.chunk]
	switch k.codec {
	case codecDropped:
		return nil, fmt.Errorf("the payload of record %d is %w", number, ErrNotKept)
	case codecErased:
		return nil, fmt.Errorf("the payload of record %d has been %w", number, ErrErased)
	}
	key := spot{c.segment, k.offset}
	plain, ok := r.chunks.get(key)
	if !ok || k.stored == 0 { // a chunk without bytes shares its offset with the next
		stored := make([]byte, k.stored)
		if err := r.files.readAt(c.segment, stored, k.offset); err != nil {
			return nil, err
		}
		if plain, err = k.inflate(&r.files.unzipper, stored, nil); err != nil {
			return nil, r.files.chunkFault(c, s.chunk, err)
		}
		if k.stored > 0 {
			r.chunks.put(key, plain, len(plain))
		}
	}
	return s.payload(plain), nil
}

// PositionOf returns the end of a committed block. Block 0 is the start of the log.
func (r *Reader) PositionOf(block uint64) (Position, error) {
	return viewing(r, func(v *view) (Position, error) { return r.positionOf(v, block) })
}

func (r *Reader) positionOf(v *view, block uint64) (at Position, _ error) {
	switch {
	case block == 0:
		return Position{}, nil
	case block == v.end.Block:
		return v.end, nil
	case block > v.end.Block:
		return Position{}, fmt.Errorf("block %d is %w, which ends at block %d", block, ErrNotFound, v.end.Block)
	case block == v.horizon.gone.Block:
		return v.horizon.gone, nil
	}
	p, err := r.findBlock(v, block)
	if err != nil {
		return at, err
	}
	b, err := r.blockAt(v, p)
	if err != nil {
		return at, err
	}
	if at = b.position(); at.Block == block {
		return at, nil
	}
	c, err := r.contentsAt(v, p)
	if err != nil {
		return at, err
	}
	return at, c.eachPart(c.records, func(h *header, _, _ int) error {
		if h.index == block {
			at = h.position()
		}
		return nil
	})
}

// RecordAt returns the number of the last record at or before a time, or 0 if
// there is none. Before the time of [Reader.Kept], it fails with [ErrNotKept].
func (r *Reader) RecordAt(micros int64) (uint64, error) {
	return viewing(r, func(v *view) (uint64, error) {
		if v.horizon.Base > 0 && micros < v.horizon.Time {
			return 0, fmt.Errorf("that time is %w: %s", ErrNotKept, v.horizon.beginning())
		}
		if v.end.Record == 0 {
			return 0, nil
		}
		p, err := r.search(v,
			func(b *blockStart) bool { return b.time <= micros },
			func(Position) bool { return false })
		if err != nil {
			return 0, err
		}
		c, err := r.contentsAt(v, p)
		if err != nil {
			return 0, err
		}
		n := sort.Search(len(c.slots), func(i int) bool { return c.slots[i].time > micros })
		return c.first + uint64(n) - 1, nil
	})
}

// contentsFor returns the block that holds a record, and the record's index in it.
func (r *Reader) contentsFor(v *view, number uint64) (*contents, int, error) {
	if c := r.lastBlock.Load(); c != nil && !c.segment.retired.Load() {
		if i, ok := c.find(number); ok {
			return c, i, nil
		}
	}
	if number == 0 || number > v.end.Record {
		return nil, 0, fmt.Errorf("record %d is %w, which ends at record %d", number, ErrNotFound, v.end.Record)
	}
	within, err := v.around(number)
	if err != nil {
		return nil, 0, err
	}
	p, err := r.findRecord(within, number)
	if err != nil {
		return nil, 0, err
	}
	c, err := r.contentsAt(within, p)
	if err != nil {
		return nil, 0, err
	}
	i, ok := c.find(number)
	switch {
	case ok:
		r.lastBlock.Store(c)
		return c, i, nil
	case c.kind == kindRelics:
		return nil, 0, v.notKept("record", number)
	}
	return nil, 0, damaged(c.segment.path, c.offset, "record %d is in neither block %d nor the next", number, c.index)
}

func (r *Reader) contentsAt(v *view, p place) (*contents, error) {
	key := spot{v.segments[p.segment], p.offset}
	if c, ok := r.blocks.get(key); ok {
		return c, nil
	}
	b, err := r.blockAt(v, p)
	if err != nil {
		return nil, err
	}
	data := make([]byte, int64(b.recordsSize)+b.tableSize())
	if err := r.files.readAt(b.segment, data, b.recordsAt()); err != nil {
		return nil, err
	}
	c, err := decodeContents(&r.files.unzipper, b, data)
	if err != nil {
		return nil, b.fault(err)
	}
	r.blocks.put(key, c, c.weight())
	return c, nil
}

// Wait returns once the given record is committed. It fails when ctx ends, or
// when the record can no longer come: with the Writer's error, or [ErrClosed].
// A log opened with OpenReader never grows.
func (r *Reader) Wait(ctx context.Context, record uint64) error {
	return r.commits.WaitUntil(ctx, func() bool { return r.End().Record >= record })
}

func (r *Reader) dropCaches() {
	r.lastBlock.Store(nil)
	r.directories.purge()
	r.blocks.purge()
	r.chunks.purge()
}

// Close releases the Reader's files and its lock. A Writer's Reader closes
// with its Writer, and this does nothing to it.
func (r *Reader) Close() error {
	if r.lock == nil {
		return nil
	}
	r.release()
	return r.lock.Close()
}

func (r *Reader) release() {
	r.commits.Close(ErrClosed)
	r.files.close()
	r.dropCaches()
}
