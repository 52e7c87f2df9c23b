package index

import (
	"fmt"

	"github.com/spoormq/spoor/internal/record"
)

// Gap returns the Lost record since which the fold has been lenient, or 0.
func (s *State) Gap() record.Number { return s.gap }

// openGap keeps one Lost record in force: the first of the latest salvage.
func (s *State) openGap(r *record.Lost) error {
	if open, ok := s.Definition(s.gap).(*record.Lost); ok && open.Until >= r.Until {
		return nil
	}
	if err := s.closeGap(s.gap); err != nil {
		return err
	}
	return s.begin(s.record, s.time, r)
}

func (s *State) closeGap(n record.Number) error {
	if n == 0 || n != s.gap {
		return nil
	}
	return s.end(n)
}

// applyInGap folds a record that may build on lost ones. It believes the
// record over the state, and where in doubt it keeps a message.
func (s *State) applyInGap(r record.Record) error {
	switch r := r.(type) {
	case *record.Publish:
		_ = s.advanceJob(r.Job, r.CopyOf)
		s.routeInGap(&Entry{Message: s.record, Size: r.Size}, &r.Route)
	case *record.Deliver:
		return s.eachInGap(r.Items, s.deliverInGap)
	case *record.Ack:
		return s.eachInGap(r.Items, s.settleInGap)
	case *record.Abandon:
		return s.eachInGap(r.Items, s.settleInGap)
	case *record.Requeue:
		return s.eachInGap(r.Items, s.requeueInGap)
	case *record.Retry:
		return s.eachInGap(r.Items, func(q *Queue, it *record.Item) {
			if e, ok := s.seize(q, it); ok {
				q.putBack(&e)
			}
		})
	case *record.Park:
		return s.eachInGap(r.Items, func(q *Queue, it *record.Item) {
			e := s.seizeReturned(q, it)
			if e.Due = 0; q.Deleted != 0 || !q.park(&e) {
				q.putBack(&e)
			}
		})
	case *record.Unpark:
		return s.eachInGap(r.Items, func(q *Queue, it *record.Item) {
			if e, ok := s.seize(q, it); ok {
				e.Attempts = it.Attempts
				q.putBack(&e)
			}
		})
	case *record.Remove:
		return s.eachInGap(r.Items, func(q *Queue, it *record.Item) {
			e, ok := s.seize(q, it)
			if q.forget(&e); ok && r.Dying {
				q.doom(&e, r.Reason, s.record)
			}
		})
	case *record.DeadLetter:
		return s.deadLetterInGap(r)
	case *record.Release:
		s.releaseInGap(r)
	case *record.ReplaySelect:
		_ = s.selectForJob(r)
	case *record.ReplayPass:
		for _, it := range r.Items {
			_ = s.advanceJob(r.Job, it.Message)
		}
	case *record.Purge:
		return s.purgeInGap(r.Queue, true)
	case *record.DropTransient:
		return s.purgeInGap(r.Queue, false)
	case *record.QueueDelete:
		return s.deleteQueueInGap(r)
	default:
		if needsCase(r) {
			return errNoCase
		}
	}
	if r, ok := r.(record.Ending); ok {
		if err := s.endInGap(r.Ends()); err != nil {
			return err
		}
	}
	if r, ok := r.(record.Definition); ok {
		for _, need := range r.Needs() {
			if need != 0 && !s.inForce(need) {
				return nil
			}
		}
		return s.begin(s.record, s.time, r)
	}
	return nil
}

// inForce does not take the gap for the definition that was lost in its place.
func (s *State) inForce(n record.Number) bool { return n != s.gap && s.definitions[n] != nil }

func (s *State) eachInGap(items record.Items, move func(*Queue, *record.Item)) error {
	for i := range items {
		if q := s.queues[items[i].Queue]; q != nil {
			move(q, &items[i])
			if err := s.reap(q); err != nil {
				return err
			}
		}
	}
	return nil
}

// seize takes the entry that an item names from wherever it is in its queue.
func (s *State) seize(q *Queue, it *record.Item) (Entry, bool) {
	if s.unacked[it.Channel] != nil {
		if e, ok := s.Delivery(it.Channel, it.Tag); ok && e.Queue == q.Number && e.Place == it.Place {
			return s.takeUnacked(q, it)
		}
	}
	if it.Stream && it.Channel != 0 {
		return Entry{}, false
	}
	if e, ok := q.takeReady(it.Place); ok || it.Stream {
		return e, ok
	}
	if e, ok := q.takeWaiting(it.Due, it.Place); ok {
		return e, true
	}
	if e, ok := q.takeParked(it.Place); ok {
		return e, true
	}
	if r, ok := q.damaged.remove(key{a: uint64(it.Place)}); ok {
		e := q.damaged.entry(&r)
		e.Reason = 0
		return e, true
	}
	for e := range q.Dying(&Entry{}) {
		if e.Place == it.Place {
			return q.takeDying(e.Doomed, e.Place)
		}
	}
	for e := range s.UnackedFrom(q) {
		if e.Place == it.Place {
			return s.takeUnacked(q, new(e.Item(q.Number)))
		}
	}
	for e := range q.Waiting() {
		if e.Place == it.Place {
			return q.takeWaiting(e.Due, e.Place)
		}
	}
	return Entry{}, false
}

// putBack returns a seized entry to its queue, unless that is deleted.
func (q *Queue) putBack(e *Entry) {
	switch {
	case q.Deleted != 0:
		q.forget(e)
	case e.Due != 0:
		q.makeWait(e)
	default:
		q.makeReady(e)
	}
}

