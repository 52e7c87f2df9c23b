package rabbitmq

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

func TestOnlyLargeResponsesWaitForASlot(t *testing.T) {
	a := newAPI(t)
	commands := make([]command.Op, maxSmallResponse+1)
	for i := range commands {
		commands[i] = &command.DeclareQueue{Queue: strconv.Itoa(i)}
	}
	require.NoError(t, a.engine.Do(t.Context(), func(b *broker.Broker) error {
		_, err := b.Request(record.ConnectionOpen{VHost: "/", User: "guest"}, commands...)
		return err
	}))
	getWithTimeout := func(path string) int {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/api/"+path, nil), httptest.NewRecorder()
		r.RemoteAddr = loopback
		r.SetBasicAuth("guest", "guest")
		a.ServeHTTP(w, r)
		return w.Code
	}

	anns, err := a.slots.acquire(t.Context(), "ann", maxUserSlots)
	require.NoError(t, err)
	for range maxSlots + 1 {
		require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, "queues", ""), "while another user has all that one can")
	}
	bobs, err := a.slots.acquire(t.Context(), "bob", maxSlots-maxUserSlots)
	require.NoError(t, err)
	for _, path := range []string{"overview", "vhosts", "exchanges", "queues/%2F/7"} {
		require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, path, ""), path)
	}
	for _, path := range []string{"queues", "bindings", "definitions"} {
		require.Equal(t, http.StatusServiceUnavailable, getWithTimeout(path), path)
	}
	anns()
	bobs()
	require.Equal(t, http.StatusOK, a.asGuest(loopback, http.MethodGet, "definitions", ""))
	require.Empty(t, a.slots.byUser)
}

func TestOneUsersRequestsWaitOnlyUpToALimit(t *testing.T) {
	slots := newSlots()
	_, err := slots.acquire(t.Context(), "ann", maxUserSlots)
	require.NoError(t, err)
	for range maxUserRequests - 1 {
		go func() { _, _ = slots.acquire(t.Context(), "ann", 1) }()
	}
	require.Eventually(t, func() bool {
		slots.mu.Lock()
		defer slots.mu.Unlock()
		return slots.byUser["ann"].requests == maxUserRequests
	}, time.Minute, time.Millisecond)
	_, err = slots.acquire(t.Context(), "ann", 1)
	require.ErrorIs(t, err, errTooManyWaiting)
	_, err = slots.acquire(t.Context(), "bob", 1)
	require.NoError(t, err)
}
