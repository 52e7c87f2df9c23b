package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

func traceID(n int) string { return fmt.Sprintf("%032x", n) }

// linked is a message in trace n, unless that is 0, and with a correlation id, unless that is empty.
func linked(id string, trace int, correlation string) amqp.Publishing {
	m := message(id)
	if m.CorrelationId = correlation; trace != 0 {
		m.Headers = amqp.Table{"traceparent": "00-" + traceID(trace) + "-00f067aa0ba902b7-01"}
	}
	return m
}

// tree writes each message of a flow as its id, then < and its parent's, then : and its link.
func tree(t *testing.T, output string) string {
	t.Helper()
	ids, all := map[uint64]string{}, []string{}
	for _, m := range harness.DecodeLines[replay.FlowMessage](t, output) {
		text := m.MessageID
		if ids[m.Message] = m.MessageID; m.Parent != 0 {
			require.Contains(t, ids, m.Parent, "a parent comes first")
			text += "<" + ids[m.Parent]
		}
		require.Equal(t, m.Link == "inferred", m.Inferred)
		all = append(all, strings.TrimSuffix(text+":"+string(m.Link), ":"))
	}
	return strings.Join(all, " ")
}

func (b *broker) flowOf(id string) string {
	b.t.Helper()
	return tree(b.t, b.MustRun("flow", "--json", "--message-id", id))
}

func (ch *channel) queues(names ...string) {
	ch.t.Helper()
	for _, name := range names {
		ch.queue(name, nil)
	}
}

func TestAnExpiryIntoADeadLetterQueueIsOneStep(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("dead", nil)
	ch.queue("wait", deadLetterTo("dead", amqp.Table{"x-message-ttl": 0}))
	ch.fill("wait", "m")
	ch.awaitReady("dead", 1)
	var steps []string
	for _, s := range harness.DecodeLines[replay.FlowMessage](t, b.MustRun("flow", "--json", "--message-id", "m"))[0].Steps {
		steps = append(steps, s.Queue+" "+string(s.Outcome))
	}
	require.Equal(t, []string{"wait expire", "dead ready"}, steps)
}

func TestAFlowIsTheSameFromEachOfItsMessages(t *testing.T) {
	b := start(t)
	shop, billing, bank := b.channel(), b.channel(), b.channel()
	shop.queues("orders", "charges", "replies", "mail", "other", "again")
	shop.send("", "orders", linked("order", 1, ""))
	shop.send("", "orders", linked("unrelated", 2, ""))
	// With two deliveries unacked, only the trace says which was the cause.
	order, unrelated := billing.take("orders", "order"), billing.take("orders", "unrelated")
	billing.send("", "charges", linked("charge", 1, ""))
	billing.must(unrelated.Ack(false))
	billing.must(order.Ack(false))
	charge := bank.take("charges", "charge")
	bank.send("", "mail", message("receipt"))
	bank.must(charge.Ack(false))
	bank.send("", "replies", linked("paid", 0, "charge"))
	bank.send("", "other", message("afterwards"))
	b.MustRun("replay", "--message-id", "receipt", "--to", "again", "--execute")

	const want = "order charge<order:trace_id receipt<charge:inferred receipt<receipt:copy paid<charge:message_id"
	for _, id := range []string{"order", "charge", "receipt", "paid"} {
		assert.Equal(t, want, b.flowOf(id), id)
	}
	assert.Equal(t, "afterwards", b.flowOf("afterwards"))
	byTrace := b.MustRun("flow", "--json", "--trace-id", strings.ToUpper(traceID(1)))
	assert.Equal(t, want, tree(t, byTrace))
	for _, m := range harness.DecodeLines[replay.FlowMessage](t, byTrace) {
		assert.Equal(t, byTrace, b.MustRun("flow", "--json", fmt.Sprint(m.Message)))
	}
	assert.Equal(t, byTrace, b.web(guest).run("flow", "--json", "--correlation-id", "charge"))
	assert.Contains(t, b.MustRun("flow", "--message-id", "order"), "[inferred: its publisher held only #")

	b.MustRun("erase", "--message-id", "charge", "--execute")
	b.Stop()
	assert.Equal(t, want, tree(t, b.MustRun("flow", "--json", "--trace-id", "00-"+traceID(1)+"-00f067aa0ba902b7-01")))
	for args, text := range map[string]string{
		"--trace-id abc": "is not a trace id", "--trace-id " + traceID(9): "does not exist", "1": "not a publish", "7 --trace-id " + traceID(1): "in one way",
	} {
		r := b.Run(append([]string{"flow"}, strings.Fields(args)...)...)
		assert.NotZero(t, r.Status, args)
		assert.Contains(t, r.Stderr, text)
	}
}

