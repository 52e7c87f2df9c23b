package api

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func TestExpressionsThatFormat1StoredNeedThePayloadPermission(t *testing.T) {
	t.Parallel()
	n := openNode(t, t.TempDir())
	user := broker.UserInfo{Name: "guest", Tags: []string{"administrator"}}
	routes := Routes(n, Services{})
	events := routes[slices.IndexFunc(routes, func(r httpport.Route) bool { return r.Path == pathEvents })]
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error {
		user.Credential = b.Credential("guest")
		b.Note(&record.Read{VHost: "/", Selection: `body.card == "here"`})
		b.Note(&record.Read{Selection: `body.card == "everywhere"`})
		b.Note(&record.Read{VHost: "/", Selection: record.ReadByErasure})
		b.Note(&record.ReplayStart{VHost: "/", Selection: `queue="jobs" where="body.card == \"replayed\"" earlier="true"`})
		return nil
	}))
	check := func(powers record.Powers, seen, hidden []string) {
		t.Helper()
		require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error { return b.SetPowers("guest", "/", powers, record.Actor{}) }))
		response := httptest.NewRecorder()
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, pathEvents+"?type=read&type=replay-start", nil)
		_, err := events.Handler(&httpport.Request{Request: request, Writer: response, User: user})
		require.NoError(t, err)
		for _, text := range append(seen, record.ReadByErasure, "jobs") {
			assert.Contains(t, response.Body.String(), text)
		}
		for _, text := range hidden {
			assert.NotContains(t, response.Body.String(), text)
		}
	}
	check(record.MayReadHistory, nil, []string{"card"})
	check(record.AllPowers, []string{`"here`, "everywhere", "replayed"}, nil)
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error { return b.AddVHost("other", record.Actor{}) }))
	check(record.AllPowers, []string{`"here`, "replayed"}, []string{"everywhere"})
}
