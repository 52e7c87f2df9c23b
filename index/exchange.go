package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Exchange is the view of what an exchange keeps: most keep nothing.
type Exchange struct {
	delayed *set // by due time and the record that delayed them
	damaged *set // by place
	seen    keyMemory
}

func newExchange(st *store, n record.Number) *Exchange {
	return &Exchange{delayed: st.set(n, roleDelayed), damaged: st.lazySet(n, roleDamaged), seen: newKeyMemory(st, n)}
}

// Delayed returns the messages that the exchange holds back, the first due
// first. The sequence is valid until the next record is applied.
func (x *Exchange) Delayed() iter.Seq[Entry] { return x.delayed.entries(key{}) }

// DelayedCount returns how many messages the exchange holds back.
func (x *Exchange) DelayedCount() uint64 { return x.delayed.count }

// Remembers reports whether the exchange has seen this deduplication key.
func (x *Exchange) Remembers(k record.Key, now record.Time) bool { return x.seen.has(k, now) }

func (x *Exchange) discard() {
	x.delayed.discard()
	x.damaged.discard()
	x.seen.discard()
}
