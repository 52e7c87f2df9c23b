package httpport_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/server/metrics"
)

// These tests cover what a client on loopback cannot cause. The others are in /test.

const loopback = "127.0.0.1:1234"

func newAPI(t *testing.T) (*rabbitmq.API, *engine.Engine) {
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: t.TempDir()})
	require.NoError(t, err)
	k := retention.Start(n, retention.Options{})
	a := rabbitmq.New(n, api.Services{Retention: k}, rabbitmq.Options{MaxMessageSize: 4, Events: metrics.New().Events})
	t.Cleanup(func() {
		a.Close()
		k.Close()
		require.NoError(t, n.Close())
	})
	return a, n
}

func asGuest(a http.Handler, from, method, path, body string) int {
	r, w := httptest.NewRequest(method, "http://localhost/api/"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.RemoteAddr = from
	r.SetBasicAuth("guest", "guest")
	a.ServeHTTP(w, r)
	return w.Code
}

func TestGuestLogsInOnlyFromLoopback(t *testing.T) {
	a, _ := newAPI(t)
	assert.Equal(t, http.StatusOK, asGuest(a, "[::1]:1234", http.MethodGet, "whoami", ""))
	assert.Equal(t, http.StatusUnauthorized, asGuest(a, "192.0.2.1:1234", http.MethodGet, "whoami", ""))
}

func TestRequestsAreRejectedUnderOverload(t *testing.T) {
	a, n := newAPI(t)
	publish := func(payload string) int {
		return asGuest(a, loopback, http.MethodPost, "exchanges/%2F/amq.direct/publish", `{"routing_key":"","payload_encoding":"string","payload":"`+payload+`"}`)
	}
	assert.Equal(t, http.StatusOK, publish("four"))
	assert.Equal(t, http.StatusBadRequest, publish("five!"))
	n.Block("disk", "low on disk")
	assert.Equal(t, http.StatusServiceUnavailable, publish("four"))
	assert.Equal(t, http.StatusServiceUnavailable, asGuest(a, loopback, http.MethodGet, "health/checks/alarms", ""))

	httpport.AddExpensive(a.Server, "guest", httpport.MaxExpensive)
	assert.Equal(t, http.StatusTooManyRequests, publish(strings.Repeat("x", httpport.DefaultMaxBody)))
	assert.Equal(t, http.StatusTooManyRequests, asGuest(a, loopback, http.MethodGet, "history/state", ""))
	assert.Equal(t, http.StatusTooManyRequests, asGuest(a, loopback, http.MethodPost, "queues/%2F/q/get", ""))
	httpport.AddExpensive(a.Server, "guest", -1)
	assert.Equal(t, http.StatusOK, asGuest(a, loopback, http.MethodGet, "history/state", ""))

	a.Close()
	assert.Equal(t, http.StatusServiceUnavailable, asGuest(a, loopback, http.MethodGet, "whoami", ""))
}

func TestAQueryEndsWhenItsClientDisconnects(t *testing.T) {
	a, _ := newAPI(t)
	server := httptest.NewServer(a)
	defer server.Close()
	client, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	// Nothing matches, so the broker cannot learn of the disconnect from a failed write.
	request := httptest.NewRequest(http.MethodGet, "http://localhost/api/history/events/follow?where=false", nil)
	request.SetBasicAuth("guest", "guest")
	require.NoError(t, request.Write(client))
	inProgress := func(n int) func() bool {
		return func() bool { return httpport.AddExpensive(a.Server, "guest", 0) == n }
	}
	require.Eventually(t, inProgress(1), time.Minute, 10*time.Millisecond)
	require.NoError(t, client.Close())
	assert.Eventually(t, inProgress(0), time.Minute, 10*time.Millisecond)
}
