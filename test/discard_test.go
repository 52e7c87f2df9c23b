package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/test/harness"
)

// discard runs the command, and returns its report.
func (b *broker) discard(args ...string) api.DiscardReport {
	b.t.Helper()
	r := b.Run(append([]string{"discard", "--json"}, args...)...)
	require.Zero(b.t, r.Status, r.Stderr)
	return harness.DecodeLines[api.DiscardReport](b.t, r.Stdout)[0]
}

// undoDiscard runs the command that a discard's output ends with, and then once more, which must change nothing.
func (b *broker) undoDiscard(output string) {
	b.t.Helper()
	_, command, found := strings.Cut(output, "  spoor replay ")
	require.True(b.t, found, output)
	for _, says := range []string{"finished", "There is no message to replay"} {
		r := harness.Spawn(b.t, "", strings.Fields("replay "+command)...).Wait()
		require.Zero(b.t, r.Status, r.Stderr)
		require.Contains(b.t, r.Stdout, says)
	}
}

func correlated(id, correlation string) amqp.Publishing {
	m := message(id)
	m.CorrelationId = correlation
	return m
}

func TestDiscardTakesOnlyWhatMatchesAndCanBeUndone(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("dead", nil)
	ch.queue("jobs", amqp.Table{
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-deduplication": true,
		"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000,
	})
	keyed := correlated("ready", "bad")
	keyed.Headers = amqp.Table{"x-deduplication-header": "k"}
	for _, m := range []amqp.Publishing{correlated("waiting", "bad"), correlated("unacked", "bad"), correlated("good", "fine"), keyed} {
		ch.send("", "jobs", m)
	}
	ch.must(ch.take("jobs", "waiting").Nack(false, true))
	unacked := ch.take("jobs", "unacked")

	selection := []string{"--queue", "jobs", "--correlation-id", "bad"}
	plan := b.discard(selection...)
	assert.Equal(t, []uint64{2, 1, 1, 1, 0}, []uint64{plan.Selected, plan.Ready, plan.Waiting, plan.Unacked, plan.Discarded})
	assert.Equal(t, "ready", plan.First[0].MessageID)
	ch.requireReady("jobs", 2)

	ch.send("", "jobs", correlated("late", "bad"))
	done := b.Run(append([]string{"discard", "--execute", "--reason", "sent\x1b twice", "--as-of", fmt.Sprint(plan.AsOf)}, selection...)...)
	assert.Equal(t, 1, done.Status, "one that matches is left")
	assert.Contains(t, done.Stdout, "Discarded 2 messages")
	assert.Contains(t, done.Stderr, "1 matching message is unacked")
	ch.must(unacked.Ack(false))
	ch.requireReady("dead", 0)
	trace := b.MustRun("trace", "--message-id", "waiting")
	assert.Regexp(t, `was discarded from jobs by operator \S+.*sent\\x1b twice`, trace)
	assert.NotContains(t, trace, "\x1b")

	ch.sync()
	b.Crash()
	ch = b.channel()
	ch.requireHolds("jobs", "good late")
	b.undoDiscard(done.Stdout)
	ch.awaitReady("jobs", 2)
	assert.ElementsMatch(t, []string{"ready", "waiting"}, strings.Fields(ch.drain("jobs")), "the deduplication key is free again")
}

func TestDiscardTakesParkedAndDelayedMessages(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", amqp.Table{"x-queue-type": "quorum"})
	ch.fill("jobs", "poison", "good")
	for i := range 21 {
		ch.must(ch.take("jobs", starred("poison", i > 0)).Nack(false, true))
	}
	ch.sync()
	assert.EqualValues(t, 1, b.discard("--queue", "jobs", "--cause", "delivery_limit", "--execute").Parked)

	ch.exchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "fanout"})
	for _, id := range []string{"first", "second"} {
		ch.send("later", "", messageWith(id, amqp.Table{"x-delay": 600_000}))
	}
	b.Stop()
	delayed := func() uint64 { return b.discard("--exchange", "later").Delayed }
	output := b.MustRun("discard", "--exchange", "later", "--message-id", "first", "--execute")
	assert.EqualValues(t, 1, delayed())
	assert.Contains(t, b.MustRun("trace", "--message-id", "first"), "was discarded from exchange later")
	b.Start()
	b.undoDiscard(output)
	assert.EqualValues(t, 2, delayed())
	assert.Len(t, b.Messages("jobs"), 1)
}

func TestALargeDiscardTakesSeveralRecords(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.post("jobs", numbered("m", 9000)...)
	ch.awaitReady("jobs", 9000)
	done := b.discard("--queue", "jobs", "--all", "--execute")
	assert.EqualValues(t, 9000, done.Discarded)
	assert.GreaterOrEqual(t, done.LastRecord-done.FirstRecord, uint64(2))
	ch.requireReady("jobs", 0)
	assert.Zero(t, b.discard("--queue", "jobs", "--all", "--execute").Selected)
}

func TestDiscardRefusesWhatItCannotOrMayNotDo(t *testing.T) {
	b := start(t)
	b.tenant("hidden", "classified")
	ch := b.tenant("shop", "plain")
	ch.fill("jobs", "a", "b")
	ch.queue("events", amqp.Table{"x-queue-type": "stream"})
	for line, want := range map[string]string{
		"--all --execute":                                    "name the queue",
		"--queue jobs --execute":                             "--all if you mean it",
		"--queue jobs --all --message-id a":                  "leave out one or the other",
		"--queue missing --all --execute":                    "missing",
		"--queue events --all --execute":                     "is a stream",
		"--exchange amq.direct --all --execute":              "not a delayed-message exchange",
		"--queue jobs --reason " + strings.Repeat("x", 1025): "the limit is 1024",
	} {
		r := b.Run(strings.Fields("discard --vhost shop " + line)...)
		assert.NotZero(t, r.Status, line)
		assert.Contains(t, r.Stderr, want)
	}

	const one, search = "queue=jobs&message_id=a", "queue=jobs&where=size>0"
	ann := b.enrol("ann", "management", "shop", "history,payloads,replay,erase,edit")
	assert.Contains(t, ann.operate(http.StatusForbidden, operation("plan-discard", one)), "needs discard")
	ann.empower("shop", "discard")
	ann.operate(http.StatusForbidden, operation("discard", "vhost=hidden&"+one))
	ann.operate(http.StatusForbidden, operation("plan-discard", search))
	ann.operate(http.StatusBadRequest, operation("discard", "queue=jobs"))
	ann.operate(http.StatusOK, operation("discard", one, "operator", "bob"))
	assert.Len(t, b.Log("--type", "discard", "--user", "ann"), 1)
	ann.empower("shop", "discard,payloads")
	ann.operate(http.StatusOK, operation("plan-discard", search))
	assert.Len(t, b.Log("--type", "read", "--user", "ann"), 1)
	ch.requireHolds("jobs", "b")
}
