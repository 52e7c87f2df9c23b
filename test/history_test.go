package test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// requireHistory compares the types of each message's events in spoor log with
// a line such as "publish confirm drop:duplicate". A reason counts where the
// line names one.
func (b *broker) requireHistory(want map[string]string) {
	b.t.Helper()
	events := b.Log()
	for id, line := range want {
		words := strings.Fields(line)
		var got []string
		for _, e := range events {
			if e.MessageID != id {
				continue
			}
			if n := len(got); e.Reason != "" && (n >= len(words) || words[n] != e.Type) {
				e.Type += ":" + e.Reason
			}
			got = append(got, e.Type)
		}
		require.Equal(b.t, line, strings.Join(got, " "), "history of %s", id)
	}
}

// requireLogged requires exactly one event of this type for the message, and returns it.
func (b *broker) requireLogged(id, eventType string) harness.Event {
	b.t.Helper()
	events := b.Log("--message-id", id, "--type", eventType)
	require.Len(b.t, events, 1, "%s events of %s", eventType, id)
	return events[0]
}

func TestLogListsEachMessagesEventsInOrder(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.prefetch(1)
		worker := ch.consume("jobs", "worker", nil)
		ch.fill("jobs", "plain", "nacked", "rejected", "discarded")
		ch.must(worker.expect("plain").Ack(false))
		ch.must(worker.expect("nacked").Nack(false, true))
		ch.must(worker.expect("nacked*").Ack(false))
		ch.must(worker.expect("rejected").Reject(true))
		ch.must(worker.expect("rejected*").Ack(false))
		ch.must(worker.expect("discarded").Nack(false, false))
		ch.must(ch.Cancel("worker", false))
		ch.fill("jobs", "got", "purged")
		ch.must(errorOf3(ch.Get("jobs", true)))
		ch.must(errorOf(ch.QueuePurge("jobs", false)))
		require.True(t, ch.offer("", "nowhere", true, message("returned")))

		b.requireHistory(map[string]string{
			"plain":    "publish confirm deliver ack",
			"nacked":   "publish confirm deliver nack requeue deliver ack",
			"rejected": "publish confirm deliver reject requeue deliver ack",
			"purged":   "publish confirm purge",
			"got":      "publish confirm deliver ack",
			"returned": "publish return confirm",
		})
		b.requireLogged("discarded", "nack")
		require.Empty(t, b.Log("--message-id", "discarded", "--type", "requeue"))
		require.True(t, b.requireLogged("got", "ack").Auto)
		require.False(t, b.requireLogged("plain", "ack").Auto)

		events := b.Log("--message-id", "nacked")
		require.Len(t, events, 7)
		for _, e := range events {
			require.Equal(t, events[0].Record, e.Message, "a message's id is the number of its publish record")
		}
		require.NotEmpty(t, events[4].Reason, "a requeue has a reason")
		again := events[5]
		require.NotZero(t, again.Connection)
		require.Equal(t, harness.Event{
			Record: again.Record, Time: again.Time, Connection: again.Connection, Exchange: again.Exchange, RoutingKey: again.RoutingKey,
			Type: "deliver", Message: events[0].Record, MessageID: "nacked", Vhost: "/", Queue: "jobs", User: "guest",
			Channel: 1, Consumer: "worker", DeliveryTag: 3, Redelivered: true,
		}, again)
	})
}

func errorOf3[A, B any](_ A, _ B, err error) error { return err }

func TestLogHasAnEventPerMessageOfARun(t *testing.T) {
	b := start(t)
	began := time.Now().Add(-time.Second)
	ids := numbered("m", 200)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", ids...)
	worker := ch.consume("jobs", "worker", nil)
	ch.must(worker.expect(strings.Join(ids, " ")).Nack(true, true))
	ch.must(worker.expect(strings.Join(ids, "* ") + "*").Ack(true))
	ch.sync()

	want := map[string]string{}
	for _, id := range ids {
		want[id] = "publish confirm deliver nack requeue deliver ack"
	}
	b.requireHistory(want)
	last := harness.Event{Time: began}
	for _, e := range b.Log() {
		require.GreaterOrEqual(t, e.Record, last.Record)
		require.False(t, e.Time.Before(last.Time), "time runs backwards at record %d", e.Record)
		last = e
	}
	require.False(t, last.Time.After(time.Now()))
}

