package test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

var historyFlag = flag.Int("history", 0, "measure questions about a history of this many messages")

// TestQueriesOnALongHistory is make bench-history. It prints figures, and fails only for a wrong result.
func TestQueriesOnALongHistory(t *testing.T) {
	messages := *historyFlag / historyBatch * historyBatch
	if messages == 0 {
		t.Skip("run make bench-history")
	}
	b := start(t)
	b.Damaged = true // spares it the final verify, which would outlast the harness's patience
	began := time.Now()
	b.makeHistory(messages)
	fmt.Printf("%d messages in %.0f s\n", messages, time.Since(began).Seconds())
	b.awaitLookups()
	// The same records through the socket and from the directory show what the socket costs.
	last, sample := b.State().Record, strconv.Itoa(min(messages, 250_000))

	b.timeQueries("running", messages, last)
	b.timeScan("running", "log", "--json", "--until", sample)
	b.timeLiveTraffic()
	b.Stop()
	b.timeQueries("stopped", messages, last)
	b.timeScan("stopped", "log", "--json", "--until", sample)
	b.timeScan("stopped", "log", "--where", "body.total < 0")
	b.timeScan("stopped", "top")
}

const historyBatch = 1000

// makeHistory sends JSON bodies of about 200 bytes through the broker, with confirms. Every tenth stays in a
// backlog, which is purged at the end. The others are consumed and acked, one in a thousand after a nack.
func (b *broker) makeHistory(messages int) {
	ch := b.channel()
	ch.queue("orders", nil)
	ch.queue("backlog", nil)
	ch.conn.close()
	publisher, consumer := b.untimedChannel(), b.untimedChannel()
	publisher.send(1, &wire.ConfirmSelect{})
	consumer.send(1, &wire.BasicConsume{Queue: "orders", ConsumerTag: "worker"})
	go func() { _, _ = io.Copy(io.Discard, publisher) }()
	ahead := make(chan struct{}, 8)
	go func() {
		var frames []byte
		for i := range messages {
			properties := field.Properties{Present: field.HasMessageID | field.HasDeliveryMode, MessageID: "order-" + strconv.Itoa(i), DeliveryMode: 2}
			body := fmt.Appendf(nil, `{"order":%d,"total":%d,"note":"%0160d"}`, i, i%1000, i)
			queue := "orders"
			if i%10 == 9 {
				queue = "backlog"
			}
			if frames = append(frames, publishFrames(queue, false, properties, body)...); (i+1)%historyBatch == 0 {
				ahead <- struct{}{}
				_, _ = publisher.Write(frames) // the consumer notices a failure
				frames = frames[:0]
			}
		}
	}()
	for tag, acked := uint64(0), 0; acked < messages/10*9; {
		require.NoError(b.t, consumer.SetReadDeadline(time.Now().Add(4*harness.Timeout)))
		f, err := consumer.frames.Next()
		for err == nil && f.Type != wire.FrameBody {
			f, err = consumer.frames.Next()
		}
		require.NoError(b.t, err)
		if tag++; tag%1000 == 0 {
			consumer.send(1, &wire.BasicNack{DeliveryTag: tag, Requeue: true})
			continue
		}
		if acked++; acked%100 == 0 {
			consumer.send(1, &wire.BasicAck{DeliveryTag: tag, Multiple: true})
		}
		if acked%(historyBatch/10*9) == 0 {
			<-ahead
		}
	}
	ch = b.channel()
	ch.awaitReady("backlog", messages/10)
	ch.must(errorOf(ch.QueuePurge("backlog", false)))
	ch.conn.close()
}

// untimedChannel is rawChannel without the watchdog that would end a long run.
func (b *broker) untimedChannel() *raw {
	socket, err := net.Dial("tcp", b.AMQP)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { socket.Close() })
	c := &raw{Conn: socket, t: b.t, frames: wire.NewReader(socket)}
	c.frames.SetFrameMax(0)
	c.greet(plain(guest))
	c.open("/", usualTuning())
	expect[*wire.ConnectionOpenOk](c)
	c.send(1, &wire.ChannelOpen{})
	expect[*wire.ChannelOpenOk](c)
	require.NoError(b.t, socket.SetReadDeadline(time.Time{}))
	return c
}

