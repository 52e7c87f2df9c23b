package bench

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/payload"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the random tests; 0 picks one")

// A faultless history of a random shape passes, and fails by exactly what is planted in it.
func TestVerdictOfRandomHistories(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed=%d", seed)
	r := rand.New(rand.NewPCG(seed, 0))

	for range 300 {
		w := &Workload{Publishers: 1 + r.IntN(6), Queues: 1 + r.IntN(8), FanOut: r.IntN(4) == 0}
		publishers := make([]publishLog, w.Publishers)
		arrivals := make([][]payload.Stamp, w.Queues)
		for p := range publishers {
			publishers[p].sent = 2*w.Queues + r.IntN(200)
			for sequence := range publishers[p].sent {
				for q := range arrivals {
					if w.routes(p, sequence, q) {
						arrivals[q] = append(arrivals[q], payload.Stamp{Publisher: p, Sequence: sequence})
					}
				}
			}
		}
		q := r.IntN(w.Queues)
		valid := arrivals[q]
		judged := func(planted []payload.Stamp) Verdict {
			arrivals[q] = planted
			logs := make([]queueLog, w.Queues)
			for i := range logs {
				for _, st := range arrivals[i] {
					logs[i].add(st, w.stride())
				}
				if i != q {
					for _, spans := range logs[i].arrivals {
						require.Len(t, spans, 1, "a valid queue's log must not grow with its messages")
					}
				}
			}
			return verdictOf(w, publishers, logs)
		}
		i := r.IntN(len(valid))
		without := slices.Delete(slices.Clone(valid), i, i+1)

		require.Zero(t, judged(valid))
		require.Equal(t, Verdict{Lost: 1}, judged(without))
		require.Equal(t, Verdict{Doubled: 1}, judged(slices.Insert(slices.Clone(valid), i+r.IntN(len(valid)-i), valid[i])))
		require.Equal(t, Verdict{Reordered: 1}, judged(append(slices.Clone(valid[1:]), valid[0])))
		require.Equal(t, Verdict{Stray: 2}, judged(append(slices.Clone(valid), payload.Stamp{Publisher: 99}, payload.Stamp{Sequence: 9999})))

		publishers[valid[i].Publisher].refused = map[int]bool{valid[i].Sequence: true}
		require.Zero(t, judged(valid), "a refused message may arrive")
		require.Zero(t, judged(without), "or not")
	}
}
