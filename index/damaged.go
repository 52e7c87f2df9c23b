package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// An entry whose payload is damaged is parked in a set of its own, where no deadline or limit
// reaches it. It keeps its Due or Reason, which say where it returns once the payload is sound.

// Damaged returns the entries that are parked because of damage, from a place on.
func (q *Queue) Damaged(from record.Place) iter.Seq[Entry] {
	return q.damaged.entries(key{a: uint64(from)})
}

// Damaged is as for a queue.
func (x *Exchange) Damaged(from record.Place) iter.Seq[Entry] {
	return x.damaged.entries(key{a: uint64(from)})
}

// DamagedCount returns how many delayed messages are parked because of damage.
func (x *Exchange) DamagedCount() uint64 { return x.damaged.count }

// Holds returns how many messages the exchange has, delayed or parked.
func (x *Exchange) Holds() uint64 { return x.delayed.count + x.damaged.count }

// HasDamaged reports whether any entry is parked because of damage. It reads no page.
func (s *State) HasDamaged() bool {
	for name, set := range s.store.sets {
		if name.role == roleDamaged && set.count > 0 {
			return true
		}
	}
	return false
}

// A Copy is an entry, with its queue or the exchange that delays it.
type Copy struct {
	Entry
	Owner record.Number
	// Damaged means that it is parked because of damage.
	Damaged bool
}

// DamagedCopies visits the copies that are parked because of damage, and those whose message or
// overlay damaged approves. It reads the whole state as [State.References] does, until visit fails.
func (s *State) DamagedCopies(ctx context.Context, damaged func(record.Number) bool, visit func(Copy) error) (err error) {
	if s.Behind() > 0 {
		return errors.New("copies are read from a checkpoint, and this state has moved on")
	}
	page := func(k, value []byte) (bool, error) {
		if len(k) != 1+pageKeySize {
			return false, errMalformed
		}
		if err = ctx.Err(); err != nil {
			return false, nil
		}
		in := set{name: parseSetName(k[1:])}
		switch in.name.role {
		case roleUnacked, roleReady, roleReady + 1, roleWaiting, roleWaiting + 1, roleParked, roleDying, roleDelayed, roleDamaged:
		default:
			return true, nil
		}
		parked := in.name.role == roleDamaged
		malformed := eachRow(value, func(r *row, _ []byte) {
			if err == nil && (parked || damaged(record.Number(r[colMessage])) || damaged(record.Number(r[colOverlay]))) {
				e := in.entry(r)
				err = visit(Copy{e, cmp.Or(e.Queue, in.name.owner), parked})
			}
		})
		return err == nil, malformed
	}
	failure := Guard(func() { s.store.scan([]byte{prefixPage}, []byte{prefixPage + 1}, page) })
	return errors.Join(err, failure)
}

// Holds reports whether a copy that an earlier state had is still where it was, and with no consumer.
func (s *State) Holds(c *Copy) bool {
	place, due := key{a: uint64(c.Place)}, key{uint64(c.Due), uint64(c.Place)}
	var in *set
	q, x := s.queues[c.Owner], s.exchanges[c.Owner]
	switch {
	case q == nil && x == nil, c.Channel != 0:
		return false
	case c.Damaged:
		in = *s.damagedIn(c.Owner)
	case x != nil:
		in, place = x.delayed, key{due.a, uint64(c.Place.Entered())}
	case c.Doomed != 0:
		in, place = q.dying, key{uint64(c.Doomed), uint64(c.Place)}
	case c.Due != 0:
		in, place = q.side(&c.Entry).waiting, due
	default:
		if in = q.side(&c.Entry).ready; q.parked.has(place) {
			in = q.parked
		}
	}
	r, ok := in.get(place)
	return ok && in.entry(r) == c.Entry
}

func (s *set) has(k key) bool {
	_, ok := s.get(k)
	return ok
}