func TestALinkIsInferredOnlyFromASoleDeliveryThatNoIDOverrules(t *testing.T) {
	b := start(t)
	b.channel().queues("in", "out", "auto")
	source := b.channel()
	// Each case has a connection of its own, which holds the message that has its name.
	holding := func(m amqp.Publishing) (*channel, amqp.Delivery) {
		source.send("", "in", m)
		ch := b.channel()
		return ch, ch.take("in", m.MessageId)
	}

	ch, _ := holding(message("channels"))
	ch.conn.channel().send("", "out", message("c1"))
	source.send("", "in", message("second"))
	second := ch.take("in", "second")
	ch.send("", "out", message("c2"))
	ch.must(second.Ack(false))
	ch.send("", "out", message("c3"))
	source.send("", "auto", message("unheld"))
	require.Equal(t, "unheld", ch.drain("auto"))
	ch.send("", "out", message("c4"))
	assert.Equal(t, "channels c1<channels:inferred c3<channels:inferred", b.flowOf("channels"))

	ch, d := holding(message("tx"))
	ch.must(ch.Tx())
	ch.post("out", "t1")
	ch.must(ch.TxRollback())
	ch.must(d.Ack(false))
	ch.post("out", "t2")
	source.send("", "in", message("meanwhile"))
	ch.take("in", "meanwhile")
	ch.must(ch.TxCommit())
	assert.Equal(t, "tx t1<tx:inferred t2<tx:inferred", b.flowOf("tx"))

	source.send("", "out", linked("elsewhere", 3, "shared"))
	ch, _ = holding(linked("traced", 4, ""))
	ch.send("", "out", linked("other-trace", 5, ""))
	ch.send("", "out", linked("other-correlation", 0, "shared"))
	ch.send("", "out", linked("reply", 0, "elsewhere"))
	ch.send("", "out", linked("request", 0, "fresh"))
	assert.Equal(t, "traced request<traced:inferred", b.flowOf("traced"))
	assert.Equal(t, "traced request<traced:inferred", b.flowOf("request"))
	assert.Equal(t, "other-trace", b.flowOf("other-trace"))
	assert.Equal(t, "elsewhere reply<elsewhere:message_id other-correlation:correlation_id", b.flowOf("reply"))
}

func TestAPublishIsNotLinkedToADeliveryThatItsClientCannotHaveSeen(t *testing.T) {
	b := start(t)
	ch, c := b.channel(), b.rawChannel()
	ch.queues("in", "out")
	ch.fill("in", "first", "second")
	c.send(1, &wire.BasicQos{PrefetchCount: 1})
	expect[*wire.BasicQosOk](c)
	c.send(1, &wire.BasicConsume{Queue: "in", ConsumerTag: "worker"})
	expect[*wire.BasicConsumeOk](c)
	expect[*wire.BasicDeliver](c)
	c.content()
	publish := func(id string) []byte {
		return publishFrames("out", false, field.Properties{Present: field.HasMessageID, MessageID: id}, nil)
	}
	// The request between the ack and the publish makes the broker deliver the next message there.
	ack := wire.AppendMethod(nil, 1, &wire.BasicAck{DeliveryTag: 1})
	c.write(append(wire.AppendMethod(ack, 1, &wire.BasicQos{PrefetchCount: 1}), publish("early")...))
	expect[*wire.BasicDeliver](c)
	c.write(publish("late"))
	ch.awaitReady("out", 2)
	assert.Equal(t, "second late<second:inferred", b.flowOf("second"))
}

func TestQueriesSayWhatRetentionHasRemoved(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	ch := b.channel()
	ch.queues("in", "out")
	ch.send("", "in", linked("old", 1, ""))
	old := fmt.Sprint(b.Messages("in")[0].Message)
	harness.Await(t, "retention", func() bool { return b.Run("state", "--at", old).Status != 0 })
	b.Stop()
	b.Start("--max-age", "1h")
	ch = b.channel()
	ch.take("in", "old")
	ch.send("", "out", message("new"))

	assert.Equal(t, "old new<old:inferred", b.flowOf("new"))
	assert.Equal(t, "old new<old:inferred", b.flowOf("old"))
	assert.Equal(t, "old new<old:inferred", tree(t, b.MustRun("flow", "--json", "--trace-id", traceID(1))))
	assert.Contains(t, b.Run("flow", old).Stderr, "may be missing")
	assert.Contains(t, b.MustRun("trace", old, "--why-not", "out"), "Retention has removed")
	assert.Contains(t, b.MustRun("trace", old, "--why-not", "in"), "It did reach the queue")
	for _, args := range [][]string{{"definitions", "diff", "--since", "1d"}, {"definitions", "export", "--at", "1d"}} {
		assert.Contains(t, b.Run(args...).Stderr, "no longer kept")
	}
}

