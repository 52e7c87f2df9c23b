package replay_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/server/metrics"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

func startWithClock(t *testing.T, dir string, wrongBy *atomic.Int64) *testBroker {
	return startBrokerWith(t, engine.Config{DataDir: dir, Skew: func() time.Duration { return time.Duration(wrongBy.Load()) }}, metrics.New())
}

// requireRightTimes publishes, and requires all that tells of it to have the true time.
func (s *testBroker) requireRightTimes() {
	t, ctx, began := s.t, s.t.Context(), time.Now().Truncate(time.Microsecond)
	isNow := func(at time.Time, what string) {
		t.Helper()
		require.WithinRange(t, at, began.Add(-time.Second), time.Now().Add(time.Second), what)
	}
	s.declare("dead", nil)
	s.declare("brief", amqp.Table{"x-message-ttl": 50, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	s.publish("brief", "new")
	isNow(s.get("dead", false).Headers["x-death"].([]any)[0].(amqp.Table)["time"].(time.Time), "x-death")

	since := replay.Filter{Since: replay.When{Time: began.Add(-record.ClockTolerance)}, Until: replay.When{Time: time.Now().Add(time.Second)}, MessageID: "new"}
	all := s.events(since)
	require.Equal(t, "publish>brief confirm expire(expired) dead-letter(expired)>dead deliver", summarize(all))
	require.GreaterOrEqual(t, all[2].Time.Sub(all[0].Time), 50*time.Millisecond)
	_, err := s.history.Trace(ctx, replay.Selector{MessageID: "new"}, func(e replay.Event) error { isNow(e.Time, "trace"); return nil })
	s.must(err)
	s.must(s.history.Contents(ctx, replay.Selector{MessageID: "new"}, func(c replay.Content) error { isNow(c.Time, "show"); return nil }))
	s.must(s.history.Messages(ctx, replay.Scope{Queue: "dead"}, func(m replay.Message) error { isNow(m.Since, "unacked since"); return nil }))
	s.must(s.history.Deliveries(ctx, since, func(d replay.Delivery) error { isNow(d.Time.Add(d.Held), "delivery"); return nil }))
	state, err := s.history.State(ctx, replay.Scope{At: replay.When{Time: all[2].Time}})
	s.must(err)
	require.Equal(t, all[2].Time, state.Time)

	p, err := open(t, s.crashImage()).Postmortem(ctx, replay.When{})
	s.must(err)
	isNow(p.Time, "post-mortem")
	require.WithinDuration(t, p.Time, p.Started, time.Minute)
	require.WithinDuration(t, p.Time, p.Timeline.Start, time.Minute)
}

func TestAWrongClockIsForgottenOnceItIsRight(t *testing.T) {
	for _, wrong := range []time.Duration{age.Year, -age.Year, 10 * time.Minute, -10 * time.Minute} {
		for _, restarts := range []bool{false, true} {
			t.Run(map[bool]string{false: "while running ", true: "put right by a restart "}[restarts]+wrong.String(), func(t *testing.T) {
				t.Parallel()
				var wrongBy atomic.Int64
				s := startWithClock(t, t.TempDir(), &wrongBy)
				s.declare("kept", amqp.Table{"x-message-ttl": 300_000})
				s.publish("kept", "before")
				between := time.Now()
				wrongBy.Store(int64(wrong))
				s.publish("kept", "during")
				if restarts {
					s.must(s.node.Close())
				}
				if wrongBy.Store(0); restarts {
					s = startWithClock(t, s.dir, &wrongBy)
				}
				s.requireRightTimes()

				publishes := s.events(replay.Filter{Queue: "kept", Types: []replay.Type{replay.Publish, replay.Drop}})
				require.Equal(t, "publish>kept publish>kept", summarize(publishes), "nothing has expired")
				require.WithinDuration(t, time.Now().Add(wrong), publishes[1].Time, time.Minute)
				require.Len(t, s.events(replay.Filter{Queue: "kept", Types: []replay.Type{replay.Publish}, Until: replay.When{Time: publishes[0].Time}}), 1)
				require.Len(t, s.events(replay.Filter{Queue: "kept", Types: []replay.Type{replay.Publish}, Since: replay.When{Time: between.Add(-time.Minute)}}), 2)
				steps := s.events(replay.Filter{Types: []replay.Type{replay.Clock}})
				require.Len(t, steps, 2)
				require.InDelta(t, wrong.Seconds(), steps[0].ClockStep.Seconds(), 1)
				require.InDelta(t, -wrong.Seconds(), steps[1].ClockStep.Seconds(), 30)
			})
		}
	}
}

func TestALogOfFormat1ThatIsDatedAYearAheadRecovers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w, err := wal.Open(datadir.Dir(dir).Log(), wal.Options{})
	require.NoError(t, err)
	var batch wal.Batch
	batch.Add(1, time.Now().Add(age.Year).UnixMicro(), record.Encode(&record.Start{}), nil)
	batch.EndCommand()
	w.Append(&batch)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, errors.Join(w.Run(ctx, nil), w.Close()))

	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir})
	require.NoError(t, err)
	addGuest(t, n)
	require.NoError(t, n.Close())
	s := startBrokerOn(t, dir, metrics.New())
	s.requireRightTimes()
	require.WithinDuration(t, time.Now(), s.events(replay.Filter{Types: []replay.Type{replay.Start}})[1].Time, time.Minute)
}

func addGuest(t *testing.T, n *engine.Engine) {
	hash, err := auth.GuestHash()
	require.NoError(t, err)
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error {
		return errors.Join(b.AddVHost("/", record.Actor{}), b.AddUser("guest", nil, hash, record.Actor{}), b.Grant(record.FullGrant("guest", "/")))
	}))
}

func TestDowntimeCountsAndAStreamIsFoundByTheRightTime(t *testing.T) {
	t.Parallel()
	var wrongBy atomic.Int64
	wrongBy.Store(int64(-time.Hour))
	s := startWithClock(t, t.TempDir(), &wrongBy)
	s.declare("half-hour", amqp.Table{"x-message-ttl": 1_800_000})
	s.declare("stream", amqp.Table{"x-queue-type": "stream"})
	s.publish("half-hour", "due")
	s.publish("stream", "old")
	s.must(s.node.Close())

	// The broker was down for an hour, and starts with its clock a year ahead.
	wrongBy.Store(int64(age.Year))
	s = startWithClock(t, s.dir, &wrongBy)
	s.publish("stream", "wrong")
	wrongBy.Store(0)
	s.flush()
	require.Eventually(t, func() bool {
		return summarize(s.events(replay.Filter{MessageID: "due"})) == "publish>half-hour confirm expire(expired)"
	}, patience, 10*time.Millisecond)
	wrongBy.Store(int64(time.Minute))
	s.publish("stream", "new")
	s.must(s.Qos(1, 0, false))
	deliveries, err := s.Consume("stream", "", false, false, false, false, amqp.Table{"x-stream-offset": time.Now().Add(30 * time.Second)})
	s.must(err)
	require.Equal(t, "new", (<-deliveries).MessageId)
}
