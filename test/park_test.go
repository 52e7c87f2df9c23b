package test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestTheDefaultDeliveryLimitParks(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.queue("jobs", quorum(nil))
		ch.fill("jobs", "poison")
		ch.failRepeatedly("jobs", "poison", 1, 21)
		ch.fill("jobs", "later")

		ch = interrupt(ch)
		ch.requireReady("jobs", 1)
		require.Equal(t, []harness.Queue{{Vhost: "/", Name: "jobs", Ready: 1, Parked: 1}}, b.State().Queues)
		require.Equal(t, "parked", b.Messages("jobs")[1].State)
		require.Regexp(t, `PARKED.*\n/ +jobs +1 +0 +1 +0 `, b.MustRun("state"))
		require.Contains(t, b.MustRun("trace", "--message-id", "poison"), "is parked in jobs")
		require.Equal(t, "nack", b.requireLogged("poison", "park").Reason)

		require.Equal(t, "Returned 1 of 1 parked message to jobs.\n", b.MustRun("queue", "unpark", "jobs"))
		require.Contains(t, b.MustRun("trace", "--message-id", "poison"), "is Ready in jobs")
		d := ch.take("jobs", "poison*")
		require.Equal(t, int64(1), d.Headers["x-delivery-count"])
		ch.must(d.Nack(false, true))
		ch.failRepeatedly("jobs", "poison", 3, 19)

		purged, err := ch.QueuePurge("jobs", false)
		ch.must(err)
		require.Equal(t, 1, purged, "a parked message is in no count of AMQP's")
		b.requireLogged("poison", "purge")
		require.Equal(t, "Queue jobs has no parked messages.\n", b.MustRun("queue", "unpark", "jobs"))
	})
}

// parkAll fails every message of a quorum queue until it is parked.
func (ch *channel) parkAll(queue string, messages int) {
	ch.t.Helper()
	c := ch.consume(queue, "failing", nil)
	for range 21 {
		for range messages - 1 {
			c.next()
		}
		ch.must(c.next().Nack(true, true))
	}
	ch.must(ch.Cancel("failing", false))
}

func TestParkedMessagesOutliveHistoryAndComeBackInOrder(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	// This is more messages than one record covers.
	ids, ch := numbered("m", 4200), b.channel()
	ch.queue("jobs", quorum(nil))
	ch.fill("jobs", ids...)
	ch.parkAll("jobs", len(ids))
	lastAttempt := fmt.Sprint(b.State().Record - 5)
	harness.Await(t, "retention to pass them", func() bool { return b.Run("state", "--at", lastAttempt).Status != 0 })
	b.Stop()

	require.JSONEq(t, `{"vhost":"/","queue":"jobs","returned":4200,"left":0}`, b.MustRun("queue", "unpark", "jobs", "--json"))
	b.Start()
	c := b.channel().consumeAutoAck("jobs", "worker")
	for _, id := range ids {
		d := c.next()
		require.Equal(t, id+"*", label(d))
		require.Equal(t, message(id).Body, d.Body)
	}
}

func TestUnparkingNeedsRoomAndTheReplayPermission(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", quorum(amqp.Table{"x-max-length": 2}))
	ch.fill("jobs", "a", "b")
	ch.parkAll("jobs", 2)
	ch.fill("jobs", "c")
	b.MustRunWithInput("secret", "user", "add", "ann", "--password-stdin", "--tag", "management")
	b.MustRun("user", "grant", "ann")
	b.MustRun("user", "allow", "ann", "history")
	unpark := func(queue string) harness.Result {
		return harness.Spawn(t, "", "queue", "unpark", queue, "--server", "http://ann:secret@"+b.HTTP).Wait()
	}
	requireFailure(t, unpark("jobs"), "needs replay")

	b.MustRun("user", "allow", "ann", "replay")
	requireFailure(t, unpark("job"), `queue "job" in vhost "/" does not exist`)
	r := unpark("jobs")
	require.Equal(t, 1, r.Status)
	require.Equal(t, "Returned 1 of 2 parked messages to jobs.\n", r.Stdout)
	require.Contains(t, r.Stderr, "still parked")
	require.Contains(t, b.MustRun("log", "--type", "unpark"), "operator=ann")
	ch.requireHolds("jobs", "a* c")

	_, err := ch.QueueDelete("jobs", false, true, false)
	requireReply(t, err, amqp.PreconditionFailed, "PRECONDITION_FAILED - queue 'jobs' in vhost '/' not empty: it has parked messages")
}
