package test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api/socket"
	"github.com/spoormq/spoor/test/harness"
)

// profile fetches a profile from a broker's admin socket.
func profile(t *testing.T, b *harness.Broker, name string) string {
	t.Helper()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, b.Dir) }
	client := http.Client{Timeout: harness.Timeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	response, err := client.Get("http://spoor/debug/pprof/" + name)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
	return string(body)
}

func TestProfilesAreOnTheAdminSocketOnly(t *testing.T) {
	t.Parallel()
	b := harness.Start(t)
	require.Contains(t, profile(t, b, "goroutine?debug=1"), "RunSealLoop")
	const gzipMagic = "\x1f\x8b"
	require.Equal(t, gzipMagic, profile(t, b, "profile?seconds=1")[:2])

	client := http.Client{Timeout: harness.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://guest:guest@" + b.HTTP + "/debug/pprof/goroutine")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusNotFound, response.StatusCode)
}

func TestAFollowerServesItsOwnProfiles(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	require.Contains(t, profile(t, c.AwaitStable().Broker, "goroutine?debug=1"), "RunSealLoop")
	require.NotContains(t, profile(t, c.Follower().Broker, "goroutine?debug=1"), "RunSealLoop")
}