func TestAFlowHasEachWaitAndDelivery(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queues("dead")
	ch.queue("work", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	ch.queue("purged", nil)
	for _, queue := range []string{"work", "full", "purged"} {
		ch.must(ch.QueueBind(queue, "", "amq.fanout", false, nil))
	}
	ch.offer("amq.fanout", "", false, message("m"))
	worker := b.channel()
	c := worker.consume("work", "worker", nil)
	worker.must(c.expect("m").Nack(false, true))
	worker.must(c.expect("m*").Reject(false))
	ch.take("dead", "m")
	ch.must(errorOf(ch.QueuePurge("purged", false)))

	var steps []string
	for _, s := range harness.DecodeLines[replay.FlowMessage](t, b.MustRun("flow", "--json", "--message-id", "m"))[0].Steps {
		steps = append(steps, strings.Join(strings.Fields(fmt.Sprint(s.Queue, " ", s.Consumer, " ", s.Outcome, " ", s.Reason)), " "))
		if !s.Ended.IsZero() {
			assert.Equal(t, s.Ended.Sub(s.Since), s.Waited+s.Held)
			assert.Equal(t, s.Consumer != "", s.Handling > 0)
		}
	}
	assert.Equal(t, []string{"work worker nack", "purged purge", "full drop maxlen", "work worker reject", "dead unacked"}, steps)
}

func TestAFlowThatGoesOnEndsAtItsLimit(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queues("q")
	for i := range 1200 {
		ch.must(ch.Publish("", "q", false, false, linked(fmt.Sprint("same", i), 0, "for-ever")))
		ch.must(ch.Publish("", "q", false, false, linked(fmt.Sprint("chain", i), 0, fmt.Sprint("chain", i-1))))
	}
	ch.sync()
	for _, id := range []string{"same600", "chain600"} {
		r := b.Run("flow", "--json", "--message-id", id)
		assert.Equal(t, 1, r.Status)
		assert.Contains(t, r.Stderr, "the limit of 1000 messages")
		flow := harness.DecodeLines[replay.FlowMessage](t, r.Stdout)
		assert.Len(t, flow, 1000)
		assert.True(t, slices.ContainsFunc(flow, func(m replay.FlowMessage) bool { return m.MessageID == id }))
	}
}

func TestAFlowIsNotFollowedThroughAnotherVHost(t *testing.T) {
	b := start(t)
	mine, hidden := b.tenant("mine", "plain"), b.tenant("hidden", "classified")
	mine.fill("jobs", "more")
	mine.take("jobs", "more") // with two deliveries, no link is inferred
	mine.send("", "jobs", linked("a", 1, ""))
	hidden.send("", "jobs", linked("bridge", 1, "x"))
	hidden.send("", "jobs", linked("secret", 2, "y"))
	mine.send("", "jobs", linked("b", 0, "x"))
	ann := b.enrol("ann", "management", "mine", "history")

	assert.Contains(t, b.flowOf("a"), "b:correlation_id")
	assert.NotContains(t, ann.run("flow", "--json", "--message-id", "a"), `"x"`)
	assert.Equal(t, ann.run("flow", "--json", "--message-id", "a"), b.MustRun("flow", "--json", "--message-id", "a", "--vhost", "mine"))
	same := func(hidden, absent, query string) {
		answer := func(value string) string {
			return strings.ReplaceAll(ann.expect(http.StatusNotFound, http.MethodGet, "history/"+query+value, ""), value, "")
		}
		assert.Equal(t, answer(absent), answer(hidden))
	}
	same(traceID(2), traceID(3), "flow?trace_id=")
	same("secret", "absent", "flow?message_id=")
	same(fmt.Sprint(b.Log("--message-id", "secret")[0].Message), "99999", "flow?message=")
	same("secret", "absent", "why-not?queue=jobs&message_id=")
	ann.expect(http.StatusForbidden, http.MethodGet, "history/flow?message_id=secret&vhost=hidden", "")
}

func TestAFollowerAnswersAboutFlowsAndTheTopology(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	c.AwaitStable()
	b := &broker{Broker: c.Follower().Broker, t: t, library: amqp091Library}
	ch := b.channel()
	ch.queues("in", "out")
	ch.boundQueue("pdf", "amq.headers", "", amqp.Table{"format": "pdf"})
	ch.send("", "in", linked("cause", 1, ""))
	ch.take("in", "cause")
	ch.send("amq.headers", "", messageWith("effect", amqp.Table{"format": "zip"}))

	harness.Await(t, "the flow", func() bool { return strings.Count(b.Run("flow", "--json", "--trace-id", traceID(1)).Stdout, "\n") == 2 })
	assert.Equal(t, "cause effect<cause:inferred", b.flowOf("effect"))
	assert.Contains(t, b.MustRun("trace", "--message-id", "effect", "--why-not", "pdf"), `is the text "zip"`)
	assert.Contains(t, b.MustRun("definitions", "export", "--at", fmt.Sprint(b.State().Record)), `"password_hash": "`)
	harness.Await(t, "both reads to be logged", func() bool { return len(b.Log("--type", "read")) == 2 })
}
