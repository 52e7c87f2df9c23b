package test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// purgedOrders has a ledger ack the orders a and b, which are purged from the queue orders.
func (b *broker) purgedOrders() *channel {
	ch := b.channel()
	ch.exchange("shop", "fanout", nil)
	ch.boundQueue("orders", "shop", "", nil)
	ch.boundQueue("ledger", "shop", "", nil)
	for _, id := range []string{"a", "b"} {
		ch.send("shop", "", message(id))
		ch.must(ch.take("ledger", id).Ack(false))
	}
	ch.must(errorOf(ch.QueuePurge("orders", false)))
	return ch
}

func TestReplayingAPurgeTwiceSendsItOnce(t *testing.T) {
	b := start(t)
	ch := b.purgedOrders()
	plan := b.MustRun("replay", "--type", "purge", "--to-original-exchange")
	assert.Contains(t, plan, "To queue ledger:  2 messages, 2 already acked there\nTo queue orders:  2 messages, 0 already acked there\n")

	undo := []string{"replay", "--type", "purge", "--to", "orders", "--execute"}
	assert.Contains(t, b.MustRun(undo...), "2 of 2 messages sent")
	assert.Contains(t, b.MustRun(undo...), "Left out: 2 messages, each because a replay has sent it there already\nAdd --again")
	assert.Contains(t, b.web(guest).operate(200, operation("run-replay", "type=purge", "to", "orders")), `"left_out":{"already_sent":2}`)
	ch.requireReady("orders", 2)
	b.MustRun(append(undo, "--again")...)
	b.web(guest).operate(200, operation("run-replay", "type=purge", "to", "orders", "again", "true"))
	ch.requireHolds("orders", "a b a b a b")
}

func TestReplaySkipsMessagesSentByAFormat1Replay(t *testing.T) {
	t.Parallel()
	b := harness.New(t)
	require.NoError(t, os.CopyFS(b.Dir, os.DirFS("promises/testdata/format-1/broker")))
	plan := b.MustRun("replay", "--message-id", "order-2", "--to", "orders", "--json")
	assert.Contains(t, plan, `"selected":0,`)
	assert.Contains(t, plan, `"already_sent":1`)
}

func TestReplayOfAllHistoryMustBeExplicit(t *testing.T) {
	b := start(t)
	b.tenant("shop", "plain")
	ann := b.enrol("ann", "management", "shop", "replay,payloads")
	for _, args := range [][]string{{"--execute"}, {"--vhost", "shop", "--execute"}, {"--all", "--type", "ack"}} {
		refused := b.Run(append([]string{"replay", "--to", "jobs"}, args...)...)
		require.Equal(t, 2, refused.Status)
		require.Contains(t, refused.Stderr, "--all")
	}
	for _, verb := range []string{"start-replay", "run-replay"} {
		assert.Contains(t, ann.operate(400, operation(verb, "vhost=shop", "to", "jobs")), "with no filter")
	}
	require.Empty(t, b.Log("--type", "replay-start"))
	assert.Contains(t, b.MustRun("replay", "--vhost", "shop", "--to", "jobs"), "Add --all --execute")
	assert.Contains(t, ann.operate(200, operation("run-replay", "", "to", "jobs", "all", "true")), `"sent":2`)
}

func TestAReplayThatCannotSendAMessageFails(t *testing.T) {
	b := start(t)
	ch := b.purgedOrders()
	ch.send("amq.direct", "nowhere", message("c"))
	requireFailure(t, b.Run("replay", "--message-id", "c", "--to-original-exchange", "--name", "astray", "--execute"), "1 matching message could not be sent")
	requireFailure(t, b.Run("replay", "wait", "astray"), "could not be sent")
	b.MustRun("erase", "--message-id", "a", "--execute")
	requireFailure(t, b.Run("replay", "--type", "purge", "--to", "orders", "--execute"), "1 matching message could not be sent")
	ch.requireHolds("orders", "b")
}
