package retention

import (
	"os"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

func TestEraseReachesEveryKindOfFile(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant, ArchiveAfter: 1})
	r.declare("dead", nil)
	r.declare("jobs", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	bodies := noise(5, 2000)
	relic, archived, bystander, last, queued := bodies[0], bodies[1], bodies[2], bodies[3], bodies[4]
	r.publish("jobs", relic)
	r.round()
	r.publish("jobs", archived, bystander)
	r.churn(64)
	require.NoError(t, r.archive(t.Context(), nil))
	r.publish("jobs", last, queued)
	r.drain("jobs", relic, archived, bystander)
	require.NoError(t, r.take("jobs").Reject(false))
	r.drain("dead", last)
	require.NoError(t, os.Mkdir(datadir.Dir(r.dir).Torn(), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(datadir.Dir(r.dir).Torn(), "tail"), last, 0o600))

	chosen := []uint64{r.numberOf(relic), r.numberOf(archived), r.numberOf(last), r.numberOf(queued)}
	request := EraseRequest{Messages: chosen, By: clerk}
	want := Erasure{Selected: 4, Erased: 3, Overlays: 1, Queued: 1, QueuedMessages: chosen[3:]}
	for _, request.Execute = range []bool{false, true} {
		if request.Execute {
			want.Executed, want.TornFiles = true, 1
		}
		report, err := r.Erase(t.Context(), request)
		require.NoError(t, err)
		require.Equal(t, want, report)
		for _, body := range [][]byte{relic, archived, last} {
			require.Equal(t, !request.Execute, onDisk(t, r.dir, body))
		}
	}
	for _, n := range chosen[:3] {
		_, err := r.log.Payload(n)
		require.ErrorIs(t, err, wal.ErrErased)
		_, err = r.log.Record(n)
		require.NoError(t, err)
	}
	r.numberOf(bystander)
	r.drain("jobs", queued)
	require.EqualValues(t, 4, r.stop().PayloadsGone)
}

func TestOnlyMessagesCanBeErased(t *testing.T) {
	r := manualRig(t, t.TempDir(), wal.Options{}, Options{})
	for n := range r.log.End().Record + 2 {
		_, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{n}, Execute: true})
		require.Error(t, err, "record %d", n)
	}
	require.Zero(t, r.stop().PayloadsGone)
}

// A torn tail can hold a message that the log never had, or has no longer.
func TestTornTailsAreRemovedEvenIfNoMessageMatches(t *testing.T) {
	r := manualRig(t, t.TempDir(), wal.Options{}, Options{})
	body := noise(1, 2000)[0]
	require.NoError(t, os.Mkdir(datadir.Dir(r.dir).Torn(), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(datadir.Dir(r.dir).Torn(), "tail"), body, 0o600))
	report, err := r.Erase(t.Context(), EraseRequest{By: clerk, Execute: true})
	require.NoError(t, err)
	require.Equal(t, Erasure{Executed: true, TornFiles: 1}, report)
	require.False(t, onDisk(t, r.dir, body))
	r.stop()
}
