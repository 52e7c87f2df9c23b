package retention

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func TestEraseReachesTheExpressionsOfItsVirtualHostAndCountsThoseOfFormat1(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{ArchiveAfter: 1})
	texts := noise(3, 500)
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
		for i, vhost := range []string{"/", "", "other"} {
			b.NoteSearch(record.NewSearch(vhost, string(texts[i]), clerk))
			b.Note(&record.Read{VHost: vhost, Selection: "body.card == 1"})
			b.Note(&record.Read{VHost: vhost, Selection: record.ReadByErasure})
		}
		return nil
	}))
	r.churn(64)
	require.NoError(t, r.archive(t.Context(), nil))

	report, err := r.Erase(t.Context(), EraseRequest{VHost: "/", Execute: true})
	require.NoError(t, err)
	require.Equal(t, Erasure{Executed: true}, report, "an id that matches nothing is no reason")
	report, err = r.Erase(t.Context(), EraseRequest{VHost: "/", ByExpression: true, Execute: true})
	require.NoError(t, err)
	require.Equal(t, Erasure{Executed: true, Searches: 2, SearchesLeft: 2}, report)
	for i, kept := range []bool{false, false, true} {
		require.Equal(t, kept, onDisk(t, r.dir, texts[i]))
	}
	r.stop()
}
