package index

import (
	"encoding/binary"
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// Entry is one copy of a message, in a queue or delayed by an exchange.
type Entry struct {
	Position record.Position
	Message  record.Number
	// Overlay is the latest DeadLetter record of this copy, or 0. Its payload has the x-death headers. An undo's copy begins with
	// that of the entry which it restores.
	Overlay  record.Number
	Deadline record.Time
	// Size is the body's length.
	Size uint32
	// Attempts counts the deliveries that were requeued. Above 0 means redelivered.
	Attempts  uint32
	Transient bool
	// Delayed means that an exchange has delayed this copy.
	Delayed bool
	// Stream means that the entry belongs to a stream. Position is then its offset, and unless it is Unacked, Since is when
	// it arrived.
	Stream bool
	// Key is as in record.Target.
	Key record.Key

	// For an Unacked entry: its delivery, and the time of the delivery.
	Queue, Channel, Consumer record.Number
	Tag                      record.Tag
	Since                    record.Time
	// For an entry that waits to retry or is delayed: when the wait ends.
	Due record.Time
	// For a pending dead letter: why it left its queue, and the record that removed it.
	Reason         record.Reason
	DeadLetteredBy record.Number
}

// PublishedEntry returns what the entries that record n creates have in common.
func PublishedEntry(n record.Number, r *record.Publish) Entry {
	return Entry{Message: n, Size: r.Size, Overlay: r.Restores.Overlay, Delayed: r.Restores.Delayed}
}

// Item returns the form in which records refer to e, an entry of the given queue.
func (e *Entry) Item(queue record.Number) record.Item {
	return record.Item{
		Message: e.Message, Queue: queue, Position: e.Position, Attempts: e.Attempts,
		Channel: e.Channel, Tag: e.Tag, Consumer: e.Consumer, Due: e.Due, Stream: e.Stream,
	}
}

// hasDedupKey reports whether e keeps duplicates out of its queue. In a stream, the key is only for filters.
func (e *Entry) hasDedupKey() bool { return e.Key != record.Key{} && !e.Stream }

// countAttempt saturates, since wrapping to 0 would clear the redelivered flag.
func (e *Entry) countAttempt() { e.Attempts = max(e.Attempts, e.Attempts+1) }

// The columns of a row, after the two of its key.
const (
	colPosition = iota + 2
	colMessage
	colOverlay
	colDeadline
	colSize
	colBits
	colKeyA
	colKeyB
	colQueue
	colConsumer
	colTime
	columns
)

// The parts of colBits.
const (
	bitTransient = 1 << iota
	bitDelayed
	bitStream
	shiftReason   = 8
	shiftAttempts = 16
)

func (e *Entry) row(k key) row {
	bits := uint64(e.Attempts)<<shiftAttempts | uint64(e.Reason)<<shiftReason
	if e.Transient {
		bits |= bitTransient
	}
	if e.Delayed {
		bits |= bitDelayed
	}
	if e.Stream {
		bits |= bitStream
	}
	dedupe := keyOf(e.Key)
	return row{
		0: k.a, 1: k.b,
		colPosition: uint64(e.Position), colMessage: uint64(e.Message), colOverlay: uint64(e.Overlay),
		colDeadline: uint64(e.Deadline), colSize: uint64(e.Size), colBits: bits,
		colKeyA: dedupe.a, colKeyB: dedupe.b,
		colQueue: uint64(e.Queue), colConsumer: uint64(e.Consumer),
		// No entry is both Unacked and waiting.
		colTime: uint64(e.Since | e.Due),
	}
}

// entry returns the entry in r, a row of s.
func (s *set) entry(r *row) Entry {
	bits := r[colBits]
	e := Entry{
		Position: record.Position(r[colPosition]), Message: record.Number(r[colMessage]),
		Overlay: record.Number(r[colOverlay]), Deadline: record.Time(r[colDeadline]),
		Size: uint32(r[colSize]), Attempts: uint32(bits >> shiftAttempts),
		Transient: bits&bitTransient != 0, Delayed: bits&bitDelayed != 0, Stream: bits&bitStream != 0,
		Reason: record.Reason(bits >> shiftReason),
	}
	binary.BigEndian.PutUint64(e.Key[:8], r[colKeyA])
	binary.BigEndian.PutUint64(e.Key[8:], r[colKeyB])
	switch s.name.kind {
	case kindUnacked:
		e.Queue, e.Consumer = record.Number(r[colQueue]), record.Number(r[colConsumer])
		e.Channel, e.Tag, e.Since = s.name.owner, record.Tag(r[0]), record.Time(r[colTime])
	case kindDeadLetter:
		e.DeadLetteredBy = record.Number(r[0])
	case kindPending:
		e.Queue, e.Due = record.Number(r[colQueue]), record.Time(r[colTime])
	case kindReady:
		e.Since = record.Time(r[colTime])
	default:
		if e.Stream {
			e.Since = record.Time(r[colTime])
		} else {
			e.Due = record.Time(r[colTime])
		}
	}
	return e
}

func keyOf(k record.Key) key {
	return key{binary.BigEndian.Uint64(k[:8]), binary.BigEndian.Uint64(k[8:])}
}

// entries returns the entries of s from a key on. The set must not change meanwhile.
func (s *set) entries(from key) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for c := s.seek(from); c.valid() && yield(s.entry(c.row())); {
			c.next()
		}
	}
}

// lookUp returns the entry with key k.
func (s *set) lookUp(k key) (Entry, bool) {
	if r, ok := s.get(k); ok {
		return s.entry(r), true
	}
	return Entry{}, false
}

// take removes the entry with key k.
func (s *set) take(k key) (Entry, bool) {
	r, ok := s.remove(k)
	return s.entry(&r), ok
}

// takeFirst removes the first entry of s.
func (s *set) takeFirst() (Entry, bool) {
	c := s.seek(key{})
	if !c.valid() {
		return Entry{}, false
	}
	return s.take(c.row().key())
}

// merged is entries for two sets with no key in common. For loadedOnly, see cursor.
func merged(s, t *set, from key, loadedOnly bool) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if s.count == 0 && t.count == 0 {
			return
		}
		a, b := cursor{set: s, loadedOnly: loadedOnly}, cursor{set: t, loadedOnly: loadedOnly}
		a.seek(from)
		b.seek(from)
		for (a.valid() || b.valid()) && a.state != atUnloadedPage && b.state != atUnloadedPage {
			c := &a
			if !a.valid() || b.valid() && b.row().key().less(a.row().key()) {
				c = &b
			}
			if !yield(c.set.entry(c.row())) {
				return
			}
			c.next()
		}
	}
}
