package api

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
)

// withoutRoomForASocket returns a data directory in which the socket's name is taken.
func withoutRoomForASocket(t *testing.T) (dir, temporary string) {
	dir, temporary = t.TempDir(), t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, datadir.SocketName, "taken"), 0o700))
	t.Setenv("RUNTIME_DIRECTORY", "")
	t.Setenv("TMPDIR", temporary)
	return dir, temporary
}

func TestCommandsReachABrokerWhoseDirectoryHoldsNoSocket(t *testing.T) {
	dir, temporary := withoutRoomForASocket(t)
	n := openNode(t, dir)
	// This is what a crash leaves.
	stale, staleDir, err := listenElsewhere(dir)
	require.NoError(t, err)
	require.NoError(t, stale.Close())

	stop := serve(t, n, dir)
	require.NoDirExists(t, staleDir)
	names, err := vhosts(t.Context(), dir)
	require.NoError(t, err)
	require.Equal(t, []string{"/"}, names)
	require.False(t, IsStopped(dir))

	copied := t.TempDir()
	require.NoError(t, os.Link(filepath.Join(dir, datadir.SocketPathName), filepath.Join(copied, datadir.SocketPathName)))
	require.True(t, IsStopped(copied), "a copy leads to the original's broker")

	socketDir, err := socketDirElsewhere(dir)
	require.NoError(t, err)
	require.NoError(t, os.Chmod(socketDir, 0o777))
	_, err = vhosts(t.Context(), dir)
	require.ErrorIs(t, err, fs.ErrPermission, "a socket that others could have put there is not used")
	require.NoError(t, os.Chmod(socketDir, 0o700))

	stop()
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	require.Empty(t, left)
	require.NoFileExists(t, filepath.Join(dir, datadir.SocketPathName))
}

func TestABrokerServesWithNoPlaceForASocket(t *testing.T) {
	dir, temporary := withoutRoomForASocket(t)
	require.NoError(t, os.Remove(temporary))
	serve(t, openNode(t, dir), dir)
	_, err := vhosts(t.Context(), dir)
	require.ErrorContains(t, err, "--server")
}
