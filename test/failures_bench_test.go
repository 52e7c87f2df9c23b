package test

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

var (
	failuresFlag = flag.Int("failures", 0, "measure the grouping of this many dead letters")
	spreadFlag   = flag.Int("spread", 10, "for -failures: one in this many messages of the long history dies")
)

// exceptionKinds is how many values the header x-exception has among the dead letters.
const exceptionKinds = 20

// TestGroupingManyFailures is make bench-failures. It prints figures, and fails only for a wrong result. It needs -parallel=1.
func TestGroupingManyFailures(t *testing.T) {
	dead := *failuresFlag / historyBatch * historyBatch
	if dead == 0 {
		t.Skip("run make bench-failures")
	}
	for _, name := range []string{"together", "spread"} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			b.Damaged = true // spares it the final verify, which would outlast the harness's patience
			spread := 1
			if name == "spread" {
				spread = *spreadFlag
			}
			b.makeDeadLetters(dead, spread)
			// The broker archives little while it is busy.
			b.Stop()
			fmt.Printf("%d dead letters among %d messages, with %d segments not archived\n", dead, dead*spread, len(b.segments()))
			b.timeGrouping("stopped", dead)
			b.Start()
			for b.metrics()["spoor_unarchived_segments"] >= 8 {
				time.Sleep(time.Second)
			}
			b.awaitLookups()
			fmt.Printf("archived, but for %d segments\n", len(b.segments()))
			b.timeGrouping("running", dead)
			b.Stop()
			b.timeGrouping("stopped", dead)
		})
	}
}

// makeDeadLetters sends JSON bodies of about 200 bytes through two queues, whose consumer rejects one in every spread messages. If
// it rejects all, it begins only once they are published.
func (b *broker) makeDeadLetters(dead, spread int) {
	ch, sources := b.channel(), []string{"orders", "payments"}
	ch.queue("dead", nil)
	for _, name := range sources {
		ch.queue(name, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	}
	ch.conn.close()
	publisher, consumer, messages := b.untimedChannel(), b.untimedChannel(), dead*spread
	publisher.send(1, &wire.ConfirmSelect{})
	go func() { _, _ = io.Copy(io.Discard, publisher) }()
	ahead := make(chan struct{}, 8)
	publish := func() {
		var frames []byte
		for i := range messages {
			properties := field.Properties{
				Present: field.HasMessageID | field.HasDeliveryMode | field.HasHeaders, MessageID: "order-" + strconv.Itoa(i), DeliveryMode: 2,
				Headers: field.Table{{Name: "x-tenant", Value: "acme"}, {Name: "x-exception", Value: fmt.Sprint("shop.Error", i/spread/7%exceptionKinds)}},
			}
			body := fmt.Appendf(nil, `{"order":%d,"total":%d,"note":"%0160d"}`, i, i%1000, i)
			if frames = append(frames, publishFrames(sources[i/spread%2], false, properties, body)...); (i+1)%historyBatch == 0 {
				ahead <- struct{}{}
				_, _ = publisher.Write(frames) // the consumer notices a failure
				frames = frames[:0]
			}
		}
	}
	if spread == 1 {
		ahead = make(chan struct{}, messages/historyBatch)
		publish()
	} else {
		go publish()
	}
	for _, name := range sources {
		consumer.send(1, &wire.BasicConsume{Queue: name, ConsumerTag: name})
	}
	for tag := uint64(1); tag <= uint64(messages); tag++ {
		require.NoError(b.t, consumer.SetReadDeadline(time.Now().Add(4*harness.Timeout)))
		f, err := consumer.frames.Next()
		for err == nil && f.Type != wire.FrameBody {
			f, err = consumer.frames.Next()
		}
		require.NoError(b.t, err)
		switch {
		case spread == 1 && tag%100 == 0:
			consumer.send(1, &wire.BasicNack{DeliveryTag: tag, Multiple: true})
		case spread > 1 && tag%uint64(spread) == 0:
			consumer.send(1, &wire.BasicAck{DeliveryTag: tag - 1, Multiple: true})
			consumer.send(1, &wire.BasicNack{DeliveryTag: tag})
		}
		if tag%historyBatch == 0 {
			<-ahead
		}
	}
	for ready := 0; ready < dead; time.Sleep(100 * time.Millisecond) {
		ch := b.channel()
		ready = ch.inspect("dead").Messages
		ch.conn.close()
	}
}

func (b *broker) timeGrouping(how string, dead int) {
	for _, by := range []string{"cause,source", "cause,source,header:x-exception"} {
		var walls, cpus []time.Duration
		for range 3 {
			var out strings.Builder
			before := b.cpuIf(how == "running")
			wall, cpu, _ := b.timed(&out, "failures", "--queue", "dead", "--by", by, "--json")
			walls, cpus = append(walls, wall), append(cpus, cpu+b.cpuIf(how == "running")-before)
			counted := 0
			for _, g := range harness.DecodeLines[struct{ Count int }](b.t, out.String()) {
				counted += g.Count
			}
			require.Equal(b.t, dead, counted)
		}
		fmt.Printf("%-8s --by %-32s first %5d ms, fastest %5d ms, and at least %5d ms of CPU\n",
			how, by, walls[0].Milliseconds(), slices.Min(walls).Milliseconds(), slices.Min(cpus).Milliseconds())
	}
}

// cpuIf returns the CPU time that the broker has used, if it is running.
func (b *broker) cpuIf(running bool) time.Duration {
	if !running {
		return 0
	}
	return time.Duration(b.metrics()["process_cpu_seconds_total"] * float64(time.Second))
}
