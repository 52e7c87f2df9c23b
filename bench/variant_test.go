package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/payload"
	"github.com/spoormq/spoor/test/fakebroker"
)

func TestABrokerThatIgnoresDeduplicationFails(t *testing.T) {
	w := WithVariant(counted(Workloads()[0], 30), Variant{Deduplicate: true})
	r, err := Run(t.Context(), start(t, new(fakebroker.Broker)), w)
	require.NoError(t, err)
	require.Equal(t, Verdict{Doubled: 30}, r.Verdict)
}

func TestABrokerThatIgnoresDelaysFails(t *testing.T) {
	w := WithVariant(counted(Workloads()[0], 30), Variant{Schedule: Schedule{Hold: Delay, First: time.Hour, Rate: 1}})
	_, err := Run(t.Context(), start(t, new(fakebroker.Broker)), w)
	require.ErrorContains(t, err, "before it was due")
}

func TestScheduledMessagesMayComeInAnyOrderButOnlyOnce(t *testing.T) {
	w := WithVariant(Workloads()[0], Variant{Schedule: Schedule{Hold: TTL}})
	var q queueLog
	for _, sequence := range []int{3, 0, 4, 0, 1} {
		q.add(payload.Stamp{Sequence: sequence}, 1)
	}
	require.Equal(t, Verdict{Lost: 1, Doubled: 1}, verdictOf(&w, []publishLog{{sent: 5}}, []queueLog{q}))
}

func TestQueuesWithoutAConsumerAreCounted(t *testing.T) {
	w := WithVariant(Workloads()[0], Variant{FirstQueueOnly: true})
	w.Queues = 3
	var first queueLog
	first.add(payload.Stamp{Sequence: 0}, 3)
	first.add(payload.Stamp{Sequence: 3}, 3)
	sent := []publishLog{{sent: 5}}
	require.Zero(t, verdictOf(&w, sent, []queueLog{first, {left: 2}, {left: 1}}))
	require.Equal(t, Verdict{Lost: 1, Doubled: 1}, verdictOf(&w, sent, []queueLog{first, {left: 1}, {left: 2}}))
}

func TestShareAgreesWithRouting(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		w := Workload{Publishers: 1 + r.IntN(8), Queues: 1 + r.IntN(12), FanOut: r.IntN(5) == 0}
		publisher, sent, queue, want := r.IntN(w.Publishers), r.IntN(50), r.IntN(w.Queues), 0
		for sequence := range sent {
			if w.routes(publisher, sequence, queue) {
				want++
			}
		}
		require.Equal(t, want, w.share(publisher, sent, queue), "%+v", w)
	}
}