func (s *State) deliverInGap(q *Queue, it *record.Item) {
	free := false
	if s.unacked[it.Channel] != nil {
		_, taken := s.Delivery(it.Channel, it.Tag)
		free = !taken
	}
	if it.Stream {
		if free {
			s.deliver(q, it)
		}
		return
	}
	e, ok := s.seize(q, it)
	switch e.Attempts = it.Attempts; {
	case !ok:
	case it.AutoAck:
		q.forget(&e)
	case free:
		s.makeUnacked(q, &e, it)
	default:
		e.Attempts++
		q.putBack(&e)
	}
}

func (s *State) settleInGap(q *Queue, it *record.Item) {
	e, _ := s.seize(q, it)
	q.forget(&e)
}

func (s *State) requeueInGap(q *Queue, it *record.Item) {
	e := s.seizeReturned(q, it)
	q.putBack(&e)
}

// seizeReturned is seize for a delivery that has come back.
func (s *State) seizeReturned(q *Queue, it *record.Item) Entry {
	e, ok := s.seize(q, it)
	if !ok {
		// A purge may have taken it for Ready, because its delivery was lost.
		e = Entry{Message: it.Message, Place: it.Place}
	}
	e.Attempts, e.Due = it.Attempts+1, it.Due
	return e
}

func (s *State) deadLetterInGap(r *record.DeadLetter) error {
	letter := Entry{Message: r.Message, Overlay: s.record}
	err := s.eachInGap(record.Items{{Queue: r.Queue, Place: r.Place}}, func(q *Queue, it *record.Item) {
		e, _ := s.seize(q, it)
		q.forget(&e)
		letter.Size, letter.Delayed = e.Size, e.Delayed
	})
	s.routeInGap(&letter, &r.Route)
	return err
}

func (s *State) releaseInGap(r *record.Release) {
	released := Entry{Message: r.Message, Delayed: true}
	if x := s.exchanges[r.Exchange]; x != nil {
		for e := range x.Delayed() {
			if e.Message == r.Message {
				x.delayed.remove(key{uint64(e.Due), uint64(e.Place.Entered())})
				released.Size, released.Overlay = e.Size, e.Overlay
				break
			}
		}
	}
	s.routeInGap(&released, &r.Route)
}

func (s *State) routeInGap(message *Entry, route *record.Route) {
	for _, t := range route.Targets {
		// The entry that holds the key has left, by a record that is lost.
		if q := s.queues[t.Queue]; q != nil && q.Holds(t.Key) {
			t.Key = record.Key{}
		}
		s.enqueue(*message, &t)
	}
	for i := range route.Stops {
		s.stopAt(*message, &route.Stops[i])
	}
}

func (s *State) purgeInGap(n record.Number, persistent bool) error {
	q := s.queues[n]
	switch {
	case q == nil:
		return nil
	case persistent:
		return s.purge(n, q.Counts().Purgeable(), true)
	}
	return s.purge(n, q.Counts().Transient, false)
}

func (s *State) deleteQueueInGap(r *record.QueueDelete) error {
	q := s.queues[r.Of]
	if q == nil || q.Deleted != 0 {
		return nil
	}
	if err := s.endDependents(r.Of); err != nil {
		return err
	}
	if err := s.purgeInGap(r.Of, true); err != nil {
		return err
	}
	if err := s.begin(s.record, s.time, r); err != nil {
		return err
	}
	return s.reap(q)
}

// endInGap first ends what needs a definition, and requeues what a channel holds.
func (s *State) endInGap(n record.Number) error {
	if !s.inForce(n) {
		return nil
	}
	if err := s.endDependents(n); err != nil {
		return err
	}
	if s.unacked[n] != nil {
		var held record.Items
		for e := range s.Unacked(n, 0) {
			held = append(held, e.Item(e.Queue))
		}
		err := s.eachInGap(held, func(q *Queue, it *record.Item) {
			if it.Stream {
				s.settleInGap(q, it)
			} else {
				s.requeueInGap(q, it)
			}
		})
		if err != nil {
			return err
		}
	}
	return s.end(n)
}

func (s *State) endDependents(n record.Number) error {
	if s.definitions[n].uses == 0 {
		return nil
	}
	for _, d := range s.Definitions() {
		if r, ok := d.Record.(record.Definition); ok && (r.Needs()[0] == n || r.Needs()[1] == n) {
			if err := s.endInGap(d.Number); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *State) discard(r *record.Discard) error {
	for i := range r.Items {
		it := &r.Items[i]
		found, err := s.discardDamaged(r, it)
		if err != nil {
			return err
		} else if found {
			continue
		}
		if x := s.exchanges[it.Queue]; x != nil {
			var delayed row
			if delayed, found = x.delayed.remove(key{uint64(it.Due), uint64(it.Place.Entered())}); found && r.Overlays {
				delayed[colOverlay] = 0
				x.delayed.insert(&delayed)
			}
		}
		err = s.eachInGap(r.Items[i:i+1], func(q *Queue, it *record.Item) {
			var e Entry
			_, parked := q.parked.get(key{a: uint64(it.Place)})
			if e, found = s.seize(q, it); !found || !r.Overlays || it.Stream && it.Channel != 0 {
				q.forget(&e)
				return
			}
			if e.Overlay = 0; it.Channel != 0 {
				e.Attempts++
			}
			if !parked || !q.park(&e) {
				q.putBack(&e)
			}
		})
		if err == nil && !found && s.gap == 0 {
			err = fmt.Errorf("message %d is not in queue or exchange %d", it.Message, it.Queue)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
