package test

import (
	"fmt"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	cardNumber = "4929-Zq7mK2x9-1vB8"
	byCard     = `body?.card == "` + cardNumber + `"`
)

// withCard leaves an acked message with the card's number in the virtual host /.
func (b *broker) withCard() {
	b.t.Helper()
	ch := b.channel()
	ch.queue("jobs", nil)
	m := message("paid")
	m.Body = []byte(`{"card":"` + cardNumber + `"}`)
	ch.send("", "jobs", m)
	ch.requireHolds("jobs", "paid")
}

func TestSearchTextNeedsThePayloadPermission(t *testing.T) {
	b := start(t)
	b.withCard()
	ann, bob := b.enrol("ann", "management", "/", "history,payloads,replay"), b.enrol("bob", "administrator", "/", "history,replay")
	ann.run("log", "--where", byCard)
	b.MustRun("top", "--where", byCard)
	ann.run("replay", "--where", byCard, "--queue", "jobs", "--to", "jobs", "--name", "redo", "--execute")
	b.Crash()

	for _, question := range [][]string{{"log"}, {"log", "--follow", "--until", fmt.Sprint(b.State().Record)}, {"postmortem"}, {"replay", "list"}, {"replay", "status", "redo"}, {"replay", "wait", "redo"}} {
		question = append(question, "--json")
		assert.Contains(t, ann.run(question...), cardNumber, question)
		assert.NotContains(t, bob.run(question...), cardNumber, question)
	}
	assert.Equal(t, []any{byCard, byCard}, fields(ann.items("events?type=read"), "text"))
	assert.Equal(t, []any{"hidden", "hidden", "hidden"}, fields(bob.items("events?type=read"), "reason"))
	assert.Regexp(t, `queue="jobs" .*where=\(hidden\)$`, bob.items("events?type=replay-start")[0]["text"])
}

func TestErasureRemovesSearchTextForWhatItErased(t *testing.T) {
	b := start(t)
	b.withCard()
	b.tenant("other", "plain")
	w, backup := b.web(guest), t.TempDir()
	w.run("log", "--vhost", "/", "--where", byCard)
	w.run("log", "--vhost", "other", "--where", `text == "unrelated"`)
	b.MustRun("deliveries", "--where", byCard)
	b.MustRun("replay", "--where", byCard, "--to", "jobs", "--name", "redo", "--execute")
	b.channel().requireHolds("jobs", "paid")
	b.MustRun("backup", "--to", backup)

	assert.Contains(t, w.run("erase", "--vhost", "/", "--where", byCard, "--json"), `"searches":3`)
	require.Contains(t, b.MustRun("log"), cardNumber, "a plan erases nothing")
	assert.Contains(t, w.run("erase", "--vhost", "/", "--where", byCard, "--execute"), "3 expressions of past searches")
	assert.False(t, b.holdsBytes([]byte(cardNumber)))
	assert.NotContains(t, b.Stderr(), cardNumber)
	assert.Equal(t, []any{"erased", nil, "erased", "erased", nil, nil, nil}, fields(w.items("events?type=read"), "reason"))
	assert.Contains(t, b.MustRun("log", "--type", "read"), "unrelated")
	assert.Contains(t, b.MustRun("replay", "status", "redo"), "where=(not kept)")
	b.MustRun("verify")

	b.MustRun("backup", "--to", backup)
	restored := harness.New(t)
	restored.Dir = filepath.Join(t.TempDir(), "restored")
	restored.MustRun("restore", "--from", backup)
	restored.MustRun("verify")
	assert.NotContains(t, restored.MustRun("log"), cardNumber)
	assert.Contains(t, restored.MustRun("log"), "unrelated")

	// No message is left, and the number is in the log again.
	b.MustRun("log", "--where", byCard)
	b.Stop()
	require.True(t, b.holdsBytes([]byte(cardNumber)))
	b.MustRun("erase", "--vhost", "/", "--where", byCard, "--execute")
	assert.False(t, b.holdsBytes([]byte(cardNumber)))
	assert.NotContains(t, b.MustRun("erase", "--vhost", "/", "--where", byCard, "--json"), "searches")
}

func TestSearchTextIsRemovedWithPayloads(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--payload-max-age", "1s"), t: t, library: amqp091Library}
	b.web(guest).run("log", "--where", byCard)
	harness.Await(t, "retention", func() bool {
		return b.Log("--type", "read")[0].Reason == "not_kept" && !b.holdsBytes([]byte(cardNumber))
	})
	b.MustRun("verify")
}

func TestARefusedMessagesUserIDIsNotKept(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.must(ch.Publish("", "jobs", false, false, amqp.Publishing{UserId: cardNumber}))
	ch.requireClosedWith406(cardNumber)
	assert.Contains(t, b.MustRun("log", "--type", "channel-close"), "user_id property is not the authenticated user")
	assert.False(t, b.holdsBytes([]byte(cardNumber)))
}
