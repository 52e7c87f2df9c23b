package retention

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/wal"
)

func TestALowerAgeWaitsAndThenRemovesExactlyWhatIsOlder(t *testing.T) {
	t.Parallel()
	// The history is written three days ago, then one day ago, by a broker that takes no snapshot.
	dir, bodies := t.TempDir(), noise(2, 2000)
	for i, ago := range []time.Duration{3 * age.Day, age.Day} {
		r := openRigWith(t, engine.Config{DataDir: dir, Log: smallSegments, Skew: func() time.Duration { return -ago }},
			func(n *engine.Engine) *Manager { return New(n, Options{MaxAge: 7 * age.Year}) })
		r.publish("nowhere", bodies[i])
		r.churn(64)
		r.round()
		require.Empty(t, r.snapshots())
		r.stop()
	}
	r := manualRig(t, dir, smallSegments, Options{MaxAge: 2 * age.Day})
	old, young := r.numberOf(bodies[0]), r.numberOf(bodies[1])
	r.round()
	plan, err := r.Retention()
	require.NoError(t, err)
	require.Equal(t, 7*age.Year, plan.InForce.MaxAge)
	require.Equal(t, 2*age.Day, plan.Waiting.MaxAge)
	require.True(t, old < plan.Removal.Records && plan.Removal.Records < young)
	require.Zero(t, r.log.Kept())

	done, err := r.ApplyLimits(t.Context(), clerk)
	require.NoError(t, err)
	require.True(t, done.Applied)
	require.Equal(t, Limits{InForce: *plan.Waiting}, r.Limits())
	require.Equal(t, plan.Removal.Records, r.log.Kept().Base)
	require.False(t, onDisk(t, dir, bodies[0]))
	require.Equal(t, young, r.numberOf(bodies[1]))
	require.Len(t, r.snapshots(), 2, "the younger history can go on time too")
	r.stop()

	r = manualRig(t, dir, smallSegments, Options{MaxAge: 2 * age.Day})
	require.Nil(t, r.Limits().Waiting)
}

func TestALowerSizeNeitherRemovesNorBlocksUntilItIsApplied(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: 8 * smallLimit})
	r.churn(2048)
	r.round()
	r.stop()

	r = manualRig(t, r.dir, smallSegments, Options{MaxSize: smallLimit})
	r.round()
	require.Zero(t, r.log.Kept())
	require.Empty(t, r.engine.Blocked())
	require.NoError(t, r.PlaceHold(t.Context(), "case-7", "", clerk))
	done, err := r.ApplyLimits(t.Context(), clerk)
	require.NoError(t, err)
	require.True(t, done.Held)
	require.Positive(t, done.Removal.Bytes)
	require.Zero(t, r.log.Kept())

	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.awaitUnblocked()
	require.LessOrEqual(t, r.Stats().Used, int64(smallLimit*trimAt/100))
	r.stop()
}

func TestInFormat1LimitsWaitWithoutARecord(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), wal.Options{}, Options{})
	setFormat := func(version uint32) {
		var replaces record.Number
		r.engine.PeekState(func(s *index.State) { replaces = s.FormatRecord() })
		require.NoError(t, r.logRecord(t.Context(), &record.Format{Version: version, Replaces: replaces}))
	}
	setFormat(record.Format1)
	r.churn(32)
	r.Manager = New(r.engine, Options{MaxAge: instant})
	r.round()
	require.NotNil(t, r.Limits().Waiting)
	require.Zero(t, r.log.Kept())
	require.Empty(t, definitionsOf[*record.Retention](r.Manager))

	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error { b.Upgrade(); return nil }))
	r.round()
	recorded := definitionsOf[*record.Retention](r.Manager)[0].Record.(*record.Retention)
	require.Zero(t, recorded.InForce)
	require.Equal(t, instant, recorded.Configured.MaxAge)
}
