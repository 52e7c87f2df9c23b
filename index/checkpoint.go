package index

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// layoutVersion changes with the keys or the rows. An index with any other is
// rebuilt, but snapshots have the same layout and must stay readable.
const layoutVersion = 1

// A checkpoint is due after this many records, which bounds a restart's work,
// or after this many more rows have been loaded, which bounds memory.
const (
	dueRecords = 200_000
	dueRows    = 100_000
)

// meta says which record a checkpoint is of.
type meta struct {
	Version uint64
	Record  record.Number
	Time    record.Time
	Witness wal.Position
}

// A Checkpoint is the changes since the one before, on their way to Pebble:
// Freeze, Commit, Release, Flush. Only Freeze and Release need the state to
// hold still, and neither does any I/O. There is one at a time.
type Checkpoint struct {
	store *store
	batch *pebble.Batch
	meta  meta
	epoch uint64
}

// Behind returns how many records have been applied since the latest Freeze.
func (s *State) Behind() uint64 { return uint64(s.record - s.frozen) }

// Due reports whether enough has changed to call for a checkpoint.
func (s *State) Due() bool {
	return s.Behind() >= dueRecords || s.store.rows-s.store.rowsKept >= dueRows
}

// Checkpoint stores and flushes the state in one go. The witness is a
// committed block that ends at or after the state's record, which must be the
// last of its command.
func (s *State) Checkpoint(witness wal.Position) error {
	c := s.Freeze()
	if err := c.Commit(witness); err != nil {
		return err
	}
	s.Release(c)
	return s.Flush()
}

// Freeze begins a checkpoint of the state as it is now.
func (s *State) Freeze() *Checkpoint {
	st := s.store
	// Writes to a batch without an index fail only at its commit.
	b := st.db.NewBatch()
	for n, d := range s.changed {
		k := binary.BigEndian.AppendUint64([]byte{prefixDefinition}, uint64(n))
		if d == nil {
			_ = b.Delete(k, nil)
			continue
		}
		_ = b.Set(k, d.encode(), nil)
		d.stored = true
	}
	clear(s.changed)
	var scratch []byte
	for _, set := range st.dirty {
		scratch = set.freeze(b, scratch)
	}
	st.dirty = nil
	st.epoch++
	s.frozen = s.record
	return &Checkpoint{store: st, batch: b, meta: meta{Version: layoutVersion, Record: s.record, Time: s.time}, epoch: st.epoch - 1}
}

func (s *set) freeze(b *pebble.Batch, scratch []byte) []byte {
	if s.wiped {
		_ = b.DeleteRange(s.name.pageKey(key{}), append(s.name.pageKey(maxKey), 0), nil)
	}
	for _, hi := range s.dropped {
		_ = b.Delete(s.name.pageKey(hi), nil)
	}
	for _, p := range s.pages {
		if p.changed != s.store.epoch {
			continue
		}
		if p.len() > 0 {
			scratch = p.encode(scratch[:0])
			_ = b.Set(s.name.pageKey(p.hi), scratch, nil)
		} else if p.stored {
			_ = b.Delete(s.name.pageKey(p.hi), nil)
		}
		p.stored = p.len() > 0
	}
	if s.count > 0 {
		scratch, _ = binary.Append(scratch[:0], binary.BigEndian, []uint64{s.count, s.bytes, s.sum[0], s.sum[1]})
		_ = b.Set(s.name.key(prefixTotals), scratch, nil)
	} else if s.stored {
		_ = b.Delete(s.name.key(prefixTotals), nil)
	}
	s.dropped, s.stored, s.wiped, s.dirty = nil, s.count > 0, false, false
	return scratch
}

// Record returns the record that the checkpoint is of.
func (c *Checkpoint) Record() record.Number { return c.meta.Record }

// Commit hands the checkpoint to Pebble. The witness is a committed block that
// ends at or after its record: that keeps the index from leading the log.
func (c *Checkpoint) Commit(witness wal.Position) error {
	if witness.Record < uint64(c.meta.Record) {
		return fmt.Errorf("a checkpoint of record %d would lead the log, which is committed to %d", c.meta.Record, witness.Record)
	}
	c.meta.Witness = witness
	value, err := binary.Append(nil, binary.BigEndian, &c.meta)
	if err != nil {
		return err
	}
	_ = c.batch.Set([]byte{prefixMeta}, value, nil)
	return c.store.commit(c.batch)
}

// Release frees the pages that a committed checkpoint has made needless.
func (s *State) Release(c *Checkpoint) {
	for set := range s.store.loaded {
		set.evict(c.epoch)
	}
	s.store.rowsKept = s.store.rows
}

// Flush makes the committed checkpoints durable. It may be called from any goroutine.
func (s *State) Flush() error {
	flushed, err := s.store.db.AsyncFlush()
	if err == nil {
		select {
		case <-flushed:
		case <-s.store.failed:
		}
		if err = s.store.err(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("writing the index: %w", err)
}

// load reads the checkpoint, all but its pages.
func (s *State) load() {
	st := s.store
	st.scanPrefix(prefixMeta, 0, func(_, value []byte) error {
		var m meta
		if _, err := binary.Decode(value, binary.BigEndian, &m); err != nil || m.Version != layoutVersion {
			return errors.New("it has another version's layout")
		}
		s.record, s.frozen, s.time, s.witness = m.Record, m.Record, m.Time, m.Witness
		return nil
	})
	if s.record == 0 && st.holdsDefinitions() {
		panic(damaged(errors.New("a restore from a snapshot did not finish")))
	}
	st.scanPrefix(prefixTotals, 9, func(name, value []byte) error {
		var v [4]uint64
		_, err := binary.Decode(value, binary.BigEndian, v[:])
		set := st.set(record.Number(binary.BigEndian.Uint64(name)), role(name[8]))
		set.totals, set.stored = totals{count: v[0], bytes: v[1], sum: [2]uint64(v[2:])}, true
		return err
	})
	st.scanPrefix(prefixDefinition, 8, func(number, value []byte) error {
		return s.loadDefinition(record.Number(binary.BigEndian.Uint64(number)), value)
	})
	for _, held := range s.unacked {
		for e := range held.entries(key{}) {
			q := s.queues[e.Queue]
			if q == nil {
				panic(damaged(fmt.Errorf("message %d is Unacked from queue %d, which is missing", e.Message, e.Queue)))
			}
			q.unacked++
		}
	}
}
