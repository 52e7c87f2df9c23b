package rabbitmq

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

func TestOnlyLargeAnswersWaitForATurn(t *testing.T) {
	a := newAPI(t)
	commands := make([]broker.Command, smallAnswer+1)
	for i := range commands {
		commands[i].Method = &wire.QueueDeclare{Queue: strconv.Itoa(i)}
	}
	require.NoError(t, a.node.Do(t.Context(), func(b *broker.Broker) error {
		_, err := b.Visit(record.ConnectionOpen{VHost: "/", User: "guest"}, commands...)
		return err
	}))
	impatiently := func(path string) int {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/api/"+path, nil), httptest.NewRecorder()
		r.RemoteAddr = loopback
		r.SetBasicAuth("guest", "guest")
		a.ServeHTTP(w, r)
		return w.Code
	}

	anns, err := a.turns.take(t.Context(), "ann", maxUserTurns)
	require.NoError(t, err)
	for range maxTurns + 1 {
		require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, "queues", ""), "while another user has all that one can")
	}
	bobs, err := a.turns.take(t.Context(), "bob", maxTurns-maxUserTurns)
	require.NoError(t, err)
	for _, path := range []string{"overview", "vhosts", "exchanges", "queues/%2F/7"} {
		require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, path, ""), path)
	}
	for _, path := range []string{"queues", "bindings", "definitions"} {
		require.Equal(t, http.StatusServiceUnavailable, impatiently(path), path)
	}
	anns()
	bobs()
	require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, "definitions", ""))
	require.Empty(t, a.turns.byUser)
}

func TestOneUsersRequestsWaitOnlyUpToALimit(t *testing.T) {
	turns := newTurns()
	_, err := turns.take(t.Context(), "ann", maxUserTurns)
	require.NoError(t, err)
	for range maxUserRequests - 1 {
		go func() { _, _ = turns.take(t.Context(), "ann", 1) }()
	}
	require.Eventually(t, func() bool {
		turns.mu.Lock()
		defer turns.mu.Unlock()
		return turns.byUser["ann"].requests == maxUserRequests
	}, time.Minute, time.Millisecond)
	_, err = turns.take(t.Context(), "ann", 1)
	require.ErrorIs(t, err, errTooManyWaiting)
	_, err = turns.take(t.Context(), "bob", 1)
	require.NoError(t, err)
}
