package test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

func sumTraffic(points []replay.Point) (sum replay.Traffic) {
	for _, p := range points {
		sum = replay.Traffic{
			Published: sum.Published + p.Published, Enqueued: sum.Enqueued + p.Enqueued, Delivered: sum.Delivered + p.Delivered,
			Redelivered: sum.Redelivered + p.Redelivered, Acked: sum.Acked + p.Acked, Requeued: sum.Requeued + p.Requeued,
			DeadLettered: sum.DeadLettered + p.DeadLettered, Dropped: sum.Dropped + p.Dropped,
		}
	}
	return sum
}

// With every feature in the mix, and across crashes, a series has the depths of the state, and it counts what the statistics and
// the events do.
func TestSeriesAgreeWithTheStateAndTheStatistics(t *testing.T) {
	b := start(t)
	m := &mixture{random: seeded(t), arguments: map[string]amqp.Table{}}
	for round := range 2 {
		if round > 0 {
			b.Start()
		}
		m.connect(b)
		for range rounds(500, 250) {
			m.act()
		}
		b.Kill()
	}
	h := b.history()
	series := func(q replay.SeriesQuery) (points []replay.Point) {
		q.Step = time.Hour
		require.NoError(t, h.Series(t.Context(), q, gather(&points)))
		return points
	}
	whole := series(replay.SeriesQuery{})
	for range 15 {
		at := replay.When{Record: 1 + m.random.Uint64N(whole[len(whole)-1].Record)}
		state, err := h.State(t.Context(), replay.Scope{At: at})
		require.NoError(t, err)
		want := map[string][4]uint64{"": {}}
		for _, q := range state.Queues {
			for _, name := range []string{"", q.Name} {
				want[name] = [4]uint64{want[name][0] + q.Ready, want[name][1] + q.Unacked, want[name][2] + q.Waiting, want[name][3] + q.Parked}
			}
		}
		for name, depths := range want {
			points := series(replay.SeriesQuery{Queue: name, Until: at})
			p := points[len(points)-1]
			require.Equal(t, depths, [4]uint64{p.Ready, p.Unacked, p.Waiting, p.Parked}, "queue %q at record %d", name, at.Record)
		}
	}

	var groups, matched []replay.Stats
	require.NoError(t, h.Stats(t.Context(), replay.Filter{}, replay.Grouping{}, gather(&groups)))
	require.NotEmpty(t, groups)
	for _, g := range groups {
		require.Equal(t, sumTraffic(series(replay.SeriesQuery{Queue: g.Queue})), g.Traffic, g.Queue)
	}
	// A filter that matches everything takes the way of single events.
	require.NoError(t, h.Stats(t.Context(), replay.Filter{RoutingKey: "#"}, replay.Grouping{}, gather(&matched)))
	require.Equal(t, groups, matched)

	events, sum := map[replay.Type]uint64{}, sumTraffic(whole)
	require.NoError(t, h.Events(t.Context(), replay.Filter{}, func(e replay.Event) error { events[e.Type]++; return nil }))
	require.Equal(t,
		[]uint64{events[replay.Publish], events[replay.Deliver], events[replay.Ack], events[replay.Requeue], events[replay.DeadLetter]},
		[]uint64{sum.Published, sum.Delivered, sum.Acked, sum.Requeued, sum.DeadLettered})
}

func TestStatsAreTheSameEverywhereAndWithinAUsersRights(t *testing.T) {
	b := start(t)
	b.tenant("hidden", "classified").queue("classified", nil)
	// This belongs to an earlier virtual host of the same name.
	b.tenant("shop", "classified")
	b.web(guest).change(http.MethodDelete, "vhosts/shop", "")
	b.tenant("shop", "plain").sync()
	ann, bob := b.enrol("ann", "management", "shop", "history"), b.enrol("bob", "management", "shop", "")

	own := replay.Traffic{Published: 2, Enqueued: 2, Delivered: 2, Acked: 1}
	groups := harness.DecodeLines[replay.Stats](t, ann.run("stats", "--json"))
	require.Len(t, groups, 1)
	assert.Equal(t, own, groups[0].Traffic)
	for _, scope := range [][]string{{}, {"--vhost", "shop"}, {"--queue", "jobs"}} {
		points := harness.DecodeLines[replay.Point](t, ann.run(append(scope, "stats", "--series", "--json")...))
		assert.Equal(t, own, sumTraffic(points), scope)
		assert.Equal(t, uint64(1), points[len(points)-1].Unacked, scope)
	}
	for _, route := range []string{"history/stats", "history/series"} {
		bob.expect(http.StatusForbidden, http.MethodGet, route, "")
		ann.expect(http.StatusForbidden, http.MethodGet, route+"?vhost=hidden", "")
		ann.expect(http.StatusBadRequest, http.MethodGet, route+"?zone=Nowhere", "")
		ann.expect(http.StatusBadRequest, http.MethodGet, route+"?type=ack", "")
		assert.Contains(t, ann.spawn("stats", "--series="+fmt.Sprint(route == "history/series"), "--queue", "classified").Wait().Stderr, "does not exist in the history that you may read")
	}
	ann.expect(http.StatusForbidden, http.MethodGet, "history/stats?where=true", "")

	for _, args := range [][]string{{"--type", "ack"}, {"--by", "day"}, {"--step", "0s"}, {"--step", "1500ms"}, {"--series", "--by", "hour"}, {"--series", "--consumer", "c"}} {
		assert.Equal(t, 2, b.Run(append([]string{"stats"}, args...)...).Status, args)
	}
	until := fmt.Sprint(b.State().Record)
	queries := [][]string{{"stats", "--by", "consumer,hour", "--csv", "--until", until}, {"stats", "--step", "1s", "--until", until}}
	var running []string
	for _, args := range queries {
		running = append(running, b.MustRun(args...))
		assert.Equal(t, running[len(running)-1], b.web(guest).run(args...))
	}
	b.Stop()
	for i, args := range queries {
		assert.Equal(t, running[i], b.MustRun(args...))
	}
}

func TestEveryNodeOfAClusterGivesTheSameSeries(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	leader := &broker{Broker: c.AwaitStable().Broker, t: t, library: amqp091Library}
	leader.tenant("shop", "plain").sync()
	args := []string{"stats", "--step", "1s", "--json", "--until", fmt.Sprint(c.RequireAgreement().Record)}
	want := leader.MustRun(args...)
	require.Equal(t, replay.Traffic{Published: 2, Enqueued: 2, Delivered: 2, Acked: 1}, sumTraffic(harness.DecodeLines[replay.Point](t, want)))
	require.Equal(t, want, c.Follower().MustRun(args...))
	leader.Kill()
	require.Equal(t, want, c.AwaitStable().MustRun(args...))
}
