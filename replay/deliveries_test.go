package replay_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func (s *testBroker) deliveries(f replay.Filter) (all []replay.Delivery) {
	s.must(s.history.Deliveries(s.t.Context(), f, func(d replay.Delivery) error {
		all = append(all, d)
		return nil
	}))
	return all
}

func TestTheSlowMessageRanksFirstAndNotThoseThatWaitedBehindIt(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("jobs", nil)
	s.publish("jobs", "slow", "a", "b", "c", "d", "e", "f", "g", "h", "last")
	s.must(s.Qos(10, 0, false))
	deliveries, err := s.Consume("jobs", "worker", false, false, false, false, nil)
	s.must(err)
	slow := <-deliveries
	s.flush()
	stuck, err := s.history.Top(t.Context(), replay.Filter{}, replay.Ranking{By: replay.ByUnacked, Limit: 10})
	require.NoError(t, err)
	assert.Equal(t, []any{"slow", stuck[0].Held, time.Duration(0)}, []any{stuck[0].MessageID, stuck[0].Handling, stuck[1].Handling})
	assert.Zero(t, s.deliveries(replay.Filter{MessageID: "last"})[0].Handling, "it waits behind what the filter leaves out")

	// Other traffic puts the deliveries further back than a first look goes.
	other := s.channel()
	for range 3000 {
		s.must(other.Publish("", "nowhere", false, false, amqp.Publishing{}))
	}
	s.must(other.Close())
	time.Sleep(time.Second)
	s.must(slow.Ack(false))
	for range 9 {
		s.flush()
		s.must((<-deliveries).Ack(false))
	}
	s.flush()

	ranks, err := s.history.Top(t.Context(), replay.Filter{}, replay.Ranking{By: replay.ByUnacked, Limit: 10})
	require.NoError(t, err)
	assert.Equal(t, "slow", ranks[0].MessageID)
	assert.Equal(t, []time.Duration{ranks[0].Held, 0}, []time.Duration{ranks[0].Handling, ranks[0].Buffered})
	consumers, err := s.history.Consumers(t.Context(), replay.Filter{})
	require.NoError(t, err)
	assert.Equal(t, ranks[0].Handling, consumers[0].LongestHandling)

	// Each way of asking gives the same times, which are those between the events.
	acks := s.events(replay.Filter{Types: []replay.Type{replay.Ack}})
	last, d := acks[9], s.deliveries(replay.Filter{MessageID: "last"})[0]
	want := []time.Duration{last.Time.Sub(d.Time), last.Time.Sub(acks[8].Time), acks[8].Time.Sub(d.Time)}
	assert.Equal(t, want, []time.Duration{d.Held, d.Handling, d.Buffered})
	traced, _, err := s.trace(replay.Selector{MessageID: "last"})
	require.NoError(t, err)
	byID, since := s.events(replay.Filter{MessageID: "last"}), s.events(replay.Filter{Since: replay.When{Record: last.Record}})
	for i, e := range []replay.Event{last, traced[3], byID[3], since[0]} {
		assert.Equal(t, want, []time.Duration{e.Held, e.Handling, e.Buffered}, i)
	}
}

func TestOnlyTheEventThatEndsADeliveryHasItsTime(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("jobs", nil)
	s.publish("jobs", "m")
	s.must(s.get("jobs", false).Nack(false, true))
	all := s.events(replay.Filter{Queue: "jobs", Types: []replay.Type{replay.Deliver, replay.Nack, replay.Requeue}})
	held := all[1].Time.Sub(all[0].Time)
	assert.Equal(t, []time.Duration{0, held, held, 0}, []time.Duration{all[0].Held, all[1].Held, all[1].Handling, all[2].Held})
	assert.Zero(t, s.events(replay.Filter{Since: replay.When{Record: all[2].Record}})[0].Held)
}
