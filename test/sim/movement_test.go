package sim

import (
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// readMovement applies the records that move entries within their queues, or out of them.
func (l *model) readMovement(r record.Record) {
	each := func(items record.Items, move func(*record.Item)) {
		for i := range items {
			move(&items[i])
		}
	}
	switch r := r.(type) {
	case *record.Deliver:
		each(r.Items, l.deliver)
	case *record.Ack:
		each(r.Items, func(it *record.Item) {
			if l.checkOutcome(it, acked); !l.queues[it.Queue].stream {
				q, e := l.find(it, unacked)
				q.remove(e)
				l.totals["left by ack"]++
			}
		})
	case *record.Nack:
		v := discarded
		if r.Requeue {
			v = requeued
		}
		each(r.Items, func(it *record.Item) { l.checkOutcome(it, v) })
	case *record.Requeue:
		each(r.Items, func(it *record.Item) {
			q, e := l.find(it, unacked)
			// A message that has had 20 retries is in a loop, and is slowed.
			l.require(it.Due == 0 || q.retries || it.Attempts >= 20, 3, "%s makes %v wait", q.name, e.message)
			if e.status, e.due = ready, it.Due; it.Due != 0 {
				e.status = waiting
			}
			l.totals["requeued by "+r.Reason.String()]++
		})
	case *record.Retry:
		each(r.Items, func(it *record.Item) {
			_, e := l.find(it, waiting)
			e.status = ready
			l.totals["retries"]++
		})
	case *record.Park:
		if r.Reason != record.Damaged {
			each(r.Items, l.park)
		}
	case *record.Unpark:
		if !r.Repaired {
			each(r.Items, func(it *record.Item) {
				_, e := l.find(it, parkedEntry)
				e.status, e.deliveries = ready, 1
			})
		}
	case *record.Remove:
		each(r.Items, func(it *record.Item) { l.remove(it, r.Reason) })
	}
}

func (l *model) park(it *record.Item) {
	q, e := l.find(it, unacked)
	l.require(q.parks && e.deliveries > defaultDeliveries, 1, "%s parks %v after %d deliveries", q.name, e.message, e.deliveries)
	e.status = parkedEntry
	l.totals[poisonParked]++
}

// find returns the entry that an item names, which must be in one of the given states.
func (l *model) find(it *record.Item, s ...status) (*queue, *entry) {
	q := l.queues[it.Queue]
	i := slices.IndexFunc(q.entries, func(e *entry) bool { return e.place == it.Position && e.number == it.Message })
	if i < 0 || !slices.Contains(s, q.entries[i].status) {
		violate(5, "record %d: %v is not %s in %s", l.record, l.messages[it.Message], s, q.name)
	}
	return q, q.entries[i]
}

// delivery returns what the client saw of a delivery, or nil if it saw nothing.
func (l *model) delivery(it *record.Item) *delivery {
	return l.channels[it.Channel].deliveries[uint64(it.Tag)]
}

func (l *model) deliver(it *record.Item) {
	q, e := l.find(it, ready)
	l.require(q.paused == 0, 4, "%s delivers %v while it is paused", q.name, e.message)
	d := l.delivery(it)
	if d != nil {
		l.require(d.message == e.message && d.autoAck == it.AutoAck, 2, "it delivers %v, but the client got %v", e.message, d)
		d.logged = true
	}
	if q.stream {
		l.totals["stream deliveries"]++
		return
	}
	first := q.entries[slices.IndexFunc(q.entries, func(ahead *entry) bool { return ahead == e || ahead.status == ready && !l.mayBeDamaged(ahead) })]
	l.require(first == e, 3, "%s delivers %v ahead of %v", q.name, e.message, first.message)
	if d != nil && e.received {
		l.require(d.redelivered, 3, "%v comes from %s again with redelivered=false", d, q.name)
		l.totals["messages received again"]++
	}
	l.checkNoOvertaking(q, e)
	e.status, e.holder, e.received = unacked, it.Channel, e.received || d != nil
	if e.deliveries++; it.AutoAck {
		if q.remove(e); d == nil {
			q.unsent[e.place] = e
		}
		l.totals["left by auto-ack"]++
	}
}

func (l *model) checkOutcome(it *record.Item, v outcome) {
	d := l.delivery(it)
	l.require(d != nil && d.outcome == v, 1, "it settles %v in a way that no client asked for", l.messages[it.Message])
	l.require(d.transaction == nil || d.transaction.commitSent, 4, "it settles %v with no commit", d)
	d.outcomeLogged = true
}

// remove requires the reason that a record gives to be true.
func (l *model) remove(it *record.Item, reason record.Reason) {
	from := []status{ready}
	switch {
	case it.Channel != 0:
		from = []status{unacked}
	case reason == record.Expired:
		from = append(from, parkedEntry)
	case reason == record.Replayed:
		from = append(from, parkedEntry, waiting)
	}
	q, e := l.find(it, from...)
	var justified bool
	switch reason {
	case record.Rejected:
		justified = e.status == unacked && l.delivery(it) != nil && l.delivery(it).outcome == discarded
	case record.Expired:
		justified = e.deadline != 0 && e.deadline <= l.time
	case record.MaxLength:
		justified = q.stream && e == q.entries[slices.IndexFunc(q.entries, func(e *entry) bool { return e.status == ready })] || q.length > 0 && !q.refuses && q.count(ready) > q.length
	case record.DeliveryLimit:
		justified = q.deliveries > 0 && e.deliveries > q.deliveries
	case record.QueueDeleted:
		justified = q.deleted
	case record.Replayed:
		justified, l.moving = l.moving == nil, e.message
		l.totals["moved while "+string(e.status)]++
	}
	l.require(justified, 1, "%v has no cause to leave %s as %v", e.message, q.name, reason)
	l.totals["left by "+reason.String()]++
	if e.status = pendingDeadLetter; !q.deadLetters || q.deleted || reason == record.Replayed {
		q.remove(e)
	}
}
