package index

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// layoutVersion changes with the encoding of keys or rows. An index of another version is rebuilt, but snapshots have the
// same layout and must stay readable.
const layoutVersion = 1

// A checkpoint is due after this many records, which bounds a restart's work.
const dueRecords = 200_000

// checkpointSlice is how many pages one call of Copy or Release handles.
const checkpointSlice = 512

// meta says which record a checkpoint was taken at. It is stored field by field, in this order.
type meta struct {
	Version        uint64
	Record         record.Number
	Time           record.Time
	CommitPosition wal.Position
}

// A Checkpoint carries the changes since the previous checkpoint to Pebble. Its phases are Freeze, Copy, Commit, Release and
// Flush. Only Freeze, Copy and Release need exclusive access to the state; they do no I/O, and each call takes bounded time.
// Only one checkpoint runs at a time.
type Checkpoint struct {
	store *store
	// deletions go to Pebble first, since a deleted page may have been created again under the same key.
	deletions *pebble.Batch
	// pages are the copies so far. Their values lie in arenas of a fixed size, so that no step has to move them all.
	pages []pageCopy
	arena []byte
	// totals has the sets' totals so far. Writes to a batch can fail only at its commit.
	totals pebble.Batch
	// size is about what the batch will take.
	size  int
	meta  meta
	epoch uint64

	definitions map[record.Number]*definition
	// cleared has frozen pages that must not be copied, since their sets were cleared before the freeze.
	cleared []tableChunk
	// sets may have totals that are yet to be copied.
	sets    []*set
	scratch []byte
}

// A pageCopy is a page as Pebble is to store it. A nil value deletes the page.
type pageCopy struct {
	set   *set
	hi    key
	value []byte
}

const arenaBytes = 32 << 10

// RecordsSinceCheckpoint returns how many records have been applied since the latest Freeze.
func (s *State) RecordsSinceCheckpoint() uint64 { return uint64(s.record - s.frozen) }

// CheckpointDue reports whether enough has changed to call for a checkpoint.
func (s *State) CheckpointDue() bool {
	st := s.store
	if st.db == nil || s.Temporary() {
		// Such a state is never resumed from, and does not change during its checkpoints: only memory matters.
		return s.CheckpointLag() == CheckpointLagFull
	}
	return st.dirtyBytes() >= st.limit()/16*11 || s.RecordsSinceCheckpoint() >= dueRecords
}

// The levels of checkpoint lag, which is the share of page memory that only a checkpoint can free. Above CheckpointLagLow, a
// checkpoint is either running or due.
const (
	// CheckpointLagLow delays nobody.
	CheckpointLagLow = iota
	// CheckpointLagHigh means that the clients that change the most should wait for the checkpoint.
	CheckpointLagHigh
	// CheckpointLagFull means that all clients should wait.
	CheckpointLagFull
)

// CheckpointLag returns how far checkpoints are behind, as one of the levels above.
func (s *State) CheckpointLag() int {
	switch bytes, limit := s.store.uncommittedBytes(), s.store.limit(); {
	case bytes >= limit:
		return CheckpointLagFull
	case bytes >= limit/16*13:
		return CheckpointLagHigh
	}
	return CheckpointLagLow
}

// Checkpoint runs all phases of a checkpoint at once. committed is a committed block that ends at or after the state's
// record. If that record is in the middle of a command, [State.ReadOnlyState] must not be called.
func (s *State) Checkpoint(committed wal.Position) error {
	if s.store.db == nil {
		if err := s.store.moveToTemporary(); err != nil {
			return err
		}
	}
	c := s.Freeze()
	for c.Copy() {
	}
	if err := c.Commit(committed); err != nil {
		return err
	}
	for c.Release() {
	}
	return s.Flush()
}

// Freeze begins a checkpoint of the current state. Until Copy has finished, pages are copied on write.
func (s *State) Freeze() *Checkpoint {
	st := s.store
	st.checkpoint = &Checkpoint{
		store: st, deletions: st.deletions, size: st.deletions.Len(),
		meta:  meta{Version: layoutVersion, Record: s.record, Time: s.time},
		epoch: st.epoch, definitions: s.changed, sets: st.dirtySets, cleared: st.cleared,
	}
	s.frozen, s.changed = s.record, map[record.Number]*definition{}
	st.dirty, st.frozen = st.frozen, st.dirty
	st.setsLastEpoch, st.dirtySets, st.deletions = len(st.dirtySets), nil, new(pebble.Batch)
	st.cleared = nil
	st.epoch++
	return st.checkpoint
}

// Copy copies a slice of the changes, and reports whether there are more.
func (c *Checkpoint) Copy() (more bool) {
	if len(c.cleared) > 0 {
		c.cleared = c.store.forgetChunk(c.cleared, nil)
		return true
	}
	for range checkpointSlice {
		switch p := c.store.frozen.oldest; {
		case p != nil:
			c.copyPage(p)
		case len(c.sets) == 0:
			return false
		default:
			if c.sets[0].changed == c.epoch {
				c.copyTotals(c.sets[0])
			}
			c.sets = c.sets[1:]
		}
	}
	return true
}

