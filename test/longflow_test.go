package test

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

var flowsFlag = flag.Int("flows", 0, "measure flows in a history of this many messages")

// Each flow has flowLength messages, with one message of each of flowsAtOnce-1 other flows between every two.
const (
	flowLength  = 10
	flowsAtOnce = 1000
)

// TestFlowsInALongHistory is make bench-flow. It prints figures, and fails only for a wrong result.
func TestFlowsInALongHistory(t *testing.T) {
	flows := *flowsFlag / (flowLength * flowsAtOnce) * flowsAtOnce
	if flows == 0 {
		t.Skip("run make bench-flow")
	}
	b := start(t)
	b.Damaged = true // spares it the final verify, which would outlast the harness's patience
	began := time.Now()
	b.makeFlows(flows)
	fmt.Printf("%d messages in %d flows in %.0f s\n", flows*flowLength, flows, time.Since(began).Seconds())
	b.awaitLookups()
	w := b.enrol("ann", "management", "/", "history")
	b.timeFlows("HTTP", flows, func(name, value string) string {
		return w.get("history/flow?" + strings.ReplaceAll(name, "-", "_") + "=" + value)
	})
	var cpu time.Duration
	command := func(name, value string) string {
		var out strings.Builder
		args := []string{"flow", "--json", "--" + name, value}
		if name == "message" {
			args = []string{"flow", "--json", value}
		}
		_, used, _ := b.timed(&out, args...)
		cpu += used
		return out.String()
	}
	b.timeFlows("running", flows, command)
	b.Stop()
	cpu = 0
	queries := b.timeFlows("stopped", flows, command)
	fmt.Printf("stopped  a command took %d ms of CPU on average\n", (cpu / time.Duration(queries)).Milliseconds())
}

func flowMessageID(flow, step int) string { return fmt.Sprintf("order-%d-%d", flow, step) }

// makeFlows sends messages that each have a message id, a trace id and a correlation id, and acks them all. The correlation id is the
// order's, or in every third message the message id of the one before.
func (b *broker) makeFlows(flows int) {
	ch := b.channel()
	ch.queues("step0", "step1", "step2", "step3", "step4")
	ch.conn.close()
	publisher, consumer := b.untimedChannel(), b.untimedChannel()
	for i := range flowLength / 2 {
		consumer.send(1, &wire.BasicConsume{Queue: fmt.Sprint("step", i), ConsumerTag: fmt.Sprint("worker", i)})
	}
	publisher.send(1, &wire.ConfirmSelect{})
	go func() { _, _ = io.Copy(io.Discard, publisher) }()
	ahead := make(chan struct{}, 8)
	go func() {
		var frames []byte
		for batch := range flows / flowsAtOnce * flowLength {
			step := batch % flowLength
			for i := range flowsAtOnce {
				flow := batch/flowLength*flowsAtOnce + i
				p := field.Properties{
					Present: field.HasMessageID | field.HasCorrelationID | field.HasDeliveryMode | field.HasHeaders, DeliveryMode: 2,
					MessageID: flowMessageID(flow, step), CorrelationID: fmt.Sprint("order-", flow),
					Headers: field.Table{{Name: "traceparent", Value: fmt.Sprintf("00-%s-%016x-01", traceID(flow+1), step+1)}},
				}
				if step%3 == 2 {
					p.CorrelationID = flowMessageID(flow, step-1)
				}
				frames = append(frames, publishFrames(fmt.Sprint("step", step/2), false, p, fmt.Appendf(nil, `{"order":%d,"note":"%0160d"}`, flow, flow))...)
			}
			ahead <- struct{}{}
			_, _ = publisher.Write(frames) // the consumer notices a failure
			frames = frames[:0]
		}
	}()
	for tag := uint64(1); tag <= uint64(flows*flowLength); tag++ {
		require.NoError(b.t, consumer.SetReadDeadline(time.Now().Add(4*harness.Timeout)))
		f, err := consumer.frames.Next()
		for err == nil && f.Type != wire.FrameBody {
			f, err = consumer.frames.Next()
		}
		require.NoError(b.t, err)
		if tag%100 == 0 {
			consumer.send(1, &wire.BasicAck{DeliveryTag: tag, Multiple: true})
		}
		if tag%flowsAtOnce == 0 {
			<-ahead
		}
	}
}

// timeFlows asks for random flows in each way, and returns how often it has asked.
func (b *broker) timeFlows(how string, flows int, ask func(name, value string) string) (queries int) {
	const rounds = 15
	random, times := seeded(b.t), map[string][]time.Duration{}
	timed := func(name, value string) (last uint64) {
		began := time.Now()
		output := ask(name, value)
		times[name] = append(times[name], time.Since(began))
		require.Equal(b.t, flowLength, strings.Count(output, `"trace_id":"`), output)
		// Over HTTP, each message is the item of a frame.
		for _, line := range harness.DecodeLines[struct {
			replay.FlowMessage
			Item replay.FlowMessage
		}](b.t, output) {
			last = max(last, line.Message, line.Item.Message)
		}
		return last
	}
	for range rounds {
		timed("trace-id", traceID(random.IntN(flows)+1))
		timed("message", fmt.Sprint(timed("message-id", flowMessageID(random.IntN(flows), random.IntN(flowLength)))))
	}
	for _, name := range []string{"message", "message-id", "trace-id"} {
		slices.Sort(times[name])
		fmt.Printf("%-8s flow by %-12s median %5d ms, slowest %5d ms\n", how, name, times[name][rounds/2].Milliseconds(), times[name][rounds-1].Milliseconds())
	}
	return 3 * rounds
}
