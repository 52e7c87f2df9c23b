package test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A mistake is something a client does wrong, and the close that it causes. In
// text, Q(name) and X(name) stand for a queue and an exchange in vhost '/'.
type mistake struct {
	name string
	make func(*channel) error
	code int
	text string
}

var replySymbols = map[int]string{
	403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED", 406: "PRECONDITION_FAILED",
	530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED",
}

// requireRefusals makes each mistake on a connection of its own. Codes below
// 500 must close the channel only, and the others the connection.
func (b *broker) requireRefusals(as login, mistakes []mistake) {
	expand := strings.NewReplacer("Q(", "queue '", "X(", "exchange '", ")", "' in vhost '/'")
	for _, m := range mistakes {
		b.t.Run(m.name, func(t *testing.T) {
			ch := b.in(t).connect(as).channel()
			// The close is checked below, since methods without a reply return no error.
			_ = m.make(ch)
			closed := (<-chan *amqp.Error)(ch.closed)
			if m.code >= 500 {
				closed = ch.conn.closed
			}
			reply := harness.Receive(t, "the close", closed)
			requireReply(t, reply, m.code, expand.Replace(m.text))
			require.True(t, strings.HasPrefix(reply.Reason, replySymbols[m.code]+" - "), reply.Reason)
			if m.code < 500 {
				ch.conn.channel().prefetch(1)
				ch.conn.close()
			}
		})
	}
}

func declaring(name string, args amqp.Table) func(*channel) error {
	return func(ch *channel) error { return ch.tryQueue(name, args) }
}

func declaringFlags(name string, durable, autoDelete, exclusive bool, args amqp.Table) func(*channel) error {
	return func(ch *channel) error {
		return errorOf(ch.QueueDeclare(name, durable, autoDelete, exclusive, false, args))
	}
}

func declaringExchange(name, kind string, args amqp.Table) func(*channel) error {
	return func(ch *channel) error { return ch.tryExchange(name, kind, args) }
}

func inspecting(queue string) func(*channel) error {
	return func(ch *channel) error {
		return errorOf(ch.QueueDeclarePassive(queue, false, false, false, false, nil))
	}
}

func binding(queue, key, exchange string, args amqp.Table) func(*channel) error {
	return func(ch *channel) error { return ch.QueueBind(queue, key, exchange, false, args) }
}

func linking(destination, source string) func(*channel) error {
	return func(ch *channel) error { return ch.ExchangeBind(destination, "", source, false, nil) }
}

func unbinding(queue, exchange string) func(*channel) error {
	return func(ch *channel) error { return ch.QueueUnbind(queue, "", exchange, nil) }
}

func publishing(exchange string, m amqp.Publishing) func(*channel) error {
	return func(ch *channel) error { return ch.Publish(exchange, "nowhere", false, false, m) }
}

func getting(queue string) func(*channel) error {
	return func(ch *channel) error { return errorOf3(ch.Get(queue, false)) }
}

func consuming(queue string, args amqp.Table) func(*channel) error {
	return func(ch *channel) error { return errorOf(ch.Consume(queue, "tag", false, false, false, false, args)) }
}

func purging(queue string) func(*channel) error {
	return func(ch *channel) error { return errorOf(ch.QueuePurge(queue, false)) }
}

func deleting(queue string, ifUnused, ifEmpty bool) func(*channel) error {
	return func(ch *channel) error { return errorOf(ch.QueueDelete(queue, ifUnused, ifEmpty, false)) }
}

func deletingExchange(name string, ifUnused bool) func(*channel) error {
	return func(ch *channel) error { return ch.ExchangeDelete(name, ifUnused, false) }
}

func acking(tag uint64, multiple bool) func(*channel) error {
	return func(ch *channel) error { return ch.Ack(tag, multiple) }
}

// after makes the mistake once a first step has succeeded.
func after(first, then func(*channel) error) func(*channel) error {
	return func(ch *channel) error {
		ch.must(first(ch))
		return then(ch)
	}
}

