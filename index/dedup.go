package index

import "github.com/spoormq/spoor/internal/record"

// clearedPerKey is how many expired keys are removed for each key that is added.
const clearedPerKey = 2

// A dedupCache stores deduplication keys until they expire.
type dedupCache struct {
	owner record.Number
	seen  *set // by key; a row has the expiry time and the record that added the key
	order *set // by expiry time and record; a row has the key
}

func newDedupCache(st *store, owner record.Number) dedupCache {
	return dedupCache{owner: owner, seen: st.lazySet(owner, kindSeen), order: st.lazySet(owner, kindSeenOrder)}
}

func (m *dedupCache) has(k record.Key, now record.Time) bool {
	r, ok := m.seen.get(keyOf(k))
	return ok && record.Time(r[colTime]) > now
}

// add adds a key for record n, and keeps at most capacity keys (0 is no limit). It also removes up to two expired keys, so
// the cache shrinks without a timer or a record of its own.
func (m *dedupCache) add(entry record.DedupEntry, capacity uint64, n record.Number, now record.Time) {
	k := keyOf(entry.Key)
	m.remove(k)
	for cleared := 0; m.order.count > 0; cleared++ {
		c := m.order.seek(key{})
		oldest := c.row()
		past := cleared < clearedPerKey && record.Time(oldest[0]) <= now
		if full := capacity > 0 && m.order.count >= capacity; !past && !full {
			break
		}
		m.remove(key{oldest[colKeyA], oldest[colKeyB]})
	}
	ensure(&m.seen, m.owner, kindSeen).insert(&row{0: k.a, 1: k.b, colTime: uint64(entry.Until), colMessage: uint64(n)})
	ensure(&m.order, m.owner, kindSeenOrder).insert(&row{0: uint64(entry.Until), 1: uint64(n), colKeyA: k.a, colKeyB: k.b})
}

func (m *dedupCache) remove(k key) {
	if r, ok := m.seen.remove(k); ok {
		m.order.remove(key{r[colTime], r[colMessage]})
	}
}

func (m *dedupCache) discard() {
	m.seen.discard()
	m.order.discard()
}
