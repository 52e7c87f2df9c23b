package backup

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/replay"
)

func TestABackupUsesTheRightTimeAfterAWrongClock(t *testing.T) {
	t.Parallel()
	var wrongBy atomic.Int64
	skew := func() time.Duration { return time.Duration(wrongBy.Load()) }
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.declare("jobs", nil)
	r.publish("jobs", "before")
	r.archive()
	r.stop()

	wrongBy.Store(int64(age.Year))
	r = startRigWith(t, r.dir, skew)
	r.publish("jobs", "during")
	r.archive()
	require.Equal(t, uint64(1), r.backUp(s).Earliest, "the jump has removed no history")
	wrongBy.Store(0)
	r.publish("jobs", "after")
	between := time.Now()
	r.publish("jobs", "last")
	require.WithinRange(t, r.backUp(s).Time, between, time.Now())

	dir := filepath.Join(t.TempDir(), "restored")
	restored, err := Restore(t.Context(), s, dir, replay.When{Time: between}, Options{})
	require.NoError(t, err)
	require.WithinRange(t, restored.Time, between.Add(-time.Minute), between)
	require.Equal(t, []string{"before", "during", "after"}, startRig(t, dir).drainJobs())

	// A backup that ends with the clock behind cannot tell which of its times were right.
	wrongBy.Store(int64(-age.Year))
	r.publish("jobs", "behind")
	r.backUp(s)
	_, err = Restore(t.Context(), s, t.TempDir(), replay.When{Time: between}, Options{})
	require.ErrorContains(t, err, "before its clock was set back; name a record")
}
