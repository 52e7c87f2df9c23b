package test

import (
	"bytes"
	"math"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

// py-amqp writes an integer beyond 32 bits with the tag L, on which this library drops its connection.
func TestPyAMQPsLongIntegersReachOtherClients(t *testing.T) {
	const long = int64(-1) << 40
	asPyAMQP := func(queue string) []byte {
		frames := publishFrames(queue, true, field.Properties{
			Present: field.HasContentType | field.HasHeaders | field.HasDeliveryMode | field.HasMessageID, DeliveryMode: amqp.Persistent,
			ContentType: "L", MessageID: queue,
			Headers: field.Table{{Name: "top", Value: long}, {Name: "deep", Value: []any{"L", field.Table{{Name: "L", Value: []any{long}}}}}},
		}, nil)
		return bytes.ReplaceAll(frames, []byte("l\xff\xff\xff\x00"), []byte("L\xff\xff\xff\x00"))
	}
	check := func(d amqp.Delivery) amqp.Delivery {
		t.Helper()
		require.Equal(t, long, d.Headers["top"])
		require.Equal(t, []any{"L", amqp.Table{"L": []any{long}}}, d.Headers["deep"])
		return d
	}
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	ch.queue("dead", nil)
	ch.queue("copies", nil)
	ch.queue("events", stream(nil))
	publisher := b.rawChannel()
	for _, queue := range []string{"jobs", "events", "nowhere"} {
		publisher.write(asPyAMQP(queue))
	}
	expect[*wire.BasicReturn](publisher)
	returned, _, _ := publisher.content()
	require.Equal(t, 2, bytes.Count(returned, []byte("l\xff\xff\xff\x00")))

	// The log keeps the publisher's bytes, as every release has.
	b.Crash()
	ch = b.channel()
	ch.must(check(ch.take("jobs", "jobs")).Reject(true))
	ch.prefetch(10)
	ch.must(check(ch.consume("jobs", "worker", nil).next()).Reject(false))
	check(ch.consume("dead", "dead", nil).next())
	check(ch.consume("events", "reader", amqp.Table{"x-stream-offset": "first"}).next())
	b.MustRun("replay", "--message-id", "jobs", "--to", "copies", "--execute")
	check(ch.consume("copies", "copies", nil).next())

	other := &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	elsewhere := other.channel()
	elsewhere.queue("copies", nil)
	b.MustRun("replay", "--message-id", "jobs", "--to", "copies", "--to-url", other.URL(), "--execute")
	check(elsewhere.consume("copies", "copies", nil).next())
}

func TestHeadersThatAreNotFiniteAreRefused(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	for _, v := range []any{math.NaN(), float32(math.Inf(1)), []any{field.Table{{Name: "deep", Value: math.Inf(-1)}}}} {
		c := b.rawChannel()
		c.write(publishFrames("jobs", false, field.Properties{Present: field.HasHeaders, Headers: field.Table{{Name: "score", Value: v}}}, []byte("body")))
		closing := expect[*wire.ChannelClose](c)
		require.EqualValues(t, wire.PreconditionFailed, closing.Code)
		require.Contains(t, closing.Text, "header 'score' holds NaN or an infinity")
	}
	ch.send("", "jobs", messageWith("largest", amqp.Table{"score": math.MaxFloat64}))
	ch.requireHolds("jobs", "largest")
}
