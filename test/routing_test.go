package test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestDirectFanoutAndDefaultExchanges(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.exchange("direct", "direct", nil)
		ch.exchange("fanout", "fanout", nil)
		ch.boundQueue("red", "direct", "red", nil)
		ch.boundQueue("both", "direct", "red", nil)
		ch.boundQueue("both", "direct", "*", nil)
		ch.boundQueue("red", "fanout", "one", nil)
		ch.boundQueue("red", "fanout", "two", nil)
		ch.boundQueue("both", "fanout", "", nil)
		for _, key := range []string{"red", "Red", "*", "blue"} {
			ch.send("direct", key, message(key))
		}
		ch.send("fanout", "any", message("all"))
		ch.send("", "both", message("named"))

		d := ch.take("red", "red")
		require.Equal(t, "direct red", d.Exchange+" "+d.RoutingKey)
		ch.requireHolds("red", "all")
		ch.requireHolds("both", "red * all named")
		for _, name := range []string{"amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"} {
			require.True(t, ch.conn.hasExchange(name), name)
		}
	})
}

func TestTopicExchange(t *testing.T) {
	ch := start(t).channel()
	keys := []string{"", ".", "a", "A", "a.", "a.b", "a..b", "a.x.b", "a.x.y.b", "b", "a*", "ab"}
	patterns := map[string]string{
		"":      "<>",
		"#":     "<> <.> <a> <A> <a.> <a.b> <a..b> <a.x.b> <a.x.y.b> <b> <a*> <ab>",
		"*":     "<a> <A> <b> <a*> <ab>",
		"*.*":   "<.> <a.> <a.b>",
		"a":     "<a>",
		"a.*":   "<a.> <a.b>",
		"a.#":   "<a> <a.> <a.b> <a..b> <a.x.b> <a.x.y.b>",
		"a.*.b": "<a..b> <a.x.b>",
		"a.#.b": "<a.b> <a..b> <a.x.b> <a.x.y.b>",
		"#.#.b": "<a.b> <a..b> <a.x.b> <a.x.y.b> <b>",
		"a*":    "<a*>",
		"a#":    "",
	}
	for pattern := range patterns {
		ch.boundQueue("for "+pattern, "amq.topic", pattern, nil)
	}
	for _, key := range keys {
		ch.send("amq.topic", key, message("<"+key+">"))
	}
	for pattern, want := range patterns {
		ch.requireHolds("for "+pattern, want)
	}
}

func TestTopicPatternWithManyWildcardsIsMatchedAtOnce(t *testing.T) {
	ch := start(t).channel()
	ch.boundQueue("jobs", "amq.topic", strings.Repeat("#.a.", 60)+"b", nil)
	ch.send("amq.topic", strings.Repeat("a.", 120)+"c", message("miss"))
	ch.send("amq.topic", strings.Repeat("a.", 120)+"b", message("hit"))
	ch.requireHolds("jobs", "hit")
}

func TestHeadersExchange(t *testing.T) {
	ch := start(t).channel()
	bindings := []struct {
		args amqp.Table
		want string
	}{
		{amqp.Table{"n": int32(1), "s": "v"}, "both"},
		{amqp.Table{"x-match": "all", "n": int64(1)}, "both narrow"},
		{amqp.Table{"x-match": "any", "n": int32(1), "s": "v"}, "both narrow bytes"},
		{amqp.Table{"n": nil}, "both narrow text float"},
		{amqp.Table{"x-match": "all", "x-k": "v"}, "none both narrow text float bytes x"},
		{amqp.Table{"x-match": "any", "x-k": "v"}, ""},
		{amqp.Table{"x-match": "all-with-x", "x-k": "v"}, "x"},
		{amqp.Table{"x-match": "any-with-x", "x-k": "v", "n": "1"}, "text x"},
	}
	for i, binding := range bindings {
		ch.boundQueue(fmt.Sprint(i), "amq.headers", "ignored", binding.args)
	}
	for _, m := range []amqp.Publishing{
		message("none"),
		messageWith("both", amqp.Table{"n": int32(1), "s": "v", "more": true}),
		messageWith("narrow", amqp.Table{"n": int16(1)}),
		messageWith("text", amqp.Table{"n": "1"}),
		messageWith("float", amqp.Table{"n": 1.0}),
		messageWith("bytes", amqp.Table{"s": []byte("v")}),
		messageWith("x", amqp.Table{"x-k": "v"}),
	} {
		ch.send("amq.headers", "", m)
	}
	for i, binding := range bindings {
		require.Equal(t, binding.want, ch.drain(fmt.Sprint(i)), "binding %v", binding.args)
	}
}

