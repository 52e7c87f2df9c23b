package server

import (
	"log/slog"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of cmd/spoor run a whole server.

func TestATakenPortChangesNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for flag, config := range map[string]Config{
		"--amqp": {AMQP: taken.Addr().String(), HTTP: "127.0.0.1:0"},
		"--http": {AMQP: "127.0.0.1:0", HTTP: taken.Addr().String()},
	} {
		config.DataDir, config.Logger = filepath.Join(t.TempDir(), "data"), slog.New(slog.DiscardHandler)
		assert.ErrorContains(t, Run(t.Context(), config), flag)
		assert.NoDirExists(t, config.DataDir)
	}
}
