package index

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

// errDiffers means that two states that should be equal are not.
var errDiffers = errors.New("the states differ")

// Digest returns a fingerprint of the logical state: the definitions, and each entry with its position, flags and consumer.
// It does not depend on the page layout or on when checkpoints were taken, and it reads no page.
func (s *State) Digest() string {
	b := slices.Clone(s.definitionSum[:])
	for _, set := range s.store.nonEmptySets() {
		b = append(b, set.name.key(prefixTotals)...)
		for _, w := range [...]uint64{set.count, set.sum[0], set.sum[1]} {
			b = binary.BigEndian.AppendUint64(b, w)
		}
	}
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:16])
}

// Rows returns the number of rows in the state. A snapshot's size is roughly proportional to it.
func (s *State) Rows() (rows uint64) {
	for _, set := range s.store.sets {
		rows += set.count
	}
	return rows
}

// nonEmptySets returns the sets that have rows, in the order of their names.
func (st *store) nonEmptySets() []*set {
	var sets []*set
	for _, s := range st.sets {
		if s.count > 0 {
			sets = append(sets, s)
		}
	}
	slices.SortFunc(sets, func(a, b *set) int { return a.name.compare(b.name) })
	return sets
}

// Compare reads every definition and row of two states, and returns an error
// with the first difference.
func Compare(a, b *State) (err error) {
	defer catch(&err)
	if a.record != b.record || a.time != b.time {
		return fmt.Errorf("%w: one is at record %d, the other at %d", errDiffers, a.record, b.record)
	}
	for _, pair := range [][2]*State{{a, b}, {b, a}} {
		for n, d := range pair[0].definitions {
			if other := pair[1].definitions[n]; other == nil || !bytes.Equal(d.encode(), other.encode()) {
				return fmt.Errorf("%w in what record %d defines", errDiffers, n)
			}
		}
	}
	ours, theirs := a.store.nonEmptySets(), b.store.nonEmptySets()
	for i := range max(len(ours), len(theirs)) {
		if i >= len(ours) || i >= len(theirs) || ours[i].name != theirs[i].name {
			return fmt.Errorf("%w in which queues, channels or exchanges have messages", errDiffers)
		}
		if err := compareSets(ours[i], theirs[i]); err != nil {
			return fmt.Errorf("%w in the entries that belong to record %d: %w", errDiffers, ours[i].name.owner, err)
		}
	}
	return nil
}

func compareSets(s, t *set) error {
	a, b := s.seek(key{}), t.seek(key{})
	for ; a.valid() && b.valid(); b.next() {
		if *a.row() != *b.row() {
			return fmt.Errorf("message %d is not the same in both", a.row()[colMessage])
		}
		a.next()
	}
	if a.valid() || b.valid() || s.totals != t.totals {
		return errors.New("their counts or sums are not the same")
	}
	if s.hasUncountedRows() || t.hasUncountedRows() {
		return errors.New("one has stored more entries than it counts")
	}
	return nil
}

// hasUncountedRows finds stored rows that a cursor may miss, since a cursor trusts count to say when all pages are loaded.
func (s *set) hasUncountedRows() bool {
	if s.changed != 0 || s.store.checkpoint != nil {
		return false
	}
	var stored uint64
	s.scanPages(func(value []byte) error {
		rows, _ := binary.Uvarint(value)
		stored += rows
		return nil
	})
	return stored > s.count
}