func (c *Checkpoint) copyPage(p *page) {
	var value []byte
	if p.rows > 0 {
		if room := binary.MaxVarintLen32 + maxDelta + len(p.deltas()); cap(c.arena) < room {
			c.arena = make([]byte, 0, max(room, arenaBytes))
		}
		value = p.encode(c.arena)
		c.arena = value[len(value):]
	}
	if p.rows > 0 || p.stored {
		const keyAndLengths = pageKeySize + 5
		c.pages, c.size = append(c.pages, pageCopy{p.set, p.hi, value}), c.size+keyAndLengths+len(value)
	}
	p.stored = p.rows > 0
	c.store.copied.add(p)
}

func (c *Checkpoint) copyTotals(s *set) {
	if k := s.name.key(prefixTotals); s.count > 0 {
		c.scratch = c.scratch[:0]
		for _, w := range [...]uint64{s.count, s.bytes, s.sum[0], s.sum[1]} {
			c.scratch = binary.BigEndian.AppendUint64(c.scratch, w)
		}
		_ = c.totals.Set(k, c.scratch, nil)
	} else if s.stored {
		_ = c.totals.Delete(k, nil)
	}
	s.stored, s.changed = s.count > 0, 0
}

// Record returns the record at which the checkpoint was taken.
func (c *Checkpoint) Record() record.Number { return c.meta.Record }

// Commit writes the checkpoint to Pebble. committed is a committed block that ends at or after the checkpoint's record,
// which keeps the index from getting ahead of the log.
func (c *Checkpoint) Commit(committed wal.Position) error {
	if committed.Record < uint64(c.meta.Record) {
		return fmt.Errorf("a checkpoint of record %d would be ahead of the log, which is committed to %d", c.meta.Record, committed.Record)
	}
	c.meta.CommitPosition = committed
	value, err := binary.Append(nil, binary.BigEndian, &c.meta)
	if err != nil {
		return err
	}
	// The batch is allocated once, unless there are many definitions.
	batch := c.store.db.NewBatchWithSize(c.size + c.totals.Len() + arenaBytes)
	if err := errors.Join(batch.Apply(c.deletions, nil), batch.Apply(&c.totals, nil)); err != nil {
		return err
	}
	_ = batch.Set([]byte{prefixMeta}, value, nil)
	for n, d := range c.definitions {
		if k := binary.BigEndian.AppendUint64([]byte{prefixDefinition}, uint64(n)); d == nil {
			_ = batch.Delete(k, nil)
		} else {
			_ = batch.Set(k, d.encode(), nil)
		}
	}
	c.writePages(batch)
	return c.store.commit(batch)
}

// writePages writes the copies in the order of their keys, in which Pebble takes them much faster.
func (c *Checkpoint) writePages(batch *pebble.Batch) {
	slices.SortFunc(c.pages, func(a, b pageCopy) int {
		if a.set != b.set {
			return a.set.name.compare(b.set.name)
		}
		return cmp.Or(cmp.Compare(a.hi.a, b.hi.a), cmp.Compare(a.hi.b, b.hi.b))
	})
	for _, p := range c.pages {
		if k := p.set.name.pageKey(p.hi); p.value != nil {
			_ = batch.Set(k, p.value, nil)
		} else {
			_ = batch.Delete(k, nil)
		}
	}
	c.pages, c.arena = nil, nil
}

// Release frees a slice of a committed checkpoint's pages, and reports whether there are more. Pages that will be needed
// soon stay cached while there is room.
func (c *Checkpoint) Release() (more bool) {
	st := c.store
	defer st.evict()
	st.released = c.epoch
	ahead := st.aheadPages()
	for range checkpointSlice {
		p := st.copied.oldest
		if p == nil {
			st.checkpoint = nil
			return false
		}
		s := p.set
		at, ok := p.index()
		if !ok {
			st.forget(p)
			continue
		}
		if s.count > 0 && (p.hi == maxKey || p.rows > 0 && (at <= ahead || s.name.kind.hashed())) {
			st.cache(p)
			continue
		}
		if next := s.loadedAfter(at); p.rows == 0 && next != nil {
			next.lo = p.lo
		}
		s.unload(at)
	}
	return true
}

// Flush makes the committed checkpoints durable. It may be called from any goroutine.
func (s *State) Flush() error { return s.store.flush() }

// load reads the checkpoint, except for its pages.
func (s *State) load() {
	st := s.store
	st.scanPrefix(prefixMeta, 0, func(_, value []byte) error {
		var m meta
		if _, err := binary.Decode(value, binary.BigEndian, &m); err != nil || m.Version != layoutVersion {
			return errors.New("it has another version's layout")
		}
		s.record, s.frozen, s.time, s.commitPosition = m.Record, m.Record, m.Time, m.CommitPosition
		return nil
	})
	if s.record == 0 && st.hasDefinitions() {
		failRead(errors.New("a restore from a snapshot did not finish"))
	}
	st.scanPrefix(prefixTotals, 9, func(name, value []byte) error {
		var v [4]uint64
		_, err := binary.Decode(value, binary.BigEndian, v[:])
		parsed := parseSetName(name)
		set := st.set(parsed.owner, parsed.kind)
		set.totals, set.stored = totals{count: v[0], bytes: v[1], sum: [2]uint64(v[2:])}, true
		return err
	})
	st.scanPrefix(prefixDefinition, 8, func(number, value []byte) error {
		return s.loadDefinition(record.Number(binary.BigEndian.Uint64(number)), value)
	})
	s.countUnacked()
}
