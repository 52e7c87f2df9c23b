package broker

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

func TestNumbersThatRabbitMQDoesNotCheckMayHaveAnyType(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	declare := func(name, argument string, value any) *queue {
		arguments := field.Table{{Name: "x-queue-type", Value: "quorum"}, {Name: argument, Value: value}}
		r.client("").send(1, request{Method: &wire.QueueDeclare{Queue: name, Durable: true, Arguments: arguments}})
		require.Empty(t, r.play(), "%s %#v", argument, value)
		return r.broker.vhosts["/"].queues[name]
	}
	for _, five := range []any{5.0, float32(5), "5", []byte("5"), field.Decimal{Scale: 1, Value: 50}, field.Timestamp(5), int8(5)} {
		q := declare("five", "x-delivery-limit", five)
		require.Equal(t, []any{int64(5), false}, []any{q.deliveryLimit, q.defaultLimit})
	}
	stored, _ := decodeArguments(r.broker.vhosts["/"].queues["five"].declared.Arguments).Get("x-delivery-limit")
	require.Equal(t, int64(5), stored, "a node of format 1 reads only integers")
	require.True(t, declare("void", "x-delivery-limit", nil).defaultLimit)
	require.EqualValues(t, 60000, declare("minute", "x-consumer-timeout", "60000").ackTimeout)
	require.EqualValues(t, message.MaxTTL, declare("never", "x-consumer-timeout", int64(math.MaxInt64)).ackTimeout)
}

func TestTheQueueTypeUndefinedIsTheDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	require.Empty(t, r.play("queue a x-queue-type=undefined", "queue a", `set vhost-metadata metadata {"default_queue_type":"quorum"}`, "queue b x-queue-type=undefined"))
	queues := r.broker.vhosts["/"].queues
	require.Equal(t, []queueKind{classic, quorum}, []queueKind{queues["a"].kind, queues["b"].kind})
}

func TestAQueueMayBeRedeclaredWithArgumentsThatAreNoLongerTaken(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.step(func() {
		d := &record.QueueDeclare{VHost: "/", Name: "old", Durable: true, Arguments: encodeArguments(field.Table{{Name: "x-queue-leader-locator", Value: "near"}})}
		r.broker.installQueue(r.broker.emit(d), d)
	})
	require.Empty(t, r.play("queue old x-queue-leader-locator=near"))
	require.Contains(t, r.play("queue new x-queue-leader-locator=near"), "invalid arg 'x-queue-leader-locator'")
}
