package test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

var delayedFlag = flag.Int("delayed", 0, "measure the arrival of this many delayed messages")

// TestTheCostOfManyDelayedMessages is make bench-delayed. It prints figures, and fails only if a message is missing.
// The messages are persistent, have 1 KiB and delays spread at random over a day, and are confirmed in batches.
func TestTheCostOfManyDelayedMessages(t *testing.T) {
	const batch, reports = 1000, 10
	batches := *delayedFlag / batch / reports
	if batches == 0 {
		t.Skip("run make bench-delayed, with at least 10,000 messages")
	}
	b, random := start(t), seeded(t)
	b.Damaged = true // spares it the final verify, which would outlast the harness's patience
	ch := b.channel()
	ch.delayingExchange("direct")
	ch.boundQueue("jobs", "later", "key", nil)
	ch.conn.close()
	publisher := b.untimedChannel()
	publisher.send(1, &wire.ConfirmSelect{})
	expect[*wire.ConfirmSelectOk](publisher)

	var frames []byte
	sent, body := uint64(0), make([]byte, 1<<10)
	for range reports {
		began := time.Now()
		before, _ := b.usage()
		for range batches {
			frames = frames[:0]
			for range batch {
				delay := field.Table{{Name: "x-delay", Value: 1 + random.Int32N(24*anHour)}}
				properties := field.Properties{Present: field.HasHeaders | field.HasDeliveryMode, Headers: delay, DeliveryMode: 2}
				frames = wire.AppendMethod(frames, 1, &wire.BasicPublish{Exchange: "later", RoutingKey: "key"})
				frames = wire.AppendContent(frames, 1, frameMax, field.AppendProperties(nil, &properties), body)
			}
			_, err := publisher.Write(frames)
			require.NoError(t, err)
			sent += batch
			for confirmed := uint64(0); confirmed < sent; {
				confirmed = expect[*wire.BasicAck](publisher).DeliveryTag
			}
		}
		cpu, peak := b.usage()
		fmt.Printf("%9d messages: %6.0f a second, %.3f ms of the broker's CPU each, peak resident memory %d MiB\n",
			sent, float64(batches*batch)/time.Since(began).Seconds(), 1000*(cpu-before)/float64(batches*batch), peak>>20)
	}
	state := harness.DecodeLines[replay.State](t, b.MustRun("state", "--json"))[0]
	require.Equal(t, sent, state.Delays[0].Messages+state.Queues[0].Ready, "each is waiting, or has come due")
}

// usage returns the broker's seconds of CPU so far, and its peak of resident bytes. It needs Linux.
func (b *broker) usage() (cpu float64, peak uint64) {
	process, err := procfs.NewProc(b.PID())
	require.NoError(b.t, err)
	stat, err := process.Stat()
	require.NoError(b.t, err)
	status, err := process.NewStatus()
	require.NoError(b.t, err)
	return stat.CPUTime(), status.VmHWM
}
