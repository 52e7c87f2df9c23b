package broker

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// tend does what a queue has to do now, and sets its alarm for the rest. Each
// kind of work is done in a slice, so that no backlog holds up the broker.
func (b *Broker) tend(q *queue) {
	switch {
	case q.deleted:
	case q.kind == stream:
		b.dispatchStream(q)
		b.trimStream(q)
	default:
		b.retryDue(q)
		b.expire(q, b.now-1)
		b.dispatch(q)
		// What has a TTL of 0 has now had its one chance.
		b.expire(q, b.now)
		b.trim(q)
	}
	b.deadLetter(q)

	switch unusedAt := q.used.AddMillis(q.expires); {
	case b.state.Queue(q.number) == nil:
		b.clearAlarm(&q.due)
		if b.queues[q.number] != nil {
			b.allowance.topology -= weigh(queueWeight, q.declared.Arguments)
		}
		delete(b.queues, q.number)
		return
	case q.deleted || q.expires == none || len(q.consumers) > 0 || q.view.Counts().Parked > 0:
	case unusedAt <= b.now:
		b.deleteQueue(q, record.Unused, record.Actor{})
		return
	default:
		b.setAlarm(&q.due, unusedAt)
	}
	if e, ok := first(q.view.Expiring()); ok {
		b.setAlarm(&q.due, e.Deadline)
	}
	if e, ok := first(q.view.Waiting()); ok {
		b.setAlarm(&q.due, e.Due)
	}
}

func first(entries iter.Seq[entry]) (entry, bool) {
	for e := range entries {
		return e, true
	}
	return entry{}, false
}

// slice returns the first of q's entries, for as long as they are wanted and
// one record can cover them.
func (q *queue) slice(entries iter.Seq[entry], wanted func(*entry) bool) (items record.Items) {
	for e := range entries {
		if len(items) == record.MaxItems || !wanted(&e) {
			break
		}
		items = append(items, e.Item(q.number))
	}
	return items
}

func (b *Broker) retryDue(q *queue) {
	if q.view.Counts().Waiting == 0 {
		return
	}
	if items := q.slice(q.view.Waiting(), func(e *entry) bool { return e.Due <= b.now }); len(items) > 0 {
		b.emit(&record.Retry{Items: items})
		q.grew = true
	}
}

// expire removes messages whose deadline is at or before a time, wherever in the queue they are.
func (b *Broker) expire(q *queue, by record.Time) {
	b.remove(q, record.Expired, q.slice(q.view.Expiring(), func(e *entry) bool { return e.Deadline <= by }))
}

// trim brings a drop-head queue back to its limits. The oldest of the lowest
// priority go first.
func (b *Broker) trim(q *queue) {
	grew := q.grew
	q.grew = false
	counts := q.view.Counts()
	if !grew || q.overflow != dropHead || !q.exceeds(counts.Ready, counts.ReadyBytes) {
		return
	}
	for level := range int(q.topLevel()) + 1 {
		items := q.slice(q.view.Ready(record.PlaceOf(uint8(level), 0)), func(e *entry) bool {
			if int(e.Place.Level()) != level || !q.exceeds(counts.Ready, counts.ReadyBytes) {
				return false
			}
			counts.Ready--
			counts.ReadyBytes -= uint64(e.Size)
			return true
		})
		if b.remove(q, record.MaxLength, items); len(items) == record.MaxItems {
			q.grew = true
			b.setAlarm(&q.due, b.now)
			return
		}
	}
}

// remove takes entries out of q, for its dead-letter exchange if it has one.
func (b *Broker) remove(q *queue, reason record.Reason, items record.Items) {
	if len(items) > 0 {
		b.emit(&record.Remove{Reason: reason, Dying: q.deadLetters && !q.deleted, Items: items})
	}
}
