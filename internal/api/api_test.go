package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api/socket"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

func openNode(t *testing.T, dir string) *engine.Engine {
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	return n
}

// serve returns the function that stops the server.
func serve(t *testing.T, n *engine.Engine, dir string) func() {
	t.Helper()
	s := Serve(n, dir, Services{}, slog.New(slog.DiscardHandler))
	stop := sync.OnceFunc(func() { require.NoError(t, s.Close()) })
	t.Cleanup(stop)
	return stop
}

func vhosts(ctx context.Context, dir string) (names []string, err error) {
	err = Use(ctx, dir, Options{}, func(s Source) error {
		access, err := s.Access(ctx)
		if err == nil {
			names = access.VHosts
		}
		return err
	})
	return names, err
}

func TestUseWaitsForABrokerThatIsStarting(t *testing.T) {
	dir := t.TempDir()
	n := openNode(t, dir)
	_, err := vhosts(t.Context(), dir)
	require.ErrorContains(t, err, "is in use")

	calls := 0
	require.NoError(t, Use(t.Context(), dir, Options{LockTimeout: time.Minute}, func(s Source) error {
		_, err := s.Verify(t.Context())
		if calls++; calls == 1 {
			serve(t, n, dir)
		}
		return err
	}))
	assert.Equal(t, 2, calls)
}

func TestChangesAreLoggedWithTheirOperator(t *testing.T) {
	dir := t.TempDir()
	apply := func(c Change) error {
		c.Operator = "olga"
		return Use(t.Context(), dir, Options{}, func(s Source) error { return s.Apply(t.Context(), c) })
	}
	require.NoError(t, apply(Change{Type: replay.VHostAdd, VHost: "stopped"}))
	serve(t, openNode(t, dir), dir)
	require.NoError(t, apply(Change{Type: replay.VHostAdd, VHost: "run & ning"}))
	assert.ErrorContains(t, apply(Change{Type: replay.VHostAdd, VHost: "stopped"}), "already exists")
	assert.ErrorContains(t, apply(Change{Type: replay.VHostAdd, VHost: "\xff"}), "UTF-8")
	assert.ErrorContains(t, apply(Change{Type: replay.UserAdd, User: "ann"}), "password")
	assert.ErrorContains(t, apply(Change{Type: replay.Ack}), "not valid")

	var added []string
	require.NoError(t, Use(t.Context(), dir, Options{}, func(s Source) error {
		return s.Events(t.Context(), replay.Filter{User: "olga", Types: []replay.Type{replay.VHostAdd}}, func(e replay.Event) error {
			added = append(added, e.VHost)
			return nil
		})
	}))
	assert.Equal(t, []string{"stopped", "run & ning"}, added)
}

func TestFollowEndsWhenTheBrokerStops(t *testing.T) {
	dir := t.TempDir()
	stop := serve(t, openNode(t, dir), dir)
	err := newSocketClient(dir, nil).Follow(t.Context(), replay.Filter{}, func(replay.Event) error {
		stop()
		return nil
	})
	require.ErrorIs(t, err, ErrStopped)
}

func TestAStalledClientDoesNotDelayShutdownAndGetsAnError(t *testing.T) {
	dir := t.TempDir()
	n := openNode(t, dir)
	require.NoError(t, n.Do(t.Context(), func(b *broker.Broker) (err error) {
		for i := range 2000 {
			err = errors.Join(err, b.AddVHost(fmt.Sprintf("%0250d", i), record.Actor{}))
		}
		return err
	}))
	stop := serve(t, n, dir)
	var once sync.Once
	err := newSocketClient(dir, nil).Events(t.Context(), replay.Filter{}, func(replay.Event) error {
		once.Do(func() {
			require.Eventually(t, aResponseIsStalled, 30*time.Second, time.Millisecond)
			stop()
		})
		return nil
	})
	require.ErrorContains(t, err, "broke off")
}

// aResponseIsStalled reports whether a handler is waiting for room in its socket.
func aResponseIsStalled() bool {
	stacks := make([]byte, 4<<20)
	return slices.ContainsFunc(strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n"), func(stack string) bool {
		return strings.Contains(stack, "[IO wait") && strings.Contains(stack, "clientWriter.Write")
	})
}

func TestHowAStreamEnds(t *testing.T) {
	for ending, want := range map[string]string{`{"error":"block 7 is damaged"}`: "block 7 is damaged", ``: "broke off", `{"item":`: "broke off"} {
		dir := t.TempDir()
		l, _, err := socket.Listen(dir, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"progress":{"done":3}}{"item":{"record":4}}`+ending)
		})}
		go func() { _ = server.Serve(l) }()
		var seen []uint64
		err = newSocketClient(dir, func(p replay.Progress) { seen = append(seen, p.Done) }).Follow(t.Context(), replay.Filter{}, func(e replay.Event) error {
			seen = append(seen, e.Record)
			return nil
		})
		assert.ErrorContains(t, err, want)
		assert.Equal(t, []uint64{3, 4}, seen)
		require.NoError(t, server.Close())
	}
}

func TestFilterRoundTrip(t *testing.T) {
	f := replay.Filter{
		VHost: "/", Queue: "\xff&=", Exchange: "x", RoutingKey: "#", MessageID: "m", CorrelationID: "c", User: "u", Consumer: "t", Where: "size > 1", Earlier: true,
		Types: []replay.Type{replay.Ack, replay.Nack}, Since: replay.When{Record: 7}, Until: replay.When{Time: time.Unix(1e9, 5).UTC()},
	}
	values, err := url.ParseQuery(encodeFilter(f).Encode())
	require.NoError(t, err)
	got, err := decodeFilter(values)
	require.NoError(t, err)
	assert.Equal(t, f, got)
	_, err = decodeFilter(url.Values{"colour": {"red"}})
	assert.ErrorContains(t, err, "does not know")
}

// A pointer field that is added to events later must still arrive if it points to zero.
func TestPackedEventRoundTrip(t *testing.T) {
	var zeros replay.Event
	for _, field := range reflect.ValueOf(&zeros).Elem().Fields() {
		if field.Kind() == reflect.Pointer {
			field.Set(reflect.New(field.Type().Elem()))
		}
	}
	zeros.Queues = []string{}
	for _, e := range []replay.Event{{}, zeros, {Time: time.UnixMicro(5).UTC(), MessageID: "\xff", Redelivered: new(true), Client: replay.Client{Channel: 2}}} {
		var wire bytes.Buffer
		encode, _ := encoderFor[packedEvent](&wire)
		require.NoError(t, encode(frame[packedEvent]{Item: new(pack(e))}))
		var got frame[packedEvent]
		require.NoError(t, decoderFor[packedEvent](&wire)(&got))
		assert.Equal(t, e, got.Item.unpack())
	}
}