func TestArgumentsArePartOfABindingsIdentity(t *testing.T) {
	ch := start(t).channel()
	tagged := amqp.Table{"a": "1", "b": "2", "c": "3"}
	ch.boundQueue("jobs", "amq.direct", "key", nil)
	ch.boundQueue("jobs", "amq.direct", "key", tagged)
	ch.boundQueue("jobs", "amq.direct", "key", tagged)
	ch.send("amq.direct", "key", message("once"))
	ch.must(ch.QueueUnbind("jobs", "key", "amq.direct", nil))
	ch.send("amq.direct", "key", message("still"))
	ch.must(ch.QueueUnbind("jobs", "key", "amq.direct", tagged))
	ch.send("amq.direct", "key", message("unbound"))
	ch.requireHolds("jobs", "once still")
}

func TestExchangeToExchangeBindings(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.exchange("top", "topic", nil)
		ch.exchange("left", "fanout", nil)
		ch.must(ch.ExchangeDeclare("inner", "direct", true, false, true, false, nil))
		for _, link := range [][3]string{
			{"left", "a.*", "top"}, {"inner", "#", "top"}, {"top", "", "left"}, {"left", "", "left"},
		} {
			ch.must(ch.ExchangeBind(link[0], link[1], link[2], false, nil))
		}
		ch.boundQueue("jobs", "left", "", nil)
		ch.boundQueue("jobs", "inner", "a.b", nil)
		ch.send("top", "a.b", message("two-paths"))
		ch.send("top", "a.c", message("one-path"))
		ch.send("top", "b.c", message("no-path"))
		ch.must(ch.ExchangeUnbind("left", "a.*", "top", false, nil))
		ch.send("top", "a.c", message("unbound"))
		ch.send("top", "a.b", message("internal"))

		require.Equal(t, "top", ch.take("jobs", "two-paths").Exchange)
		ch.requireHolds("jobs", "one-path internal")
	})
}

func TestMandatoryReturnsWhatNoQueueTakes(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.boundQueue("jobs", "amq.direct", "jobs", nil)
		require.True(t, ch.offer("amq.direct", "jobs", true, message("routed")))
		require.True(t, ch.offer("amq.direct", "nowhere", false, message("optional")))
		require.True(t, ch.offer("amq.direct", "nowhere", true, messageWith("returned", amqp.Table{"k": "v"})))

		r := harness.Receive(t, "the return", ch.returns)
		require.Equal(t, "312 NO_ROUTE amq.direct nowhere returned returned v",
			fmt.Sprintf("%d %s %s %s %s %s %s", r.ReplyCode, r.ReplyText, r.Exchange, r.RoutingKey, r.MessageId, r.Body, r.Headers["k"]))
		ch.requireHolds("jobs", "routed")
		require.Empty(t, ch.returns)
	})
}

