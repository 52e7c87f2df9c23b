package retention

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

func TestAnErasureRemovesWhatIsLeftOnlyForAPin(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	r.churn(32)
	r.pin()
	r.round()
	require.NotZero(t, r.log.Kept().Base)
	require.True(t, onDisk(t, r.dir, secret))

	// The message has left the log, so no filter selects it.
	report, err := r.Erase(t.Context(), EraseRequest{Execute: true})
	require.NoError(t, err)
	require.True(t, report.Executed)
	require.False(t, onDisk(t, r.dir, secret))
}

// leftInALink returns a rig whose retention has passed a secret, and keeps it in a file of the backlog.
func leftInALink(t *testing.T) (*copyingRig, []byte) {
	r, secret := newCopyingRig(t, smallLimit), noise(1, 100)[0]
	r.fill(64)
	r.publish("nowhere", secret)
	r.fill(64)
	r.pushPast()
	require.True(t, onDisk(t, r.dir, secret))
	return r, secret
}

func TestAnErasureRemovesWhatRetentionHasLeftInABacklog(t *testing.T) {
	t.Parallel()
	r, secret := leftInALink(t)
	_, err := r.Erase(t.Context(), EraseRequest{Execute: true})
	require.NoError(t, err)
	require.False(t, onDisk(t, r.dir, secret))
	r.stop()
}

// becomeNode makes the running manager act as a cluster node's, and returns the record up to which it reports erasures done.
func (r *rig) becomeNode() (erased *uint64) {
	erased, r.leaderActions.clustered = new(uint64), true
	r.options.FetchSnapshot = func(context.Context, uint64, func(io.Reader) error) error { return errNoLeader }
	r.options.Erased = func(record uint64) { *erased = record }
	return erased
}

func TestANodeErasesWhatOnlyItHasLeft(t *testing.T) {
	t.Parallel()
	r, secret := leftInALink(t)
	erased := r.becomeNode()
	r.pin()
	// The leader's files were cut differently, and it no longer had the message to list.
	var end record.Number
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
		end = b.Note(&record.EraseEnd{End: record.End{Of: b.Note(&record.EraseStart{}), Reason: record.Finished}})
		return nil
	}))
	r.round()
	require.Less(t, *erased, uint64(end), "it has reported the erasure before it has swept")
	require.False(t, onDisk(t, r.dir, secret))
	r.round()
	require.GreaterOrEqual(t, *erased, uint64(end))
}

func TestALeaderLogsAnErasureOfWhichOnlyOthersMayHaveAnything(t *testing.T) {
	t.Parallel()
	r, _ := leftInALink(t)
	r.becomeNode()
	_, err := r.Erase(t.Context(), EraseRequest{Execute: true})
	require.NoError(t, err)
	require.NoError(t, r.scanNewRecords(t.Context()))
	require.Len(t, r.leaderActions.erasures, 1)
}

func TestRetentionRemovesAgainWhatARepairBringsBack(t *testing.T) {
	t.Parallel()
	dir, old := t.TempDir(), noise(1, 600)[0]
	r := manualRig(t, dir, smallSegments, Options{})
	r.publish("nowhere", old)
	r.churn(64)
	require.NoError(t, r.Snapshot(t.Context()))
	r.stop()
	unshortened := sourceOf(t, dir)

	r = manualRig(t, dir, smallSegments, Options{})
	require.NoError(t, r.truncate(t.Context(), wal.Kept{Payloads: r.snapshots()[0].Record}, forAge, false))
	require.False(t, onDisk(t, dir, old))
	archive, err := filepath.Glob(filepath.Join(dir, "log", "archive", "0*"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(archive[0], 10))
	require.NoError(t, r.Scrub(t.Context(), func(_, _ uint64) {}))
	require.Empty(t, r.Repair(t.Context(), unshortened).Left)
	r.round()
	require.False(t, onDisk(t, dir, old))
	r.stop()
}
