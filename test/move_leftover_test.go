package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// movePair is two brokers that have the same queue "jobs".
type movePair struct {
	source, target *broker
	from, to       *channel
}

func startMovePair(t *testing.T, arguments amqp.Table) movePair {
	source, target := startPair(t)
	p := movePair{source, target, source.channel(), target.channel()}
	p.queue("jobs", arguments)
	return p
}

func (p movePair) queue(name string, arguments amqp.Table) {
	p.from.queue(name, arguments)
	p.to.queue(name, arguments)
}

// moveNow is a move that waits for nothing.
func (p movePair) moveNow(args ...string) harness.Result {
	return spawnMove(p.source, p.target, append(args, "--wait", "0s")...).Wait()
}

func retryInto(queue string) amqp.Table {
	return amqp.Table{"x-message-ttl": 3_600_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func TestMoveReturnsToAQueueThatFillsAgain(t *testing.T) {
	p := startMovePair(t, nil)
	p.queue("retry", retryInto("jobs"))
	p.from.fill("jobs", "a")
	p.from.fill("retry", "b")
	held := p.from.take("retry", "b")
	move := spawnMove(p.source, p.target, "jobs", "retry")
	p.to.awaitReady("jobs", 1)
	p.from.must(held.Reject(false))
	result := move.Wait()
	require.Zero(t, result.Status, result.Stderr)
	require.Equal(t, "jobs: moved 2 messages, 0 left.\nretry: moved 0 messages, 0 left.\n", result.Stdout)
	p.to.requireHolds("jobs", "a b")
	p.from.requireReady("jobs", 0)
}

func TestMoveFailsWhileAMessageIsUnackedOrWaitsToRetry(t *testing.T) {
	p := startMovePair(t, amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000})
	p.from.fill("jobs", "held", "waits", "ready")
	p.from.take("jobs", "held")
	p.from.must(p.from.take("jobs", "waits").Reject(true))
	p.from.sync()
	require.Contains(t, p.moveNow("jobs", "--dry-run").Stderr, "1 message unacked")
	result := p.moveNow("jobs", "--json")
	requireFailure(t, result, "queue jobs at the source has 1 message unacked", "has 1 message waiting to retry")
	require.JSONEq(t, `{"queue":"jobs","moved":1,"left":2,"checked":true,"unacked":1,"waiting":1}`, result.Stdout)
	p.to.requireHolds("jobs", "ready")
}

func TestMoveFailsWhileAMessageIsParked(t *testing.T) {
	p := startMovePair(t, amqp.Table{"x-queue-type": "quorum"})
	p.from.fill("jobs", "poison")
	for range 21 {
		d, ok, err := p.from.Get("jobs", false)
		require.True(t, ok, err)
		p.from.must(d.Reject(true))
	}
	p.from.requireReady("jobs", 0)
	result := spawnMove(p.source, p.target, "jobs").Wait()
	requireFailure(t, result, "1 message parked", "spoor queue unpark")
	require.Equal(t, "jobs: moved 0 messages, 1 left.\n", result.Stdout)
}

func TestMoveFailsWhileADeadLetterWaitsForRoom(t *testing.T) {
	p := startMovePair(t, amqp.Table{
		"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once", "x-dead-letter-exchange": "amq.direct",
	})
	p.from.fill("jobs", "a")
	p.from.must(p.from.take("jobs", "a").Reject(false))
	p.from.sync()
	requireFailure(t, p.moveNow("jobs"), "1 message waiting to retry or to be dead-lettered")
}

func TestMoveFailsWhileMessagesAreOnTheirWayToItsQueues(t *testing.T) {
	p := startMovePair(t, nil)
	p.from.queue("retry", retryInto("jobs"))
	p.from.queue("earlier", retryInto("retry"))
	p.from.queue("unrelated", retryInto("elsewhere"))
	p.from.exchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
	p.from.send("later", "", messageWith("delayed", amqp.Table{"x-delay": 3_600_000}))
	p.from.fill("unrelated", "a")
	require.Zero(t, p.moveNow("jobs").Status, "nothing leads to jobs yet")

	p.from.must(p.from.QueueBind("jobs", "", "later", false, nil))
	p.from.fill("earlier", "b")
	result := p.moveNow("jobs")
	requireFailure(t, result, "queue earlier at the source has 1 message that may be dead-lettered", "exchange later at the source has 1 message delayed")
	require.NotContains(t, result.Stderr, "unrelated")
}

func TestMovingAVirtualHostFailsWhileAnyQueueHasMessages(t *testing.T) {
	p := startMovePair(t, nil)
	p.queue("events", amqp.Table{"x-queue-type": "stream"})
	p.from.fill("events", "a")
	file := filepath.Join(t.TempDir(), "definitions.json")
	require.NoError(t, os.WriteFile(file, []byte(p.source.MustRun("definitions", "export")), 0o600))
	requireFailure(t, p.moveNow("--definitions", file), "stream events at the source has 1 message", "--skip-streams")
	require.Zero(t, p.moveNow("--definitions", file, "--skip-streams").Status)
	p.from.queue("newer", nil)
	p.from.fill("newer", "b")
	requireFailure(t, p.moveNow("--definitions", file, "--skip-streams"), "queue newer at the source has 1 message and is not in the definitions")
}

func TestMoveNeedsTheManagementAPIOfItsSourceToSucceed(t *testing.T) {
	p := startMovePair(t, nil)
	p.from.fill("jobs", "a")
	requireFailure(t, p.moveNow("jobs", "--from-api", "http://"+p.target.HTTP), "belongs to another broker")
	wrong := p.moveNow("jobs", "--from-api", "http://guest:hunter2@"+p.source.HTTP)
	requireFailure(t, wrong, `user "guest" was refused`)
	require.NotContains(t, wrong.Stderr, "hunter2")
	requireFailure(t, p.moveNow("jobs", "--url", strings.Replace(p.source.URL(), "127.0.0.1", "localhost", 1)), "the same virtual host")
	p.from.requireReady("jobs", 1)

	result := harness.Spawn(t, "", "move", "--from", p.source.URL(), "--url", p.target.URL(), "jobs").Wait()
	requireFailure(t, result, "--from-api")
	require.Equal(t, "jobs: moved 1 message, 0 ready at the source.\n", result.Stdout)
	p.to.requireHolds("jobs", "a")
}

func TestMoveTakesAQuorumQueueWithASingleActiveConsumer(t *testing.T) {
	p := startMovePair(t, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	ids := numbered("m", 250)
	p.from.fill("jobs", ids...)
	result := p.moveNow("jobs")
	require.Zero(t, result.Status, result.Stderr)
	require.Equal(t, "jobs: moved 250 messages, 0 left.\n", result.Stdout)
	p.target.requireQueued("jobs", ids)
	require.Empty(t, p.source.Log("--type", "requeue"))
}

func TestMoveFromAClusterThroughAFollower(t *testing.T) {
	c := startCluster(t)
	c.AwaitStable()
	source, target := through(t, c.Follower()), &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	p := movePair{source, target, source.channel(), target.channel()}
	p.queue("jobs", nil)
	p.from.fill("jobs", "a", "b")
	held := p.from.take("jobs", "a")
	requireFailure(t, p.moveNow("jobs"), "1 message unacked")
	p.from.must(held.Reject(true))
	p.from.sync()
	require.Zero(t, p.moveNow("jobs").Status)
	p.to.requireHolds("jobs", "b a")
}
