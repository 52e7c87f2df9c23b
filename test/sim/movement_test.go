package sim

import (
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// readMovement follows the records that move entries within their queues, or out.
func (l *ledger) readMovement(r record.Record) {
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
			if l.checkVerdict(it, acked); !l.queues[it.Queue].stream {
				q, e := l.find(it, held)
				q.remove(e)
				l.totals["left by ack"]++
			}
		})
	case *record.Nack:
		v := discarded
		if r.Requeue {
			v = requeued
		}
		each(r.Items, func(it *record.Item) { l.checkVerdict(it, v) })
	case *record.Requeue:
		each(r.Items, func(it *record.Item) {
			q, e := l.find(it, held)
			// A message that has had 20 retries is in a loop, and is slowed.
			l.require(it.Due == 0 || q.retries || it.Attempts >= 20, 3, "%s makes %v wait", q.name, e.message)
			if e.standing = ready; it.Due != 0 {
				e.standing = waiting
			}
			l.totals["requeued by "+r.Reason.String()]++
		})
	case *record.Retry:
		each(r.Items, func(it *record.Item) {
			_, e := l.find(it, waiting)
			e.standing = ready
			l.totals["retries"]++
		})
	case *record.Remove:
		each(r.Items, func(it *record.Item) { l.remove(it, r.Reason) })
	}
}

func (l *ledger) find(it *record.Item, s standing) (*queue, *entry) {
	q := l.queues[it.Queue]
	i := slices.IndexFunc(q.entries, func(e *entry) bool { return e.place == it.Place && e.number == it.Message })
	if i < 0 || q.entries[i].standing != s {
		breach(5, "record %d: %v is not %s in %s", l.record, l.messages[it.Message], s, q.name)
	}
	return q, q.entries[i]
}

// delivery returns what the client saw of a delivery, or nil if it saw nothing.
func (l *ledger) delivery(it *record.Item) *delivery {
	return l.channels[it.Channel].deliveries[uint64(it.Tag)]
}

func (l *ledger) deliver(it *record.Item) {
	q, e := l.find(it, ready)
	d := l.delivery(it)
	if d != nil {
		l.require(d.message == e.message && d.autoAck == it.AutoAck, 2, "it delivers %v, but the client got %v", e.message, d)
		d.logged = true
	}
	if q.stream {
		l.totals["stream deliveries"]++
		return
	}
	first := q.entries[slices.IndexFunc(q.entries, func(ahead *entry) bool { return ahead == e || ahead.standing == ready && !l.mayBeDamaged(ahead) })]
	l.require(first == e, 3, "%s delivers %v ahead of %v", q.name, e.message, first.message)
	if d != nil && e.received {
		l.require(d.redelivered, 3, "%v comes from %s again with redelivered=false", d, q.name)
		l.totals["messages received again"]++
	}
	l.checkNoOvertaking(q, e)
	e.standing, e.holder, e.received = held, it.Channel, e.received || d != nil
	if e.deliveries++; it.AutoAck {
		if q.remove(e); d == nil {
			q.unsent[e.place] = e
		}
		l.totals["left by auto-ack"]++
	}
}

func (l *ledger) checkVerdict(it *record.Item, v verdict) {
	d := l.delivery(it)
	l.require(d != nil && d.verdict == v, 1, "it settles %v in a way that no client asked for", l.messages[it.Message])
	l.require(d.transaction == nil || d.transaction.commitSent, 4, "it settles %v with no commit", d)
	d.verdictLogged = true
}

// remove requires the reason that a record gives to be true.
func (l *ledger) remove(it *record.Item, reason record.Reason) {
	from := ready
	if it.Channel != 0 {
		from = held
	}
	q, e := l.find(it, from)
	var founded bool
	switch reason {
	case record.Rejected:
		founded = from == held && l.delivery(it) != nil && l.delivery(it).verdict == discarded
	case record.Expired:
		founded = e.deadline != 0 && e.deadline <= l.time
	case record.MaxLength:
		founded = q.stream && e == q.entries[slices.IndexFunc(q.entries, func(e *entry) bool { return e.standing == ready })] || q.length > 0 && !q.refuses && q.count(ready) > q.length
	case record.DeliveryLimit:
		founded = q.deliveries > 0 && e.deliveries > q.deliveries
	case record.QueueDeleted:
		founded = q.deleted
	case record.Replayed:
		founded, l.moving = l.moving == nil, e.message
	}
	l.require(founded, 1, "%v has no cause to leave %s as %v", e.message, q.name, reason)
	l.totals["left by "+reason.String()]++
	if e.standing = dying; !q.deadLetters || q.deleted {
		q.remove(e)
	}
}
