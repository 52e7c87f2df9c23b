//go:build limits

package limits

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

func (r *rig) requireDropped(c *client) {
	r.t.Helper()
	require.NoError(r.t, c.SetDeadline(time.Now().Add(harness.Timeout)))
	_, err := io.Copy(io.Discard, c)
	require.NotErrorIs(r.t, err, os.ErrDeadlineExceeded)
}

func TestConnections(t *testing.T) {
	const limit = 4096
	r := start(t, "--max-connections", strconv.Itoa(limit))
	last := r.client()
	require.NoError(t, r.crowd(limit-2, 256, func(*client) error { return nil }))
	_, err := r.dial(0)
	r.requireRefused(err, wire.NotAllowed, "connection limit (4096)")
	last.Close()
	harness.Await(t, "room for a connection", func() bool { _, err := r.dial(0); return err == nil })
}

func TestChannels(t *testing.T) {
	r := start(t)
	opening := func(last uint16) (frames []byte) {
		for id := uint16(2); id <= last; id++ {
			frames = append(frames, on(id, &wire.ChannelOpen{})...)
		}
		return frames
	}
	r.requireRefused(r.client().do(opening(2048)), wire.NotAllowed, "channel_max (2047)")

	var begun []byte
	for id := range uint16(10_000) {
		begun = append(begun, on(id+2, &wire.BasicPublish{})...)
	}
	r.requireRefused(r.client().do(begun), wire.ChannelError, "more channels")

	all := opening(2047)
	r.requireRefused(r.crowd(49, 1, func(c *client) error { return c.do(all) }), wire.NotAllowed, "channel limit (100000)")
}

func TestFloodOfSilentSockets(t *testing.T) {
	r := start(t)
	var last *client
	for range 3000 {
		var err error
		last, err = r.socket()
		require.NoError(t, err)
	}
	require.NoError(t, r.newcomer(), "a newcomer")
	r.requireDropped(last)
}

func TestFailedLogins(t *testing.T) {
	r := start(t)
	logIn := func(user, password string, properties field.Table) error {
		c, err := r.socket()
		if err != nil {
			return err
		}
		defer c.Close()
		return c.greet(user, password, properties)
	}
	r.requireRefused(logIn("guest", "guest", voids(17<<10)), wire.FrameError, "frame-max of 16384")

	var strangers errgroup.Group
	var refused atomic.Int64
	for i := range 1000 {
		strangers.Go(func() error {
			// A slow client may be dropped to protect the others.
			err := logIn("stranger", strconv.Itoa(i), voids(16_000))
			if got, _ := errors.AsType[refusal](err); got.code == wire.AccessRefused {
				refused.Add(1)
			}
			return nil
		})
	}
	require.NoError(t, r.newcomer(), "a newcomer")
	require.NoError(t, strangers.Wait())
	require.Positive(t, refused.Load())

	var guessers errgroup.Group
	for i := range 60 {
		guessers.Go(func() error { return logIn("guest", strconv.Itoa(i), nil) })
	}
	require.Error(t, guessers.Wait())
	harness.Await(t, "guessing to be stopped", func() bool {
		got, _ := errors.AsType[refusal](logIn("guest", time.Now().String(), nil))
		return strings.Contains(got.text, "too many wrong passwords")
	})
}

func TestHalfOpenSocketsMessageIsRequeued(t *testing.T) {
	r := start(t)
	r.client(&wire.QueueDeclare{Queue: "jobs"})
	silent, err := r.dial(2)
	require.NoError(t, err)
	consume := on(1, &wire.BasicConsume{Queue: "jobs"})
	require.NoError(t, exchange[*wire.BasicDeliver](silent, message("", "jobs", nil, 1), consume))
	require.NoError(t, exchange[*wire.BasicDeliver](r.client(), consume))
	r.requireDropped(silent)
}

// Together the readers that never read ask for 3 GiB.
func TestSlowReaders(t *testing.T) {
	r := start(t)
	subscribe := on(1, &wire.QueueDeclare{Exclusive: true}, &wire.QueueBind{Exchange: "amq.fanout"}, &wire.BasicConsume{NoAck: true})
	require.NoError(t, r.crowd(100, 10, func(c *client) error { return c.do(subscribe) }))
	publisher := r.client()
	require.NoError(t, publisher.do(slices.Repeat([][]byte{message("amq.fanout", "", nil, 256<<10)}, 128)...))
}

// Five of these would fill the budget, and must not starve the client that does read.
func TestSlowReadersOfLargeMessages(t *testing.T) {
	r := start(t)
	publisher := r.client(&wire.QueueDeclare{Queue: "large"})
	require.NoError(t, publisher.do(slices.Repeat([][]byte{message("", "large", nil, maxBody)}, 6)...))
	// Without acks a message stays gone when its reader is dropped, so no delay can miss the count below.
	get := on(1, &wire.BasicGet{Queue: "large", NoAck: true})
	require.NoError(t, r.crowd(5, 5, func(c *client) error { return c.send(get) }))
	harness.Await(t, "the gets", func() bool { return strings.Contains(r.MustRun("state", "--queue", "large", "--json"), `"ready":1,`) })
	require.NoError(t, r.client().do(get))
}