func TestTopologyMistakes(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		owner := b.channel()
		owner.exchange("orders", "topic", nil)
		owner.boundQueue("jobs", "orders", "#", nil)
		owner.fill("jobs", "a")
		owner.queue("ttl", amqp.Table{"x-message-ttl": int16(1000)})
		owner.consume("ttl", "worker", nil)
		owner.must(declaringFlags("private", false, false, true, nil)(owner))
		owner.must(binding("private", "", "orders", nil)(owner))
		const (
			locked    = "cannot obtain exclusive access to locked Q(private)"
			isDefault = "operation not permitted on the default exchange"
		)
		exchangeFlags := func(durable, autoDelete, internal bool) func(*channel) error {
			return func(ch *channel) error {
				return ch.ExchangeDeclare("orders", "topic", durable, autoDelete, internal, false, nil)
			}
		}
		inspectingExchange := func(name string) func(*channel) error {
			return func(ch *channel) error {
				return ch.ExchangeDeclarePassive(name, "direct", true, false, false, false, nil)
			}
		}

		b.requireRefusals(guest, []mistake{
			{"queue durable", declaringFlags("jobs", false, false, false, nil), 406, "inequivalent arg 'durable' for Q(jobs): received 'false' but current is 'true'"},
			{"queue auto-delete", declaringFlags("jobs", true, true, false, nil), 406, "inequivalent arg 'auto_delete' for Q(jobs): received 'true' but current is 'false'"},
			{"queue argument missing", declaring("ttl", nil), 406, "inequivalent arg 'x-message-ttl' for Q(ttl): received none but current is the value '1000' of type 'short'"},
			{"queue argument differs", declaring("ttl", amqp.Table{"x-message-ttl": int16(5)}), 406, "inequivalent arg 'x-message-ttl' for Q(ttl)"},
			{"queue default spelled out", declaring("jobs", amqp.Table{"x-overflow": "drop-head"}), 406, "inequivalent arg 'x-overflow' for Q(jobs)"},
			{"queue type", declaring("jobs", quorum(nil)), 406, "inequivalent arg 'x-queue-type' for Q(jobs)"},
			{"exchange type", declaringExchange("orders", "direct", nil), 406, "inequivalent arg 'type' for X(orders): received 'direct' but current is 'topic'"},
			{"exchange durable", exchangeFlags(false, false, false), 406, "inequivalent arg 'durable' for X(orders)"},
			{"exchange auto-delete", exchangeFlags(true, true, false), 406, "inequivalent arg 'auto_delete' for X(orders)"},
			{"exchange internal", exchangeFlags(true, false, true), 406, "inequivalent arg 'internal' for X(orders)"},
			{"exchange alternate", declaringExchange("orders", "topic", amqp.Table{"alternate-exchange": "x"}), 406, "inequivalent arg 'alternate-exchange' for X(orders)"},
			{"unknown exchange type", declaringExchange("new", "t", nil), 406, "unknown exchange type 't'"},

			{"inspect missing queue", inspecting("missing"), 404, "no Q(missing)"},
			{"inspect missing exchange", inspectingExchange("missing"), 404, "no X(missing)"},
			{"inspect empty name", inspecting(""), 404, ""},
			{"bind missing queue", binding("missing", "", "orders", nil), 404, "no Q(missing)"},
			{"bind missing exchange", binding("jobs", "", "missing", nil), 404, "no X(missing)"},
			{"link missing source", linking("orders", "missing"), 404, "no X(missing)"},
			{"link missing destination", linking("missing", "orders"), 404, "no X(missing)"},
			{"purge missing", purging("missing"), 404, "no Q(missing)"},
			{"get missing", getting("missing"), 404, "no Q(missing)"},
			{"consume missing", consuming("missing", nil), 404, "no Q(missing)"},
			{"no last queue", getting(""), 404, "no previously declared queue"},

			{"reserved queue name", declaring("amq.mine", nil), 403, "queue name 'amq.mine' contains reserved prefix 'amq.*'"},
			{"reserved exchange name", declaringExchange("amq.mine", "direct", nil), 403, "exchange name 'amq.mine' contains reserved prefix 'amq.*'"},
			{"delete built-in exchange", deletingExchange("amq.direct", false), 403, "amq.direct"},
			{"declare default", declaringExchange("", "direct", nil), 403, isDefault},
			{"inspect default", inspectingExchange(""), 403, isDefault},
			{"delete default", deletingExchange("", false), 403, isDefault},
			{"bind from default", binding("jobs", "key", "", nil), 403, isDefault},
			{"link to default", linking("", "orders"), 403, isDefault},

			{"delete if empty", deleting("jobs", false, true), 406, "Q(jobs) not empty"},
			{"delete if unused", deleting("ttl", true, false), 406, "Q(ttl) in use"},
			{"delete exchange if unused", deletingExchange("orders", true), 406, "X(orders) in use"},

			{"declare locked", declaringFlags("private", false, false, true, nil), 405, locked},
			{"inspect locked", inspecting("private"), 405, locked},
			{"get locked", getting("private"), 405, locked},
			{"consume locked", consuming("private", nil), 405, locked},
			{"bind locked", binding("private", "", "orders", nil), 405, locked},
			{"unbind locked", unbinding("private", "orders"), 405, locked},
			{"purge locked", purging("private"), 405, locked},
			{"delete locked", deleting("private", false, false), 405, locked},
			{"lock a shared queue", declaringFlags("jobs", true, false, true, nil), 405, "cannot obtain exclusive access to locked Q(jobs)"},
		})
		owner.requireHolds("jobs", "a")
	})
}

