package wal

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal/format"
)

// Group is the group commit: it gathers records into blocks. It is safe for concurrent use, but only one goroutine may seal.
//
// Append adds records to the open block, in memory. While one block is sealed and made durable, the next one fills: the longer a
// sync takes, the more records share the next. A block that someone waits for (RequestCommit, Commit) is sealed as soon as the
// disk is free, or a little later if it can then serve more clients (RequestCommitSoon, RequestSharedCommit). Any other block
// lingers a few milliseconds, so that it does not cost the next waiter a second sync. A second goroutine compresses the open
// block's payloads as they fill chunks, which leaves little to do between two syncs.
//
// Its waiters are notified only of its own blocks. In a cluster, another leader may commit different records under the same
// numbers.
type Group struct {
	log    *Reader
	recent recent
	// recentSize is how many bytes of committed payloads stay in recent.
	recentSize int

	room room

	linger, idle time.Duration

	// work wakes RunSealLoop, and packable wakes packAhead.
	work, packable chan struct{}
	alarm          *time.Timer // signals work
	blockWanted    atomic.Bool

	// committed is the end of its last committed block.
	committed atomic.Pointer[Position]
	commits   notify.Broadcast

	// The goroutine that seals owns these.
	last   format.Header // of the last block
	spare  *openBlock
	sealed []byte
	// oversize is the buffer of the last oversize block. The next one can use it, until the garbage collector frees it.
	oversize    weak.Pointer[[]byte]
	compression compression

	// packing is taken before mu, and keeps the open block from being swapped.
	packing sync.Mutex
	packer  format.Packer

	mu           sync.Mutex
	open         *openBlock
	inFlight     []inFlightBlock
	appended     uint64 // the number of the last record
	appendedTime int64
	awaited      uint64    // the highest record that someone waits for
	sealedAt     time.Time // of the last block
	alarmAt      time.Time // when the alarm rings
	gathering    gathering
	failure      error
}

// inFlightBlock is a sealed block that is not committed yet.
type inFlightBlock struct {
	size, waiters int // as in openBlock
	sealedAt      time.Time
}

// openBlock is the records that wait for the next commit.
type openBlock struct {
	count    uint32
	time     int64     // of the first record
	since    time.Time // when that was appended
	soon     bool      // RequestCommitSoon has been called
	waiters  int       // calls of RequestSharedCommit
	records  []byte
	payloads [][]byte
	size     int // an upper bound of the sealed size, without the header
	unpacked int // payload bytes since the packer was last signalled
}

// newGroup returns a group that continues after a committed block.
func (s *Store) newGroup(after *syncedBlock) *Group {
	end := after.End()
	g := &Group{
		log: s.reader, recentSize: s.memory.Size(memory.Recent), linger: defaultLinger, idle: defaultIdle,
		work: make(chan struct{}, 1), packable: make(chan struct{}, 1),
		last: after.Header, spare: &openBlock{}, packer: format.Packer{Compress: s.compress}, compression: compression{enabled: s.compress},
		open: &openBlock{}, appended: end.Record, appendedTime: after.lastTime,
	}
	g.alarm = time.AfterFunc(g.idle, g.wake)
	g.room.limit(s.memory)
	g.committed.Store(&end)
	s.reader.recent.Store(&g.recent)
	s.memory.Track(memory.Recent, g.recent.bytes)
	return g
}

// Append adds a whole batch to the open block. It never waits for the disk. The batch may then be Reset and reused.
//
// Numbers must continue the log, times must not run backwards, and a block must stay under 1 GiB. A batch that breaks these rules
// is not written, and fails the Group as a failed write does.
func (g *Group) Append(b *Batch) {
	if b.Len() == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure != nil {
		return
	}
	size, err := g.validate(b)
	if err != nil {
		g.failLocked(fmt.Errorf("append to the log: %w", err))
		return
	}
	open := g.open
	if open.count == 0 {
		open.time, g.appendedTime = b.entries[0].time, b.entries[0].time
		open.since = time.Now()
	}
	bodyStart := 0
	for i := range b.entries {
		e := &b.entries[i]
		r := Record{EndsCommand: e.endsCommand, Body: b.bodies[bodyStart:e.bodyEnd], HasPayload: e.payload != nil}
		open.records = format.AppendRecord(open.records, &r, e.time-g.appendedTime, len(e.payload))
		bodyStart, g.appendedTime = e.bodyEnd, e.time
		if e.payload != nil {
			open.payloads = append(open.payloads, e.payload)
			open.unpacked += len(e.payload)
		}
	}
	g.recent.add(b)
	g.appended += uint64(b.Len())
	g.room.add(size)
	open.size += size
	if open.count == 0 && !g.alarmRings(open.since, open.since.Add(g.linger)) || open.size >= fullBlock {
		notify.Signal(g.work)
	}
	open.count += uint32(b.Len())
	if open.unpacked > format.ChunkSize {
		open.unpacked = 0
		notify.Signal(g.packable)
	}
}

