package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay/whynot"
	"github.com/spoormq/spoor/test/harness"
)

// whyNot returns the answer about the last message with an id.
func (w webUser) whyNot(id, queue string) whynot.Answer {
	w.t.Helper()
	frames := harness.DecodeLines[struct{ Item *whynot.Answer }](w.t, w.get("history/why-not?message_id="+id+"&queue="+queue))
	return *frames[len(frames)-2].Item
}

func (w webUser) assertWhyNot(id, queue string, verdict whynot.Verdict, texts ...string) {
	w.t.Helper()
	a := w.whyNot(id, queue)
	assert.Equal(w.t, verdict, a.Verdict, "%s and %s: %+v", id, queue, a.Findings)
	for _, text := range texts {
		assert.Contains(w.t, fmt.Sprint(a.Findings), text, "%s and %s", id, queue)
	}
}

func TestWhyNotNamesTheNearestBindingAndWhoRemovedOne(t *testing.T) {
	b := start(t)
	ch, w := b.channel(), b.enrol("ann", "management", "/", "history")
	for _, name := range []string{"front", "inner", "gone"} {
		ch.exchange(name, "topic", nil)
	}
	ch.must(ch.ExchangeBind("inner", "order.#", "front", false, nil))
	ch.must(ch.ExchangeBind("gone", "#", "front", false, nil))
	ch.boundQueue("taken", "front", "#", nil)
	ch.boundQueue("typo", "inner", "invoice.*.paid", nil)
	ch.must(ch.QueueBind("typo", "order.*.craeted", "inner", false, nil))
	ch.boundQueue("unbound", "inner", "order.eu.*", nil)
	ch.boundQueue("behind", "gone", "#", nil)
	ch.boundQueue("redeclared", "front", "#", nil)
	ch.boundQueue("deleted", "front", "#", nil)
	ch.boundQueue("elsewhere", "amq.topic", "#", nil)
	ch.queues("late")
	ann := b.connect(w.as).channel()
	ann.must(ann.QueueUnbind("unbound", "order.eu.*", "inner", nil))
	ann.must(ann.ExchangeDelete("gone", false, false))
	ann.must(errorOf(ann.QueueDelete("redeclared", false, false, false)))
	ann.must(errorOf(ann.QueueDelete("deleted", false, false, false)))
	ch.queues("redeclared")
	ch.send("front", "order.eu.created", message("m"))
	ch.send("", "Taken", message("direct"))
	ann.must(ann.QueueBind("late", "order.#", "front", false, nil))
	ann.boundQueue("new", "front", "#", nil)
	ann.must(ann.QueueUnbind("taken", "#", "front", nil))

	w.assertWhyNot("m", "taken", whynot.Reached)
	w.assertWhyNot("m", "typo", whynot.NoMatch, `has "created" as word 3, where the binding has "craeted"`)
	w.assertWhyNot("m", "unbound", whynot.BindingRemoved, `"order.eu.*" would have matched, but had been removed by user "ann"`)
	w.assertWhyNot("m", "behind", whynot.BindingRemoved, `from "front" to exchange "gone"`, `from "gone" to queue`, "when the exchange was deleted")
	w.assertWhyNot("m", "redeclared", whynot.BindingRemoved, `user "ann"`, "when the queue was deleted")
	w.assertWhyNot("m", "deleted", whynot.QueueDeleted, `deleted by user "ann"`)
	w.assertWhyNot("m", "late", whynot.BindingLater, `added only later, by user "ann"`)
	w.assertWhyNot("m", "new", whynot.QueueLater, `declared only later, by user "ann"`)
	w.assertWhyNot("m", "elsewhere", whynot.NotBound, `"amq.topic"`)
	w.assertWhyNot("direct", "taken", whynot.NoMatch, "upper and lower case")
	assert.Contains(t, w.runWithInput("", "trace", "--message-id", "m", "--why-not", "never").Stderr, "history has none of that name")
	w.expect(http.StatusBadRequest, http.MethodGet, "history/why-not?message_id=m", "")
	assert.Equal(t, b.Log("--type", "unbind", "--queue", "unbound")[0].Record, w.whyNot("m", "unbound").Findings[0].Record)

	text := b.MustRun("trace", "--message-id", "m", "--why-not", "typo")
	assert.Regexp(t, `inner +queue typo +\S*order.\*.craeted\S* +nearest`, text)
	b.Stop()
	assert.Equal(t, text, b.MustRun("trace", "--message-id", "m", "--why-not", "typo"))
}

