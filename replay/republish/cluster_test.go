package republish

import (
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

func TestAClusterReplaysOnlyWhatEveryNodeKeeps(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("jobs", nil)
	all, _ := numbered("m", 2)
	r.publish("", "jobs", all[0])
	r.publish("", "nowhere", all[1])
	require.NoError(t, retention.New(r.engine, retention.Options{}).Snapshot(t.Context()))
	snapshots, err := r.engine.Log().Snapshots()
	require.NoError(t, err)
	u, err := r.engine.Storage().StartMaintenance(t.Context())
	require.NoError(t, err)
	// The horizon passes both payloads, and neither is removed yet.
	u.WholeFilesOnly = true
	require.NoError(t, u.Truncate(t.Context(), wal.Kept{Payloads: snapshots[0].Record}, roaring64.New(), roaring64.New()))
	u.End()
	require.NoError(t, r.conn.Close())
	require.NoError(t, r.stop())

	plan, err := PlanStopped(t.Context(), r.dir, Request{Queue: "jobs"}, replay.Options{})
	require.NoError(t, err)
	require.EqualValues(t, 2, plan.Selected)

	log, err := recovery.ReadLog(datadir.Dir(r.dir))
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, log.WriteVote(wal.Vote{Node: 1}))
	plan, err = PlanStopped(t.Context(), r.dir, Request{Queue: "jobs"}, replay.Options{})
	require.NoError(t, err)
	require.EqualValues(t, 1, plan.Selected)
	require.Equal(t, map[string]uint64{"not_kept": 1}, plan.LeftOut)
}