func TestAlternateExchange(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		ch := b.channel()
		ch.exchange("orders", "direct", amqp.Table{"alternate-exchange": "spare"})
		ch.exchange("spare", "direct", amqp.Table{"alternate-exchange": "last"})
		ch.exchange("last", "topic", amqp.Table{"alternate-exchange": "orders"})
		ch.exchange("dead end", "fanout", nil)
		ch.exchange("orphan", "direct", amqp.Table{"alternate-exchange": "missing"})
		ch.must(ch.ExchangeBind("dead end", "stray.blocked", "orders", false, nil))
		ch.boundQueue("jobs", "orders", "stray.known", nil)
		ch.boundQueue("strays", "last", "stray.*", nil)
		require.True(t, ch.offer("orders", "stray.1", true, message("before")))

		ch = interrupt(ch)
		for _, key := range []string{"stray.known", "stray.2", "stray.blocked", "circles"} {
			require.True(t, ch.offer("orders", key, true, message(key)))
		}
		require.True(t, ch.offer("orphan", "", true, message("orphan")))
		for _, want := range []string{"stray.blocked", "circles", "orphan"} {
			require.Equal(t, want, harness.Receive(t, "a return", ch.returns).MessageId)
		}
		d := ch.take("strays", "before")
		require.Equal(t, "orders stray.1", d.Exchange+" "+d.RoutingKey)
		ch.requireHolds("strays", "stray.2")
		ch.requireHolds("jobs", "stray.known")
		require.Len(t, b.Log("--type", "publish", "--queue", "strays"), 2)
	})
}

func TestCCAndBCCAddRoutingKeys(t *testing.T) {
	withEachInterruption(t, func(t *testing.T, b *broker, interrupt interruption) {
		queues := []string{"to", "cc", "bcc"}
		ch := b.channel()
		for _, name := range queues {
			ch.queue(name, nil)
		}
		cc := []any{"cc", int32(7), "to"}
		ch.send("", "to", messageWith("memo", amqp.Table{"CC": cc, "BCC": []any{"bcc"}}))
		require.True(t, ch.offer("", "nowhere", true, messageWith("lost", amqp.Table{"k": "v", "BCC": []any{"nor here"}})))
		require.Equal(t, amqp.Table{"k": "v"}, harness.Receive(t, "the return", ch.returns).Headers)

		ch = interrupt(ch)
		for _, name := range queues {
			d := ch.take(name, "memo")
			require.Equal(t, "to", d.RoutingKey)
			require.Equal(t, amqp.Table{"CC": cc}, d.Headers)
			ch.requireReady(name, 0)
		}
		require.Len(t, b.Log("--type", "publish", "--queue", "bcc"), 1)
	})
}

func TestConsistentHashExchange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args amqp.Table
		// send publishes a message that hashes by key. All else about it varies with the round.
		send func(ch *channel, key, round string) error
	}{
		"routing key": {nil, func(ch *channel, key, round string) error {
			return ch.Publish("ring", key, false, false, messageWith(key, amqp.Table{"shard": round}))
		}},
		"header": {amqp.Table{"hash-header": "shard"}, func(ch *channel, key, round string) error {
			return ch.Publish("ring", round, false, false, messageWith(key, amqp.Table{"shard": key}))
		}},
		"property": {amqp.Table{"hash-property": "message_id"}, func(ch *channel, key, round string) error {
			return ch.Publish("ring", round, false, false, message(key))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			keys := numbered("key", 200)
			spread := func(ch *channel, round string) (light, heavy []string) {
				for _, key := range keys {
					ch.must(c.send(ch, key, round))
				}
				light, heavy = strings.Fields(ch.drain("light")), strings.Fields(ch.drain("heavy"))
				require.ElementsMatch(t, keys, append(light[:len(light):len(light)], heavy...), "each message reaches one queue")
				return light, heavy
			}
			ch := b.channel()
			ch.exchange("ring", "x-consistent-hash", c.args)
			ch.boundQueue("light", "ring", "10", nil)
			ch.boundQueue("heavy", "ring", "40", nil)
			light, heavy := spread(ch, "first")
			require.NotEmpty(t, light)
			require.Greater(t, len(heavy), 2*len(light), "weights share out the keys")

			b.Crash()
			ch = b.channel()
			again, _ := spread(ch, "second")
			require.Equal(t, light, again, "a key keeps its queue")

			ch.must(ch.QueueUnbind("heavy", "40", "ring", nil))
			_, heavy = spread(ch, "third")
			require.Empty(t, heavy)
			require.Len(t, b.Log("--type", "publish", "--queue", "light"), 2*len(light)+len(keys))
		})
	}
}
