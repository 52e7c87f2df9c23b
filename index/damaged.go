package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// An entry whose payload is damaged is parked in a separate set, where no TTL or length limit applies. It keeps its Due or
// Reason, which say where it returns once the payload is repaired.

// Damaged returns the entries that are parked because of damage, starting at a position.
func (q *Queue) Damaged(from record.Position) iter.Seq[Entry] {
	return q.damaged.entries(key{a: uint64(from)})
}

// Damaged returns the delayed messages that are parked because of damage, starting at a position.
func (x *Exchange) Damaged(from record.Position) iter.Seq[Entry] {
	return x.damaged.entries(key{a: uint64(from)})
}

// DamagedCount returns how many delayed messages are parked because of damage.
func (x *Exchange) DamagedCount() uint64 { return x.damaged.count }

// MessageCount returns how many messages the exchange has, delayed or parked.
func (x *Exchange) MessageCount() uint64 { return x.delayed.count + x.damaged.count }

// HasDamaged reports whether any entry is parked because of damage. It reads no page.
func (s *State) HasDamaged() bool {
	for name, set := range s.store.sets {
		if name.kind == kindDamaged && set.count > 0 {
			return true
		}
	}
	return false
}

// An OwnedEntry is an entry together with its queue, or with the exchange that delays it.
type OwnedEntry struct {
	Entry
	Owner record.Number
	// Damaged means that the entry is parked because of damage.
	Damaged bool
}

// DamagedEntries visits the entries that are parked because of damage, and those for whose message or overlay damaged
// returns true. Like [State.References] it reads the whole checkpoint. It stops when visit fails.
func (s *State) DamagedEntries(ctx context.Context, damaged func(record.Number) bool, visit func(OwnedEntry) error) (err error) {
	if s.RecordsSinceCheckpoint() > 0 {
		return errors.New("entries are read from a checkpoint, but this state has changed since its checkpoint")
	}
	page := func(k, value []byte) (bool, error) {
		if len(k) != 1+pageKeySize {
			return false, errMalformed
		}
		if err = ctx.Err(); err != nil {
			return false, nil
		}
		in := set{name: parseSetName(k[1:])}
		switch in.name.kind {
		case kindUnacked, kindReady, kindReady + 1, kindWaiting, kindWaiting + 1, kindParked, kindDeadLetter, kindDelayed, kindDamaged:
		default:
			return true, nil
		}
		parked := in.name.kind == kindDamaged
		malformed := eachRow(value, func(r *row, _ []byte) {
			if err == nil && (parked || damaged(record.Number(r[colMessage])) || damaged(record.Number(r[colOverlay]))) {
				e := in.entry(r)
				err = visit(OwnedEntry{e, cmp.Or(e.Queue, in.name.owner), parked})
			}
		})
		return err == nil, malformed
	}
	failure := Guard(func() { s.store.scan([]byte{prefixPage}, []byte{prefixPage + 1}, page) })
	return errors.Join(err, failure)
}

// Contains reports whether an entry from an earlier state is still in the same set, unchanged and not delivered.
func (s *State) Contains(c *OwnedEntry) bool {
	position, due := key{a: uint64(c.Position)}, key{uint64(c.Due), uint64(c.Position)}
	var in *set
	q, x := s.queues[c.Owner], s.exchanges[c.Owner]
	switch {
	case q == nil && x == nil, c.Channel != 0:
		return false
	case c.Damaged:
		in = *s.damagedSet(c.Owner)
	case x != nil:
		in, position = x.delayed, delayedKey(c.Due, c.Position)
	case c.DeadLetteredBy != 0:
		in, position = q.deadLetters, key{uint64(c.DeadLetteredBy), uint64(c.Position)}
	case c.Due != 0:
		in, position = q.setsFor(&c.Entry).waiting, due
	default:
		if in = q.setsFor(&c.Entry).ready; q.parked.has(position) {
			in = q.parked
		}
	}
	e, ok := in.lookUp(position)
	return ok && e == c.Entry
}

