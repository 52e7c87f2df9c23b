package retention

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/recovery"
)

// rigAt starts a broker whose clock is ahead by so much, and can be set.
func rigAt(t *testing.T, dir string, ahead time.Duration, options Options) (*rig, *atomic.Int64) {
	skew := new(atomic.Int64)
	skew.Store(int64(ahead))
	config := engine.Config{DataDir: dir, Log: smallSegments, Skew: func() time.Duration { return time.Duration(skew.Load()) }}
	return openRigWith(t, config, func(n *engine.Engine) *Manager { return New(n, options) }), skew
}

// leaveHistory writes a message that nothing needs, and a snapshot that it could be removed up to.
func (r *rig) leaveHistory() (body []byte) {
	body = noise(1, 2000)[0]
	r.publish("nowhere", body)
	r.churn(64)
	r.round()
	require.NoError(r.t, r.Snapshot(r.t.Context()))
	return body
}

func (r *rig) requireGap(want bool) {
	r.t.Helper()
	r.retention.nextCheck = time.Time{}
	r.round()
	plan, err := r.Retention()
	require.NoError(r.t, err)
	require.Equal(r.t, want, plan.Gap)
}

func TestAJumpRemovesNoHistory(t *testing.T) {
	t.Parallel()
	r, skew := rigAt(t, t.TempDir(), 0, Options{PayloadMaxAge: age.Day})
	body := r.leaveHistory()
	skew.Store(int64(age.Year))
	r.requireGap(false)
	r.stop()

	// The gap is remembered by later runs, which have none of their own.
	for range 2 {
		r, _ = rigAt(t, r.dir, 2*age.Year, Options{PayloadMaxAge: age.Day})
		r.requireGap(true)
		r.stop()
	}
	r, _ = rigAt(t, r.dir, 0, Options{PayloadMaxAge: age.Day})
	r.requireGap(false)
	require.Zero(t, r.log.Kept())
	require.True(t, onDisk(t, r.dir, body))
}

func TestAGapCountsOnceItIsApplied(t *testing.T) {
	t.Parallel()
	r, _ := rigAt(t, t.TempDir(), -age.Year, Options{})
	body := r.leaveHistory()
	r.stop()

	in, err := recovery.Inspect(t.Context(), datadir.Dir(r.dir), nil)
	require.NoError(t, err)
	plan, err := StoppedRetention(in.Log, in.State)
	require.NoError(t, err)
	require.True(t, plan.Gap)
	require.Equal(t, in.Log.End().Record, plan.Removal.Records)
	require.NoError(t, in.Close())

	r, _ = rigAt(t, r.dir, 0, Options{})
	r.requireGap(true)
	require.True(t, onDisk(t, r.dir, body))
	done, err := r.ApplyLimits(t.Context(), clerk)
	require.NoError(t, err)
	require.True(t, done.Applied)
	require.Equal(t, plan.Removal.Records, r.log.Kept().Base)
	require.False(t, onDisk(t, r.dir, body))
	r.stop()

	r, _ = rigAt(t, r.dir, 0, Options{})
	r.requireGap(false)
	require.NotZero(t, r.limitState.gapsCountUntil.Load())
}

func TestShortGapsCountAndRunningTimeOutlastsALongOne(t *testing.T) {
	t.Parallel()
	options := Options{MaxAge: 2 * time.Minute}
	r, _ := rigAt(t, t.TempDir(), 0, options)
	body := r.leaveHistory()
	for i := range 3 {
		require.True(t, onDisk(t, r.dir, body))
		r.stop()
		r, _ = rigAt(t, r.dir, age.Year+time.Duration(i)*50*time.Second, options)
		r.requireGap(true)
	}
	r.stop()
	r, _ = rigAt(t, r.dir, age.Year+150*time.Second, options)
	r.round()
	require.False(t, onDisk(t, r.dir, body))
}
