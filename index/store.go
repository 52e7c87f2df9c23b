package index

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/record"
)

// The first byte of a Pebble key says what it holds. Numbers are big-endian.
const (
	prefixDefinition = 'd' // record number → time, body
	prefixTotals     = 'h' // set name → totals
	prefixMeta       = 'm' // → meta
	prefixPage       = 'p' // set name, hi → rows
)

// A store is the sets of one State, and the Pebble database behind them.
type store struct {
	source source
	// db is nil in a view and in a snapshot.
	db *pebble.DB
	// lock is nil unless db is writable.
	lock io.Closer

	sets map[setName]*set
	// loaded has the sets with pages in memory, and rows counts the rows there.
	loaded map[*set]struct{}
	rows   int
	// dirty has the sets that changed in this epoch, which the next checkpoint ends.
	dirty []*set
	epoch uint64
	// rowsKept is what rows was after the latest eviction.
	rowsKept int
	// work is what State.Work returns.
	work uint64

	// failed is closed, with failure set, when Pebble's work fails.
	failOnce sync.Once
	failed   chan struct{}
	failure  error
}

func newStore() *store {
	return &store{sets: map[setName]*set{}, loaded: map[*set]struct{}{}, epoch: 1, failed: make(chan struct{})}
}

func (st *store) view() *store {
	view := newStore()
	view.source = pebbleSource{st.db.NewSnapshot()}
	return view
}

func (st *store) close() error { return errors.Join(st.source.Close(), st.unlock()) }

// commit hands a batch to Pebble, and closes it.
func (st *store) commit(b *pebble.Batch) error {
	if err := cmp.Or(b.Commit(pebble.NoSync), st.err(), b.Close()); err != nil {
		return fmt.Errorf("writing the index: %w", err)
	}
	return nil
}

// set returns the set of that name, which is empty if it is new.
func (st *store) set(owner record.Number, r role) *set {
	name := setName{owner, r}
	s := st.sets[name]
	if s == nil {
		s = &set{store: st, name: name}
		st.sets[name] = s
	}
	return s
}

func (n setName) key(prefix byte) []byte {
	k := append(make([]byte, 0, 27), prefix)
	return append(binary.BigEndian.AppendUint64(k, uint64(n.owner)), byte(n.role))
}

func (n setName) pageKey(hi key) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(n.key(prefixPage), hi.a), hi.b)
}

// readPage returns the first stored page with its hi from k to bound, or nil.
func (st *store) readPage(name setName, k, bound key) (p *page) {
	st.scan(name.pageKey(k), append(name.pageKey(bound), 0), func(pageKey, value []byte) (bool, error) {
		rows, err := decodeRows(value)
		if err != nil {
			return false, err
		}
		st.work += uint64(len(rows))
		p = &page{lo: k, hi: keyOf(record.Key(pageKey[len(pageKey)-16:])), rows: rows, stored: true}
		if first := rows[0].key(); first.less(k) {
			p.lo = first
		}
		return false, nil
	})
	return p
}

// A source holds a checkpoint's keys and values.
type source interface {
	// scan visits the keys from lower up to upper, in order.
	scan(lower, upper []byte, visit visitor) error
	Close() error
}

// A visitor returns whether it wants more. Its arguments are valid only during the call.
type visitor func(key, value []byte) (more bool, err error)

func (st *store) scan(lower, upper []byte, visit visitor) {
	if err := st.source.scan(lower, upper, visit); err != nil {
		panic(damaged(err))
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

func (st *store) holdsDefinitions() (found bool) {
	st.scan([]byte{prefixDefinition}, []byte{prefixDefinition + 1}, func(_, _ []byte) (bool, error) {
		found = true
		return false, nil
	})
	return found
}

// readAll has Pebble check the checksum of every block that holds a page.
func (st *store) readAll() {
	st.scanPrefix(prefixPage, 25, func(_, _ []byte) error { return nil })
}
