package test

import (
	"bytes"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

var persistent = field.Properties{Present: field.HasDeliveryMode, DeliveryMode: amqp.Persistent}

func TestEachPublishIsConfirmedOnceAndInOrder(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.queue("full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	c := b.rawChannel()
	c.write(publishFrames("jobs", false, persistent, nil)) // numbering starts after this one
	var burst []byte
	targets := []string{""} // by number, from 1
	random := seeded(t)
	for i := range 1000 {
		if i%500 == 0 { // a second select changes nothing
			burst = wire.AppendMethod(burst, 1, &wire.ConfirmSelect{NoWait: true})
		}
		target := []string{"full", "nowhere", "jobs"}[min(random.IntN(20), 2)]
		targets = append(targets, target)
		burst = append(burst, publishFrames(target, true, persistent, []byte("body"))...)
	}
	c.write(burst)

	var answered uint64
	var frames, returnsUnanswered int
	answer := func(tag uint64, multiple, refused bool) {
		frames++
		require.Greater(t, tag, answered)
		require.True(t, multiple || tag == answered+1, "%d was answered after %d", tag, answered)
		for answered < tag {
			answered++
			require.Equal(t, targets[answered] == "full", refused, "publish %d to %s", answered, targets[answered])
			if targets[answered] == "nowhere" {
				require.Positive(t, returnsUnanswered, "a return comes before its ack")
				returnsUnanswered--
			}
		}
	}
	for answered < 1000 {
		switch m := c.method().(type) {
		case *wire.BasicAck:
			answer(m.DeliveryTag, m.Multiple, false)
		case *wire.BasicNack:
			answer(m.DeliveryTag, m.Multiple, true)
		default:
			require.IsType(t, &wire.BasicReturn{}, m)
			c.content()
			returnsUnanswered++
		}
	}
	require.Zero(t, returnsUnanswered)
	require.Less(t, frames, 1000, "a burst is confirmed with multiple")
	c.send(1, &wire.BasicQos{})
	expect[*wire.BasicQosOk](c)
}

func TestCloseOkMeansEarlierPublishesAreDurable(t *testing.T) {
	b := start(t)
	b.channel().queue("jobs", nil)
	c := b.rawChannel()
	c.write(wire.AppendMethod(bytes.Repeat(publishFrames("jobs", false, persistent, noise(1000)), 500), 0, &wire.ConnectionClose{Code: 200}))
	expect[*wire.ConnectionCloseOk](c)
	b.Crash()
	b.channel().requireReady("jobs", 500)
}
