package replay_test

import (
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func seriesOf(t *testing.T, h *replay.History, q replay.SeriesQuery) (points []replay.Point, err error) {
	err = h.Series(t.Context(), q, func(p replay.Point) error { points = append(points, p); return nil })
	return points, err
}

// total sums up the traffic of a series, and returns it with the last depths.
func (s *testBroker) total(q replay.SeriesQuery) (sum replay.Point) {
	s.t.Helper()
	s.flush()
	points, err := seriesOf(s.t, s.history, q)
	s.must(err)
	for _, p := range points {
		sum.Ready, sum.Unacked = p.Ready, p.Unacked
		sum.Published, sum.Enqueued, sum.DeadLettered = sum.Published+p.Published, sum.Enqueued+p.Enqueued, sum.DeadLettered+p.DeadLettered
	}
	return sum
}

func TestASeriesCountsAPublishOnceAndEachCopyInItsQueue(t *testing.T) {
	s := startBroker(t)
	s.declare("dead", nil)
	for _, queue := range []string{"a", "b"} {
		s.declare(queue, deadLettersTo("dead"))
		s.must(s.QueueBind(queue, "", "amq.fanout", false, nil))
	}
	s.send("amq.fanout", "", amqp.Publishing{})
	s.send("amq.fanout", "", amqp.Publishing{})
	s.send("amq.direct", "nowhere", amqp.Publishing{})
	s.must(s.get("a", false).Reject(false))
	s.get("dead", false)

	whole := replay.Point{Ready: 3, Unacked: 1, Traffic: replay.Traffic{Published: 3, Enqueued: 5, DeadLettered: 1}}
	require.Equal(t, whole, s.total(replay.SeriesQuery{}))
	require.Equal(t, whole, s.total(replay.SeriesQuery{VHost: "/"}))
	require.Equal(t, replay.Point{Ready: 1, Traffic: replay.Traffic{Published: 2, Enqueued: 2, DeadLettered: 1}}, s.total(replay.SeriesQuery{Queue: "a"}))
	require.Equal(t, replay.Point{Unacked: 1, Traffic: replay.Traffic{Enqueued: 1}}, s.total(replay.SeriesQuery{Queue: "dead"}))
	require.Equal(t, replay.Point{Ready: 3, Unacked: 1}, s.total(replay.SeriesQuery{Since: replay.When{Time: time.Now()}}))

	_, err := seriesOf(t, s.history, replay.SeriesQuery{Queue: "c", CheckNames: true})
	require.ErrorIs(t, err, replay.ErrNotFound)
	stop := errors.New("enough")
	require.ErrorIs(t, s.history.Series(t.Context(), replay.SeriesQuery{}, func(replay.Point) error { return stop }), stop)
}