// damagedSet returns a queue's or an exchange's field with its damaged set, or nil if owner is neither.
func (s *State) damagedSet(owner record.Number) **set {
	if q := s.queues[owner]; q != nil {
		return &q.damaged
	}
	if x := s.exchanges[owner]; x != nil {
		return &x.damaged
	}
	return nil
}

// eachDamagedItem is eachItem for items that may also belong to an exchange. In a gap it skips those that do not fit.
func (s *State) eachDamagedItem(items record.Items, move func(damaged *set, it *record.Item) bool) error {
	for i := range items {
		it := &items[i]
		if in := s.damagedSet(it.Queue); (in == nil || !move(ensure(in, it.Queue, kindDamaged), it)) && s.gap == 0 {
			return fmt.Errorf("message %d is not where the record says, in queue or exchange %d", it.Message, it.Queue)
		}
		if q := s.queues[it.Queue]; q != nil {
			if err := s.removeIfDrained(q); err != nil {
				return err
			}
		}
	}
	return nil
}

// parkDamaged counts no delivery attempt, since nothing was sent. It frees the deduplication key, so that a publisher can
// send the message again.
func (s *State) parkDamaged(r *record.Park) error {
	return s.eachDamagedItem(r.Items, func(damaged *set, it *record.Item) bool {
		e, ok := s.takeDamaged(r, it)
		if !ok || e.Message != it.Message {
			return false
		}
		parked := e.row(key{a: uint64(e.Position)})
		return damaged.insert(&parked)
	})
}

func (s *State) takeDamaged(r *record.Park, it *record.Item) (e Entry, ok bool) {
	q := s.queues[it.Queue]
	if q == nil {
		return s.exchanges[it.Queue].takeDelayed(it.Due, it.Position)
	}
	if r.DeadLetteredBy != 0 {
		if e, ok = q.deadLetters.take(key{uint64(r.DeadLetteredBy), uint64(it.Position)}); ok {
			e.DeadLetteredBy, e.Key = 0, record.Key{}
			return e, true
		}
	}
	if !it.AutoAck || s.gap != 0 {
		if e, ok = s.findAndTake(q, it); ok && !e.Stream {
			q.releaseKey(&e)
			e.Key, e.Due = record.Key{}, it.Due
		}
	}
	if u := &r.Unsent; it.AutoAck && !ok {
		return Entry{
			Position: it.Position, Message: it.Message, Attempts: it.Attempts,
			Overlay: u.Overlay, Deadline: u.Deadline, Size: u.Size, Transient: u.Transient, Delayed: u.Delayed,
		}, true
	}
	return e, ok
}

// unparkRepaired returns entries to where they were parked from.
func (s *State) unparkRepaired(r *record.Unpark) error {
	return s.eachDamagedItem(r.Items, func(damaged *set, it *record.Item) bool {
		e, ok := damaged.take(key{a: uint64(it.Position)})
		return ok && e.Message == it.Message && s.reinstate(it.Queue, &e)
	})
}

func (s *State) reinstate(owner record.Number, e *Entry) bool {
	switch q := s.queues[owner]; {
	case q == nil:
		return s.exchanges[owner].addDelayed(e)
	case e.Reason != 0:
		return q.addDeadLetter(e, e.Reason, s.record)
	case e.Due != 0:
		return q.makeWait(e)
	default:
		return q.makeReady(e)
	}
}

// discardDamaged applies one item of a Discard record, if the item's entry is parked because of damage.
func (s *State) discardDamaged(r *record.Discard, it *record.Item) (found bool, _ error) {
	damaged, position := s.damagedSet(it.Queue), key{a: uint64(it.Position)}
	if damaged == nil || it.Channel != 0 || !(*damaged).has(position) {
		return false, nil
	}
	return true, s.eachDamagedItem(record.Items{*it}, func(damaged *set, _ *record.Item) bool {
		e, _ := damaged.take(position)
		e.Overlay = 0
		return !r.Overlays || s.reinstate(it.Queue, &e)
	})
}
