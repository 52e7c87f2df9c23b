package amqp

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
)

// sending returns a connection past its handshake, and the frames that its client gets.
func sending(t *testing.T, heartbeat time.Duration) (*connection, *wire.Reader) {
	ours, theirs := net.Pipe()
	s := NewServer(nil, Options{Logger: slog.New(slog.DiscardHandler)})
	c := s.newConnection(ours, nil)
	c.heartbeat = heartbeat
	c.startSending()
	t.Cleanup(func() {
		c.drop(io.EOF)
		c.stopSending()
		s.Close(context.Background())
	})
	return c, wire.NewReader(theirs)
}

func (o *outbox) hasSender() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.attended
}

func TestEffectsKeepTheirOrderWhileSendersComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const posts = 500
		c, frames := sending(t, 0)
		var poster sync.WaitGroup
		poster.Go(func() {
			for i := range uint16(posts) {
				// Some of these pauses end at the very moment at which the sender leaves.
				time.Sleep(time.Duration(i%7) * senderLinger / 2)
				c.outbox.Post([]broker.Effect{{Channel: i, Method: &wire.BasicQosOk{}}})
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
			require.False(t, c.outbox.hasSender())
			frame, err := frames.Next()
			require.NoError(t, err)
			require.EqualValues(t, wire.FrameHeartbeat, frame.Type)
			require.Equal(t, (beat+1)*time.Minute/2, time.Since(began))
		}
	})
}

func TestAClosedOutboxStartsNoSender(t *testing.T) {
	o, started := newOutbox(&budget{}), 0
	o.open(func() { started++ })
	require.True(t, o.leave())
	o.close()
	o.Post(heartbeat)
	require.Equal(t, 1, started)
}
