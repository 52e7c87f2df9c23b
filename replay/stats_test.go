package replay_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// halfPastFour is 16:30 in India.
var halfPastFour = time.Date(2026, 6, 1, 11, 0, 0, 0, time.UTC)

// twoHoursOfJobs has a consumer get two messages at once at 16:59 in India. It acks one at 17:01, and nacks the other at 17:04.
func twoHoursOfJobs(t *testing.T) *replay.History {
	dir := t.TempDir()
	w, err := wal.Open(datadir.Dir(dir).Log(), wal.Options{})
	require.NoError(t, err)
	var batch wal.Batch
	add := func(minute time.Duration, r record.Record) record.Number {
		batch.Add(uint64(batch.Len()+1), halfPastFour.Add(minute*time.Minute).UnixMicro(), record.Encode(r), nil)
		batch.EndCommand()
		return record.Number(batch.Len())
	}
	add(0, &record.VHostAdd{Name: "/"})
	queue := add(0, &record.QueueDeclare{VHost: "/", Name: "jobs"})
	channel := add(0, &record.ChannelOpen{Connection: add(0, &record.ConnectionOpen{VHost: "/"}), Channel: 1})
	consumer := add(0, &record.Consume{Channel: channel, Queue: queue, Tag: "worker"})
	var items record.Items
	for i, key := range []string{"early", "late"} {
		n := add(time.Duration(20*i), &record.Publish{Channel: channel, RoutingKey: key, Route: record.Route{Targets: []record.Target{{Queue: queue}}}})
		items = append(items, record.Item{Message: n, Queue: queue, Position: record.PositionOf(0, n), Channel: channel, Consumer: consumer, Tag: record.Tag(i + 1)})
	}
	add(29, &record.Deliver{Items: items})
	add(31, &record.Ack{Items: items[:1]})
	add(34, &record.Nack{Requeue: true, Items: items[1:]})
	add(34, &record.Requeue{Items: items[1:]})
	add(40, &record.Purge{Queue: queue, Messages: 1})
	w.Append(&batch)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, errors.Join(w.Run(ctx, nil), w.Close()))
	return open(t, dir)
}

func TestStatsTimeWaitingAndHandlingByLocalHour(t *testing.T) {
	h := twoHoursOfJobs(t)
	stats := func(f replay.Filter, zone string, by ...string) (all []replay.Stats) {
		require.NoError(t, h.Stats(t.Context(), f, replay.Grouping{By: by, Zone: zone}, func(s replay.Stats) error { all = append(all, s); return nil }))
		return all
	}
	const m = time.Minute
	second := replay.Stats{
		Hour: halfPastFour.Add(30 * m), Traffic: replay.Traffic{Acked: 1, Requeued: 1, Dropped: 1}, Refused: 1,
		// The second message's first two minutes were in the buffer.
		Handled: 2, HandlingP50: 2 * m, HandlingP90: 3 * m, HandlingP99: 3 * m, HandlingMax: 3 * m,
	}
	require.Equal(t, []replay.Stats{{
		Hour: halfPastFour.Add(-30 * m), Traffic: replay.Traffic{Published: 2, Enqueued: 2, Delivered: 2},
		Waits: 2, WaitP50: 9 * m, WaitP90: 29 * m, WaitP99: 29 * m, WaitMax: 29 * m,
	}, second}, stats(replay.Filter{}, "Asia/Kolkata", "hour"))
	require.Equal(t, []replay.Stats{second}, stats(replay.Filter{Since: replay.When{Time: second.Hour}}, "+05:30", "hour"))
	require.Len(t, stats(replay.Filter{}, "", "hour"), 1)

	late := stats(replay.Filter{RoutingKey: "late"}, "")[0]
	require.Equal(t, replay.Traffic{Published: 1, Enqueued: 1, Delivered: 1, Requeued: 1, Dropped: 1}, late.Traffic)
	require.Equal(t, []any{"jobs", 9 * m, 3 * m}, []any{late.Queue, late.WaitMax, late.HandlingP50})
	worker := stats(replay.Filter{}, "", "consumer")
	require.Len(t, worker, 1)
	require.Equal(t, []any{"worker", replay.Traffic{Delivered: 2, Acked: 1, Requeued: 1}}, []any{worker[0].Consumer, worker[0].Traffic})
}

func TestASeriesHasRoundStepsWithinItsRange(t *testing.T) {
	h := twoHoursOfJobs(t)
	at := func(minute time.Duration) replay.When {
		return replay.When{Time: halfPastFour.Add(minute * time.Minute)}
	}
	points, err := seriesOf(t, h, replay.SeriesQuery{Since: at(10), Until: at(35), Step: time.Hour, Zone: "Asia/Kolkata"})
	require.NoError(t, err)
	require.Equal(t, []replay.Point{
		{Time: at(10).Time, Duration: 20 * time.Minute, Step: time.Hour, Record: 8, Unacked: 2, Traffic: replay.Traffic{Published: 1, Enqueued: 1, Delivered: 2}},
		{Time: at(30).Time, Duration: 5*time.Minute + time.Microsecond, Step: time.Hour, Record: 11, Ready: 1, Traffic: replay.Traffic{Acked: 1, Requeued: 1}},
	}, points)

	points, err = seriesOf(t, h, replay.SeriesQuery{Until: at(-1)})
	require.NoError(t, err)
	require.Empty(t, points)
	_, err = seriesOf(t, h, replay.SeriesQuery{Until: at(600), Step: time.Second})
	require.ErrorContains(t, err, "more than 10000 steps")
}
