package api

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api/socket"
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

// fallbackDir returns the directory outside dataDir that has its socket.
func fallbackDir(t *testing.T, dataDir string) string {
	t.Helper()
	path, err := os.ReadFile(filepath.Join(dataDir, datadir.SocketPathName))
	require.NoError(t, err)
	require.DirExists(t, string(path))
	return string(path)
}

func TestCommandsReachABrokerThroughTheFallbackSocket(t *testing.T) {
	dir, temporary := withoutRoomForASocket(t)
	n := openNode(t, dir)
	// This is what a crash leaves.
	stale, _, err := socket.Listen(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	staleDir := fallbackDir(t, dir)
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

	socketDir := fallbackDir(t, dir)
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

func TestABrokerRunsWithoutASocket(t *testing.T) {
	dir, temporary := withoutRoomForASocket(t)
	require.NoError(t, os.Remove(temporary))
	serve(t, openNode(t, dir), dir)
	_, err := vhosts(t.Context(), dir)
	require.ErrorContains(t, err, "--server")
}

func TestTheSocketIsPrivateReplacesAStaleOneAndTakesAnyPath(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("long", 50))} {
		n := openNode(t, dir)
		stale, _, err := socket.Listen(dir, slog.New(slog.DiscardHandler))
		require.NoError(t, errors.Join(err, stale.Close()))
		stop := serve(t, n, dir)
		info, err := os.Stat(filepath.Join(dir, datadir.SocketName))
		require.NoError(t, err)
		assert.Equal(t, os.ModeSocket|0o600, info.Mode())
		names, err := vhosts(t.Context(), dir)
		require.NoError(t, err)
		assert.Equal(t, []string{"/"}, names)
		stop()
		assert.NoFileExists(t, filepath.Join(dir, datadir.SocketName))
		assert.NoDirExists(t, filepath.Join(dir, "admin.new"))
	}
}