func TestMessagingMistakes(t *testing.T) {
	withEachLibrary(t, func(_ *testing.T, b *broker) {
		owner := b.channel()
		owner.queue("empty", nil)
		owner.queue("jobs", nil)
		owner.fill("jobs", numbered("m", 10)...)
		owner.must(owner.ExchangeDeclare("inner", "fanout", true, false, true, false, nil))
		confirm := func(ch *channel) error { return ch.Confirm(false) }
		requeueAll := func(ch *channel) error { return ch.Recover(true) }
		expiration := func(value string) mistake {
			return mistake{"expiration " + value, publishing("", amqp.Publishing{Expiration: value}), 406, fmt.Sprintf("invalid expiration '%s'", value)}
		}

		b.requireRefusals(guest, []mistake{
			{"missing exchange", publishing("missing", message("a")), 404, "no X(missing)"},
			{"missing exchange in a transaction", after((*channel).Tx, publishing("missing", message("a"))), 404, "no X(missing)"},
			{"internal exchange", publishing("inner", message("a")), 403, "cannot publish to internal X(inner)"},
			{"another's user-id", publishing("", amqp.Publishing{UserId: "bob"}), 406, "user_id property set to 'bob' but authenticated user was 'guest'"},
			{"CC not an array", publishing("", messageWith("a", amqp.Table{"CC": "jobs"})), 406, "invalid message"},
			{"BCC not an array", publishing("", messageWith("a", amqp.Table{"BCC": int32(1)})), 406, "invalid message"},
			expiration("abc"), expiration("-1"), expiration("1.5"), expiration(" 1"), expiration("315360000001"),

			{"ack unknown", acking(9, false), 406, "unknown delivery tag 9"},
			{"ack zero", after(getting("jobs"), acking(0, false)), 406, "unknown delivery tag 0"},
			{"ack multiple unknown", after(getting("jobs"), acking(2, true)), 406, "unknown delivery tag 2"},
			{"ack twice", after(after(getting("jobs"), acking(1, false)), acking(1, false)), 406, "unknown delivery tag 1"},
			{"ack auto-acked", after(func(ch *channel) error { return errorOf3(ch.Get("jobs", true)) }, acking(1, false)), 406, "unknown delivery tag 1"},
			{"ack after recover", after(after(getting("jobs"), requeueAll), acking(1, false)), 406, "unknown delivery tag 1"},
			{"ack twice in a transaction", after(after((*channel).Tx, getting("jobs")), after(acking(1, false), acking(1, false))), 406, "unknown delivery tag 1"},
			{"nack unknown", func(ch *channel) error { return ch.Nack(9, false, true) }, 406, "unknown delivery tag 9"},
			{"reject unknown", func(ch *channel) error { return ch.Reject(9, true) }, 406, "unknown delivery tag 9"},

			{"confirm to tx", after(confirm, (*channel).Tx), 406, "cannot switch from confirm to tx mode"},
			{"tx to confirm", after((*channel).Tx, confirm), 406, "cannot switch from tx to confirm mode"},
			{"commit without select", (*channel).TxCommit, 406, "channel is not transactional"},
			{"rollback without select", (*channel).TxRollback, 406, "channel is not transactional"},

			{"consumer tag twice", after(consuming("empty", nil), consuming("empty", nil)), 530, "attempt to reuse consumer tag 'tag'"},
			{"immediate", func(ch *channel) error { return ch.Publish("", "empty", false, true, message("a")) }, 540, "immediate"},
			{"flow off", func(ch *channel) error { return ch.Flow(false) }, 540, "active"},
			{"recover without requeue", func(ch *channel) error { return ch.Recover(false) }, 540, "requeue"},
		})
	})
}

func TestLongReplyTextIsCut(t *testing.T) {
	b := start(t)
	for _, name := range []string{strings.Repeat("n", 255), strings.Repeat("ü", 127), "n" + strings.Repeat("ü", 127)} {
		reply := replyOf(inspecting(name)(b.channel()))
		requireReply(t, reply, 404, "NOT_FOUND - no queue '"+name[:1])
		require.True(t, strings.HasSuffix(reply.Reason, "..."), reply.Reason)
		require.True(t, utf8.ValidString(reply.Reason), "%q is cut inside a character", reply.Reason)
	}
}
