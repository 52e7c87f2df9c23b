package backup

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

func TestARestoreNamesTheProtectionsThatItUndoes(t *testing.T) {
	t.Parallel()
	r, s := startRig(t, t.TempDir()), newStore(t)
	r.must(r.node.Do(t.Context(), func(b *broker.Broker) error { return b.AddUser("ann", nil, []byte("hash"), record.Actor{}) }))
	before := r.end()
	r.must(r.node.Do(t.Context(), func(b *broker.Broker) error {
		b.Note(&record.Hold{Name: "case-114"})
		b.Note(&record.HoldRelease{End: record.End{Of: b.Note(&record.Hold{Name: "closed"})}})
		return b.DeleteUser("ann", record.Actor{})
	}))
	r.backUp(s)

	_, whole := restored(t, s, replay.When{})
	assert.Empty(t, whole.Notes)
	_, earlier := restored(t, s, replay.When{Record: before})
	require.Len(t, earlier.Notes, 2)
	assert.Contains(t, earlier.Notes[0], "changes to users and permissions are undone (1)")
	assert.Contains(t, earlier.Notes[1], `"case-114"`)
}
