package test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// incompressible is a message with an incompressible body derived from the seed.
func incompressible(id string, seed, size int) amqp.Publishing {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], uint64(seed))
	m := message(id)
	m.Body = make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(m.Body)
	return m
}

func TestAnErasedBodyIsInNoFile(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	secret, other := incompressible("secret", 1, 3000), incompressible("other", 2, 3000)
	secret.Headers = amqp.Table{"customer": "ZQ7-mK2x-91vB"}
	ch.send("", "jobs", secret)
	ch.send("", "jobs", other)

	queued := b.Run("erase", "--message-id", "secret", "--execute", "--json")
	require.Equal(t, 1, queued.Status, "a queued message is left alone")
	require.Contains(t, queued.Stdout, `"queued":1`)
	ch.requireHolds("jobs", "secret other")
	require.True(t, b.holdsBytes(secret.Body))

	b.MustRun("erase", "--message-id", "secret", "--execute")
	for _, part := range [][]byte{secret.Body[:16], secret.Body[1500:1516], secret.Body[2984:], []byte("ZQ7-mK2x-91vB")} {
		require.False(t, b.holdsBytes(part))
	}
	require.True(t, b.holdsBytes(other.Body[1500:1516]))
	b.MustRun("verify")

	b.Crash()
	var story []string
	for _, e := range b.Log("--message-id", "secret") {
		story = append(story, e.Type)
	}
	require.Equal(t, []string{"publish", "confirm", "deliver", "ack", "erase"}, story)
	require.Contains(t, b.MustRun("log", "--json", "--type", "erase-start"), `"operator":`)
}

func TestEraseFindsAMessageThatIsOlderThanHistory(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", incompressible("secret", 1, 3000))
	ch.send("", "jobs", incompressible("other", 2, 3000))
	harness.Await(t, "retention", func() bool { return len(b.Log("--type", "publish")) == 0 })

	requireFound := func(filter ...string) {
		t.Helper()
		result := b.Run(append([]string{"erase", "--execute", "--json"}, filter...)...)
		require.Equal(t, 1, result.Status, "its body is still there, so the erasure must not pass for done")
		require.Contains(t, result.Stdout, `"queued":1`)
	}
	requireFound("--message-id", "secret")
	requireFound("--queue", "jobs", "--where", `message_id == "secret"`)
	b.Stop()
	requireFound("--message-id", "secret")
}
