package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Some sets are accessed at random: deduplication keys, and deadlines that differ from message to message. Their pages
// cannot be read ahead in order, but a step can request a page before it needs it.

// maxWanted bounds the queue of such requests. Beyond it, the step that needs a page reads it itself.
const maxWanted = 1 << 15

// requestPage reports whether k's page is not in memory, and if so requests it from read-ahead.
func (s *set) requestPage(k key) bool {
	if a := &s.store.ahead; s.loaded < s.count && a.enabled && len(a.queue) < maxWanted {
		if _, p := s.find(k); p == nil {
			a.want(wantedPage{set: s, key: k, single: true})
			s.store.missed = s.store.epoch
			return true
		}
	}
	return false
}

// RecentPageMiss reports whether a page that was not in memory was needed in this epoch or the previous one.
func (s *State) RecentPageMiss() bool { return s.store.missed > 0 && s.store.missed+1 >= s.store.epoch }

// HasUnloadedPages reports whether any page that a publish to the queue may need is not in memory.
func (q *Queue) HasUnloadedPages() bool {
	p, t := &q.persistent, &q.transient
	for _, s := range [...]*set{p.ready, t.ready, p.expiring, t.expiring, p.keys, t.keys, p.unackedKeys, t.unackedKeys, q.window.seen} {
		if s.loaded < s.count {
			return true
		}
	}
	return false
}

// RequestPagesFor reports whether the next record would have to read pages to add an entry to the queue or to detect a
// duplicate. If so, it requests those pages from read-ahead.
func (s *State) RequestPagesFor(q *Queue, t *record.Target) bool {
	e := Entry{Position: record.PositionOf(t.Priority, s.record+1), Deadline: t.Deadline, Transient: t.Transient, Key: t.Key}
	missing := q.requestPagesOf(&e)
	missing = q.setsFor(&e).ready.requestPage(key{a: uint64(e.Position)}) || missing
	if t.Window != (record.DedupEntry{}) {
		missing = q.window.requestPagesFor(t.Window.Key, s.time) || missing
	}
	return missing
}

// requestPagesOf is requestPage for e's rows in the expiry and deduplication sets.
func (q *Queue) requestPagesOf(e *Entry) bool {
	missing := e.Deadline != 0 && q.setsFor(e).expiring.requestPage(key{uint64(e.Deadline), uint64(e.Position)})
	if e.hasDedupKey() {
		for _, s := range q.keySets() {
			missing = s.requestPage(keyOf(e.Key)) || missing
		}
	}
	return missing
}

// requestPagesFor is requestPage for a new key, and for the expired keys that adding it would remove.
func (m *dedupCache) requestPagesFor(k record.Key, now record.Time) bool {
	if m.seen.loaded == m.seen.count {
		return false
	}
	missing := m.seen.requestPage(keyOf(k))
	c := cursor{set: m.order, loadedOnly: true}
	c.seek(key{})
	for i := 0; i < clearedPerKey && c.valid() && record.Time(c.row()[0]) <= now; i++ {
		missing = m.seen.requestPage(key{c.row()[colKeyA], c.row()[colKeyB]}) || missing
		c.next()
	}
	return missing || c.state == atUnloadedPage
}

// ReadyInMemory is like Ready, but with read-ahead enabled it stops before an entry whose delivery would need a disk read.
// [State.FinishReadAhead] later returns this queue, so that delivery can continue.
func (q *Queue) ReadyInMemory(from record.Position) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		skipped := 0
		for e := range merged(q.persistent.ready, q.transient.ready, key{a: uint64(from)}, true) {
			// Keep going, to request the pages of the following entries too.
			if q.requestPagesOf(&e) || skipped > 0 {
				if skipped++; skipped >= q.persistent.ready.store.aheadPages() {
					return
				}
			} else if !yield(e) {
				return
			}
		}
	}
}
