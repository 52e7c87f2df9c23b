package replay_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/server/metrics"
	"github.com/spoormq/spoor/replay"
)

func TestAPostmortemCountsEachMessageOnce(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("durable", nil)
	for name, exclusive := range map[string]bool{"exclusive": true, "not durable": false} {
		_, err := s.QueueDeclare(name, exclusive, false, exclusive, false, nil)
		s.must(err)
	}
	for _, queue := range []string{"durable", "exclusive", "not durable"} {
		for _, mode := range []uint8{amqp.Persistent, amqp.Transient, amqp.Transient, amqp.Transient, amqp.Persistent} {
			s.send("", queue, amqp.Publishing{DeliveryMode: mode})
		}
		for range 3 {
			s.get(queue, false)
		}
	}
	restarted := startBrokerOn(t, s.crashImage(), metrics.New())
	restarted.flush()
	p, err := restarted.history.Postmortem(t.Context(), replay.When{})
	require.NoError(t, err)
	assert.ElementsMatch(t, []replay.Effect{
		{VHost: "/", Queue: "durable", Requeued: 1, Dropped: 3},
		{VHost: "/", Queue: "exclusive", Dropped: 5, Deleted: true},
		{VHost: "/", Queue: "not durable", Dropped: 5, Deleted: true},
	}, p.Aftermath.Effects)
}
