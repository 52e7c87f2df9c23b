package retention

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
)

func TestADetachedFollowerDoesItsErasuresOnce(t *testing.T) {
	t.Parallel()
	r, secret := manualRig(t, t.TempDir(), smallSegments, Options{}), noise(1, 600)[0]
	r.publish("nowhere", secret)
	list := []record.Number{record.Number(r.numberOf(secret))}
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
		b.Note(&record.Members{})
		start := b.Note(&record.EraseStart{})
		b.Note(&record.EraseSelect{Erasure: start, Records: list})
		b.Note(&record.EraseEnd{End: record.End{Of: start, Reason: record.Finished}})
		return nil
	}))
	require.True(t, onDisk(t, r.dir, secret))
	r.round()
	require.False(t, onDisk(t, r.dir, secret))

	torn := filepath.Join(datadir.Dir(r.dir).Torn(), "later")
	require.NoError(t, os.MkdirAll(filepath.Dir(torn), 0o700))
	require.NoError(t, os.WriteFile(torn, nil, 0o600))
	require.NoError(t, New(r.engine, Options{}).Round(t.Context()))
	require.FileExists(t, torn)
	r.stop()
}

func TestATruncationWaitsForItsSnapshot(t *testing.T) {
	t.Parallel()
	r := manualRig(t, t.TempDir(), smallSegments, Options{})
	r.churn(64)
	require.NoError(t, r.Snapshot(t.Context()))
	s, elsewhere := r.snapshots()[0], filepath.Join(t.TempDir(), "snapshot")
	require.NoError(t, os.Rename(s.Path, elsewhere))
	require.NoError(t, r.logRecord(t.Context(), &record.Shorten{Records: record.Number(s.Record), Payloads: record.Number(s.Record), Why: forAge}))

	failure := errors.New("no node answers")
	r.Manager = New(r.engine, Options{FetchSnapshot: func(_ context.Context, _ uint64, take func(io.Reader) error) error {
		f, err := os.Open(elsewhere)
		require.NoError(t, err)
		defer f.Close()
		if failure != nil {
			return failure
		}
		return take(f)
	}})
	r.round()
	require.Zero(t, r.log.Kept().Base)
	failure, r.leaderActions.retryTruncationAt = nil, time.Time{}
	r.round()
	require.Equal(t, s.Record, r.log.Kept().Base)
	r.stop()
}
