package api

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func TestExpressionsThatFormat1StoredNeedTheRightToPayloads(t *testing.T) {
	t.Parallel()
	n := openNode(t, t.TempDir())
	login := Login{Name: "guest", Administrator: true}
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error {
		login.Credential = b.Credential("guest")
		b.Note(&record.Read{VHost: "/", Selection: `body.card == "here"`})
		b.Note(&record.Read{Selection: `body.card == "everywhere"`})
		b.Note(&record.Read{VHost: "/", Selection: record.ReadByErasure})
		b.Note(&record.ReplayStart{VHost: "/", Selection: `queue="jobs" where="body.card == \"replayed\"" earlier="true"`})
		return nil
	}))
	check := func(powers record.Powers, seen, hidden []string) {
		t.Helper()
		require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error { return b.SetPowers("guest", "/", powers, record.Actor{}) }))
		answer := httptest.NewRecorder()
		request := httptest.NewRequestWithContext(As(t.Context(), login), http.MethodGet, pathEvents+"?type=read&type=replay-start", nil)
		Routes(n, Services{})["GET "+pathEvents].ServeHTTP(answer, request)
		for _, text := range append(seen, record.ReadByErasure, "jobs") {
			assert.Contains(t, answer.Body.String(), text)
		}
		for _, text := range hidden {
			assert.NotContains(t, answer.Body.String(), text)
		}
	}
	check(record.MayReadHistory, nil, []string{"card"})
	check(record.AllPowers, []string{`"here`, "everywhere", "replayed"}, nil)
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) error { return b.AddVHost("other", record.Actor{}) }))
	check(record.AllPowers, []string{`"here`, "replayed"}, []string{"everywhere"})
}
