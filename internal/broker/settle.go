package broker

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) settle(ch *channel, op *command.Settle) (err *status.Error) {
	tag, multiple, v := op.Tag, op.Multiple, op.Outcome
	e, held := b.state.Delivery(ch.number, tag)
	if all := tag == 0 && multiple; !all && (!held || ch.awaitsCommit(tag)) {
		return status.Errorf(status.Invalid, "unknown delivery tag %d", tag)
	}
	act := func(entries []entry) bool {
		if ch.transaction != nil {
			err = b.stageVerdict(ch, entries, v)
		} else {
			b.carryOut(ch, entries, v)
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
	// What is delivered during a pause is not among all that the client meant.
	tag = cmp.Or(tag, ch.lastTag)
	b.eachHeld(ch, tag, act)
	release()
	if ch.transaction != nil {
		ch.transaction.settledBelow = tag + 1
	}
	return err
}

// ackRun settles with one record the first commands, for as long as they are
// one channel's sound acks of one delivery each, and returns how many those are.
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
		e, held := b.state.Delivery(ch.number, last)
		if !held {
			break
		}
		entries = append(entries, e)
	}
	if b.scratch.entries = entries; len(entries) > 0 {
		b.carryOut(ch, entries, command.Outcome{Ack: true})
	}
	return len(entries)
}

// maxQueuesInRun bounds the queues among the entries of one record, since each may have a page to read.
const maxQueuesInRun = 128

// eachHeld calls act with what a channel holds up to a tag, as many at a time as one record
// covers, until act returns false. It pauses in between. Those that await a commit are left out.
func (b *Broker) eachHeld(ch *channel, upTo record.Tag, act func([]entry) bool) {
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

func (b *Broker) carryOut(ch *channel, entries []entry, v command.Outcome) {
	if v.Ack {
		r := &b.scratch.ack
		r.Items = appendItems(r.Items[:0], entries)
		ch.traffic.Acked += uint64(len(entries))
		for i := range entries {
			b.queues[entries[i].Queue].traffic.Acked++
			ch.progress.finish(&entries[i])
		}
		b.emit(r)
		b.makeRoom(ch, entries)
		return
	}
	b.emit(&record.Nack{Reject: v.Reject, Requeue: v.Requeue, Items: appendItems(nil, entries)})
	switch {
	case !v.Requeue:
		for i := range entries {
			ch.progress.finish(&entries[i])
		}
		entries = b.abandonStreamed(ch, entries)
		b.removeHeld(record.Rejected, appendItems(nil, entries))
		b.makeRoom(ch, entries)
	case v.Reject:
		b.giveBack(ch, entries, record.RejectedWithRequeue)
	default:
		b.giveBack(ch, entries, record.Nacked)
	}
}

// removeHeld is remove for Unacked entries, which may be of several queues.
func (b *Broker) removeHeld(reason record.Reason, items record.Items) {
	for len(items) > 0 {
		n := 1
		for n < len(items) && items[n].Queue == items[0].Queue {
			n++
		}
		q := b.queues[items[0].Queue]
		q.followPlan()
		b.remove(q, reason, items[:n])
		items = items[n:]
	}
}

func (b *Broker) requeueAll(ch *channel) {
	release := b.suspendQueues(ch.queues())
	b.eachHeld(ch, ch.lastTag, func(entries []entry) bool { b.giveBack(ch, entries, record.Recovered); return true })
	release()
}

// giveBack returns Unacked entries to their queues: at once or after a wait,
// unless they have had all their attempts or their queue has gone.
func (b *Broker) giveBack(ch *channel, entries []entry, reason record.Reason) {
	entries = b.abandonStreamed(ch, entries)
	var requeued, parked, spent, homeless record.Items
	for i := range entries {
		e := &entries[i]
		q, it := b.queues[e.Queue], e.Item(e.Queue)
		switch q.followPlan(); {
		case q.deleted:
			homeless = append(homeless, it)
		case isRestart(reason):
			requeued = append(requeued, it)
		case q.isSpent(e) && (q.deadLetters || !q.defaultLimit):
			spent = append(spent, it)
		case q.isSpent(e) && !b.awaitsUpgrade(): // Until then it stays in its queue.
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
	b.removeHeld(record.DeliveryLimit, spent)
	b.removeHeld(record.QueueDeleted, homeless)
	b.makeRoom(ch, entries)
}

// retryAt returns until when e waits aside, or 0 if it does not. The wait
// grows by the minimum with each attempt, and ends when the message expires.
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
