package retention

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal/logdir"
)

func (r *rig) pin() *logdir.Pin {
	pin, err := r.log.Pin()
	require.NoError(r.t, err)
	r.t.Cleanup(pin.Release)
	return pin
}

func (r *rig) readPinned(pin *logdir.Pin) error {
	for _, f := range pin.Files {
		if _, err := logdir.OpenFile(r.Manager.dir.Log(), f).WriteTo(io.Discard); err != nil {
			return err
		}
	}
	return nil
}

func TestAStuckPinCostsNoHistoryAndFailsBeforeItBlocks(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: smallLimit, NoArchive: true})
	for r.Stats().Used < smallLimit*trimTo/100 {
		r.churn(32)
		r.round()
	}
	pin, outlivedRetention := r.pin(), false
	for r.readPinned(pin) == nil {
		outlivedRetention = r.log.Kept().Base > 0
		r.churn(32)
		r.round()
		require.Empty(t, r.engine.Blocked())
		require.LessOrEqual(t, r.Stats().Used, int64(smallLimit*blockAt/100))
		require.Greater(t, r.Stats().Used-r.log.PinnedBytes(), int64(smallLimit*55/100))
	}
	require.True(t, outlivedRetention)
	require.ErrorIs(t, r.readPinned(pin), logdir.ErrFileGone)
	r.stop()
}

func TestAnErasureLeavesNothingForAPin(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{ArchiveAfter: 1}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	r.churn(64)
	pin := r.pin()
	r.round()
	require.Zero(t, r.log.Unarchived())
	require.NoError(t, r.readPinned(pin))

	report, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{r.numberOf(secret)}, Execute: true})
	require.NoError(t, err)
	require.True(t, report.Executed)
	require.False(t, onDisk(t, r.dir, secret))
	require.ErrorIs(t, r.readPinned(pin), logdir.ErrFileGone)
}

func TestRetentionWaitsForALeaseOnlyWhileThereIsRoom(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: smallLimit, NoArchive: true})
	lease, err := r.log.Lease(t.Context())
	require.NoError(t, err)
	var peak int64
	for r.log.Kept().Base == 0 {
		require.False(t, lease.Revoked())
		peak = r.Stats().Used
		r.churn(32)
		r.round()
		require.Empty(t, r.engine.Blocked())
	}
	require.True(t, lease.Revoked())
	require.Greater(t, peak, int64(smallLimit*trimAt/100))
}

func TestAgeWaitsForALeaseOnlyForAWhile(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant})
	lease, err := r.log.Lease(t.Context())
	require.NoError(t, err)
	r.churn(32)
	r.round()
	require.Zero(t, r.log.Kept())
	r.retention.leasedSince = time.Now().Add(-maxLeaseWait)
	r.round()
	require.True(t, r.log.Kept().Base > 0 && lease.Revoked())
}

func TestWhatARequestHasTakenStaysUntilItIsSent(t *testing.T) {
	t.Parallel()
	r, body := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant}), noise(1, 600)[0]
	r.publish("nowhere", body)
	sending := r.engine.NewLease()
	sending.Cover([]event.Event{{Content: event.Content{Message: record.Number(r.numberOf(body))}}})
	r.round()
	require.True(t, r.log.Kept().Base > 0 && onDisk(t, r.dir, body))
	sending.Release()
	r.churn(32)
	r.round()
	require.False(t, onDisk(t, r.dir, body))
}