func TestLogFilters(t *testing.T) {
	b := start(t)
	b.MustRun("vhost", "add", "shop")
	clerk := b.addUser("clerk", "shop")
	ch := b.channel()
	ch.boundQueue("eu", "amq.topic", "eu.#", nil)
	ch.boundQueue("us", "amq.direct", "us.order", nil)
	first := message("a")
	first.CorrelationId = "request-1"
	ch.send("amq.topic", "eu.order.new", first)
	ch.send("amq.topic", "eu.refund", message("b"))
	ch.send("amq.direct", "us.order", message("c"))
	ch.must(ch.consume("us", "american", nil).expect("c").Ack(false))
	ch.consume("eu", "european", nil).expect("a b")
	shop := b.connect(clerk).channel()
	shop.queue("till", nil)
	shop.fill("till", "d")
	recordOfB := strconv.FormatUint(b.requireLogged("b", "publish").Record, 10)

	for filters, want := range map[string]string{
		"--type publish":                              "a b c d",
		"--type ack":                                  "c",
		"--type publish --vhost shop":                 "d",
		"--type publish --user clerk":                 "d",
		"--type publish --queue eu":                   "a b",
		"--type deliver --queue us":                   "c",
		"--type publish --exchange amq.topic":         "a b",
		"--type publish --routing-key eu.*":           "b",
		"--type publish --routing-key #.order.#":      "a c",
		"--type deliver --consumer european":          "a b",
		"--message-id c":                              "c c c c",
		"--correlation-id request-1":                  "a a a",
		"--type publish --since " + recordOfB:         "b c d",
		"--type publish --until " + recordOfB:         "a b",
		"--type publish --since 1h":                   "a b c d",
		"--until 1h":                                  "",
		"--type publish --since 2001-02-03T04:05:06Z": "a b c d",
		"--queue eu --message-id c":                   "",
	} {
		var ids []string
		for _, e := range b.Log(strings.Fields(filters)...) {
			ids = append(ids, e.MessageID)
		}
		require.Equal(t, want, strings.Join(ids, " "), "spoor log %s", filters)
	}
}

func TestLogFollowsARunningBroker(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "before")
	follower := b.Spawn("", "log", "--follow", "--json", "--type", "publish")
	printed := func(n int) func() bool {
		return func() bool { return strings.Count(follower.Stdout(), "\n") >= n }
	}
	harness.Await(t, "the past event", printed(1))
	ch.fill("jobs", "after")
	harness.Await(t, "the new event", printed(2))
	events := harness.DecodeLines[harness.Event](t, follower.Stdout())
	require.Len(t, events, 2)
	require.Equal(t, "before after", events[0].MessageID+" "+events[1].MessageID)
}

func TestTextOutputEscapesClientText(t *testing.T) {
	b := start(t)
	const name = "jobs\x1b[2J"
	ch := b.channel()
	ch.queue(name, nil)
	ch.fill(name, "order-7\x1b]0;title\a\nforged line")
	ch.consume(name, "worker\x1b[31m", nil).next()
	for _, args := range [][]string{{"log"}, {"state"}, {"state", "--queue", name, "--messages"}} {
		out := b.MustRun(args...)
		require.True(t, strings.Contains(out, "jobs") || strings.Contains(out, "order-7"), out)
		require.NotContains(t, out, "\x1b", "spoor %q", args)
		require.NotContains(t, out, "\nforged line", "spoor %q", args)
	}
}

func TestTransientMessagesAreLoggedToo(t *testing.T) {
	b := start(t)
	ch := b.channel()
	q, err := ch.QueueDeclare("", false, true, true, false, nil)
	require.NoError(t, err)
	worker := ch.consumeAutoAck(q.Name, "worker")
	ch.must(ch.Publish("", q.Name, false, false, amqp.Publishing{MessageId: "fleeting"}))
	worker.expect("fleeting")
	b.Kill()
	b.requireHistory(map[string]string{"fleeting": "publish deliver ack"})
	require.True(t, slices.ContainsFunc(b.Log("--queue", q.Name), func(e harness.Event) bool { return e.Message == 0 }),
		"the queue's own events are logged")
}
