package bench

import (
	"context"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/test/fakebroker"
)

// shortPatience is for runs that must wait until their patience runs out. Nothing else in them
// comes near it, even on a busy machine.
const shortPatience = 3 * time.Second

func start(t testing.TB, b *fakebroker.Broker) Target {
	return Target{URL: b.Start(t), Patience: time.Minute}
}

func counted(w Workload, messages int) Workload {
	w.Messages, w.Duration = messages, time.Hour
	return w
}

func TestEveryWorkloadPassesOnACorrectBroker(t *testing.T) {
	batches := Workloads()[0]
	batches.Name, batches.Transactions, batches.Outstanding = "batches", true, 100
	batches.Publishers, batches.Queues, batches.Consumers = 4, 6, 4
	for _, w := range append(Workloads(), batches) {
		t.Run(w.Name, func(t *testing.T) {
			var b fakebroker.Broker
			r, err := Run(t.Context(), start(t, &b), counted(w, 1030))
			require.NoError(t, err)
			require.Zero(t, r.Verdict)
			require.Equal(t, 1030, r.Confirmed)
			require.Equal(t, 1030*w.copies(), r.Deliveries)
			require.Positive(t, r.Rate)
			require.Positive(t, r.ToConfirm.Max)
			require.Positive(t, r.ToDelivery.Max)
			require.Empty(t, b.Names())
			_, commits := b.Counts()
			require.Equal(t, map[string]int{"transactions": 1030, "batches": 4 * 3}[w.Name], commits)
		})
	}
}

func TestVerdictFailsOnPlantedFaults(t *testing.T) {
	const messages = 100
	at := func(target int, fault func(fakebroker.Message) []fakebroker.Message) func(int, fakebroker.Message) []fakebroker.Message {
		return func(n int, m fakebroker.Message) []fakebroker.Message {
			if n == target {
				return fault(m)
			}
			return []fakebroker.Message{m}
		}
	}
	alter := func(change func(*fakebroker.Message)) func(int, fakebroker.Message) []fakebroker.Message {
		return at(50, func(m fakebroker.Message) []fakebroker.Message { change(&m); return []fakebroker.Message{m} })
	}
	lose := func(fakebroker.Message) []fakebroker.Message { return nil }
	double := func(m fakebroker.Message) []fakebroker.Message { return []fakebroker.Message{m, m} }
	var held fakebroker.Message
	reorder := func(n int, m fakebroker.Message) []fakebroker.Message {
		switch n {
		case 50:
			held = m
			return nil
		case 60:
			return []fakebroker.Message{m, held}
		}
		return []fakebroker.Message{m}
	}

	for name, c := range map[string]struct {
		broker *fakebroker.Broker
		want   Verdict
	}{
		"lost":             {&fakebroker.Broker{Tamper: at(50, lose)}, Verdict{Lost: 1}},
		"last one lost":    {&fakebroker.Broker{Tamper: at(messages, lose)}, Verdict{Lost: 1}},
		"doubled":          {&fakebroker.Broker{Tamper: at(50, double)}, Verdict{Doubled: 1}},
		"last one doubled": {&fakebroker.Broker{Tamper: at(messages, double)}, Verdict{Doubled: 1}},
		"copy left behind": {&fakebroker.Broker{Left: 1}, Verdict{Doubled: 2}},
		"reordered":        {&fakebroker.Broker{Tamper: reorder}, Verdict{Reordered: 1}},
		"body altered":     {&fakebroker.Broker{Tamper: alter(func(m *fakebroker.Message) { m.Body[500] ^= 1 })}, Verdict{Altered: 1, Lost: 1}},
		"body cut":         {&fakebroker.Broker{Tamper: alter(func(m *fakebroker.Message) { m.Body = m.Body[:9] })}, Verdict{Altered: 1, Lost: 1}},
		"properties lost":  {&fakebroker.Broker{Tamper: alter(func(m *fakebroker.Message) { m.Properties = []byte{0, 0} })}, Verdict{Altered: 1, Lost: 1}},
		"wrong queue": {
			&fakebroker.Broker{Tamper: alter(func(m *fakebroker.Message) { m.Queue = strings.TrimSuffix(m.Queue, "1") + "0" })}, Verdict{Stray: 1, Lost: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := counted(Workloads()[0], messages)
			w.Queues = 2
			target := start(t, c.broker)
			target.Patience = shortPatience
			r, err := Run(t.Context(), target, w)
			require.NoError(t, err)
			require.Equal(t, c.want, r.Verdict)
			require.Error(t, r.Verdict.Err())
			require.Empty(t, c.broker.Names())
		})
	}
}

func TestConfirmsMayComeInAnyOrder(t *testing.T) {
	b := fakebroker.Broker{Answer: func(tag uint64) []wire.Method {
		if tag%5 != 0 {
			return nil
		}
		return []wire.Method{
			&wire.BasicAck{DeliveryTag: tag},
			&wire.BasicNack{DeliveryTag: tag - 3},
			&wire.BasicAck{DeliveryTag: tag - 1, Multiple: true},
		}
	}}
	w := counted(Workloads()[0], 100)
	w.Outstanding = 5
	r, err := Run(t.Context(), start(t, &b), w)
	require.NoError(t, err)
	require.Equal(t, []any{80, 20, Verdict{}}, []any{r.Confirmed, r.Refused, r.Verdict})
}

