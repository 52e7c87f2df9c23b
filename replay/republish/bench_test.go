package republish

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// BenchmarkRetryDeadLetters retries b.N dead letters, so run it with a count: -benchtime 100000x.
func BenchmarkRetryDeadLetters(b *testing.B) {
	r := newRig(b)
	const batch = 20_000
	for left := b.N; left > 0; left -= batch {
		r.deadLetterAll("orders", min(left, batch))
	}
	request := Request{BackFrom: "dead", Filter: replay.Filter{Cause: "rejected", Source: "orders"}}
	timed := func(unit string, f func()) {
		began := time.Now()
		f()
		b.ReportMetric(time.Since(began).Seconds(), unit)
	}
	b.ResetTimer()
	var job Job
	timed("s/plan", func() { require.EqualValues(b, b.N, r.dryRun(request).Selected) })
	timed("s/execute", func() { job = r.replay(request) })
	timed("s/outcomes", func() { require.NoError(b, r.AddOutcomes(b.Context(), &job)) })
	require.EqualValues(b, b.N, job.Outcomes.Queued)
}
