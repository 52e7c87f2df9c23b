package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

var plotHistoryFlag = flag.Int("plot-history", 0, "measure plots of a history of this many messages")

// TestPlotsOfALongHistory is make bench-plots. It prints figures, and fails only for a wrong result.
func TestPlotsOfALongHistory(t *testing.T) {
	messages := *plotHistoryFlag / historyBatch * historyBatch
	if messages == 0 {
		t.Skip("run make bench-plots")
	}
	t.Run("burst", func(t *testing.T) {
		b := startAlone(t)
		b.makeHistory(messages)
		b.timePlots(messages, "orders")
	})
	for _, queues := range []int{10, 15_000} {
		t.Run(fmt.Sprintf("day-%d-queues", queues), func(t *testing.T) {
			b := startAlone(t)
			b.Stop()
			require.NoError(t, os.RemoveAll(b.Dir))
			writeDay(t, b.Dir, messages, queues)
			b.Start()
			b.timePlots(messages, "queue-1")
		})
	}
}

// startAlone is start for a test that must not run beside others.
func startAlone(t *testing.T) *broker {
	return &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
}

// writeDay writes the log of a broker that has passed messages through its queues in turn, evenly over the last 23 hours. The
// messages have no payloads, which no plot reads.
func writeDay(t *testing.T, dir string, messages, queues int) {
	w, err := wal.Open(datadir.Dir(dir).Log(), wal.Options{})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- w.Run(ctx, nil) }()
	const span = 23 * time.Hour
	var batch wal.Batch
	var last record.Number
	start := time.Now().Add(-span)
	now := start
	add := func(r record.Record) record.Number {
		last++
		batch.Add(uint64(last), now.UnixMicro(), record.Encode(r), nil)
		batch.EndCommand()
		return last
	}
	first := add(&record.VHostAdd{Name: "/"}) + 1
	for i := range queues {
		add(&record.QueueDeclare{VHost: "/", Name: "queue-" + strconv.Itoa(i), Durable: true})
	}
	channel := add(&record.ChannelOpen{Connection: add(&record.ConnectionOpen{VHost: "/"}), Channel: 1})
	for i := range messages {
		now = start.Add(span / time.Duration(messages) * time.Duration(i))
		queue := first + record.Number(i%queues)
		n := add(&record.Publish{Channel: channel, MessageID: "order-" + strconv.Itoa(i), Route: record.Route{Targets: []record.Target{{Queue: queue}}}})
		items := record.Items{{Message: n, Queue: queue, Position: record.PositionOf(0, n), Channel: channel, Tag: record.Tag(i + 1)}}
		add(&record.Confirm{Channel: channel, First: record.Tag(i + 1), Messages: []record.Number{n}})
		add(&record.Deliver{Items: items})
		if add(&record.Ack{Items: items}); (i+1)%historyBatch == 0 {
			w.Append(&batch)
			batch.Reset()
			_, err := w.Commit(ctx, uint64(last))
			require.NoError(t, err)
		}
	}
	stop()
	require.NoError(t, errors.Join(<-ended, w.Close()))
}

func (b *broker) timePlots(messages int, queue string) {
	b.Damaged = true // spares it the final verify, which would outlast the harness's patience
	summaries := datadir.Dir(b.Dir).Series()
	size, before := int64(0), int64(-1)
	for size != before {
		time.Sleep(3 * time.Second)
		before = size
		size, _ = datadir.Dir(summaries).Used()
	}
	log, _ := datadir.Dir(datadir.Dir(b.Dir).Log()).Used()
	fmt.Printf("%d messages: %d KiB of summaries for %d KiB of log\n", messages, size>>10, log>>10)
	plot := func(how string, args ...string) (replay.Traffic, time.Duration) {
		var out strings.Builder
		wall, cpu, _ := b.timed(&out, append([]string{"stats", "--series", "--json"}, args...)...)
		points := harness.DecodeLines[replay.Point](b.t, out.String())
		fmt.Printf("%-12s %-32s %4d points in %5d ms, %5d ms of CPU in the command\n", how, strings.Join(args, " "), len(points), wall.Milliseconds(), cpu.Milliseconds())
		return sumTraffic(points), cpu
	}
	plots := func(how string) {
		day, _ := plot(how, "--since", "1d")
		require.EqualValues(b.t, messages, day.Published)
		plot(how, "--since", "1d", "--queue", queue)
		plot(how, "--since", "15m")
	}
	plots("running")
	b.Restart()
	plots("restarted")
	b.Stop()
	plots("stopped")
	b.timeScan("stopped", "stats", "--by", "queue,hour")
	// Without summaries, a query does what the indexer does in the background.
	require.NoError(b.t, os.RemoveAll(summaries))
	day, cpu := plot("no summaries", "--since", "1d")
	require.EqualValues(b.t, messages, day.Published)
	fmt.Printf("tallying takes %.3f µs of CPU for each message\n", float64(cpu.Microseconds())/float64(messages))
}