func TestWhyNotFollowsEachKindOfRouting(t *testing.T) {
	b := start(t)
	ch, w := b.channel(), b.enrol("ann", "management", "/", "history,payloads")
	ch.exchange("spare", "fanout", nil)
	ch.exchange("main", "direct", amqp.Table{"alternate-exchange": "spare"})
	ch.exchange("hash", "x-consistent-hash", nil)
	ch.exchange("later", "x-delayed-message", amqp.Table{"x-delayed-type": "direct"})
	ch.exchange("once", "x-message-deduplication", amqp.Table{"x-cache-size": 10})
	ch.boundQueue("leftovers", "spare", "", nil)
	ch.boundQueue("a", "main", "a", nil)
	ch.boundQueue("copy", "main", "audit", nil)
	ch.boundQueue("h1", "hash", "1", nil)
	ch.boundQueue("h2", "hash", "1", nil)
	ch.boundQueue("due", "later", "due", nil)
	ch.boundQueue("unique", "once", "", nil)
	ch.boundQueue("dead", "amq.direct", "dead", nil)
	ch.queue("work", amqp.Table{"x-dead-letter-exchange": "amq.direct"})
	ch.queue("astray", amqp.Table{"x-dead-letter-exchange": "missing"})
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	ch.queue("spill", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "spare"})

	ch.send("main", "a", messageWith("matched", amqp.Table{"BCC": []any{"audti"}}))
	w.assertWhyNot("matched", "leftovers", whynot.NoMatch, `alternate exchange "spare"`, `the binding to "a" did`)
	w.assertWhyNot("matched", "copy", whynot.NoMatch, `the BCC key "audti"`)
	ch.send("hash", "k", message("hashed"))
	chosen := w.whyNot("hashed", "h1").Routings[0].Queues[0]
	w.assertWhyNot("hashed", map[string]string{"h1": "h2", "h2": "h1"}[chosen], whynot.NoMatch, fmt.Sprintf("its hash chose %q", chosen))

	ch.send("later", "due", messageWith("waiting", amqp.Table{"x-delay": 3_600_000}))
	w.assertWhyNot("waiting", "due", whynot.Delayed, "1h0m0s")
	ch.send("later", "duo", messageWith("released", amqp.Table{"x-delay": 1}))
	harness.Await(t, "the release", func() bool { return len(w.whyNot("released", "due").Routings) == 2 })
	w.assertWhyNot("released", "due", whynot.NoMatch, "when its delay ended")

	for _, queue := range []string{"work", "astray", "a"} {
		ch.drain(queue)
		ch.fill(queue, "from-"+queue)
		ch.must(ch.take(queue, "from-"+queue).Reject(false))
	}
	ch.sync()
	w.assertWhyNot("from-work", "dead", whynot.NoMatch, `when it was dead-lettered from "work" was the binding from "amq.direct"`)
	assert.Contains(t, w.whyNot("from-work", "dead").Findings[0].Text, "dead-lettered")
	w.assertWhyNot("from-astray", "dead", whynot.NoExchange, `"missing"`)
	assert.Contains(t, fmt.Sprint(w.whyNot("from-a", "dead").Findings), "had no dead-letter exchange")

	ch.send("once", "", messageWith("first", amqp.Table{"x-deduplication-header": "k"}))
	ch.send("once", "", messageWith("second", amqp.Table{"x-deduplication-header": "k"}))
	w.assertWhyNot("second", "unique", whynot.Duplicate, `Exchange "once"`)
	for _, queue := range []string{"full", "spill"} {
		require.False(t, ch.offer("", queue, false, message(queue)))
		w.assertWhyNot(queue, queue, whynot.Refused)
	}
	tx := b.channel()
	tx.must(tx.Tx())
	tx.post("a", "undone")
	tx.must(tx.TxRollback())
	w.assertWhyNot("undone", "a", whynot.RolledBack)
}

func TestWhyNotShowsHeadersOnlyToThoseWhoMayReadThem(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.boundQueue("pdf", "amq.headers", "", amqp.Table{"format": "pdf", "version": 2})
	ch.boundQueue("copy", "amq.direct", "audit", nil)
	ch.send("amq.headers", "", messageWith("m", amqp.Table{"format": "classified", "version": "2"}))
	ch.send("amq.direct", "", messageWith("cc", amqp.Table{"CC": []any{"audit.classified"}}))
	ann, bob := b.enrol("ann", "management", "/", "history"), b.enrol("bob", "management", "/", "history,payloads")

	ann.assertWhyNot("m", "pdf", whynot.NoMatch, "needs the permission payloads")
	assert.NotContains(t, ann.get("history/why-not?message_id=m&queue=pdf")+ann.get("history/why-not?message_id=cc&queue=copy"), "classified")
	// A binding that is added later must not confirm a guess.
	ch.boundQueue("guess", "amq.headers", "", amqp.Table{"format": "classified"})
	ch.must(ch.QueueBind("guess", "audit.classified", "amq.direct", false, nil))
	assert.Empty(t, append(ann.whyNot("m", "guess").Routings[0].Bindings, ann.whyNot("cc", "guess").Routings[0].Bindings...))
	assert.Empty(t, b.Log("--type", "read"))
	bob.assertWhyNot("m", "pdf", whynot.NoMatch, `"format" is the text "classified"`, `is the text "2", where the binding has the integer 2`)
	assert.Equal(t, 1, strings.Count(b.MustRun("log", "--type", "read", "--json"), `"operator":"bob"`))
	bob.assertWhyNot("cc", "guess", whynot.QueueLater, "would have matched")

	b.MustRun("erase", "--message-id", "m", "--execute")
	bob.assertWhyNot("m", "pdf", whynot.Unknown, "erased")
}
