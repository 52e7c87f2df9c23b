package compare

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/test/fakebroker"
)

func TestCompareAlternates(t *testing.T) {
	var order []string
	contenders := []Contender{{Name: "a", Target: start(t, new(fakebroker.Broker))}, {Name: "b", QueueType: "quorum", Target: start(t, new(fakebroker.Broker))}}
	c := Comparison{Contenders: contenders, Rounds: 2, Progress: func(name string, _ int, _ bench.Result) { order = append(order, name) }}
	summaries, err := c.Compare(t.Context(), counted(bench.Workloads()[0], 50))
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b", "a", "b", "a", "b"}, order)
	runs := summaries[1].Runs
	require.Len(t, runs, 2)
	require.Equal(t, "quorum", runs[0].Workload.QueueType)
	require.Equal(t, (runs[0].Rate+runs[1].Rate)/2, summaries[1].Rate)

	contenders[1].Target = start(t, &fakebroker.Broker{Left: 1})
	_, err = c.Compare(t.Context(), counted(bench.Workloads()[0], 50))
	require.ErrorContains(t, err, "headline on b: the broker failed the check of its messages: 1 doubled")
}

func TestCompareSkipsAContenderThatFellBehind(t *testing.T) {
	slow := &fakebroker.Broker{Tamper: func(_ int, m fakebroker.Message) []fakebroker.Message {
		time.Sleep(time.Millisecond)
		return []fakebroker.Message{m}
	}}
	c := Comparison{Contenders: []Contender{{Name: "slow", Target: start(t, slow)}}, Rounds: 1, Progress: func(string, int, bench.Result) {}}
	w := counted(bench.Workloads()[0], 20)
	for _, step := range []struct{ rate, runs int }{{5000, 1}, {10_000, 0}, {2000, 1}} {
		w.Rate = step.rate
		summaries, err := c.Compare(t.Context(), w)
		require.NoError(t, err)
		require.Len(t, summaries[0].Runs, step.runs, "at %d a second", step.rate)
	}
}

func counted(w bench.Workload, messages int) bench.Workload {
	w.Messages, w.Duration = messages, time.Hour
	return w
}

func start(t *testing.T, b *fakebroker.Broker) bench.Target {
	return bench.Target{URL: b.Start(t), Patience: time.Minute}
}
