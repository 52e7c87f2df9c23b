package test

import (
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestLostConsumersMessagesAreRequeuedInOrder(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*channel){
		"dies":              func(ch *channel) { ch.conn.die() },
		"closes connection": func(ch *channel) { ch.conn.close() },
		"closes channel":    func(ch *channel) { ch.must(ch.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachLibrary(t, func(t *testing.T, b *broker) {
				ch, doomed := b.channel(), b.channel()
				ch.queue("jobs", nil)
				ch.fill("jobs", "a", "b", "c", "d", "e")
				doomed.prefetch(3)
				worker := doomed.consume("jobs", "doomed", nil)
				doomed.must(worker.expect("a b").Ack(false))
				worker.expect("c d")
				lose(doomed)

				ch.awaitHolds("jobs", "a* c* d* e")
				b.requireHistory(map[string]string{
					"a": "publish confirm deliver requeue deliver ack",
					"b": "publish confirm deliver ack",
					"e": "publish confirm deliver ack",
				})
				require.NotEmpty(t, b.requireLogged("a", "requeue").Reason)
			})
		})
	}
}

func TestHungConsumerBlocksOnlyItsUnackedMessages(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch, hung := b.channel(), b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b", "c", "d", "e")
		hung.prefetch(2)
		hung.consume("jobs", "hung", nil).expect("a b")

		healthy := ch.consume("jobs", "healthy", nil)
		ch.fill("jobs", "f")
		ch.must(healthy.expect("c d e f").Ack(true))
		ch.sync()
		require.Equal(t, "a@hung/1/1 b@hung/1/2", b.listing("jobs"))

		hung.conn.die()
		healthy.expect("a* b*")
	})
}

func TestNackLoopDoesNotStarveOtherQueues(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		conn := b.connect(guest)
		looping, ch := conn.channel(), conn.channel()
		ch.queue("poison", nil)
		ch.queue("jobs", nil)
		ch.fill("poison", numbered("p", 10)...)
		var nacks atomic.Int64
		poison := looping.consume("poison", "looping", nil)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			for d := range poison.deliveries {
				if d.Nack(false, true) == nil {
					nacks.Add(1)
				}
			}
		}()

		// Each job is delivered, and the nack loop runs between any two jobs.
		worker := ch.consume("jobs", "worker", nil)
		for _, id := range numbered("job", 20) {
			before := nacks.Load()
			harness.Await(t, "the loop to turn", func() bool { return nacks.Load() >= before+10 })
			ch.fill("jobs", id)
			ch.must(worker.expect(id).Ack(false))
		}
		ch.must(looping.Cancel("looping", false))
		<-ended
		ch.must(looping.Close())
		ch.awaitHolds("poison", strings.Join(numbered("p", 10), "* ")+"*")
	})
}

func TestNackThenRejectOfOneTagClosesTheChannel(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b")
		d := ch.take("jobs", "a")
		ch.take("jobs", "b")
		ch.must(d.Nack(false, true))
		ch.must(d.Reject(false))
		ch.requireClosedWith406("PRECONDITION_FAILED - unknown delivery tag 1")

		ch.conn.channel().awaitHolds("jobs", "a* b*")
		b.requireHistory(map[string]string{"a": "publish confirm deliver nack requeue deliver ack"})
	})
}

func TestAckThenRepublishMovesAMessageToTheTail(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b", "c")
		ch.must(ch.take("jobs", "a").Ack(false))
		ch.fill("jobs", "a")
		ch.requireHolds("jobs", "b c a")

		b.requireHistory(map[string]string{"a": "publish confirm deliver ack publish confirm deliver ack"})
		acks := b.Log("--message-id", "a", "--type", "ack")
		require.NotEqual(t, acks[0].Message, acks[1].Message, "the copy is a new message")
	})
}

