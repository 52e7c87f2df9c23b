//go:build valkey

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/test/harness"
)

// startValkey returns a Valkey, and a function that runs a command on it.
func startValkey(t *testing.T) (Target, func(...string) any) {
	launcher, err := process.Valkey(t.TempDir(), harness.ReservePorts(t, 0), "./valkey.sh")
	require.NoError(t, err)
	p, err := launcher.Launch(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Discard()) })
	c, err := client.DialValkey(t.Context(), p.URL(), client.DefaultTimeout)
	require.NoError(t, err)
	return LaunchedTarget(p), func(words ...string) any {
		reply, err := c.Do(words...)
		require.NoError(t, err)
		return reply
	}
}

func TestValkeyPassesEveryWorkload(t *testing.T) {
	target, do := startValkey(t)
	require.Equal(t, []any{"appendfsync", "always"}, do("CONFIG", "GET", "appendfsync"))
	require.Equal(t, []any{"appendonly", "yes"}, do("CONFIG", "GET", "appendonly"))

	batches, huge := Workloads()[0], Workloads()[2]
	batches.Name, batches.Transactions, batches.Outstanding = "batches", true, 70
	batches.Publishers, batches.Queues, batches.Consumers, batches.Prefetch = 2, 6, 4, 0
	huge.Name, huge.Size = "larger than the read buffer", 300<<10
	for _, w := range append(Workloads(), batches, huge, WithVariant(Workloads()[3], Variant{Redeclare: true})) {
		r, err := Run(t.Context(), target, counted(w, 203))
		require.NoError(t, err, w.Name)
		require.Zero(t, r.Verdict, w.Name)
		require.Equal(t, []int{203, 203 * w.copies()}, []int{r.Confirmed, r.Deliveries}, w.Name)
		require.Positive(t, r.BrokerCPU, w.Name)
		require.Equal(t, 0, do("DBSIZE"), w.Name)
	}

	_, err := Run(t.Context(), target, WithVariant(counted(Workloads()[0], 1), Variant{Deduplicate: true}))
	require.ErrorIs(t, err, ErrNoEquivalent)
}

func TestValkeyVerdictFailsOnPlantedFaults(t *testing.T) {
	target, do := startValkey(t)
	// takeFirst consumes a stream's first entry, and returns its body.
	takeFirst := func(stream string) string {
		entries := do("XREADGROUP", "GROUP", "g", "other", "COUNT", "1", "STREAMS", stream, ">").([]any)[0].([]any)[1]
		entry := entries.([]any)[0].([]any)
		do("XACK", stream, "g", fmt.Sprint(entry[0]))
		return fmt.Sprint(entry[1].([]any)[1])
	}
	add := func(stream, body string) { do("XADD", stream, "*", "b", body) }

	for _, c := range []struct {
		fault func(streams []string)
		want  Verdict
	}{
		{func(s []string) { takeFirst(s[0]) }, Verdict{Lost: 1}},
		{func(s []string) { add(s[0], takeFirst(s[0])) }, Verdict{Reordered: 1}},
		{func(s []string) { body := takeFirst(s[0]); add(s[0], body); add(s[0], body) }, Verdict{Reordered: 1, Doubled: 1}},
		{func(s []string) { add(s[0], takeFirst(s[0])[1:]+" ") }, Verdict{Altered: 1, Lost: 1}},
		{func(s []string) { add(s[1], takeFirst(s[0])) }, Verdict{Stray: 1, Lost: 1}},
	} {
		w := WithVariant(counted(Workloads()[0], 20), Variant{Backlog: true})
		w.Queues, target.Patience = 2, shortPatience
		ctx, l := NewLoad(t.Context(), target, w)
		r, err := l.RunBacklog(ctx, func(time.Time) error { c.fault(l.Topology.Queues); return nil })
		require.NoError(t, err)
		require.Equal(t, c.want, r.Verdict)
	}
}
