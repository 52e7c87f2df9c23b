package retention

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// startEdit starts a job that lists one message, and that nobody runs.
func (r *rig) startEdit(message uint64, edit []byte) (job record.Number) {
	r.t.Helper()
	require.NoError(r.t, r.engine.Do(r.t.Context(), func(b *broker.Broker) (err error) {
		if job, err = b.StartReplay(record.ReplayStart{Name: "fix", Target: record.ToOriginalExchange, VHost: "/", Messages: 1}, edit); err != nil {
			return err
		}
		return b.SelectForReplay(&record.ReplaySelect{Job: job, Items: record.Items{{Message: record.Number(message)}}})
	}))
	return job
}

func (r *rig) cancel(job record.Number) {
	r.t.Helper()
	require.NoError(r.t, r.engine.Do(r.t.Context(), func(b *broker.Broker) error { return b.EndReplay(job, "", clerk) }))
}

func TestAnEditIsErasedOnceItsJobHasEnded(t *testing.T) {
	t.Parallel()
	r, bodies := manualRig(t, t.TempDir(), wal.Options{}, Options{}), noise(2, 600)
	r.publish("nowhere", bodies[0])
	// The message is what links the edit to an erasure in another virtual host.
	request := EraseRequest{Messages: []uint64{r.numberOf(bodies[0])}, VHost: "other", Execute: true}
	job := r.startEdit(request.Messages[0], bodies[1])

	report, err := r.Erase(t.Context(), request)
	require.NoError(t, err)
	require.ErrorContains(t, report.Unfinished(), "still needs its edit")
	require.True(t, onDisk(t, r.dir, bodies[1]))

	r.cancel(job)
	for _, want := range []uint64{1, 0} {
		report, err = r.Erase(t.Context(), request)
		require.NoError(t, err)
		require.Equal(t, want, report.Edits)
		require.False(t, onDisk(t, r.dir, bodies[1]))
	}
	r.stop()
}

func TestRetentionKeepsAnEditWhileItsJobRuns(t *testing.T) {
	t.Parallel()
	r, bodies := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant}), noise(2, 600)
	r.publish("nowhere", bodies[0])
	job := r.startEdit(r.numberOf(bodies[0]), bodies[1])
	r.churn(64)
	r.round()
	require.Greater(t, r.log.Kept().Base, uint64(job))
	edit, err := r.log.Payload(uint64(job))
	require.NoError(t, err)
	require.Equal(t, bodies[1], edit)

	r.cancel(job)
	r.churn(64)
	r.round()
	_, err = r.Erase(t.Context(), EraseRequest{Execute: true})
	require.NoError(t, err)
	require.False(t, onDisk(t, r.dir, bodies[1]))
	r.stop()
}
