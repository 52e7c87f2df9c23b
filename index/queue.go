package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Queue is the view of one queue. A sequence that it returns is valid until
// the next record is applied.
type Queue struct {
	Number   record.Number
	Declared *record.QueueDeclare
	// Deleted is its QueueDelete, if it only lingers to settle its last messages.
	Deleted record.Number

	// Transient entries are apart, so that a restart drops them at a stroke.
	persistent, transient side
	dying                 *set // by the record that doomed them, and place
	parked                *set // by place; only a queue without transient entries parks any
	damaged               *set // by place
	window                keyMemory
	// unackedKeys counts the Unacked entries that hold a deduplication key.
	unacked, unackedKeys uint64
}

type side struct {
	ready    *set // by place
	expiring *set // the Ready and parked ones that have a deadline, by deadline and place
	waiting  *set // by due time and place
	keys     *set // the deduplication keys of Ready, waiting and parked entries
	// Those of Unacked entries are apart, so that a purge leaves them at no cost. A delivery in format 1 leaves its key in keys.
	unackedKeys *set
}

func newQueue(st *store, n record.Number, declared *record.QueueDeclare) *Queue {
	newSide := func(offset role) side {
		return side{
			ready: st.lazySet(n, roleReady+offset), expiring: st.lazySet(n, roleExpiring+offset),
			waiting: st.lazySet(n, roleWaiting+offset), keys: st.lazySet(n, roleKeys+offset),
			unackedKeys: st.lazySet(n, roleUnackedKeys+offset),
		}
	}
	return &Queue{
		Number: n, Declared: declared, persistent: newSide(0), transient: newSide(1),
		dying: st.lazySet(n, roleDying), parked: st.lazySet(n, roleParked), damaged: st.lazySet(n, roleDamaged),
		window: newKeyMemory(st, n),
	}
}

// Counts are the sizes of a queue's parts.
type Counts struct {
	Ready, Unacked uint64
	// Waiting entries wait to retry, and Dying ones to be dead-lettered.
	Waiting, Dying uint64
	// Parked ones wait for an operator, or for a repair if they are among the Damaged.
	Parked, Damaged uint64
	// ReadyBytes sums the bodies of the Ready ones.
	ReadyBytes uint64
	// Transient is how many of the Ready and waiting ones a restart would drop.
	Transient uint64
}

// Purgeable returns how many entries a purge or a deletion removes.
func (c Counts) Purgeable() uint64 { return c.Ready + c.Waiting + c.Parked }

// Counts returns the sizes of the queue's parts. It reads no page.
func (q *Queue) Counts() Counts {
	p, t := &q.persistent, &q.transient
	return Counts{
		Ready: p.ready.count + t.ready.count, Unacked: q.unacked,
		Waiting: p.waiting.count + t.waiting.count, Dying: q.dying.count, Parked: q.parked.count + q.damaged.count, Damaged: q.damaged.count,
		ReadyBytes: p.ready.bytes + t.ready.bytes, Transient: t.ready.count + t.waiting.count,
	}
}

// Ready returns the Ready entries in delivery order, from a place on.
func (q *Queue) Ready(from record.Place) iter.Seq[Entry] {
	return merged(q.persistent.ready, q.transient.ready, key{a: uint64(from)}, false)
}

// Expiring returns the Ready and parked entries that have a deadline, the earliest first.
func (q *Queue) Expiring() iter.Seq[Entry] {
	return merged(q.persistent.expiring, q.transient.expiring, key{}, false)
}

// Waiting returns the entries that wait to retry, the first due first.
func (q *Queue) Waiting() iter.Seq[Entry] {
	return merged(q.persistent.waiting, q.transient.waiting, key{}, false)
}

// Parked returns the parked entries, but for the damaged ones, in delivery order, from a place on.
func (q *Queue) Parked(from record.Place) iter.Seq[Entry] {
	return q.parked.entries(key{a: uint64(from)})
}

// Dying returns the entries to be dead-lettered, in order, from the one after
// a given entry. The zero Entry comes before all.
func (q *Queue) Dying(after *Entry) iter.Seq[Entry] {
	return q.dying.entries(key{uint64(after.Doomed), uint64(after.Place)}.next())
}

// Holds reports whether an entry with this deduplication key is in the queue.
func (q *Queue) Holds(k record.Key) bool {
	for _, s := range q.keySets() {
		if _, ok := s.get(keyOf(k)); ok {
			return true
		}
	}
	return false
}

func (q *Queue) keySets() [4]*set {
	return [...]*set{q.persistent.keys, q.transient.keys, q.persistent.unackedKeys, q.transient.unackedKeys}
}

// Remembers reports whether this key's deduplication window is still open.
func (q *Queue) Remembers(k record.Key, now record.Time) bool { return q.window.has(k, now) }

func (q *Queue) side(e *Entry) *side {
	if e.Transient {
		return &q.transient
	}
	return &q.persistent
}

