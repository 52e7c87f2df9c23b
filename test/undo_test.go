package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// expireInto fills the queue "dead" with messages that have expired in "offers".
func (ch *channel) expireInto(ids ...string) {
	ch.queue("offers", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	for _, id := range ids {
		m := message(id)
		m.Expiration = "0"
		ch.send("", "offers", m)
	}
	ch.awaitReady("dead", len(ids))
}

// purgeForUndo returns the arguments of the purge's undo.
func (b *broker) purgeForUndo(queue string) []string {
	at := fmt.Sprint(b.web(guest).decode(b.MustRun("queue", "purge", queue, "--execute", "--json"))["record"])
	return []string{"replay", "--queue", queue, "--type", "purge", "--since", at, "--until", at, "--to", queue, "--name", "undo", "--execute"}
}

func TestAnUndoOfExpiredDeadLettersCarriesOnAfterAFailover(t *testing.T) {
	c := startCluster(t)
	leader := c.AwaitStable()
	b := through(t, leader)
	ch := b.channel()
	ch.queue("dead", amqp.Table{"x-max-length": 3})
	ch.expireInto("a", "b", "c")
	undo := b.purgeForUndo("dead")
	// The job waits for room after its first copy.
	ch.fill("dead", "x", "y")
	b.MustRun(append(undo, "--detach")...)
	ch.awaitReady("dead", 3)

	leader.Kill()
	b = through(t, c.AwaitStable())
	ch = b.channel()
	ch.must(ch.take("dead", "x").Ack(false))
	ch.must(ch.take("dead", "y").Ack(false))
	require.Equal(t, 3, b.replayJob("wait", "undo").Sent)
	require.Contains(t, b.MustRun(undo...), "There is no message to replay")
	group := b.MustRun("failures", "--queue", "dead", "--json")
	for _, want := range []string{`"cause":"expired"`, `"source":"offers"`} {
		require.Contains(t, group, want)
	}
	require.Contains(t, b.MustRun("show", fmt.Sprint(b.Messages("dead")[0].Message), "--json"), `"cause":"expired"`)
	ch.requireHolds("dead", "a b c")
}

func TestAnUndoThatLacksAMessageSaysSoAndFails(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("dead", nil)
	ch.expireInto("erased", "kept")
	undo := b.purgeForUndo("dead")
	b.MustRun("erase", "--message-id", "erased", "--execute")
	b.Stop()
	r := b.Run(undo...)
	require.Equal(t, 1, r.Status)
	require.Contains(t, r.Stdout, "1 message, each because its payload has been erased")
	require.Equal(t, 1, strings.Count(b.MustRun("state", "--messages", "--queue", "dead", "--cause", "expired", "--json"), `"message_id":"kept"`))
}
