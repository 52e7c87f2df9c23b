package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// transacted opens another channel on the same connection, in transaction mode.
func (ch *channel) transacted() *channel {
	ch.t.Helper()
	tx := ch.conn.channel()
	tx.must(tx.Tx())
	return tx
}

func TestCommitAndRollbackOfPublishes(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("left", nil)
		ch.queue("right", nil)
		tx := ch.transacted()
		tx.post("left", "undone")
		tx.must(tx.TxRollback())
		tx.post("left", "a", "b")
		tx.post("right", "c")
		tx.requireReady("left", 0)
		ch.fill("left", "overtaker")
		tx.must(tx.TxCommit())
		tx.must(tx.TxCommit()) // an empty one
		tx.post("right", "abandoned")
		tx.must(tx.Close())

		ch.requireHolds("left", "overtaker a b")
		ch.requireHolds("right", "c")
		b.requireHistory(map[string]string{"a": "publish deliver ack"})
		require.Empty(t, b.Log("--message-id", "undone", "--type", "deliver"))
	})
}

func TestCommitAndRollbackOfAcks(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b", "c", "d")
		tx := ch.transacted()
		tx.prefetch(1)
		worker := tx.consume("jobs", "worker", nil)
		d := worker.expect("a")
		tx.must(d.Ack(false))
		tx.requireReady("jobs", 3) // the window opens only at the commit
		tx.must(tx.TxRollback())

		tx.must(d.Ack(false)) // the same tag, and no redelivery in between
		tx.must(tx.TxCommit())
		tx.must(worker.expect("b").Nack(false, true))
		tx.must(tx.TxCommit())
		tx.must(worker.expect("b*").Reject(false))
		tx.must(tx.TxCommit())
		tx.must(worker.expect("c").Ack(false))
		tx.must(tx.Close())

		ch.awaitHolds("jobs", "c* d")
		b.requireHistory(map[string]string{
			"a": "publish confirm deliver ack",
			"c": "publish confirm deliver requeue deliver ack",
		})
	})
}

func TestOnlyCommittedWorkSurvives(t *testing.T) {
	withEachRestart(t, func(_ *testing.T, b *broker, restart func()) {
		ch := b.channel()
		for _, name := range []string{"in", "out", "audit"} {
			ch.queue(name, nil)
		}
		ch.fill("in", "committed", "open")
		tx := ch.transacted()
		move := func(id string) {
			tx.must(tx.take("in", id).Ack(false))
			tx.post("out", id)
			tx.post("audit", id)
		}
		move("committed")
		tx.must(tx.TxCommit())
		move("open")
		tx.sync()
		restart()

		ch = b.channel()
		ch.requireHolds("in", "open*")
		ch.requireHolds("out", "committed")
		ch.requireHolds("audit", "committed")
	})
}

func TestTransactionRoutesAtPublishAndReturnsAtCommit(t *testing.T) {
	ch := start(t).channel()
	ch.boundQueue("early", "amq.direct", "key", nil)
	ch.boundQueue("deleted", "amq.direct", "key", nil)
	tx := ch.transacted()
	tx.must(tx.Publish("amq.direct", "key", true, false, message("routed")))
	tx.must(tx.Publish("amq.direct", "nowhere", true, false, message("returned")))
	tx.boundQueue("late", "amq.direct", "key", nil)
	tx.must(errorOf(tx.QueueDelete("deleted", false, false, false)))
	require.Empty(t, tx.returns)

	tx.must(tx.TxCommit())
	require.Len(t, tx.returns, 1, "the return comes before commit-ok")
	require.Equal(t, "returned", harness.Receive(t, "the return", tx.returns).MessageId)
	ch.requireHolds("early", "routed")
	ch.requireHolds("late", "")
}

func TestRecoverSkipsAcksThatAwaitCommit(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b")
	tx := ch.transacted()
	tx.must(tx.take("jobs", "a").Ack(false))
	tx.take("jobs", "b")
	tx.must(tx.Recover(true))
	tx.must(tx.TxCommit())
	tx.must(tx.Close())
	ch.awaitHolds("jobs", "b*")
}

func TestTransactionWithARefusedPublishFailsWhole(t *testing.T) {
	ch := start(t).channel()
	ch.queue("in", nil)
	ch.queue("roomy", nil)
	ch.queue("narrow", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	ch.fill("in", "job")
	tx := ch.transacted()
	tx.must(tx.take("in", "job").Ack(false))
	tx.post("roomy", "a")
	tx.post("narrow", "fits", "too many")
	requireReply(t, tx.TxCommit(), 406, "PRECONDITION_FAILED")

	ch.requireHolds("roomy", "")
	ch.requireHolds("narrow", "")
	ch.awaitHolds("in", "job*")
}
