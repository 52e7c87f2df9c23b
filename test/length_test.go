package test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestOverflow(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		// Each message's body is its id, so three of them are six bytes.
		cases := map[string]struct {
			args       amqp.Table
			acked      bool
			kept, dead string
		}{
			"default":            {amqp.Table{"x-max-length": 3}, true, "m2 m3 m4", "m1"},
			"drop-head":          {amqp.Table{"x-max-length": 3, "x-overflow": "drop-head"}, true, "m2 m3 m4", "m1"},
			"reject-publish":     {amqp.Table{"x-max-length": 3, "x-overflow": "reject-publish"}, false, "m1 m2 m3", ""},
			"reject-publish-dlx": {amqp.Table{"x-max-length": 3, "x-overflow": "reject-publish-dlx"}, false, "m1 m2 m3", "m4"},
			"bytes":              {amqp.Table{"x-max-length-bytes": 7}, true, "m2 m3 m4", "m1"},
			"bytes rejected":     {amqp.Table{"x-max-length-bytes": 7, "x-overflow": "reject-publish"}, false, "m1 m2 m3", ""},
			"bytes rejected dlx": {amqp.Table{"x-max-length-bytes": 6, "x-overflow": "reject-publish-dlx"}, false, "m1 m2 m3", "m4"},
			"quorum":             {quorum(amqp.Table{"x-max-length": 3}), true, "m2 m3 m4", "m1"},
		}
		ch := b.channel()
		for name, c := range cases {
			ch.deadLetteringQueue(name, c.args)
			ch.fill(name, "m1", "m2", "m3")
		}

		ch = interrupt(ch)
		for name, c := range cases {
			require.Equal(t, c.acked, ch.offer("", name, true, message("m4")), name)
			if c.dead != "" {
				require.Equal(t, "maxlen", ch.take("dead", c.dead).Headers["x-first-death-reason"], name)
			}
			ch.requireHolds(name, c.kept)
			ch.requireHolds("dead", "")
			ch.fill(name, "room")
		}
		require.Empty(t, ch.returns, "a refused message is not returned")
	})
}

func TestOverflowIsLogged(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("ring", amqp.Table{"x-max-length": 1})
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	ch.fill("ring", "dropped", "kept")
	require.False(t, ch.offer("", "full", false, message("refused")))
	b.Crash()
	b.channel().requireHolds("ring", "kept")
	b.requireHistory(map[string]string{"dropped": "publish confirm drop:maxlen"})
	require.Equal(t, "full", b.requireLogged("refused", "drop").Queue)
}

func TestLengthCountsReadyMessagesOnly(t *testing.T) {
	ch := start(t).channel()
	ch.queue("ring", amqp.Table{"x-max-length": 2})
	ch.queue("strict", amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	for name, want := range map[string]string{"ring": "b c", "strict": "a* b c"} {
		ch.fill(name, "a", "b")
		held := ch.take(name, "a")
		ch.fill(name, "c")
		ch.requireReady(name, 2)
		ch.must(held.Reject(true))
		ch.requireHolds(name, want)
	}
}

func TestExtremeLengthLimits(t *testing.T) {
	ch := start(t).channel()
	ch.queue("zero", amqp.Table{"x-max-length": 0})
	ch.fill("zero", "unheard")
	worker := ch.consume("zero", "worker", nil)
	ch.fill("zero", "heard")
	worker.expect("heard")

	ch.queue("tiny", amqp.Table{"x-max-length-bytes": 4})
	ch.fill("tiny", "a", "b", "too large")
	ch.requireHolds("tiny", "")
}

func TestOneFullQueueNacksButTheOthersKeepTheMessage(t *testing.T) {
	ch := start(t).channel()
	ch.boundQueue("roomy", "amq.fanout", "", nil)
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	ch.must(ch.QueueBind("full", "", "amq.fanout", false, nil))
	require.False(t, ch.offer("amq.fanout", "", false, message("a")))
	ch.requireHolds("roomy", "a")
	ch.requireHolds("full", "")
}

func TestAFullQueueRefusesWhatComesThroughANoDropExchange(t *testing.T) {
	ch := start(t).channel()
	ch.exchange("careful", "direct", amqp.Table{"x-spoor-no-drop": true})
	for _, overflow := range []string{"drop-head", "reject-publish-dlx"} {
		ch.deadLetteringQueue(overflow, amqp.Table{"x-max-length": 1, "x-overflow": overflow})
		ch.must(ch.QueueBind(overflow, overflow, "careful", false, nil))
		require.True(t, ch.offer("careful", overflow, true, message("first")))
		require.False(t, ch.offer("careful", overflow, true, message("second")))
		tx := ch.transacted()
		tx.must(tx.Publish("careful", overflow, false, false, message("third")))
		require.Error(t, tx.TxCommit())
		ch.requireHolds(overflow, "first")
		ch.requireHolds("dead", "")
	}
}