// validate checks a batch and returns an upper bound of its size in a block.
func (g *Group) validate(b *Batch) (int, error) {
	const recordOverhead = 20 + format.ChunkEntrySize
	number, micros := g.appended, g.appendedTime
	size := len(b.bodies)
	for i := range b.entries {
		e := &b.entries[i]
		if e.number != number+1 {
			return 0, fmt.Errorf("record %d cannot follow record %d", e.number, number)
		}
		if e.time < micros {
			return 0, fmt.Errorf("record %d has the time %d, which is before %d", e.number, e.time, micros)
		}
		number, micros = e.number, e.time
		size += recordOverhead + len(e.payload)
	}
	if size > format.MaxBlockSize-format.HeaderSize-g.open.size {
		return 0, fmt.Errorf("a block cannot contain more than %d bytes", format.MaxBlockSize)
	}
	return size, nil
}

// WantBlock makes the open block due, even if it is empty.
func (g *Group) WantBlock() {
	g.blockWanted.Store(true)
	notify.Signal(g.work)
}

// Commit requests a record's commit and waits for it. It returns the end of a committed block at or after that record.
func (g *Group) Commit(ctx context.Context, record uint64) (Position, error) {
	g.mu.Lock()
	g.await(record)
	g.mu.Unlock()
	if err := g.commits.WaitUntil(ctx, func() bool { return g.committed.Load().Record >= record }); err != nil {
		return Position{}, err
	}
	return *g.committed.Load(), nil
}

// Recent returns a payload from memory. Unsynced payloads are always there, and the latest committed ones until the log falls
// idle. The result is immutable and stays valid.
func (g *Group) Recent(number uint64) ([]byte, bool) { return g.recent.get(number) }

// Committed must be called for each sealed block, in order, once readers see it.
func (g *Group) Committed(end Position) {
	g.mu.Lock()
	b := g.inFlight[0]
	g.gathering.release(b, g.committed.Load().Record, end.Record, time.Now())
	g.inFlight = append(g.inFlight[:0], g.inFlight[1:]...)
	g.mu.Unlock()
	g.recent.trim(g.recentSize, end.Record)
	g.committed.Store(&end)
	g.room.add(-b.size)
	g.commits.Notify()
}

// Fail stops the Group, and its waiters get err. Readers no longer find its in-memory payloads, since other records may get their
// numbers.
func (g *Group) Fail(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failLocked(err)
}

// failLocked stops the Group permanently. Nothing is retried: after a failed sync the kernel may have dropped the pages, and a
// second sync would report success.
func (g *Group) failLocked(err error) {
	if g.failure == nil {
		g.failure = err
		g.room.add(format.MaxBlockSize) // there will never be room again
		g.room.reservations.Close(err)
		g.log.recent.CompareAndSwap(&g.recent, nil)
		g.commits.Close(err)
		notify.Signal(g.work)
	}
}

// packAhead compresses the open block's full chunks while RunSealLoop waits for the disk.
func (g *Group) packAhead(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-g.packable:
		}
		g.packing.Lock()
		g.mu.Lock()
		payloads := g.open.payloads
		g.mu.Unlock()
		g.packer.Pack(payloads, false)
		g.packing.Unlock()
	}
}

// Seal swaps the open block for an empty one, and returns it encoded, valid
// until the next call. In a cluster, it has the leader's term and names the last
// block that is committed. On a single node both are 0.
func (g *Group) Seal(term uint64) []byte {
	g.packing.Lock()
	defer g.packing.Unlock()
	g.mu.Lock()
	b, lastTime, now := g.open, g.appendedTime, time.Now()
	g.open, g.inFlight = g.spare, append(g.inFlight, inFlightBlock{b.size, b.waiters, now})
	g.sealedAt = now
	g.gathering.end(now)
	g.blockWanted.Store(false)
	g.mu.Unlock()

	h := g.last.Next(g.log.LogID, lastTime)
	if h.Count = b.count; b.count > 0 {
		h.Time = b.time
	}
	if term != 0 {
		h.Term, h.Commit = term, g.committed.Load().Block
	}
	g.packer.Pack(b.payloads, true)
	if buffer := g.oversize.Value(); buffer != nil && b.size > oversizeBlock {
		g.sealed = *buffer
	}
	sealed := g.packer.Seal(g.sealed[:0], &h, b.records)
	if g.sealed, g.last = sealed, h; cap(sealed) > oversizeBlock {
		g.sealed, g.oversize = nil, weak.Make(new(sealed))
		g.packer.ReleaseChunks()
	}

	if !g.packer.Compress {
		b.size = 0
	}
	g.packer.Compress = g.compression.next(b.size, now)

	clear(b.payloads)
	*b = openBlock{records: b.records[:0], payloads: b.payloads[:0]}
	g.spare = b
	return sealed
}

// releaseMemory frees the buffers and caches that only a busy log needs.
func (g *Group) releaseMemory() {
	g.recent.trim(0, g.committed.Load().Record)
	g.log.dropCaches()
	g.sealed, g.spare = nil, &openBlock{}

	g.packing.Lock()
	defer g.packing.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.count == 0 {
		g.open, g.packer = &openBlock{}, format.Packer{Compress: g.compression.enabled}
	}
}
