package retention

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/wal/logdir"
)

// archivedNeighbours returns how many payloads share the archived chunk of the message with this body.
func (r *rig) archivedNeighbours(body []byte) (payloads int) {
	r.t.Helper()
	n, v := r.numberOf(body), r.log.Current()
	seg := v.Segments[r.log.SearchSegments(v, func(b *logdir.BlockSummary) bool { return b.First <= n })]
	require.NotZero(r.t, seg.Name, "the message is archived")
	require.NoError(r.t, r.log.EachContents(r.t.Context(), seg, logdir.AllBlocks, func(c *logdir.DecodedBlock) error {
		if i, ok := c.Find(n); ok {
			payloads = len(c.RecordsIn(c.Slots[i].Chunk))
		}
		return nil
	}))
	return payloads
}

func TestTheArchiveKeepsQueuedMessagesInSmallChunks(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{ArchiveAfter: 1})
	r.declare("jobs", nil)
	r.publish("jobs", noise(4000, 1)...)
	r.round()
	for range 2 {
		queued, unrouted := noise(200, 1000), noise(200, 1000)
		r.publish("jobs", queued...)
		r.publish("nowhere", unrouted...)
		r.churn(64)
		r.round()
		require.LessOrEqual(t, r.archivedNeighbours(queued[100]), 8)
		require.Greater(t, r.archivedNeighbours(unrouted[100]), 32)
	}
}

func TestALargeBacklogIsNotReadForEachRoundOfArchiving(t *testing.T) {
	t.Parallel()
	for queue, small := range map[string]bool{"jobs": true, "nowhere": false} {
		r := manualRig(t, t.TempDir(), smallSegments, Options{ArchiveAfter: 1})
		r.declare("jobs", nil)
		r.publish(queue, noise(200, 1000)...)
		r.churn(64)
		r.round()
		set := r.queued
		set.usesLeft = 1000 // as after a backlog of smallBacklog + 1000*queuedReuse

		later := noise(200, 1000)
		r.publish(queue, later...)
		r.churn(64)
		r.round()
		require.Same(t, set, r.queued)
		require.Equal(t, small, r.archivedNeighbours(later[100]) <= 8, "newer payloads are taken to be like the earlier ones")
		require.Less(t, set.usesLeft, 1000-len(later))

		set.usesLeft = 0
		r.churn(64)
		r.round()
		require.NotSame(t, set, r.queued)
	}
}