// awaitLookups returns once the broker has stopped adding to its summaries.
func (b *broker) awaitLookups() {
	began := time.Now()
	for size, before := int64(0), int64(-1); size != before; {
		time.Sleep(time.Second)
		paths, _ := filepath.Glob(filepath.Join(b.Dir, "index", "history", "*"))
		size, before = 0, size
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				size += info.Size()
			}
		}
	}
	fmt.Printf("the look-ups had caught up within %.0f s\n", time.Since(began).Seconds())
}

// timed runs the binary from start to exit, and returns its peak memory in MiB too.
func (b *broker) timed(out io.Writer, args ...string) (wall, cpu time.Duration, mebibytes int64) {
	cmd, stderr := exec.Command(harness.Binary(b.t), append(args, "--data", b.Dir)...), new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr = out, stderr
	began := time.Now()
	require.NoError(b.t, cmd.Run(), "%v: %s", args, stderr)
	wall, ended := time.Since(began), cmd.ProcessState
	if mebibytes = ended.SysUsage().(*syscall.Rusage).Maxrss >> 10; runtime.GOOS == "darwin" {
		mebibytes >>= 10
	}
	return wall, ended.UserTime() + ended.SystemTime(), mebibytes
}

func (b *broker) timeQueries(how string, messages int, last uint64) {
	random, times := seeded(b.t), map[string][]time.Duration{}
	ask := func(name string, args ...string) string {
		var out strings.Builder
		wall, _, _ := b.timed(&out, append(args, "--json")...)
		times[name] = append(times[name], wall)
		return out.String()
	}
	for i := range 15 {
		n, end := random.IntN(messages/10)*10, "ack"
		if i%3 == 0 {
			n, end = n+9, "purge"
		}
		byID := ask("trace --message-id", "trace", "--message-id", "order-"+strconv.Itoa(n))
		events := harness.DecodeLines[harness.Event](b.t, byID)
		require.Equal(b.t, [2]string{"publish", end}, [2]string{events[0].Type, events[len(events)-1].Type})
		require.Equal(b.t, byID, ask("trace ID", "trace", fmt.Sprint(events[0].Message)))
		at := 1 + random.Uint64N(last)
		require.Equal(b.t, at, harness.DecodeLines[harness.State](b.t, ask("state --at", "state", "--at", fmt.Sprint(at)))[0].Record)
	}
	for _, name := range []string{"trace ID", "trace --message-id", "state --at"} {
		slices.Sort(times[name])
		fmt.Printf("%-8s %-28s median %5d ms, slowest %5d ms\n", how, name, times[name][7].Milliseconds(), times[name][14].Milliseconds())
	}
}

func (b *broker) timeScan(how string, args ...string) {
	wall, cpu, mebibytes := b.timed(nil, args...)
	fmt.Printf("%-8s %-28s %.1f s, and for the command itself %.1f s of CPU and %d MiB\n", how, strings.Join(args, " "), wall.Seconds(), cpu.Seconds(), mebibytes)
}

// timeLiveTraffic measures a paced load alone, and beside a query that parses every body.
func (b *broker) timeLiveTraffic() {
	load := func(how string) {
		w := bench.Workloads()[0]
		w.Rate, w.Duration = 10_000, 4*time.Second
		r, err := bench.Run(b.t.Context(), bench.Target{URL: b.URL()}, w)
		require.NoError(b.t, err)
		require.NoError(b.t, r.Verdict.Err())
		fmt.Printf("live traffic %-24s %.0f of %d messages a second, to confirm p50 %v, p99 %v\n", how, r.Rate, w.Rate, r.ToConfirm.P50, r.ToConfirm.P99)
	}
	load("alone")
	ctx, stop := context.WithCancel(b.t.Context())
	binary := harness.Binary(b.t)
	var asking sync.WaitGroup
	asking.Go(func() {
		for ctx.Err() == nil {
			err := exec.CommandContext(ctx, binary, "log", "--data", b.Dir, "--where", "body.total < 0").Run()
			if err != nil && ctx.Err() == nil {
				b.t.Errorf("the heavy query: %v", err)
				return
			}
		}
	})
	defer asking.Wait()
	defer stop()
	load("beside log --where")
}
