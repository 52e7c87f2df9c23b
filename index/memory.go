package index

import "github.com/spoormq/spoor/internal/record"

// clearedPerKey is how many keys that are past their time each new one clears out.
const clearedPerKey = 2

// A keyMemory holds deduplication keys, each until its time.
type keyMemory struct {
	owner record.Number
	seen  *set // by key: until when, and the record that said so
	order *set // by those two: the key
}

func newKeyMemory(st *store, owner record.Number) keyMemory {
	return keyMemory{owner: owner, seen: st.lazySet(owner, roleSeen), order: st.lazySet(owner, roleSeenOrder)}
}

func (m *keyMemory) has(k record.Key, now record.Time) bool {
	r, ok := m.seen.get(keyOf(k))
	return ok && record.Time(r[colTime]) > now
}

// remember adds a key for record n, among at most capacity keys (0 for any
// number). Each new key clears out up to two that are past their time, so the
// memory shrinks with no timer and no record of its own.
func (m *keyMemory) remember(memo record.Memo, capacity uint64, n record.Number, now record.Time) {
	k := keyOf(memo.Key)
	m.forget(k)
	for cleared := 0; m.order.count > 0; cleared++ {
		c := m.order.seek(key{})
		oldest := c.row()
		past := cleared < clearedPerKey && record.Time(oldest[0]) <= now
		if full := capacity > 0 && m.order.count >= capacity; !past && !full {
			break
		}
		m.forget(key{oldest[colKeyA], oldest[colKeyB]})
	}
	ensure(&m.seen, m.owner, roleSeen).insert(&row{0: k.a, 1: k.b, colTime: uint64(memo.Until), colMessage: uint64(n)})
	ensure(&m.order, m.owner, roleSeenOrder).insert(&row{0: uint64(memo.Until), 1: uint64(n), colKeyA: k.a, colKeyB: k.b})
}

func (m *keyMemory) forget(k key) {
	if r, ok := m.seen.remove(k); ok {
		m.order.remove(key{r[colTime], r[colMessage]})
	}
}

func (m *keyMemory) discard() {
	m.seen.discard()
	m.order.discard()
}
