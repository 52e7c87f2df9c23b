package amqp

import (
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/engine/outbox"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// A watchedConnection counts its running senders.
type watchedConnection struct {
	*connection
	senders atomic.Int64
}

// sending returns a connection past its handshake, and the frames that its client gets.
func sending(t *testing.T, heartbeat time.Duration) (*watchedConnection, *wire.Reader) {
	ours, theirs := net.Pipe()
	s := NewServer(newFakeEngine(nil), Options{Logger: slog.New(slog.DiscardHandler)})
	c := &watchedConnection{connection: s.newConnection(listener.NewConn(ours), s.engine.Outboxes().New())}
	c.heartbeat = heartbeat
	c.startHeartbeats()
	c.outbox.Start(func() {
		c.senders.Add(1)
		defer c.senders.Add(-1)
		c.send()
	})
	t.Cleanup(c.cleanUp)
	return c, wire.NewReader(theirs)
}

// A fakeEngine hands out outboxes. A test embeds it, and adds the methods that it needs.
type fakeEngine struct {
	Engine
	set *outbox.Set
}

func newFakeEngine(budget *memory.Budget) fakeEngine {
	e := fakeEngine{set: outbox.NewSet(budget)}
	e.set.Accept()
	return e
}

func (e fakeEngine) Outboxes() *outbox.Set { return e.set }

func TestEventsKeepTheirOrderWhileSendersComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const posts = 500
		c, frames := sending(t, 0)
		var poster sync.WaitGroup
		poster.Go(func() {
			for i := range uint16(posts) {
				// Some of these pauses end at the very moment at which the sender leaves.
				time.Sleep(time.Duration(i%7) * senderLinger / 2)
				c.outbox.Post([]event.Event{{Channel: command.ChannelID(i) << 16, Body: event.Empty{}}})
			}
		})
		for i := range uint16(posts) {
			frame, err := frames.Next()
			require.NoError(t, err)
			require.Equal(t, i, frame.Channel)
		}
		poster.Wait()
	})
}

func TestAnIdleConnectionHasNoSenderAndYetItsHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, frames := sending(t, time.Minute)
		began := time.Now()
		for beat := range time.Duration(3) {
			time.Sleep(time.Second)
			require.Zero(t, c.senders.Load())
			frame, err := frames.Next()
			require.NoError(t, err)
			require.EqualValues(t, wire.FrameHeartbeat, frame.Type)
			require.Equal(t, (beat+1)*time.Minute/2, time.Since(began))
		}
	})
}