func TestMultipleAndRequeueFlags(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		for name, c := range map[string]struct {
			settle func(*channel) error // tags 1 to 4 are a to d
			ready  string               // straight afterwards
			held   string               // what closing the channel then returns
		}{
			"ack":                   {func(ch *channel) error { return ch.Ack(2, false) }, "e", "a* c* d*"},
			"ack multiple":          {func(ch *channel) error { return ch.Ack(3, true) }, "e", "d*"},
			"ack all":               {func(ch *channel) error { return ch.Ack(0, true) }, "e", ""},
			"nack":                  {func(ch *channel) error { return ch.Nack(2, false, false) }, "e", "a* c* d*"},
			"nack requeue":          {func(ch *channel) error { return ch.Nack(2, false, true) }, "b* e", "a* c* d*"},
			"nack multiple":         {func(ch *channel) error { return ch.Nack(2, true, false) }, "e", "c* d*"},
			"nack multiple requeue": {func(ch *channel) error { return ch.Nack(3, true, true) }, "a* b* c* e", "d*"},
			"nack all requeue":      {func(ch *channel) error { return ch.Nack(0, true, true) }, "a* b* c* d* e", ""},
			"reject":                {func(ch *channel) error { return ch.Reject(4, false) }, "e", "a* b* c*"},
			"reject requeue":        {func(ch *channel) error { return ch.Reject(4, true) }, "d* e", "a* b* c*"},
			"recover":               {func(ch *channel) error { return ch.Recover(true) }, "a* b* c* d* e", ""},
			"multiple over a gap": {func(ch *channel) error {
				ch.must(ch.Ack(2, false))
				return ch.Nack(3, true, true)
			}, "a* c* e", "d*"},
			"requeued out of order": {func(ch *channel) error {
				ch.must(ch.Reject(3, true))
				ch.must(ch.Reject(1, true))
				return ch.Reject(4, true)
			}, "a* c* d* e", "b*"},
		} {
			t.Run(name, func(t *testing.T) {
				ch := b.in(t).channel()
				ch.queue(name, nil)
				ch.fill(name, "a", "b", "c", "d", "e")
				for _, id := range []string{"a", "b", "c", "d"} {
					ch.take(name, id)
				}
				ch.must(c.settle(ch))
				ch.requireHolds(name, c.ready)
				ch.must(ch.Close())
				ch.conn.channel().awaitHolds(name, c.held)
			})
		}
	})
}

func TestDeliveryTagsCountPerChannel(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b", "c", "d")
	first, _, err := ch.Get("jobs", true)
	require.NoError(t, err)
	require.EqualValues(t, 1, first.DeliveryTag)
	require.EqualValues(t, 3, first.MessageCount)
	require.EqualValues(t, 1, ch.conn.channel().take("jobs", "b").DeliveryTag)
	require.EqualValues(t, 3, ch.consume("jobs", "worker", nil).expect("c d").DeliveryTag)
}

func TestCancelRequeuesNothing(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b")
	last := ch.consume("jobs", "worker", nil).expect("a b")
	ch.must(ch.Cancel("worker", false))
	ch.fill("jobs", "c")
	require.Equal(t, amqp.Queue{Name: "jobs", Messages: 1}, ch.inspect("jobs"))
	ch.must(last.Ack(false))
	ch.must(ch.Close())
	ch.conn.channel().awaitHolds("jobs", "a* c")
}

func TestAutoAckedMessagesDoNotComeBack(t *testing.T) {
	withEachInterruption(t, func(_ *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", "a", "b")
		ch.consumeAutoAck("jobs", "worker").expect("a b")
		interrupt(ch).requireHolds("jobs", "")
	})
}

func TestLateAckForADeletedQueueIsHarmless(t *testing.T) {
	ch := start(t).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "old1", "old2")
	acked, requeued := ch.take("jobs", "old1"), ch.take("jobs", "old2")
	ch.must(errorOf(ch.QueueDelete("jobs", false, false, false)))
	ch.queue("jobs", nil)
	ch.fill("jobs", "new")
	ch.must(acked.Ack(false))
	ch.must(requeued.Reject(true))
	ch.requireHolds("jobs", "new")
}

func TestAckTimeoutFreesAStuckConsumersMessages(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", amqp.Table{"x-consumer-timeout": 1000})
		ch.queue("patient", nil)
		ch.fill("jobs", "a", "b")
		ch.fill("patient", "kept")
		ch = interrupt(ch)

		ch.consume("patient", "patient", nil).expect("kept")
		stuck := ch.conn.channel()
		stuck.prefetch(1)
		began := now()
		stuck.consume("jobs", "stuck", nil).expect("a")
		stuck.requireClosedWith406("delivery acknowledgement on channel 2 timed out. Timeout value used: 1000 ms")
		began.requireElapsed(t, 1000)
		ch.awaitHolds("jobs", "a* b")
		ch.requireReady("patient", 0)
		require.Contains(t, b.requireLogged("a", "requeue").Reason, "timeout")
	})
}
