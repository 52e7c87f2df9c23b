package backup

import (
	"crypto/ed25519"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

var headKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// head adds history that no state needs, and signs its end.
func (r *rig) head(at time.Time) attest.Head {
	r.publish("nowhere", numbered("m", 20)...)
	r.end()
	h, err := attest.HeadOf(r.node.Log())
	r.must(err)
	h.Sign(headKey, at)
	return h
}

func verifiedWith(t *testing.T, dir string, heads ...attest.Head) *recovery.Verification {
	t.Helper()
	v, err := recovery.Verify(t.Context(), datadir.Dir(dir), nil, heads...)
	require.NoError(t, err)
	return v
}

func TestAHeadOlderThanTheHistoryIsNeitherDamageNorAPass(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	first, second := r.head(time.Unix(1000, 0)), r.head(time.Unix(2000, 0))
	r.dropHistory()
	base, latest := r.node.Log().Kept().Base, r.head(time.Unix(3000, 0))
	r.backUp(s)
	r.stop()

	v := verifiedWith(t, r.dir, second, first, latest)
	assert.Empty(t, v.Problems)
	assert.Equal(t, []any{true, 1, 2, second.Signed, "age"}, []any{v.OK, v.Heads, v.HeadsUnchecked, v.LastUnchecked, v.BaseReason})

	v = verifiedWith(t, r.dir, first, second)
	assert.Empty(t, v.Problems)
	assert.False(t, v.OK)

	altered, renumbered := latest, first
	altered.Block, altered.Record = first.Block, first.Record
	renumbered.Record = latest.Record
	renumbered.Sign(headKey, first.Signed)
	for want, h := range map[string]attest.Head{"it has been altered": altered, "have been rewritten": renumbered} {
		v = verifiedWith(t, r.dir, h, latest)
		require.Len(t, v.Problems, 1)
		assert.Contains(t, v.Problems[0].Message, want)
	}

	dir, _ := restored(t, s, replay.When{Record: base})
	v = verifiedWith(t, dir, first)
	assert.Empty(t, v.Problems, "a restore may end the log before retention's record")
}

func TestACutThatRetentionHasNotLoggedIsDamage(t *testing.T) {
	t.Parallel()
	r := startRig(t, t.TempDir())
	old := r.head(time.Unix(1000, 0))
	r.archive()
	snapshots, err := r.node.Log().Snapshots()
	r.must(err)
	base, all := snapshots[len(snapshots)-1].Record, roaring64.New()
	all.AddRange(1, base+1)
	upkeep, err := r.node.Storage().StartMaintenance(t.Context())
	r.must(err)
	r.must(upkeep.Truncate(t.Context(), wal.Kept{Base: base, Payloads: base}, all, all))
	upkeep.End()
	later := r.head(time.Unix(2000, 0))
	r.stop()

	require.True(t, verifiedWith(t, r.dir).OK)
	v := verifiedWith(t, r.dir, old, later)
	require.Len(t, v.Problems, 1)
	assert.Contains(t, v.Problems[0].Message, "no record says that retention removed it")
}
