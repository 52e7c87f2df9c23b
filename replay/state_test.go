package replay_test

import (
	"errors"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

func TestTheStateAtACrashIsTheLiveOne(t *testing.T) {
	s := startBroker(t)
	arguments := deadLettersTo("nowhere")
	arguments["x-queue-type"], arguments["x-dead-letter-strategy"], arguments["x-overflow"] = "quorum", "at-least-once", "reject-publish"
	arguments["x-delayed-retry-type"], arguments["x-delayed-retry-min"] = "all", 600_000
	s.declare("jobs", arguments)
	s.declare("later", nil)
	s.publish("jobs", "a", "b", "c", "d")
	s.must(s.get("jobs", false).Reject(false))
	s.must(s.get("jobs", false).Nack(false, true))
	s.get("jobs", false)
	s.send("", "jobs", amqp.Publishing{MessageId: "urgent", Priority: 9})
	s.delay("later", 600_000)

	var digests []string
	for h, crashed := range map[*replay.History]bool{s.history: false, open(t, s.crashImage()): true} {
		state, err := h.State(t.Context(), replay.Scope{})
		require.NoError(t, err)
		digests = append(digests, state.Digest)
		assert.Equal(t, crashed, state.Crashed)
		assert.Equal(t, []replay.Queue{
			{VHost: "/", Name: "jobs", Ready: 2, Unacked: 1, Waiting: 1, Dying: 1, ReadyBytes: 1}, {VHost: "/", Name: "later"},
		}, state.Queues)
		assert.Equal(t, []replay.Delayed{{VHost: "/", Exchange: "later", Messages: 1}}, state.Delays)

		var listed []string
		require.NoError(t, h.Messages(t.Context(), replay.Scope{Queue: "jobs"}, func(m replay.Message) error {
			listed = append(listed, fmt.Sprintf("%s %s %t [%s %d] %s", m.State, m.MessageID, m.Redelivered, m.ConnectionName, m.DeliveryTag, m.Reason))
			return nil
		}))
		assert.Equal(t, []string{
			"unacked c false [tester 3] ", "ready urgent false [ 0] ", "ready d false [ 0] ", "waiting b true [ 0] ", "dying a false [ 0] rejected",
		}, listed)
	}
	assert.Equal(t, digests[0], digests[1])
}

func TestAScopeMustNameWhatIsThere(t *testing.T) {
	s := startBroker(t)
	s.do(func(b *broker.Broker) error {
		return errors.Join(b.AddVHost("v", record.Actor{}), b.Grant(record.Grant{User: "guest", VHost: "v", Configure: ".*"}))
	})
	c, err := amqp.Dial("amqp://" + s.address + "/v")
	require.NoError(t, err)
	ch, err := c.Channel()
	require.NoError(t, err)
	_, err = ch.QueueDeclare("jobs", true, false, false, false, nil)
	require.NoError(t, err)
	s.declare("jobs", nil)

	for _, scope := range []replay.Scope{{Queue: "other"}, {VHost: "other"}} {
		_, err := s.history.State(t.Context(), scope)
		assert.ErrorIs(t, err, replay.ErrNotFound)
	}
	assert.ErrorContains(t, s.history.Messages(t.Context(), replay.Scope{Queue: "jobs"}, nil), "name the vhost")
	assert.NoError(t, s.history.Messages(t.Context(), replay.Scope{VHost: "v", Queue: "jobs"}, nil))
}
