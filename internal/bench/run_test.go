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
)

// shortPatience is for runs that must sit out their patience. Nothing else in them
// comes near it, even on a busy machine.
const shortPatience = 3 * time.Second

func counted(w Workload, messages int) Workload {
	w.Messages, w.Duration = messages, time.Hour
	return w
}

func TestEveryWorkloadPassesOnASoundBroker(t *testing.T) {
	batches := Workloads()[0]
	batches.Name, batches.Transactions, batches.Outstanding = "batches", true, 100
	batches.Publishers, batches.Queues, batches.Consumers = 4, 6, 4
	for _, w := range append(Workloads(), batches) {
		t.Run(w.Name, func(t *testing.T) {
			var b toyBroker
			r, err := Run(t.Context(), b.start(t), counted(w, 1030))
			require.NoError(t, err)
			require.Zero(t, r.Verdict)
			require.Equal(t, 1030, r.Confirmed)
			require.Equal(t, 1030*w.copies(), r.Deliveries)
			require.Positive(t, r.Rate)
			require.Positive(t, r.ToConfirm.Max)
			require.Positive(t, r.ToDelivery.Max)
			require.Empty(t, b.names())
			b.mu.Lock()
			defer b.mu.Unlock()
			require.Equal(t, map[string]int{"transactions": 1030, "batches": 4 * 3}[w.Name], b.commits)
		})
	}
}

func TestVerdictFailsOnPlantedFaults(t *testing.T) {
	const messages = 100
	at := func(target int, fault func(toyMessage) []toyMessage) func(int, toyMessage) []toyMessage {
		return func(n int, m toyMessage) []toyMessage {
			if n == target {
				return fault(m)
			}
			return []toyMessage{m}
		}
	}
	alter := func(change func(*toyMessage)) func(int, toyMessage) []toyMessage {
		return at(50, func(m toyMessage) []toyMessage { change(&m); return []toyMessage{m} })
	}
	lose := func(toyMessage) []toyMessage { return nil }
	double := func(m toyMessage) []toyMessage { return []toyMessage{m, m} }
	var held toyMessage
	reorder := func(n int, m toyMessage) []toyMessage {
		switch n {
		case 50:
			held = m
			return nil
		case 60:
			return []toyMessage{m, held}
		}
		return []toyMessage{m}
	}

	for name, c := range map[string]struct {
		broker *toyBroker
		want   Verdict
	}{
		"lost":             {&toyBroker{tamper: at(50, lose)}, Verdict{Lost: 1}},
		"last one lost":    {&toyBroker{tamper: at(messages, lose)}, Verdict{Lost: 1}},
		"doubled":          {&toyBroker{tamper: at(50, double)}, Verdict{Doubled: 1}},
		"last one doubled": {&toyBroker{tamper: at(messages, double)}, Verdict{Doubled: 1}},
		"copy left behind": {&toyBroker{left: 1}, Verdict{Doubled: 2}},
		"reordered":        {&toyBroker{tamper: reorder}, Verdict{Reordered: 1}},
		"body altered":     {&toyBroker{tamper: alter(func(m *toyMessage) { m.body[500] ^= 1 })}, Verdict{Altered: 1, Lost: 1}},
		"body cut":         {&toyBroker{tamper: alter(func(m *toyMessage) { m.body = m.body[:9] })}, Verdict{Altered: 1, Lost: 1}},
		"properties lost":  {&toyBroker{tamper: alter(func(m *toyMessage) { m.properties = []byte{0, 0} })}, Verdict{Altered: 1, Lost: 1}},
		"wrong queue": {
			&toyBroker{tamper: alter(func(m *toyMessage) { m.queue = strings.TrimSuffix(m.queue, "1") + "0" })}, Verdict{Stray: 1, Lost: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := counted(Workloads()[0], messages)
			w.Queues = 2
			target := c.broker.start(t)
			target.Patience = shortPatience
			r, err := Run(t.Context(), target, w)
			require.NoError(t, err)
			require.Equal(t, c.want, r.Verdict)
			require.Error(t, r.Verdict.Err())
			require.Empty(t, c.broker.names())
		})
	}
}

func TestConfirmsMayComeInAnyOrder(t *testing.T) {
	b := toyBroker{answer: func(tag uint64) []wire.Method {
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
	r, err := Run(t.Context(), b.start(t), w)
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
			b := toyBroker{answer: answer}
			target := b.start(t)
			target.Patience = shortPatience
			_, err := Run(t.Context(), target, counted(Workloads()[0], 100))
			require.ErrorContains(t, err, want)
			require.Empty(t, b.names())
		})
	}
}