func TestBrokenConfirmsEndTheRun(t *testing.T) {
	for want, answer := range map[string]func(uint64) []wire.Method{
		"no progress": func(uint64) []wire.Method { return nil },
		"answered publish 1, which was not": func(uint64) []wire.Method {
			return []wire.Method{&wire.BasicAck{DeliveryTag: 1}}
		},
		"answered publish 999, which was not": func(uint64) []wire.Method {
			return []wire.Method{&wire.BasicAck{DeliveryTag: 999, Multiple: true}}
		},
		`closed the channel: 406 "PRECONDITION_FAILED - \x1b"`: func(uint64) []wire.Method {
			return []wire.Method{(*wire.ChannelClose)(wire.Errorf(wire.PreconditionFailed, "\x1b"))}
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			b := fakebroker.Broker{Answer: answer}
			target := start(t, &b)
			target.Patience = shortPatience
			_, err := Run(t.Context(), target, counted(Workloads()[0], 100))
			require.ErrorContains(t, err, want)
			require.Empty(t, b.Names())
		})
	}
}

// The broker stalls once, for half of the load's length. A generator that timed
// messages from when they left would see one slow message.
func TestPacedLatencyCountsFromTheIntendedTime(t *testing.T) {
	const stall = 200 * time.Millisecond
	b := fakebroker.Broker{Tamper: func(n int, m fakebroker.Message) []fakebroker.Message {
		if n == 1 {
			time.Sleep(stall)
		}
		return []fakebroker.Message{m}
	}}
	w := Workloads()[0]
	w.Rate, w.Outstanding, w.Duration = 1000, 1, 2*stall
	r, err := Run(t.Context(), start(t, &b), w)
	require.NoError(t, err)
	require.Equal(t, 400, r.Confirmed)
	for _, l := range []Latency{r.ToConfirm, r.ToDelivery, r.SendLag} {
		require.Greater(t, l.P90, stall/2)
	}
}

func TestDurationEndsTheLoad(t *testing.T) {
	w := Workloads()[0]
	w.Messages, w.Duration = MaxMessages, 50*time.Millisecond
	r, err := Run(t.Context(), start(t, new(fakebroker.Broker)), w)
	require.NoError(t, err)
	require.Zero(t, r.Verdict)
	require.Equal(t, r.Confirmed, r.Deliveries)
}

func TestInterruptedRunRemovesItsQueues(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	b := fakebroker.Broker{Tamper: func(_ int, m fakebroker.Message) []fakebroker.Message { interrupt(); return []fakebroker.Message{m} }}
	w := counted(Workloads()[0], MaxMessages)
	w.Queues, w.FanOut = 3, true
	_, err := Run(ctx, start(t, &b), w)
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, b.Names())
}

func TestErrorsNeverShowThePassword(t *testing.T) {
	address := strings.TrimPrefix(start(t, new(fakebroker.Broker)).URL, "amqp://")
	for url, want := range map[string]string{
		"amqp://me:secret@" + address:          "ACCESS_REFUSED",
		"http://me:secret@" + address:          "must look like",
		"amqp://me:secret@" + address + "/%zz": "must look like",
	} {
		_, err := Run(t.Context(), Target{URL: url}, counted(Workloads()[0], 1))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}

// The broker confirms everything and delivers nothing.
func TestDepthBlocksThePublisher(t *testing.T) {
	t.Parallel()
	b := fakebroker.Broker{Tamper: func(int, fakebroker.Message) []fakebroker.Message { return nil }}
	target := start(t, &b)
	target.Patience = shortPatience
	w := counted(Workloads()[0], 100)
	w.Depth = 7
	_, err := Run(t.Context(), target, w)
	require.ErrorIs(t, err, errStalled)
	published, _ := b.Counts()
	require.Equal(t, 7, published)
}

func TestHistogramCountsRepeats(t *testing.T) {
	h, sum := NewHistogram(), NewHistogram()
	for i := range 100 {
		h.Record(time.Duration(1+i/95) * 10 * time.Microsecond)
	}
	sum.add(h)
	require.Equal(t, []time.Duration{10 * time.Microsecond, 20 * time.Microsecond}, []time.Duration{sum.Latency().P90, sum.Latency().P99})
}

func FuzzParseDeliver(f *testing.F) {
	frame := wire.AppendMethod(nil, client.Channel, &wire.BasicDeliver{ConsumerTag: "12", DeliveryTag: 1 << 40, Exchange: "x", RoutingKey: "key"})
	for end := 7; end <= len(frame); end++ {
		f.Add(frame[7:end])
	}
	f.Fuzz(func(t *testing.T, method []byte) {
		m, _ := wire.ParseMethod(method)
		want, wantOK := m.(*wire.BasicDeliver)
		consumerTag, deliveryTag, ok := parseDeliver(method)
		require.Equal(t, wantOK, ok)
		if ok {
			require.Equal(t, []any{want.ConsumerTag, want.DeliveryTag}, []any{string(consumerTag), deliveryTag})
		}
	})
}

// BenchmarkGenerator measures a lower bound on the generator's top rate: the broker here
// stores nothing, but shares the process and its cores.
func BenchmarkGenerator(b *testing.B) {
	for _, w := range Workloads() {
		if w.Rate > 0 {
			continue
		}
		b.Run(w.Name, func(b *testing.B) {
			target := start(b, new(fakebroker.Broker))
			if runtime.GOOS == "linux" {
				target.PID = os.Getpid()
			}
			r, err := Run(b.Context(), target, counted(w, b.N))
			require.NoError(b, err)
			require.Zero(b, r.Verdict)
			b.ReportMetric(r.Rate, "deliveries/s")
			b.ReportMetric(float64(r.GeneratorCPU), "cpu-ns/delivery")
		})
	}
}
