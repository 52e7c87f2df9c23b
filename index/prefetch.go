package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Some sets are used at random: deduplication keys, and deadlines that differ from message
// to message. Their pages cannot be read in order, but a step can ask before it needs one.

// maxWanted bounds the pages that are asked for at random. Further ones are read by the step that needs them.
const maxWanted = 1 << 15

// lacks reports whether the page of k would take a read, and then asks for it to be read ahead.
func (s *set) lacks(k key) bool {
	if a := &s.store.ahead; s.loaded < s.count && a.enabled && len(a.queue) < maxWanted {
		if _, p := s.find(k); p == nil {
			a.want(wantedPage{set: s, key: k, single: true})
			s.store.missed = s.store.epoch
			return true
		}
	}
	return false
}

// MissesPages reports whether a page has lately been needed that was not in memory.
func (s *State) MissesPages() bool { return s.store.missed > 0 && s.store.missed+1 >= s.store.epoch }

// Paged reports whether the queue has pages that are not in memory, of those that a publish may need.
func (q *Queue) Paged() bool {
	p, t := &q.persistent, &q.transient
	for _, s := range [...]*set{p.ready, t.ready, p.expiring, t.expiring, p.keys, t.keys, p.unackedKeys, t.unackedKeys, q.window.seen} {
		if s.loaded < s.count {
			return true
		}
	}
	return false
}

// LacksPagesFor reports whether the next record would have to read pages to put an
// entry into the queue, or to find it a duplicate. It asks for them to be read ahead.
func (s *State) LacksPagesFor(q *Queue, t *record.Target) bool {
	e := Entry{Place: record.PlaceOf(t.Level, s.record+1), Deadline: t.Deadline, Transient: t.Transient, Key: t.Key}
	lacks := q.lacksPagesOf(&e)
	lacks = q.side(&e).ready.lacks(key{a: uint64(e.Place)}) || lacks
	if t.Window != (record.Memo{}) {
		lacks = q.window.lacksPagesFor(t.Window.Key, s.time) || lacks
	}
	return lacks
}

// lacksPagesOf is lacks for e's rows besides that in its place.
func (q *Queue) lacksPagesOf(e *Entry) bool {
	lacks := e.Deadline != 0 && q.side(e).expiring.lacks(key{uint64(e.Deadline), uint64(e.Place)})
	if e.holdsKey() {
		for _, s := range q.keySets() {
			lacks = s.lacks(keyOf(e.Key)) || lacks
		}
	}
	return lacks
}

// lacksPagesFor is lacks for a new key, and for the old ones that remember would clear out.
func (m *keyMemory) lacksPagesFor(k record.Key, now record.Time) bool {
	if m.seen.loaded == m.seen.count {
		return false
	}
	lacks := m.seen.lacks(keyOf(k))
	c := cursor{set: m.order, loadedOnly: true}
	c.seek(key{})
	for i := 0; i < clearedPerKey && c.valid() && record.Time(c.row()[0]) <= now; i++ {
		lacks = m.seen.lacks(key{c.row()[colKeyA], c.row()[colKeyB]}) || lacks
		c.next()
	}
	return lacks || c.state == atUnloadedPage
}

// ReadyInMemory is Ready, but with read-ahead it ends before an entry whose delivery would
// take a read. The queue is then among those that State.FinishReadAhead returns.
func (q *Queue) ReadyInMemory(from record.Place) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		lacking := 0
		for e := range merged(q.persistent.ready, q.transient.ready, key{a: uint64(from)}, true) {
			// The pages of the entries after it are asked for too.
			if q.lacksPagesOf(&e) || lacking > 0 {
				if lacking++; lacking >= q.persistent.ready.store.aheadPages() {
					return
				}
			} else if !yield(e) {
				return
			}
		}
	}
}
