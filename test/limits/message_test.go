//go:build limits

package limits

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

func TestFramesBodiesAndNesting(t *testing.T) {
	r := start(t)
	r.requireRefused(r.client().do([]byte{1, 0, 1, 0xff, 0xff, 0xff, 0xff}), wire.FrameError, "frame-max of 131072")
	r.requireRefused(r.client().do(message("", "", nil, maxBody+1)), wire.PreconditionFailed, "max size 16777216")
	var nested field.Table
	for range field.MaxNesting {
		nested = field.Table{{Value: nested}}
	}
	r.requireRefused(r.client().do(message("", "", nested, 0)), wire.FrameError, "64")
}

func TestManyLargeMessagesAtOnce(t *testing.T) {
	r := start(t)
	r.client(&wire.QueueDeclare{Queue: "large"})
	large := message("", "large", nil, maxBody)
	require.NoError(t, r.crowd(40, 40, func(c *client) error { return c.do(large) }))
}

func TestHalfSentMessages(t *testing.T) {
	r := start(t)
	for size, clients := range map[int]int{maxBody: 64, 400 << 10: 200} {
		whole := message("", "", nil, size)
		require.NoError(t, r.crowd(clients, clients, func(c *client) error {
			_ = c.SetDeadline(time.Now().Add(3 * time.Second))
			_, _ = c.Write(whole[:len(whole)-1]) // most are not read
			return nil
		}))
	}
}

func TestHalfSentHeadersOnManyChannels(t *testing.T) {
	r := start(t)
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasHeaders, Headers: voids(120 << 10)})
	var frames []byte
	for id := range uint16(300) {
		frames = wire.AppendContentHeader(wire.AppendMethod(frames, id+2, &wire.BasicPublish{}), id+2, 1, properties)
	}
	r.requireRefused(r.client().do(frames), wire.ResourceError, "too many half-sent messages")
}

func TestTablesThatGrowWhenParsed(t *testing.T) {
	r := start(t)
	r.client(&wire.QueueDeclare{Queue: "q"})
	frames := slices.Concat(message("", "q", voids(120<<10), 0), on(1, &wire.QueueDeclare{Queue: "q", Passive: true, Arguments: voids(120 << 10)}))
	require.NoError(t, r.crowd(200, 200, func(c *client) error { return c.do(frames) }))
}

func TestTransactions(t *testing.T) {
	r := start(t)
	for _, publish := range [][]byte{message("", "", nil, 1<<20), message("", "", nil, 0), message("", "", voids(120<<10), 0)} {
		_, err := r.client(&wire.TxSelect{}).untilRefused(func(int) []byte { return publish })
		r.requireRefused(err, wire.PreconditionFailed, "a connection may have 16 MiB uncommitted")
	}
	staged := append(on(1, &wire.TxSelect{}), bytes.Repeat(message("", "", nil, 1<<20), 7)...)
	r.requireRefused(r.crowd(3, 1, func(c *client) error { return c.do(staged) }), wire.PreconditionFailed, "together may have 16 MiB")
	require.NoError(t, r.client(&wire.TxSelect{}).do(message("", "", nil, 1<<10), on(1, &wire.TxCommit{})), "a small transaction")
}

// The consumer has no prefetch limit, reads everything, acks nothing, and hangs up.
func TestUnackedMessages(t *testing.T) {
	const thousands = 500
	r := start(t)
	c := r.client(&wire.QueueDeclare{Queue: "hoard"}, &wire.BasicConsume{Queue: "hoard"})
	thousand := bytes.Repeat(message("", "hoard", nil, 16), 1000)
	for range thousands {
		require.NoError(t, c.do(thousand))
	}
	require.NoError(t, exchange[*wire.ChannelCloseOk](c, on(1, &wire.ChannelClose{})))
	require.Contains(t, r.MustRun("state", "--queue", "hoard", "--json"), `"ready":500000`)
}
