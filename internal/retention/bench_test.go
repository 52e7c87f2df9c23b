package retention

import (
	"cmp"
	"crypto/rand"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/wal"
)

func (r *rig) load(w bench.Workload) bench.Result {
	r.t.Helper()
	result, err := bench.Run(r.t.Context(), bench.Target{URL: "amqp://" + r.address}, w)
	require.NoError(r.t, cmp.Or(err, result.Verdict.Err()))
	return result
}

// orders returns bodies of the headline workload, all different.
func orders(b *testing.B) (bodies [][]byte) {
	r, w := manualRig(b, b.TempDir(), wal.Options{}, Options{}), bench.Workloads()[0]
	w.Messages = 8000
	r.load(w)
	for n := range r.log.End().Record {
		if payload, _ := r.log.Payload(n + 1); len(payload) > w.Size {
			bodies = append(bodies, slices.Clone(payload[len(payload)-w.Size:]))
		}
	}
	return bodies
}

// BenchmarkArchive measures the history of messages that each have a random id
// and are published, confirmed, delivered, nacked, requeued, delivered and acked.
func BenchmarkArchive(b *testing.B) {
	const messages, batch = 100_000, 500
	bodies := orders(b)
	for b.Loop() {
		r := manualRig(b, b.TempDir(), wal.Options{}, Options{ArchiveAfter: 1})
		r.declare("orders", nil)
		_, consumer := r.dial("guest:guest")
		require.NoError(b, consumer.Qos(300, 0, false))
		deliveries, err := consumer.Consume("orders", "", false, false, false, false, nil)
		require.NoError(b, err)
		for sent := 0; sent < messages; sent += batch {
			for i := range batch {
				require.NoError(b, r.ch.Publish("", "orders", false, false, amqp.Publishing{
					DeliveryMode: amqp.Persistent, ContentType: "application/json", MessageId: rand.Text(), Body: bodies[(sent+i)%len(bodies)],
				}))
			}
			for range 2 * batch {
				if d := <-deliveries; d.Redelivered {
					require.NoError(b, d.Ack(false))
				} else {
					require.NoError(b, d.Nack(false, true))
				}
			}
		}
		require.NoError(b, consumer.Close())
		size := func() float64 {
			used, err := datadir.Dir(r.log.Dir()).Used()
			require.NoError(b, err)
			return float64(used) / messages
		}
		b.ReportMetric(size(), "live-B/msg")

		// Only the last segment is left out of the archive, and it counts as it is.
		require.NoError(b, r.measure())
		began, cpu := time.Now(), cpuTime(b)
		require.NoError(b, r.archive(b.Context(), nil))
		b.ReportMetric(messages/time.Since(began).Seconds(), "archived-msg/s")
		b.ReportMetric(messages/(cpuTime(b)-cpu).Seconds(), "archived-msg/cpu-s")
		b.ReportMetric(size(), "archived-B/msg")
		b.ReportMetric(100*size()/float64(len(bodies[0])), "%-of-bodies")

		r.lower(Options{PayloadMaxAge: instant})
		r.round()
		b.ReportMetric(size(), "bodiless-B/msg")
		r.stop()
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkCost runs the headline workload in turns: with no manager at work,
// with the defaults, and at a size limit. CPU includes the load generator's.
func BenchmarkCost(b *testing.B) {
	keepers := []struct {
		name  string
		start func(*engine.Engine) *Manager
	}{
		{"alone", func(n *engine.Engine) *Manager { return New(n, Options{}) }},
		{"default", func(n *engine.Engine) *Manager { return Start(n, Options{}) }},
		{"limited", func(n *engine.Engine) *Manager { return Start(n, Options{MaxSize: MinMaxSize}) }},
	}
	rates, costs := make([][]float64, len(keepers)), make([][]float64, len(keepers))
	for b.Loop() {
		for i, manager := range keepers {
			r := openRig(b, b.TempDir(), wal.Options{}, manager.start)
			cpu := cpuTime(b)
			result := r.load(bench.Workloads()[0])
			rates[i] = append(rates[i], result.Rate)
			costs[i] = append(costs[i], float64(cpuTime(b)-cpu)/float64(result.Deliveries))
			r.Close()
			require.NoError(b, cmp.Or(r.engine.Close(), os.RemoveAll(r.dir)))
		}
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	for i, manager := range keepers {
		b.ReportMetric(median(rates[i]), manager.name+"-msg/s")
		b.ReportMetric(median(costs[i]), manager.name+"-cpu-ns/msg")
		if i > 0 {
			b.ReportMetric(100*(1-median(rates[i])/median(rates[0])), manager.name+"-%-slower")
		}
	}
}
