package recovery

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

// A broker of the first release on another machine is visible here only through its lock on the index.
func TestALockedIndexIsRefusedAndKept(t *testing.T) {
	for _, ownerKnown := range []bool{true, false} {
		s := newScenario(t)
		s.crash()
		if !ownerKnown {
			require.NoError(t, os.Remove(filepath.Join(s.index, datadir.OwnerName)))
		}
		live, err := index.Open(s.index, nil)
		require.NoError(t, err)
		tables, err := filepath.Glob(filepath.Join(s.index, "*.sst"))
		require.NoError(t, err)
		require.NotEmpty(t, tables)

		_, err = Open(t.Context(), datadir.Dir(s.dir), Options{})
		require.ErrorIs(t, err, wal.ErrLocked)
		require.NotErrorIs(t, err, index.ErrDamaged)
		require.FileExists(t, tables[0])
		require.NoError(t, live.Close())
	}
}
