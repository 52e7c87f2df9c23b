package replay_test

import (
	"errors"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func listMessages(t *testing.T, h *replay.History, scope replay.Scope) (all []replay.Message) {
	t.Helper()
	require.NoError(t, h.Messages(t.Context(), scope, func(m replay.Message) error {
		all = append(all, m)
		return nil
	}))
	return all
}

func TestPagesOfMessagesAddUpToTheQueue(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("jobs", amqp.Table{"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": int32(3_600_000)})
	for i := range 300 {
		s.must(s.Publish("", "jobs", false, false, amqp.Publishing{MessageId: fmt.Sprint(i)}))
	}
	for range 5 {
		s.must(s.get("jobs", false).Reject(true))
	}
	for _, tag := range []string{"first", "second"} {
		ch := s.channel()
		s.must(ch.Qos(4, 0, false))
		deliveries, err := ch.Consume("jobs", tag, false, false, false, false, nil)
		s.must(err)
		for range 4 {
			<-deliveries
		}
	}
	s.flush()
	whole := listMessages(t, s.history, replay.Scope{Queue: "jobs"})
	require.Len(t, whole, 300)
	for _, limit := range []uint64{3, 149} {
		var paged []replay.Message
		for scope := (replay.Scope{Queue: "jobs", Limit: limit}); ; {
			page := listMessages(t, s.history, scope)
			require.LessOrEqual(t, len(page), int(limit))
			if len(page) == 0 {
				break
			}
			for _, m := range page {
				scope.After, m.Cursor = m.Cursor, ""
				paged = append(paged, m)
			}
		}
		assert.Equal(t, whole, paged)
	}
	assert.Equal(t, whole[4:8], listMessages(t, s.history, replay.Scope{Queue: "jobs", Consumer: "second"}))
	assert.Equal(t, whole[:4], listMessages(t, s.history, replay.Scope{Queue: "jobs", Connection: whole[0].Connection}))
	assert.Equal(t, whole[295:], listMessages(t, s.history, replay.Scope{Queue: "jobs", State: "waiting"}))

	state, err := s.history.State(t.Context(), replay.Scope{Queue: "jobs"})
	require.NoError(t, err)
	assert.Equal(t, []replay.QueueHolder{{"/", whole[0].Client, 4, whole[0].Since}, {"/", whole[4].Client, 4, whole[4].Since}}, state.UnackedBy)

	for text, scope := range map[string]replay.Scope{"not a cursor": {After: "1-2-3x"}, "no state": {State: "dead"}, "only unacked": {State: "ready", Consumer: "first"}} {
		scope.Queue = "jobs"
		assert.ErrorContains(t, s.history.Messages(t.Context(), scope, nil), text)
	}
}

func TestPagesOfEventsAddUpToTheListing(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("jobs", nil)
	for i := range 30 {
		s.send("", "jobs", amqp.Publishing{CorrelationId: fmt.Sprint(i % 2), Body: fmt.Append(nil, i)})
	}
	s.get("jobs", true)
	_, err := s.QueuePurge("jobs", false)
	s.must(err)
	errFull, purges := errors.New("the page is full"), []replay.Type{replay.Purge, replay.QueuePurge}
	for _, f := range []replay.Filter{{Queue: "jobs"}, {CorrelationID: "1"}, {Types: purges, Where: "body % 3 > 0"}} {
		whole := s.events(f)
		var paged []replay.Event
		for err = errFull; errors.Is(err, errFull); {
			next, full := f, len(paged)+7
			if len(paged) > 0 {
				last, seen := paged[len(paged)-1].Record, uint64(0)
				for _, e := range paged {
					if e.Record == last {
						seen++
					}
				}
				next.ResumeAfter(last, seen)
			}
			err = s.history.Events(t.Context(), next, func(e replay.Event) error {
				if len(paged) == full {
					return errFull
				}
				paged = append(paged, e)
				return nil
			})
		}
		require.NoError(t, err)
		assert.Greater(t, len(whole), 14)
		assert.Equal(t, whole, paged)
	}
}
