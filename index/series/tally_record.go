package series

import (
	"cmp"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// This file follows index.State.Apply. Raise formatVersion with any change to what it counts.

// read tallies the next record.
func (t *tally) read(stored wal.Record) error {
	r, err := t.decoder.DecodeRouteOnly(stored.Number, stored.Body)
	if err != nil {
		return err
	}
	return t.apply(stored, r)
}

// apply is read for a record that has been decoded.
func (t *tally) apply(stored wal.Record, r record.Record) error {
	t.last, t.time, t.unsure = record.Number(stored.Number), record.Time(stored.Time), t.unsure || t.inGap
	switch r := r.(type) {
	case *record.Confirm, *record.Nack, *record.ReplaySelect, *record.ReplayAdvance:
	case *record.Publish:
		return t.publish(r, stored)
	case *record.Deliver:
		return t.deliver(r.Items)
	case *record.Ack:
		t.each(r.Items, func(q *Subject, _ *record.Item) { q.Depth[Unacked]--; q.Counts[Acked]++ })
	case *record.Abandon:
		t.each(r.Items, func(q *Subject, _ *record.Item) { q.Depth[Unacked]-- })
	case *record.Requeue:
		t.each(r.Items, func(q *Subject, it *record.Item) {
			q.Counts[Requeued]++
			q.move(Unacked, choose(it.Due != 0, Waiting, Ready))
		})
	case *record.Retry:
		t.each(r.Items, func(q *Subject, _ *record.Item) { q.move(Waiting, Ready) })
	case *record.Park:
		t.unsure = t.unsure || r.Reason == record.Damaged
		t.each(r.Items, func(q *Subject, _ *record.Item) {
			q.move(choose(r.DeadLetteredBy != 0, pendingDeadLetters, Unacked), Parked)
		})
	case *record.Unpark:
		t.unsure = t.unsure || r.Repaired
		t.each(r.Items, func(q *Subject, _ *record.Item) { q.move(Parked, Ready) })
	case *record.Remove:
		t.each(r.Items, func(q *Subject, it *record.Item) {
			if t.take(q, it); r.DeadLetter {
				q.Depth[pendingDeadLetters]++
			} else {
				q.Counts[Dropped]++
			}
		})
	case *record.Discard:
		t.discard(r)
	case *record.DeadLetter:
		t.route(&r.Route, 0)
		if q := t.queue(r.Queue); q != nil {
			q.Depth[pendingDeadLetters]--
			q.Counts[DeadLettered]++
			t.removeIfDrained(q)
		}
	case *record.Release:
		t.route(&r.Route, 0)
	case *record.Purge:
		t.purge(r.Queue, r.Messages)
	case *record.DropTransient:
		t.dropTransient(r)
	case *record.QueueDeclare:
		t.create(t.last, r.VHost, r.Name)
	case *record.QueueDelete:
		if q := t.purge(r.Of, r.Messages); q != nil {
			q.deleted = true
			t.removeIfDrained(q)
		}
	case *record.VHostAdd:
		t.create(t.last, r.Name, "")
	case *record.VHostDelete:
		if s := t.subjects[r.Of]; s != nil && r.Of != 0 {
			t.remove(s)
		}
	case *record.Lost:
		t.inGap, t.unsure = true, true
	case *record.Salvage:
		t.inGap = t.inGap && r.Gap == 0
	case *record.Restore:
		t.inGap = t.inGap && r.Gap == 0
	default:
		// A record type without a case costs time, and not a wrong depth.
		refs := record.RefsOf(r)
		t.unsure = t.unsure || refs.Route != nil || len(refs.Items) > 0
	}
	return nil
}

func choose(condition bool, yes, no int) int {
	if condition {
		return yes
	}
	return no
}

func (s *Subject) move(from, to int) {
	s.Depth[from]--
	s.Depth[to]++
}

func (t *tally) each(items record.Items, move func(*Subject, *record.Item)) {
	for i := range items {
		if q := t.queue(items[i].Queue); q != nil {
			move(q, &items[i])
			t.removeIfDrained(q)
		}
	}
}

// route counts the copies that queues took, and returns one of the route's queues, or nil.
func (t *tally) route(route *record.Route, published uint64) (found *Subject) {
	for i := range route.Targets {
		q := t.queue(route.Targets[i].Queue)
		if q == nil {
			continue
		}
		switch found = q; route.Targets[i].Outcome {
		case record.Accepted:
			q.Depth[Ready]++
			q.Counts[Enqueued]++
			q.Counts[Published] += published
		case record.RefusedToDeadLetter:
			q.Depth[pendingDeadLetters]++
		}
	}
	return found
}

func (t *tally) publish(r *record.Publish, stored wal.Record) error {
	if q := t.route(&r.Route, 1); q != nil {
		t.vhost(q.VHost).Counts[Published]++
		return nil
	}
	if r.Channel == 0 {
		whole, err := t.decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		r = whole.(*record.Publish)
	}
	v, err := t.vhostOf(cmp.Or(r.Channel, r.Job))
	if err == nil {
		v.Counts[Published]++
	}
	return err
}

func (t *tally) deliver(items record.Items) (err error) {
	for i := range items {
		it := &items[i]
		s := t.queue(it.Queue)
		if it.Queue == 0 {
			if s, err = t.vhostOf(it.Channel); err != nil {
				return err
			}
		} else if s == nil {
			continue
		}
		if s.Counts[Delivered]++; it.Attempts > 0 {
			s.Counts[Redelivered]++
		}
		if it.AutoAck {
			s.Counts[Acked]++
		} else if it.Queue != 0 {
			s.Depth[Unacked]++
		}
		if it.Queue != 0 && !it.Stream {
			s.Depth[Ready]--
		}
	}
	return nil
}

// take removes an entry that is Unacked, waiting, Ready or parked. Parking counts an attempt, so one without attempts is not parked.
func (t *tally) take(q *Subject, it *record.Item) {
	switch {
	case it.Channel != 0:
		q.Depth[Unacked]--
	case it.Due != 0:
		q.Depth[Waiting]--
	case q.Depth[Parked] == 0 || it.Attempts == 0:
		q.Depth[Ready]--
	case q.Depth[Ready] == 0:
		q.Depth[Parked]--
	default:
		t.unsure = true
	}
}

func (t *tally) discard(r *record.Discard) {
	t.each(r.Items, func(q *Subject, it *record.Item) {
		if !r.Overlays {
			q.Counts[Dropped]++
		}
		if r.Reason != record.Requested || it.Channel != 0 || q.Depth[Parked]+q.Depth[pendingDeadLetters] > 0 {
			t.unsure = true
		}
		q.Depth[choose(it.Due != 0, Waiting, Ready)]--
	})
}

func (t *tally) purge(queue record.Number, messages uint64) *Subject {
	q := t.queue(queue)
	if q != nil {
		q.Counts[Dropped] += messages
		q.Depth[Ready], q.Depth[Waiting], q.Depth[Parked] = 0, 0, 0
	}
	return q
}

func (t *tally) dropTransient(r *record.DropTransient) {
	q := t.queue(r.Queue)
	if q == nil {
		return
	}
	switch q.Counts[Dropped] += r.Messages; {
	case q.Depth[Waiting] == 0:
		q.Depth[Ready] -= r.Messages
	case q.Depth[Ready]+q.Depth[Waiting] == r.Messages:
		q.Depth[Ready], q.Depth[Waiting] = 0, 0
	default:
		t.unsure = true
	}
}
