package broker

import (
	"container/list"
	"math"
	"slices"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// A transaction is what a channel has asked for since its last commit. None of
// it is in the log or the index yet.
type transaction struct {
	publishes []stagedPublish
	verdicts  []stagedVerdict
	// settled has the tags in verdicts.
	settled map[record.Tag]struct{}
	// settledBelow spares each ack with multiple a walk over those before it.
	settledBelow record.Tag
	size         int
	// place is among the open transactions while it has a size, and touched is when that last grew.
	place   *list.Element
	touched record.Time
}

type stagedPublish struct {
	exchange *exchange
	path     path
	message  *message.Message
}

type stagedVerdict struct {
	outcome command.Outcome
	tags    []record.Tag
}

func errNotTransactional() *status.Error {
	return status.Errorf(status.Invalid, "channel is not transactional")
}

func (b *Broker) enableTransactions(ch *channel) *status.Error {
	if ch.confirms {
		return status.Errorf(status.Invalid, "cannot switch from confirm to tx mode")
	}
	if ch.transaction == nil {
		ch.transaction = &transaction{}
		b.emit(&record.ChannelMode{Channel: ch.number, Transactions: true})
	}
	return nil
}

func (b *Broker) stagePublish(ch *channel, x *exchange, p *path, m *message.Message) *status.Error {
	staged := stagedPublish{x, path{slices.Clone(p.queues), slices.Clone(p.stops), slices.Clone(p.addresses), slices.Clone(p.hops), p.noDrop}, new(*m)}
	ch.transaction.publishes = append(ch.transaction.publishes, staged)
	return b.stage(ch, len(m.Payload)+m.Parsed+stagedPublishCost+stagedCost*(len(p.queues)+len(p.hops)-1))
}

func (b *Broker) stageVerdict(ch *channel, entries []entry, v command.Outcome) *status.Error {
	tx := ch.transaction
	if tx.settled == nil {
		tx.settled = map[record.Tag]struct{}{}
	}
	if last := len(tx.verdicts) - 1; last < 0 || tx.verdicts[last].outcome != v {
		tx.verdicts = append(tx.verdicts, stagedVerdict{outcome: v})
	}
	staged := &tx.verdicts[len(tx.verdicts)-1]
	for i := range entries {
		staged.tags = append(staged.tags, entries[i].Tag)
		tx.settled[entries[i].Tag] = struct{}{}
	}
	return b.stage(ch, stagedCost*len(entries))
}

// awaitsCommit reports whether a delivery has been settled in the open transaction.
func (ch *channel) awaitsCommit(tag record.Tag) bool {
	if ch.transaction == nil {
		return false
	}
	_, settled := ch.transaction.settled[tag]
	return settled
}

func (b *Broker) commit(ch *channel) *status.Error {
	tx := ch.transaction
	if tx == nil {
		return errNotTransactional()
	}
	if full := b.firstToRefuse(tx); full != nil {
		b.rollBack(ch, record.MaxLength)
		return status.Errorf(status.Invalid, "%s is full, so none of the transaction was committed", full)
	}
	for i := range tx.publishes {
		staged := &tx.publishes[i]
		b.accept(ch, b.pathAtCommit(staged, stopDuplicates), staged.message)
	}
	for _, staged := range tx.verdicts {
		for tags := range slices.Chunk(staged.tags, record.MaxItems) {
			entries := b.scratch.entries[:0]
			for _, tag := range tags {
				e, _ := b.state.Delivery(ch.number, tag)
				entries = append(entries, e)
			}
			b.scratch.entries = entries
			b.carryOut(ch, entries, staged.outcome)
		}
	}
	b.endTransaction(ch, &record.Transaction{Committed: true})
	return nil
}

// pathAtCommit returns the path that a message was given when it was
// published, less what has been deleted since. Only a delay or a check for
// duplicates has to be decided now.
func (b *Broker) pathAtCommit(staged *stagedPublish, seen duplicates) *path {
	p := &staged.path
	if len(p.stops) > 0 && !staged.exchange.deleted {
		p, _ = b.findPathWithin(math.MaxInt64, staged.exchange, staged.message, seen)
		return p
	}
	p.queues, p.stops = slices.DeleteFunc(p.queues, func(q *queue) bool { return q.deleted }), nil
	for _, q := range p.queues {
		q.followPlan()
	}
	return p
}

// firstToRefuse returns a queue that has no room for all that tx may send it, or nil.
// A duplicate counts too, since the commit itself may make it none: an earlier publish can
// push its key out of an exchange's cache, or have its twin delivered. Only a window holds.
func (b *Broker) firstToRefuse(tx *transaction) *queue {
	type load struct{ messages, bytes uint64 }
	loads := map[*queue]load{}
	for i := range tx.publishes {
		staged := &tx.publishes[i]
		p := b.pathAtCommit(staged, passDuplicates)
		for _, q := range p.queues {
			if p.overflowOf(q) == dropHead || q.window != none && q.view.Remembers(staged.message.IDKey(), b.now) {
				continue
			}
			l := load{loads[q].messages + 1, loads[q].bytes + uint64(staged.message.Size)}
			if loads[q] = l; !b.hasRoom(q, l.messages, l.bytes) {
				return q
			}
		}
	}
	return nil
}

func (b *Broker) handleRollback(ch *channel) *status.Error {
	if ch.transaction == nil {
		return errNotTransactional()
	}
	b.rollBack(ch, record.Requested)
	return nil
}

// rollBack ends the channel's open transaction, if any. Its publishes are
// logged, with no route, so that history can say why they never arrived.
func (b *Broker) rollBack(ch *channel, reason record.Reason) {
	if ch.transaction == nil {
		return
	}
	for _, staged := range ch.transaction.publishes {
		r := b.describePublish(ch.number, staged.message)
		r.RolledBack = true
		b.emitWithPayload(r, staged.message.Payload)
		b.charged += len(staged.message.Payload) / 4096
		b.pause()
	}
	b.endTransaction(ch, &record.Transaction{Reason: reason})
}

func (b *Broker) endTransaction(ch *channel, r *record.Transaction) {
	// Frameworks commit after every poll. With nothing in it, nothing happened.
	if ch.transaction.size > 0 {
		r.Channel = ch.number
		b.emit(r)
	}
	b.unstage(ch)
	*ch.transaction = transaction{}
}