// The broker stalls once, for half of the load's length. A generator that timed
// messages from when they left would see one slow message.
func TestPacedLatencyCountsFromTheIntendedTime(t *testing.T) {
	const stall = 200 * time.Millisecond
	b := toyBroker{tamper: func(n int, m toyMessage) []toyMessage {
		if n == 1 {
			time.Sleep(stall)
		}
		return []toyMessage{m}
	}}
	w := Workloads()[0]
	w.Rate, w.Outstanding, w.Duration = 1000, 1, 2*stall
	r, err := Run(t.Context(), b.start(t), w)
	require.NoError(t, err)
	require.Equal(t, 400, r.Confirmed)
	for _, l := range []Latency{r.ToConfirm, r.ToDelivery, r.SendLag} {
		require.Greater(t, l.P90, stall/2)
	}
}

func TestDurationEndsTheLoad(t *testing.T) {
	w := Workloads()[0]
	w.Messages, w.Duration = maxMessages, 50*time.Millisecond
	r, err := Run(t.Context(), new(toyBroker).start(t), w)
	require.NoError(t, err)
	require.Zero(t, r.Verdict)
	require.Equal(t, r.Confirmed, r.Deliveries)
}

func TestInterruptedRunRemovesItsQueues(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	b := toyBroker{tamper: func(_ int, m toyMessage) []toyMessage { interrupt(); return []toyMessage{m} }}
	w := counted(Workloads()[0], maxMessages)
	w.Queues, w.FanOut = 3, true
	_, err := Run(ctx, b.start(t), w)
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, b.names())
}

func TestErrorsNeverShowThePassword(t *testing.T) {
	address := strings.TrimPrefix(new(toyBroker).start(t).URL, "amqp://")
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

func TestCompareAlternates(t *testing.T) {
	var order []string
	contenders := []Contender{{Name: "a", Target: new(toyBroker).start(t)}, {Name: "b", QueueType: "quorum", Target: new(toyBroker).start(t)}}
	c := Comparison{Contenders: contenders, Rounds: 2, Progress: func(name string, _ int, _ Result) { order = append(order, name) }}
	standings, err := c.Compare(t.Context(), counted(Workloads()[0], 50))
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b", "a", "b", "a", "b"}, order)
	runs := standings[1].Runs
	require.Len(t, runs, 2)
	require.Equal(t, "quorum", runs[0].Workload.QueueType)
	require.Equal(t, (runs[0].Rate+runs[1].Rate)/2, standings[1].Rate)

	contenders[1].Target = (&toyBroker{left: 1}).start(t)
	_, err = c.Compare(t.Context(), counted(Workloads()[0], 50))
	require.ErrorContains(t, err, "headline on b: the broker failed the check of its messages: 1 doubled")
}

func TestCompareSparesAContenderThatFellBehind(t *testing.T) {
	slow := &toyBroker{tamper: func(_ int, m toyMessage) []toyMessage { time.Sleep(time.Millisecond); return []toyMessage{m} }}
	c := Comparison{Contenders: []Contender{{Name: "slow", Target: slow.start(t)}}, Rounds: 1, Progress: func(string, int, Result) {}}
	w := counted(Workloads()[0], 20)
	for _, step := range []struct{ rate, runs int }{{5000, 1}, {10_000, 0}, {2000, 1}} {
		w.Rate = step.rate
		standings, err := c.Compare(t.Context(), w)
		require.NoError(t, err)
		require.Len(t, standings[0].Runs, step.runs, "at %d a second", step.rate)
	}
}

// The broker confirms everything and delivers nothing.
func TestDepthHoldsThePublisherBack(t *testing.T) {
	t.Parallel()
	b := toyBroker{tamper: func(int, toyMessage) []toyMessage { return nil }}
	target := b.start(t)
	target.Patience = shortPatience
	w := counted(Workloads()[0], 100)
	w.Depth = 7
	_, err := Run(t.Context(), target, w)
	require.ErrorIs(t, err, errStalled)
	b.mu.Lock()
	defer b.mu.Unlock()
	require.Equal(t, 7, b.published)
}

func TestHistogramCountsRepeats(t *testing.T) {
	h, sum := newHistogram(), newHistogram()
	for i := range 100 {
		h.record(time.Duration(1+i/95) * 10 * time.Microsecond)
	}
	sum.add(h)
	require.Equal(t, []time.Duration{10 * time.Microsecond, 20 * time.Microsecond}, []time.Duration{sum.latency().P90, sum.latency().P99})
}

func FuzzParseDeliver(f *testing.F) {
	frame := wire.AppendMethod(nil, channelID, &wire.BasicDeliver{ConsumerTag: "12", DeliveryTag: 1 << 40, Exchange: "x", RoutingKey: "key"})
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

// BenchmarkGenerator finds a floor under the generator's top rate: the broker here
// stores nothing, but shares the process and its cores.
func BenchmarkGenerator(b *testing.B) {
	for _, w := range Workloads() {
		if w.Rate > 0 {
			continue
		}
		b.Run(w.Name, func(b *testing.B) {
			target := new(toyBroker).start(b)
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
