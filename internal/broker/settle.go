package broker

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) settle(ch *channel, op *command.Settle) (err *status.Error) {
	tag, multiple, v := op.Tag, op.Multiple, op.Outcome
	e, unacked := b.state.Delivery(ch.number, tag)
	if all := tag == 0 && multiple; !all && (!unacked || ch.awaitsCommit(tag)) {
		return status.Errorf(status.Invalid, "unknown delivery tag %d", tag)
	}
	act := func(entries []entry) bool {
		if ch.transaction != nil {
			err = b.stageSettlement(ch, entries, v)
		} else {
			b.applyOutcome(ch, entries, v)
		}
		return err == nil
	}
	if !multiple {
		b.scratch.entries = append(b.scratch.entries[:0], e)
		act(b.scratch.entries)
		return err
	}
	release := func() {}
	if v.Requeue && ch.transaction == nil {
		release = b.suspendQueues(ch.queues())
	}
	// The client cannot have meant a delivery that is made while this task is paused.
	tag = cmp.Or(tag, ch.lastTag)
	b.eachUnacked(ch, tag, act)
	release()
	if ch.transaction != nil {
		ch.transaction.settledBelow = tag + 1
	}
	return err
}

// ackRun settles the leading commands with one record, for as long as they are valid single acks on one channel. It
// returns their number.
func (b *Broker) ackRun(c *Connection, commands []command.Command) int {
	ch := c.channels[commands[0].Channel]
	if ch == nil || c.closed || ch.transaction != nil {
		return 0
	}
	entries, last := b.scratch.entries[:0], record.Tag(0)
	for i := range commands[:min(len(commands), record.MaxItems)] {
		// Rising tags cannot name a delivery twice.
		op, ok := commands[i].Op.(*command.Settle)
		if !ok || !op.Ack || op.Multiple || op.Tag <= last || commands[i].Channel != ch.id {
			break
		}
		last = op.Tag
		e, unacked := b.state.Delivery(ch.number, last)
		if !unacked {
			break
		}
		entries = append(entries, e)
	}
	if b.scratch.entries = entries; len(entries) > 0 {
		b.applyOutcome(ch, entries, command.Outcome{Ack: true})
	}
	return len(entries)
}

// maxQueuesInRun bounds the queues among the entries of one record, since each may have a page to read.
const maxQueuesInRun = 128

// eachUnacked calls act with a channel's unacked deliveries up to a tag, as many at a time as one record covers, until
// act returns false. It may pause in between. It leaves out those that the open transaction has settled.
func (b *Broker) eachUnacked(ch *channel, upTo record.Tag, act func([]entry) bool) {
	var from record.Tag
	if ch.transaction != nil {
		from = ch.transaction.settledBelow
	}
	for {
		entries, queues, more := b.scratch.entries[:0], 0, false
		b.serial++
		for e := range b.state.Unacked(ch.number, from) {
			if e.Tag > upTo {
				break
			}
			if more = len(entries) == min(record.MaxItems, b.budget) || queues == maxQueuesInRun; more {
				break
			}
			if from = e.Tag + 1; ch.awaitsCommit(e.Tag) {
				continue
			}
			if len(entries) == 0 || entries[len(entries)-1].Queue != e.Queue {
				if q := b.queues[e.Queue]; q.visited != b.serial {
					q.visited = b.serial
					queues++
				}
			}
			entries = append(entries, e)
		}
		if b.scratch.entries = entries; len(entries) > 0 && !act(entries) || !more {
			return
		}
		b.pause()
	}
}

func appendItems(items record.Items, entries []entry) record.Items {
	for i := range entries {
		items = append(items, entries[i].Item(entries[i].Queue))
	}
	return items
}

func (b *Broker) applyOutcome(ch *channel, entries []entry, v command.Outcome) {
	b.countSettled(ch, entries, v.Ack)
	if v.Ack {
		r := &b.scratch.ack
		r.Items = appendItems(r.Items[:0], entries)
		for i := range entries {
			ch.progress.finish(&entries[i])
		}
		b.emit(r)
		b.releasePrefetch(ch, entries)
		return
	}
	b.emit(&record.Nack{Reject: v.Reject, Requeue: v.Requeue, Items: appendItems(nil, entries)})
	switch {
	case !v.Requeue:
		for i := range entries {
			ch.progress.finish(&entries[i])
		}
		entries = b.abandonStreamed(ch, entries)
		b.removeUnacked(record.Rejected, appendItems(nil, entries))
		b.releasePrefetch(ch, entries)
	case v.Reject:
		b.requeue(ch, entries, record.RejectedWithRequeue)
	default:
		b.requeue(ch, entries, record.Nacked)
	}
}

// removeUnacked is remove for Unacked entries, which may be of several queues.
func (b *Broker) removeUnacked(reason record.Reason, items record.Items) {
	for len(items) > 0 {
		n := 1
		for n < len(items) && items[n].Queue == items[0].Queue {
			n++
		}
		q := b.queues[items[0].Queue]
		q.refreshPolicies()
		b.remove(q, reason, items[:n])
		items = items[n:]
	}
}

func (b *Broker) requeueAll(ch *channel) {
	release := b.suspendQueues(ch.queues())
	b.eachUnacked(ch, ch.lastTag, func(entries []entry) bool { b.requeue(ch, entries, record.Recovered); return true })
	release()
}

// requeue returns Unacked entries to their queues, at once or after a delay. Entries that have reached their delivery
// limit, or whose queue is deleted, are removed or parked instead.
func (b *Broker) requeue(ch *channel, entries []entry, reason record.Reason) {
	entries = b.abandonStreamed(ch, entries)
	var requeued, parked, exhausted, orphaned record.Items
	for i := range entries {
		e := &entries[i]
		q, it := b.queues[e.Queue], e.Item(e.Queue)
		switch q.refreshPolicies(); {
		case q.deleted:
			orphaned = append(orphaned, it)
		case isRestart(reason):
			requeued = append(requeued, it)
		case q.atDeliveryLimit(e) && (q.deadLetters || !q.defaultLimit):
			exhausted = append(exhausted, it)
		case q.atDeliveryLimit(e) && !b.awaitsUpgrade(): // Until then it stays in its queue.
			parked = append(parked, it)
		default:
			if it.Due, q.grew = b.retryAt(q, e, reason), true; it.Due == 0 {
				it.Due = b.slowLoop(ch, q, e, reason)
			}
			requeued = append(requeued, it)
		}
	}
	if len(requeued) > 0 {
		b.emit(&record.Requeue{Reason: reason, Items: requeued})
	}
	if len(parked) > 0 {
		b.emit(&record.Park{Reason: reason, Items: parked})
	}
	b.removeUnacked(record.DeliveryLimit, exhausted)
	b.removeUnacked(record.QueueDeleted, orphaned)
	b.releasePrefetch(ch, entries)
}

// retryAt returns until when e's requeue is delayed, or 0 if it is not. The delay grows by the minimum with each
// attempt, and ends when the message expires.
func (b *Broker) retryAt(q *queue, e *entry, reason record.Reason) record.Time {
	returned := reason == record.Nacked || reason == record.Recovered
	failed := reason != record.Recovered
	if q.retry == retryDisabled || q.retry == retryFailed && !failed || q.retry == retryReturned && !returned {
		return 0
	}
	steps := min(int64(e.Attempts)+1, q.retryMax/q.retryMin+1)
	due := b.now.AddMillis(min(steps*q.retryMin, q.retryMax))
	if e.Deadline != 0 {
		return min(due, e.Deadline)
	}
	return due
}
