package index

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Queue is the state of one queue. A sequence that it returns is valid until the next record is applied.
type Queue struct {
	Number   record.Number
	Declared *record.QueueDeclare
	// Deleted is the QueueDelete record of a queue that remains only until its last messages are settled, or 0.
	Deleted record.Number
	// Paused is the QueuePause record that is in force, or 0.
	Paused record.Number

	// Transient entries have their own sets, so that a restart can drop them all with one record.
	persistent, transient queueSets
	deadLetters           *set // pending dead letters, by the record that removed them, and position
	parked                *set // by position; only a queue without transient entries parks any
	damaged               *set // by position
	window                dedupCache
	// unackedKeys counts the Unacked entries that have a deduplication key.
	unacked, unackedKeys uint64
}

// queueSets are the sets for either the persistent or the transient entries of a queue.
type queueSets struct {
	ready    *set // by position
	expiring *set // the Ready and parked ones that have a deadline, by deadline and position
	waiting  *set // by due time and position
	keys     *set // the deduplication keys of Ready, waiting and parked entries
	// The keys of Unacked entries are separate, so that a purge keeps them at no cost. A delivery in format 1 leaves its key
	// in keys.
	unackedKeys *set
}

func newQueue(st *store, n record.Number, declared *record.QueueDeclare) *Queue {
	newSets := func(offset setKind) queueSets {
		return queueSets{
			ready: st.lazySet(n, kindReady+offset), expiring: st.lazySet(n, kindExpiring+offset),
			waiting: st.lazySet(n, kindWaiting+offset), keys: st.lazySet(n, kindKeys+offset),
			unackedKeys: st.lazySet(n, kindUnackedKeys+offset),
		}
	}
	return &Queue{
		Number: n, Declared: declared, persistent: newSets(0), transient: newSets(1),
		deadLetters: st.lazySet(n, kindDeadLetter), parked: st.lazySet(n, kindParked), damaged: st.lazySet(n, kindDamaged),
		window: newDedupCache(st, n),
	}
}

// Counts are the sizes of a queue's parts.
type Counts struct {
	Ready, Unacked uint64
	// Waiting entries wait to retry. PendingDeadLetters have left the queue, and wait to be dead-lettered.
	Waiting, PendingDeadLetters uint64
	// Parked entries wait for an operator. Damaged counts the ones among them that wait for a repair.
	Parked, Damaged uint64
	// ReadyBytes is the total body size of the Ready entries.
	ReadyBytes uint64
	// Transient is how many of the Ready and waiting entries a restart would drop.
	Transient uint64
}

// Purgeable returns how many entries a purge or a deletion removes.
func (c Counts) Purgeable() uint64 { return c.Ready + c.Waiting + c.Parked }

// Counts returns the sizes of the queue's parts. It reads no page.
func (q *Queue) Counts() Counts {
	p, t := &q.persistent, &q.transient
	return Counts{
		Ready: p.ready.count + t.ready.count, Unacked: q.unacked,
		Waiting: p.waiting.count + t.waiting.count, PendingDeadLetters: q.deadLetters.count, Parked: q.parked.count + q.damaged.count, Damaged: q.damaged.count,
		ReadyBytes: p.ready.bytes + t.ready.bytes, Transient: t.ready.count + t.waiting.count,
	}
}

// Ready returns the Ready entries in delivery order, starting at a position.
func (q *Queue) Ready(from record.Position) iter.Seq[Entry] {
	return merged(q.persistent.ready, q.transient.ready, key{a: uint64(from)}, false)
}

// Expiring returns the Ready and parked entries that have a deadline, the earliest first.
func (q *Queue) Expiring() iter.Seq[Entry] {
	return merged(q.persistent.expiring, q.transient.expiring, key{}, false)
}

// Waiting returns the entries that wait to retry, earliest due first.
func (q *Queue) Waiting() iter.Seq[Entry] {
	return merged(q.persistent.waiting, q.transient.waiting, key{}, false)
}

// Parked returns the parked entries, except damaged ones, in delivery order, starting at a position.
func (q *Queue) Parked(from record.Position) iter.Seq[Entry] {
	return q.parked.entries(key{a: uint64(from)})
}

// PendingDeadLetters returns the entries that wait to be dead-lettered, in order, starting after a given entry. The zero
// Entry comes before all others.
func (q *Queue) PendingDeadLetters(after *Entry) iter.Seq[Entry] {
	return q.deadLetters.entries(key{uint64(after.DeadLetteredBy), uint64(after.Position)}.next())
}

// HasDedupKey reports whether an entry with this deduplication key is in the queue.
func (q *Queue) HasDedupKey(k record.Key) bool {
	for _, s := range q.keySets() {
		if s.has(keyOf(k)) {
			return true
		}
	}
	return false
}

func (q *Queue) keySets() [4]*set {
	return [...]*set{q.persistent.keys, q.transient.keys, q.persistent.unackedKeys, q.transient.unackedKeys}
}

// InDedupWindow reports whether this key's deduplication window is still open.
func (q *Queue) InDedupWindow(k record.Key, now record.Time) bool { return q.window.has(k, now) }

func (q *Queue) setsFor(e *Entry) *queueSets {
	if e.Transient {
		return &q.transient
	}
	return &q.persistent
}

