package rabbitmq

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/server/metrics"
)

const loopback = "127.0.0.1:1234"

func newAPI(t *testing.T) *API {
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: t.TempDir()})
	require.NoError(t, err)
	k := retention.Start(n, retention.Options{})
	a := New(n, api.Services{Retention: k}, Options{MaxMessageSize: 4, Events: metrics.New().Events})
	t.Cleanup(func() {
		a.Close()
		k.Close()
		require.NoError(t, n.Close())
	})
	return a
}

func (a *API) asGuest(from, method, path, body string) int {
	r, w := httptest.NewRequest(method, "http://localhost/api/"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.RemoteAddr = from
	r.SetBasicAuth("guest", "guest")
	a.ServeHTTP(w, r)
	return w.Code
}
