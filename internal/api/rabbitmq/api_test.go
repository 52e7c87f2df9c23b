package rabbitmq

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
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/server/metrics"
)

// These tests are of what a client on loopback cannot bring about. The rest are in /test.

const loopback = "127.0.0.1:1234"

func newAPI(t *testing.T) *API {
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: t.TempDir()})
	require.NoError(t, err)
	k := retention.Start(n, retention.Options{})
	a := New(n, api.Services{Keeper: k}, Options{MaxMessageSize: 4, Events: metrics.New().Events})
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

func TestGuestComesOnlyFromLoopback(t *testing.T) {
	a := newAPI(t)
	assert.Equal(t, http.StatusOK, a.asGuest("[::1]:1234", http.MethodGet, "whoami", ""))
	assert.Equal(t, http.StatusUnauthorized, a.asGuest("192.0.2.1:1234", http.MethodGet, "whoami", ""))
}

func TestWhatIsRefusedUnderStrain(t *testing.T) {
	a := newAPI(t)
	publish := func(payload string) int {
		return a.asGuest(loopback, http.MethodPost, "exchanges/%2F/amq.direct/publish", `{"routing_key":"","payload_encoding":"string","payload":"`+payload+`"}`)
	}
	assert.Equal(t, http.StatusOK, publish("four"))
	assert.Equal(t, http.StatusBadRequest, publish("five!"))
	a.node.Block("disk", "low on disk")
	assert.Equal(t, http.StatusServiceUnavailable, publish("four"))
	assert.Equal(t, http.StatusServiceUnavailable, a.asGuest(loopback, http.MethodGet, "health/checks/alarms", ""))

	a.costly.add("guest", maxCostly)
	assert.Equal(t, http.StatusTooManyRequests, publish(strings.Repeat("x", maxBody)))
	assert.Equal(t, http.StatusTooManyRequests, a.asGuest(loopback, http.MethodGet, "history/state", ""))
	assert.Equal(t, http.StatusTooManyRequests, a.asGuest(loopback, http.MethodPost, "queues/%2F/q/get", ""))
	a.costly.add("guest", -1)
	assert.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, "history/state", ""))

	a.Close()
	assert.Equal(t, http.StatusServiceUnavailable, a.asGuest(loopback, http.MethodGet, "whoami", ""))
}

func TestAQuestionEndsWhenItsClientGoes(t *testing.T) {
	a := newAPI(t)
	server := httptest.NewServer(a)
	defer server.Close()
	client, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	// Nothing matches, so no failed write can tell the broker.
	request := httptest.NewRequest(http.MethodGet, "http://localhost/api/history/events/follow?where=false", nil)
	request.SetBasicAuth("guest", "guest")
	require.NoError(t, request.Write(client))
	underWay := func(n int) func() bool { return func() bool { return a.costly.add("guest", 0) == n } }
	require.Eventually(t, underWay(1), time.Minute, 10*time.Millisecond)
	require.NoError(t, client.Close())
	assert.Eventually(t, underWay(0), time.Minute, 10*time.Millisecond)
}

func TestRatesAreTakenFromTheLastSampleButOne(t *testing.T) {
	var r rates
	for _, published := range []uint64{10, 20, 30} {
		r.add(sample{Sample: broker.Sample{All: broker.Traffic{Published: published, Acked: 50}}, at: time.Now()})
	}
	s := r.span()
	s.seconds = 8
	stats := s.messageStats(broker.Traffic{Published: 40, Acked: 4}, s.then.All)
	assert.Equal(t, object{"rate": 2.5}, stats["publish_details"])
	assert.Equal(t, object{"rate": 0.5}, stats["ack_details"])
}
