package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Exchange is the state of one exchange: delayed messages and deduplication keys. Most exchanges have neither.
type Exchange struct {
	delayed *set // by due time and the record that delayed them
	damaged *set // by position
	seen    dedupCache
}

func newExchange(st *store, n record.Number) *Exchange {
	return &Exchange{delayed: st.set(n, kindDelayed), damaged: st.lazySet(n, kindDamaged), seen: newDedupCache(st, n)}
}

// Delayed returns the exchange's delayed messages, earliest due first. The sequence is valid until the next record is
// applied.
func (x *Exchange) Delayed() iter.Seq[Entry] { return x.delayed.entries(key{}) }

// DelayedCount returns the number of delayed messages.
func (x *Exchange) DelayedCount() uint64 { return x.delayed.count }

// InDedupCache reports whether the exchange has seen this deduplication key, and the key has not expired.
func (x *Exchange) InDedupCache(k record.Key, now record.Time) bool { return x.seen.has(k, now) }

func delayedKey(due record.Time, position record.Position) key {
	return key{uint64(due), uint64(position.EnqueuedBy())}
}

func (x *Exchange) addDelayed(e *Entry) bool {
	r := e.row(delayedKey(e.Due, e.Position))
	return x.delayed.insert(&r)
}

func (x *Exchange) takeDelayed(due record.Time, position record.Position) (Entry, bool) {
	return x.delayed.take(delayedKey(due, position))
}

func (x *Exchange) discard() {
	x.delayed.discard()
	x.damaged.discard()
	x.seen.discard()
}
