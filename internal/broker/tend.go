package broker

import (
	"iter"

	"github.com/spoormq/spoor/internal/record"
)

// touch notes that q may have something to deliver, expire or dead-letter.
func (b *Broker) touch(q *queue) {
	if !q.touched {
		q.touched = true
		b.touched = append(b.touched, q)
	}
}

// flush does the work that was put off. Confirms come first, so that a
// message reads publish, confirm, deliver. It has a step's budget of its own,
// and the queues beyond that are postponed.
func (b *Broker) flush() {
	b.flushConfirms()
	if b.starting || len(b.touched) == 0 {
		return
	}
	// Tending one queue may touch others, or the same one again.
	for i, began := 0, b.work(); i < len(b.touched); i++ {
		q := b.touched[i]
		q.touched, b.touched[i] = false, nil
		// What has a TTL of 0 gets its one chance in this step.
		if b.work()-began < b.budget || q.expiresAt == b.now {
			b.tend(q)
		} else {
			b.postpone(q)
		}
	}
	b.touched = b.touched[:0]
}

// postpone has q tended in a later step, after the queues that were postponed before it.
func (b *Broker) postpone(q *queue) {
	if !q.postponed {
		q.postponed = true
		b.postponed = append(b.postponed, q)
		b.setAlarm(&b.postponedDue, b.now)
	}
}

func (b *Broker) tendPostponed() {
	for range len(b.postponed) {
		q := b.postponed[0]
		q.postponed, b.postponed[0], b.postponed = false, nil, b.postponed[1:]
		b.charged++
		if b.tend(q); b.spent() {
			break
		}
	}
	if len(b.postponed) > 0 {
		b.setAlarm(&b.postponedDue, b.now)
	}
}

// tend does what a queue has to do now, and sets its alarm for the rest. Each
// kind of work is done in a slice, so that no backlog holds up the broker.
func (b *Broker) tend(q *queue) {
	q.followPlan()
	switch {
	case q.suspensions > 0:
		// It is touched when that ends.
		return
	case q.deleted:
		b.answerHeldGets(q)
	case q.kind == stream:
		b.dispatchStream(q)
		b.trimStream(q)
	default:
		if q.newLimits {
			// They hold from before whatever has made room for a delivery since.
			b.trim(q)
			q.grew, q.newLimits = true, false
		}
		b.retryDue(q)
		b.endSlowdown(q)
		b.expire(q, b.now-1)
		if b.dispatch(q) {
			b.answerHeldGets(q)
			// What has a TTL of 0 has now had its one chance.
			b.expire(q, b.now)
			b.trim(q)
		}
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
	case q.deleted:
		return
	case q.expires == none || b.stopping || len(q.consumers)+len(q.gets) > 0 || q.view.Counts().Parked > 0:
	case unusedAt <= b.now:
		b.Run(func() { b.deleteQueue(q, record.Unused, record.Actor{}) })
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
	if !q.deadLetters && !q.deleted {
		items = b.parkInsteadOfDropping(reason, items)
	}
	if len(items) > 0 {
		b.emit(&record.Remove{Reason: reason, Dying: q.deadLetters && !q.deleted, Items: items})
	}
}
