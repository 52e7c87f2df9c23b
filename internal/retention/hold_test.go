package retention

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// holdAtDraft returns a rig that places a hold once it is armed and has written a file's successor.
// That is in the middle of the work, which the hold therefore cannot wait for.
func holdAtDraft(t *testing.T, options Options) (r *rig, armed *atomic.Bool) {
	armed = new(atomic.Bool)
	r = manualRig(t, t.TempDir(), wal.Options{SegmentSize: smallSegments.SegmentSize, Intercept: func(op, path string) error {
		if op == "sync" && filepath.Base(path) == "draft.tmp" && armed.CompareAndSwap(true, false) {
			assert.NoError(t, r.PlaceHold(t.Context(), "case-7", "", clerk))
		}
		return nil
	}}, options)
	return r, armed
}

func TestAHoldStopsARoundThatIsUnderWay(t *testing.T) {
	t.Parallel()
	r, armed := holdAtDraft(t, Options{MaxAge: instant, NoArchive: true})
	body := noise(1, 600)[0]
	r.publish("nowhere", body)
	r.churn(64)
	armed.Store(true)
	for range 2 {
		r.round()
		require.Len(t, r.Holds(), 1)
		require.True(t, onDisk(t, r.dir, body))
	}
	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.round()
	require.False(t, onDisk(t, r.dir, body))
	r.stop()
}

func TestAHoldStopsAnErasureThatIsUnderWay(t *testing.T) {
	t.Parallel()
	r, armed := holdAtDraft(t, Options{})
	secret := noise(1, 600)[0]
	r.publish("nowhere", secret)
	armed.Store(true)
	report, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{r.numberOf(secret)}, Execute: true})
	require.ErrorIs(t, err, ErrHeld)
	require.False(t, report.Executed)
	r.round()
	require.True(t, onDisk(t, r.dir, secret))

	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.round()
	require.False(t, onDisk(t, r.dir, secret))
	require.Empty(t, definitionsOf[*record.EraseStart](r.Manager))
	r.stop()
}

func TestAHoldCountsBeforeItIsLogged(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant})
	r.churn(32)
	r.removals.requested.Add(1)
	r.round()
	require.Zero(t, r.log.Kept())
}

func TestAnErasureDoesNotEndUnderAHold(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	// Each step asks the leader for holds. This one comes once the last step has removed the torn tail.
	torn := filepath.Join(r.Manager.dir.Torn(), "tail")
	require.NoError(t, os.MkdirAll(filepath.Dir(torn), 0o700))
	require.NoError(t, os.WriteFile(torn, secret, 0o600))
	r.options.Barrier = func(ctx context.Context) error {
		if _, err := os.Stat(torn); err == nil {
			return nil
		}
		r.options.Barrier = nil
		return r.PlaceHold(ctx, "case-7", "", clerk)
	}
	_, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{r.numberOf(secret)}, Execute: true})
	require.ErrorIs(t, err, ErrHeld)
	require.Len(t, definitionsOf[*record.EraseStart](r.Manager), 1)

	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.round()
	require.Empty(t, definitionsOf[*record.EraseStart](r.Manager))
}

var errNoLeader = errors.New("no leader")

// joinCluster gives the rig a cluster node's manager, which has not yet applied the leader's logged actions.
func (r *rig) joinCluster(barrier func(context.Context) error) {
	r.Manager = New(r.engine, Options{
		FetchSnapshot: func(context.Context, uint64, func(io.Reader) error) error { return errNoLeader },
		Barrier:       barrier,
	})
}

func TestAHoldDoesNotPostponeAnErasureThatHasEnded(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	number := record.Number(r.numberOf(secret))
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
		start := b.Note(&record.EraseStart{})
		b.Note(&record.EraseSelect{Erasure: start, Records: []record.Number{number}})
		b.Note(&record.EraseEnd{End: record.End{Of: start, Reason: record.Finished}})
		b.Note(&record.Hold{Name: "case-7"})
		return nil
	}))
	r.joinCluster(func(context.Context) error { return errNoLeader })
	r.round()
	require.False(t, onDisk(t, r.dir, secret))
}

func TestAHoldPostponesATruncationThatALeaderHasDecided(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	require.NoError(t, r.Snapshot(t.Context()))
	snapshot := record.Number(r.snapshots()[0].Record)
	require.NoError(t, r.logRecord(t.Context(), &record.Shorten{Records: snapshot, Payloads: snapshot, Why: forAge}))

	barrier := func() error { return errNoLeader }
	r.joinCluster(func(context.Context) error { return barrier() })
	require.ErrorIs(t, r.Round(t.Context()), errNoLeader)
	// The hold reaches this node only while it waits at the barrier.
	barrier = func() error {
		barrier = func() error { return nil }
		return r.logRecord(t.Context(), &record.Hold{Name: "case-7"})
	}
	for range 2 {
		r.round()
		require.True(t, onDisk(t, r.dir, secret))
		require.Zero(t, r.log.Kept())
	}
	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.round()
	require.False(t, onDisk(t, r.dir, secret))
}