// ensure returns a set of e's side, ready to take rows.
func (q *Queue) ensure(s **set, r role, e *Entry) *set {
	if e.Transient {
		r++
	}
	return ensure(s, q.Number, r)
}

// add puts a new entry into the queue.
func (q *Queue) add(e *Entry) bool {
	return q.holdKey(e) && q.makeReady(e)
}

func (q *Queue) holdKey(e *Entry) bool {
	if !e.holdsKey() {
		return true
	}
	k := keyOf(e.Key)
	return q.ensure(&q.side(e).keys, roleKeys, e).insert(&row{k.a, k.b})
}

// setKeyApart moves the key of an entry that becomes Unacked, and takeKeyBack undoes that.
func (q *Queue) setKeyApart(e *Entry) {
	if r, ok := q.side(e).keys.remove(keyOf(e.Key)); ok {
		q.ensure(&q.side(e).unackedKeys, roleUnackedKeys, e).insert(&r)
	}
}

func (q *Queue) takeKeyBack(e *Entry) {
	if _, ok := q.side(e).unackedKeys.remove(keyOf(e.Key)); ok {
		q.holdKey(e)
	}
}

// forget notes that e, which is in none of the queue's sets, has left for good.
func (q *Queue) forget(e *Entry) {
	if e.Key != (record.Key{}) {
		q.side(e).keys.remove(keyOf(e.Key))
	}
}

func (q *Queue) makeReady(e *Entry) bool {
	return q.insertExpiring(q.ensure(&q.side(e).ready, roleReady, e), e)
}

func (q *Queue) park(e *Entry) bool {
	return !e.Transient && q.insertExpiring(ensure(&q.parked, q.Number, roleParked), e)
}

// insertExpiring puts e into a set that is ordered by place, and whose entries can expire.
func (q *Queue) insertExpiring(s *set, e *Entry) bool {
	r := e.row(key{a: uint64(e.Place)})
	if !s.insert(&r) {
		return false
	}
	r[0], r[1] = uint64(e.Deadline), uint64(e.Place)
	return e.Deadline == 0 || q.ensure(&q.side(e).expiring, roleExpiring, e).insert(&r)
}

func (q *Queue) takeReady(place record.Place) (Entry, bool) {
	e, ok := take(key{a: uint64(place)}, q.persistent.ready, q.transient.ready)
	return e, ok && q.cancelExpiry(&e)
}

func (q *Queue) takeParked(place record.Place) (Entry, bool) {
	r, ok := q.parked.remove(key{a: uint64(place)})
	e := q.parked.entry(&r)
	return e, ok && q.cancelExpiry(&e)
}

func (q *Queue) cancelExpiry(e *Entry) bool {
	if e.Deadline == 0 {
		return true
	}
	_, ok := q.side(e).expiring.remove(key{uint64(e.Deadline), uint64(e.Place)})
	return ok
}

func (q *Queue) readStream(offset record.Place) (Entry, bool) {
	if r, ok := q.persistent.ready.get(key{a: uint64(offset)}); ok {
		return q.persistent.ready.entry(r), true
	}
	return Entry{}, false
}

func (q *Queue) makeWait(e *Entry) bool {
	r := e.row(key{uint64(e.Due), uint64(e.Place)})
	return q.ensure(&q.side(e).waiting, roleWaiting, e).insert(&r)
}

func (q *Queue) takeWaiting(due record.Time, place record.Place) (Entry, bool) {
	e, ok := take(key{uint64(due), uint64(place)}, q.persistent.waiting, q.transient.waiting)
	e.Due = 0
	return e, ok
}

// doom keeps e, which record n dooms, for its DeadLetter.
func (q *Queue) doom(e *Entry, reason record.Reason, n record.Number) bool {
	dying := *e
	dying.Reason = reason
	r := dying.row(key{uint64(n), uint64(e.Place)})
	return ensure(&q.dying, q.Number, roleDying).insert(&r)
}

// takeDying returns an entry as it was before record n doomed it, but for its deduplication key, which is free again.
func (q *Queue) takeDying(n record.Number, place record.Place) (Entry, bool) {
	r, ok := q.dying.remove(key{uint64(n), uint64(place)})
	e := q.dying.entry(&r)
	e.Reason, e.Doomed, e.Key = 0, 0, record.Key{}
	return e, ok
}

// take removes the entry with key k from whichever set has it.
func take(k key, s, t *set) (Entry, bool) {
	r, ok := s.remove(k)
	if !ok {
		// Only a set that has had rows knows its role, which says how to read them.
		s = t
		r, ok = s.remove(k)
	}
	return s.entry(&r), ok
}

// sets returns those that a purge clears.
func (s *side) sets() []*set { return []*set{s.ready, s.expiring, s.waiting, s.keys} }

func (q *Queue) discard() {
	for _, s := range append(q.persistent.sets(), q.transient.sets()...) {
		s.discard()
	}
	q.persistent.unackedKeys.discard()
	q.transient.unackedKeys.discard()
	q.dying.discard()
	q.parked.discard()
	q.damaged.discard()
	q.window.discard()
}