// damagedIn returns the lazy set of a queue or an exchange, or nil if there is neither.
func (s *State) damagedIn(owner record.Number) **set {
	if q := s.queues[owner]; q != nil {
		return &q.damaged
	}
	if x := s.exchanges[owner]; x != nil {
		return &x.damaged
	}
	return nil
}

// eachOwned is each for items that may be an exchange's too. In a gap it passes over those that do not fit.
func (s *State) eachOwned(items record.Items, move func(damaged *set, it *record.Item) bool) error {
	for i := range items {
		it := &items[i]
		if in := s.damagedIn(it.Queue); (in == nil || !move(ensure(in, it.Queue, roleDamaged), it)) && s.gap == 0 {
			return fmt.Errorf("message %d is not where the record says, in queue or exchange %d", it.Message, it.Queue)
		}
		if q := s.queues[it.Queue]; q != nil {
			if err := s.reap(q); err != nil {
				return err
			}
		}
	}
	return nil
}

// parkDamaged counts no attempt, since nothing was sent. It frees the deduplication key, so that a publisher can send the message again.
func (s *State) parkDamaged(r *record.Park) error {
	return s.eachOwned(r.Items, func(damaged *set, it *record.Item) bool {
		e, ok := s.takeDamaged(r, it)
		if !ok || e.Message != it.Message {
			return false
		}
		parked := e.row(key{a: uint64(e.Place)})
		return damaged.insert(&parked)
	})
}

func (s *State) takeDamaged(r *record.Park, it *record.Item) (e Entry, ok bool) {
	q := s.queues[it.Queue]
	if q == nil {
		delayed := s.exchanges[it.Queue].delayed
		row, ok := delayed.remove(key{uint64(it.Due), uint64(it.Place.Entered())})
		return delayed.entry(&row), ok
	}
	if r.Doomed != 0 {
		if row, ok := q.dying.remove(key{uint64(r.Doomed), uint64(it.Place)}); ok {
			e = q.dying.entry(&row)
			e.Doomed, e.Key = 0, record.Key{}
			return e, true
		}
	}
	if !it.AutoAck || s.gap != 0 {
		if e, ok = s.seize(q, it); ok && !e.Stream {
			q.forget(&e)
			e.Key, e.Due = record.Key{}, it.Due
		}
	}
	if u := &r.Unsent; it.AutoAck && !ok {
		return Entry{
			Place: it.Place, Message: it.Message, Attempts: it.Attempts,
			Overlay: u.Overlay, Deadline: u.Deadline, Size: u.Size, Transient: u.Transient, Delayed: u.Delayed,
		}, true
	}
	return e, ok
}

// unparkRepaired returns entries to where they were parked from.
func (s *State) unparkRepaired(r *record.Unpark) error {
	return s.eachOwned(r.Items, func(damaged *set, it *record.Item) bool {
		row, ok := damaged.remove(key{a: uint64(it.Place)})
		e := damaged.entry(&row)
		return ok && e.Message == it.Message && s.reinstate(it.Queue, &e)
	})
}

func (s *State) reinstate(owner record.Number, e *Entry) bool {
	switch q := s.queues[owner]; {
	case q == nil:
		r := e.row(key{uint64(e.Due), uint64(e.Place.Entered())})
		return s.exchanges[owner].delayed.insert(&r)
	case e.Reason != 0:
		return q.doom(e, e.Reason, s.record)
	case e.Due != 0:
		return q.makeWait(e)
	default:
		return q.makeReady(e)
	}
}

// discardDamaged is discard for an item, if that is parked because of damage.
func (s *State) discardDamaged(r *record.Discard, it *record.Item) (found bool, _ error) {
	damaged, place := s.damagedIn(it.Queue), key{a: uint64(it.Place)}
	if damaged == nil || it.Channel != 0 || !(*damaged).has(place) {
		return false, nil
	}
	return true, s.eachOwned(record.Items{*it}, func(damaged *set, _ *record.Item) bool {
		row, _ := damaged.remove(place)
		e := damaged.entry(&row)
		e.Overlay = 0
		return !r.Overlays || s.reinstate(it.Queue, &e)
	})
}
