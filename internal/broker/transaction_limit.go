package broker

import (
	"container/list"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Open transactions are in memory, and a commit is one command, so it lies in one block.
//
// Large ones may have four fifths of their part of the budget, so that they leave room for
// small ones, and a tiny one is covered by its connection's weight. Sizes are those of one
// connection's transactions together. A publish counts as its payload, parsed headers and
// stagedPublishCost, with stagedCost for each queue or further exchange that it goes to,
// and an ack as stagedCost.
const (
	maxStaged         = 64 << 20
	smallStaged       = 256 << 10
	tinyStaged        = 4 << 10
	stagedPublishCost = 512
	stagedCost        = 64

	// transactionGrace is how long, in milliseconds, a transaction may be idle while the memory for transactions is
	// nearly used up.
	transactionGrace = 5000
)

type openTransactions struct {
	channels list.List // of *channel, the longest idle first
	stalled  timer
}

// stage adds to a channel's transaction, and says if that has made it too large.
func (b *Broker) stage(ch *channel, size int) *status.Error {
	c, tx, open := ch.connection, ch.transaction, &b.memory.transactions
	part := b.memory.budget.Size(memory.Transactions)
	large := part / 5 * 4
	// While the other transactions are small, a first publish is accepted whatever its size.
	alone := c.staged == 0 && b.staged <= part-large
	tx.size, c.staged, b.staged = tx.size+size, c.staged+size, b.staged+size
	if tx.touched = b.now; tx.element == nil {
		tx.element = open.channels.PushBack(ch)
	}
	open.channels.MoveToBack(tx.element)
	if b.shortOfStagingRoom() {
		open.stalled.fire = b.evictTransaction
		b.setTimer(&open.stalled, open.channels.Front().Value.(*channel).transaction.touched.AddMillis(transactionGrace))
	}

	limit := large
	if c.staged <= smallStaged {
		limit = part
	}
	switch own := min(maxStaged, large); {
	case alone || c.staged <= tinyStaged:
	case c.staged > own:
		return status.Errorf(status.Invalid, "transaction too large: a connection may have %d MiB uncommitted; commit more often", own>>20)
	case b.staged > limit:
		return status.Errorf(status.Invalid, "transaction too large: all connections together may have %d MiB uncommitted; try again", limit>>20)
	}
	return nil
}

func (b *Broker) unstage(ch *channel) {
	tx := ch.transaction
	ch.connection.staged -= tx.size
	b.staged -= tx.size
	if tx.element != nil {
		b.memory.transactions.channels.Remove(tx.element)
	}
}

func (b *Broker) shortOfStagingRoom() bool {
	return b.staged > b.memory.budget.Size(memory.Transactions)/10*9
}

// evictTransaction closes the channel whose transaction has been idle for longest, if its room is needed.
func (b *Broker) evictTransaction() {
	open := &b.memory.transactions
	if !b.shortOfStagingRoom() {
		return
	}
	ch := open.channels.Front().Value.(*channel)
	c, due := ch.connection, ch.transaction.touched.AddMillis(transactionGrace)
	switch {
	case due > b.now:
	case ch.closing || c.closed || c.task != nil || c.staged <= tinyStaged:
		// It is ending already, its client is waiting for the broker, or it is too small to matter.
		ch.transaction.touched = b.now
		open.channels.MoveToBack(ch.transaction.element)
	default:
		b.runFor(c, func() {
			b.failChannel(ch, record.ChannelFailed, status.Errorf(status.Invalid,
				"the transaction was rolled back: it was idle for %d s while the memory for transactions ran out; commit sooner", transactionGrace/1000))
		})
		// A rollback may take several steps, and must finish before the next transaction is considered.
		if ch.transaction.size > 0 {
			due = b.now.AddMillis(ackCheckInterval)
		}
	}
	b.setTimer(&open.stalled, due)
}