// ensure creates s on its first use. It is one of setsFor(e), and r is the kind of its persistent variant.
func (q *Queue) ensure(s **set, r setKind, e *Entry) *set {
	if e.Transient {
		r++
	}
	return ensure(s, q.Number, r)
}

// add puts a new entry into the queue.
func (q *Queue) add(e *Entry) bool {
	return q.addKey(e) && q.makeReady(e)
}

func (q *Queue) addKey(e *Entry) bool {
	if !e.hasDedupKey() {
		return true
	}
	k := keyOf(e.Key)
	return q.ensure(&q.setsFor(e).keys, kindKeys, e).insert(&row{k.a, k.b})
}

// moveKeyToUnacked moves the deduplication key of an entry that becomes Unacked. moveKeyFromUnacked undoes that.
func (q *Queue) moveKeyToUnacked(e *Entry) {
	if r, ok := q.setsFor(e).keys.remove(keyOf(e.Key)); ok {
		q.ensure(&q.setsFor(e).unackedKeys, kindUnackedKeys, e).insert(&r)
	}
}

func (q *Queue) moveKeyFromUnacked(e *Entry) {
	if _, ok := q.setsFor(e).unackedKeys.remove(keyOf(e.Key)); ok {
		q.addKey(e)
	}
}

// releaseKey frees the deduplication key of an entry that has left the queue for good.
func (q *Queue) releaseKey(e *Entry) {
	if e.Key != (record.Key{}) {
		q.setsFor(e).keys.remove(keyOf(e.Key))
	}
}

func (q *Queue) makeReady(e *Entry) bool {
	return q.insertExpiring(q.ensure(&q.setsFor(e).ready, kindReady, e), e)
}

func (q *Queue) park(e *Entry) bool {
	return !e.Transient && q.insertExpiring(ensure(&q.parked, q.Number, kindParked), e)
}

// insertExpiring puts e into a set that is ordered by position, and into the expiry set if it has a deadline.
func (q *Queue) insertExpiring(s *set, e *Entry) bool {
	r := e.row(key{a: uint64(e.Position)})
	if !s.insert(&r) {
		return false
	}
	r[0], r[1] = uint64(e.Deadline), uint64(e.Position)
	return e.Deadline == 0 || q.ensure(&q.setsFor(e).expiring, kindExpiring, e).insert(&r)
}

func (q *Queue) takeReady(position record.Position) (Entry, bool) {
	e, ok := takeFromEither(key{a: uint64(position)}, q.persistent.ready, q.transient.ready)
	return e, ok && q.cancelExpiry(&e)
}

func (q *Queue) takeParked(position record.Position) (Entry, bool) {
	e, ok := q.parked.take(key{a: uint64(position)})
	return e, ok && q.cancelExpiry(&e)
}

func (q *Queue) cancelExpiry(e *Entry) bool {
	if e.Deadline == 0 {
		return true
	}
	_, ok := q.setsFor(e).expiring.remove(key{uint64(e.Deadline), uint64(e.Position)})
	return ok
}

func (q *Queue) readStream(offset record.Position) (Entry, bool) {
	return q.persistent.ready.lookUp(key{a: uint64(offset)})
}

func (q *Queue) makeWait(e *Entry) bool {
	r := e.row(key{uint64(e.Due), uint64(e.Position)})
	return q.ensure(&q.setsFor(e).waiting, kindWaiting, e).insert(&r)
}

func (q *Queue) takeWaiting(due record.Time, position record.Position) (Entry, bool) {
	e, ok := takeFromEither(key{uint64(due), uint64(position)}, q.persistent.waiting, q.transient.waiting)
	e.Due = 0
	return e, ok
}

// addDeadLetter keeps e, which record n has removed from the queue, until its DeadLetter record.
func (q *Queue) addDeadLetter(e *Entry, reason record.Reason, n record.Number) bool {
	letter := *e
	letter.Reason = reason
	r := letter.row(key{uint64(n), uint64(e.Position)})
	return ensure(&q.deadLetters, q.Number, kindDeadLetter).insert(&r)
}

// takeDeadLetter returns an entry as it was before record n removed it, except that its deduplication key stays free.
func (q *Queue) takeDeadLetter(n record.Number, position record.Position) (Entry, bool) {
	e, ok := q.deadLetters.take(key{uint64(n), uint64(position)})
	e.Reason, e.DeadLetteredBy, e.Key = 0, 0, record.Key{}
	return e, ok
}

// takeFromEither removes the entry with key k from whichever set has it.
func takeFromEither(k key, s, t *set) (Entry, bool) {
	r, ok := s.remove(k)
	if !ok {
		// Only a set that has had rows knows its kind, which says how to decode them.
		s = t
		r, ok = s.remove(k)
	}
	return s.entry(&r), ok
}

// sets returns the sets that a purge clears.
func (s *queueSets) sets() []*set { return []*set{s.ready, s.expiring, s.waiting, s.keys} }

func (q *Queue) discard() {
	for _, s := range append(q.persistent.sets(), q.transient.sets()...) {
		s.discard()
	}
	q.persistent.unackedKeys.discard()
	q.transient.unackedKeys.discard()
	q.deadLetters.discard()
	q.parked.discard()
	q.damaged.discard()
	q.window.discard()
}
