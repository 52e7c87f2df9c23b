package test

import (
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// requirePaused requires that the queue jobs has so many Ready messages, and gives none to basic.get.
func (ch *channel) requirePaused(ready int) {
	const queue = "jobs"
	ch.t.Helper()
	require.Empty(ch.t, ch.drain(queue))
	ch.requireReady(queue, ready)
}

func TestAPausedQueueDoesAllButDeliver(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.queue("events", amqp.Table{"x-queue-type": "stream"})
	ch.prefetch(10)
	worker, reader := ch.consume("jobs", "worker", nil), ch.consume("events", "reader", nil)
	ch.fill("jobs", "acked", "returned")
	acked, returned := worker.expect("acked"), worker.expect("returned")

	assert.Contains(t, b.MustRun("queue", "pause", "jobs", "--reason", "a deploy"), "Paused queue jobs. It has 0 messages Ready, 2 unacked and 1 consumer.")
	assert.Contains(t, b.MustRun("queue", "pause", "jobs", "--json"), `"paused":true,"changed":false`)
	assert.Contains(t, b.web(guest).get("queues/%2F/jobs"), `"paused":true`)
	assert.JSONEq(t, `[{"name":"jobs"}]`, b.web(guest).get("queues?filter=paused&columns=name"))
	b.MustRun("queue", "pause", "events")
	ch.must(acked.Ack(false))
	ch.must(returned.Nack(false, true))
	brief := message("brief")
	brief.Expiration = "1"
	ch.send("", "jobs", brief)
	ch.fill("jobs", "later")
	ch.fill("events", "event")
	ch.awaitReady("jobs", 2)
	ch.requirePaused(2)
	assert.Len(t, b.Log("--type", "deliver"), 2)

	b.MustRun("queue", "resume", "jobs")
	b.MustRun("queue", "resume", "events")
	assert.Contains(t, b.web(guest).get("queues/%2F/jobs"), `"paused":false`)
	worker.expect("returned* later")
	reader.expect("event")
	assert.Contains(t, b.MustRun("queue", "resume", "jobs"), "is not paused")
	assert.Regexp(t, `(?s)queue-pause +queue=jobs text="a deploy" operator=\S+.*queue-resume +queue=jobs reason=requested operator=`,
		b.MustRun("log", "--queue", "jobs", "--type", "queue-pause,queue-resume"))
	assert.Equal(t, 1, b.Run("queue", "pause", "missing").Status)
}

func TestAPauseLastsAsLongAsItsQueue(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	b.Stop()
	b.MustRun("queue", "pause", "jobs")
	b.Start()
	b.Crash()
	b.channel().requirePaused(1)

	backup, restored := t.TempDir(), &broker{Broker: harness.New(t), t: t, library: amqp091Library}
	b.MustRun("backup", "--to", backup)
	restored.MustRun("restore", "--from", backup)
	restored.Start()
	ch = restored.channel()
	ch.requirePaused(1)

	ch.must(errorOf(ch.QueueDelete("jobs", false, false, false)))
	ch.queue("jobs", nil)
	ch.fill("jobs", "b")
	ch.requireHolds("jobs", "b")
}

func TestPausingNeedsTheConfigurePermission(t *testing.T) {
	b := start(t)
	b.tenant("hidden", "classified")
	b.tenant("shop", "plain").queue("other", nil)
	ann := b.enrol("ann", "management", "shop", "")
	b.MustRun("user", "grant", "ann", "--vhost", "shop", "--configure", "^jobs$", "--write", ".*", "--read", ".*")
	for _, verb := range []string{"pause", "resume"} {
		for _, refused := range []string{"vhost=shop&queue=other", "vhost=hidden&queue=jobs", "vhost=missing&queue=jobs"} {
			assert.Contains(t, ann.operate(http.StatusForbidden, operation(verb, refused)), "needs the configure permission")
		}
		ann.operate(http.StatusBadRequest, operation(verb, "vhost=shop&queue=jobs&message_id=a"))
		assert.Contains(t, ann.run("queue", verb, "jobs", "--vhost", "shop", "--json"), `"changed":true`)
	}
	assert.Len(t, b.Log("--type", "queue-pause,queue-resume", "--user", "ann"), 2)
}

func TestAPauseAndADiscardSurviveAFailover(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	leader := c.AwaitStable()
	ch := (&broker{Broker: leader.Broker, t: t, library: amqp091Library}).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b")
	follower := c.Follower()
	follower.MustRun("queue", "pause", "jobs")
	follower.MustRun("discard", "--queue", "jobs", "--message-id", "a", "--execute")
	leader.Kill()

	next := &broker{Broker: c.AwaitStable().Broker, t: t, library: amqp091Library}
	ch = next.channel()
	ch.requirePaused(1)
	next.MustRun("queue", "resume", "jobs")
	ch.requireHolds("jobs", "b")
}
