package index

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/record"
)

// The first byte of a Pebble key says what its value is. Numbers are big-endian.
const (
	prefixDefinition = 'd' // record number → time, body
	prefixTotals     = 'h' // set name → totals
	prefixMeta       = 'm' // → meta
	prefixPage       = 'p' // set name, hi → rows
)

// pageKeySize is the size of a page's key after its prefix.
const pageKeySize = 25

// maxUnflushed is how many bytes of earlier batches Pebble may have in memory when it gets another.
const maxUnflushed = 2 << 20

// A store is the sets of one State, and the Pebble database behind them.
type store struct {
	source source
	// db is nil unless the source is writable. lock is the lock on db's directory.
	db   *pebble.DB
	lock io.Closer
	// temporary is db's directory, if closing the store deletes it.
	temporary string
	// unflushed is the size of the batches since the latest flush.
	unflushed atomic.Int64

	// sets has every set that has had rows. none is an empty placeholder for all other sets.
	sets map[setName]*set
	none *set

	sizes sizes
	pageCache
	lastSeek seekCache
	ahead    readAhead

	// Each checkpoint ends an epoch. released is the latest epoch whose pages may have been evicted.
	epoch, released uint64
	// checkpoint is the one under way, if any.
	checkpoint *Checkpoint
	// setsLastEpoch counts the sets that changed in the epoch before this one.
	setsLastEpoch int
	// missed is the latest epoch in which a page was needed that was not in memory.
	missed uint64
	// These are what State.Work and State.Reads return.
	work, reads uint64

	// healthy is cancelled, with the cause, when Pebble's work fails.
	healthy context.Context
	cancel  context.CancelCauseFunc
}

func newStore(sizes sizes) *store {
	st := &store{sets: map[setName]*set{}, sizes: sizes, pageCache: newPageCache(), epoch: 1}
	st.healthy, st.cancel = context.WithCancelCause(context.Background())
	st.none = &set{store: st}
	return st
}

func (st *store) close() error {
	st.bytes.Store(0)
	return errors.Join(st.source.Close(), st.unlock(), os.RemoveAll(st.temporary))
}

// commit hands a batch to Pebble, and closes it. It waits while Pebble is behind with earlier ones.
func (st *store) commit(b *pebble.Batch) error {
	if st.unflushed.Load() > maxUnflushed {
		if err := st.flush(); err != nil {
			return err
		}
	}
	st.unflushed.Add(int64(b.Len()))
	if err := cmp.Or(st.db.Apply(b, pebble.NoSync), st.err(), b.Close()); err != nil {
		return fmt.Errorf("writing the index: %w", err)
	}
	return nil
}

func (st *store) flush() error {
	st.unflushed.Store(0)
	flushed, err := st.db.AsyncFlush()
	if err == nil {
		select {
		case <-flushed:
		case <-st.healthy.Done():
		}
		if err = st.err(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("writing the index: %w", err)
}

// lazySet returns the named set for reading, or st.none. Most sets of most queues never get a row, so a set is created only
// by ensure.
func (st *store) lazySet(owner record.Number, r setKind) *set {
	return cmp.Or(st.sets[setName{owner, r}], st.none)
}

// ensure replaces a placeholder from lazySet with a real set that can take rows, and returns the set.
func ensure(s **set, owner record.Number, r setKind) *set {
	if st := (*s).store; *s == st.none {
		*s = st.set(owner, r)
	}
	return *s
}

// set returns the set of that name, which is empty if it is new.
func (st *store) set(owner record.Number, r setKind) *set {
	name := setName{owner, r}
	s := st.sets[name]
	if s == nil {
		s = &set{store: st, name: name}
		st.sets[name] = s
	}
	return s
}

func (n setName) compare(o setName) int {
	return cmp.Or(cmp.Compare(n.owner, o.owner), cmp.Compare(n.kind, o.kind))
}

func (n setName) key(prefix byte) []byte {
	k := append(make([]byte, 0, 27), prefix)
	return append(binary.BigEndian.AppendUint64(k, uint64(n.owner)), byte(n.kind))
}

func (n setName) pageKey(hi key) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(n.key(prefixPage), hi.a), hi.b)
}

// parseSetName and parsePageKey take a key without its prefix.
func parseSetName(k []byte) setName {
	return setName{record.Number(binary.BigEndian.Uint64(k)), setKind(k[8])}
}

func parsePageKey(k []byte) (name setName, hi key) { return parseSetName(k), keyOf(record.Key(k[9:])) }

// A source provides a checkpoint's keys and values.
type source interface {
	// scan visits the keys from lower up to upper, in order.
	scan(lower, upper []byte, visit visitor) error
	Close() error
}

// A visitor returns whether it wants more. Its arguments are valid only during the call.
type visitor func(key, value []byte) (more bool, err error)

func (st *store) scan(lower, upper []byte, visit visitor) {
	if err := st.source.scan(lower, upper, visit); err != nil {
		failRead(err)
	}
}

type pebbleSource struct{ pebble.Reader }

func (p pebbleSource) scan(lower, upper []byte, visit visitor) error {
	it, err := p.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	for more := it.First(); more; more = more && err == nil && it.Next() {
		var value []byte
		if value, err = it.ValueAndErr(); err == nil {
			more, err = visit(it.Key(), value)
		}
	}
	return errors.Join(err, it.Close())
}

// scanPrefix visits all keys that begin with prefix, which must then have size more bytes.
func (st *store) scanPrefix(prefix byte, size int, visit func(key, value []byte) error) {
	st.scan([]byte{prefix}, []byte{prefix + 1}, func(key, value []byte) (bool, error) {
		if len(key) != 1+size {
			return false, errMalformed
		}
		return true, visit(key[1:], value)
	})
}

// scanPages visits the set's stored pages, and loads none.
func (s *set) scanPages(visit func(value []byte) error) {
	s.store.scan(s.name.pageKey(key{}), append(s.name.pageKey(maxKey), 0), func(_, value []byte) (bool, error) {
		return true, visit(value)
	})
}

func (st *store) hasDefinitions() (found bool) {
	st.scan([]byte{prefixDefinition}, []byte{prefixDefinition + 1}, func(_, _ []byte) (bool, error) {
		found = true
		return false, nil
	})
	return found
}
