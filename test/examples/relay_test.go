//go:build examples && linux

package examples

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// ackMethod is how basic.ack begins, which is a consumer's ack one way and a confirm the other.
var ackMethod = []byte{0, 60, 0, 80}

// A relay stands between an example and the broker, and loses all acks and confirms of its first connection.
type relay struct {
	address string
	// lost gets a value once one is lost.
	lost chan struct{}

	mu     sync.Mutex
	broker string
}

func newRelay(t *testing.T, broker string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r := &relay{address: listener.Addr().String(), broker: broker, lost: make(chan struct{}, 1)}
	var running sync.WaitGroup
	running.Go(func() {
		for first := true; ; first = false {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			lossy := first
			running.Go(func() { r.serve(client, lossy) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return r
}

// crash holds new connections back until the broker serves again, on another port.
func (r *relay) crash(b *harness.Broker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b.Crash()
	r.broker = b.AMQP
}

func (r *relay) serve(client net.Conn, lossy bool) {
	defer client.Close()
	r.mu.Lock()
	address := r.broker
	r.mu.Unlock()
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer broker.Close()
	if _, err := io.CopyN(broker, client, int64(len("AMQP0091"))); err != nil {
		return
	}
	var back sync.WaitGroup
	back.Go(func() { r.pass(client, broker, lossy) })
	r.pass(broker, client, lossy)
	back.Wait()
}

// pass copies frames until either end fails.
func (r *relay) pass(to, from net.Conn, lossy bool) {
	defer to.Close()
	for {
		const headerSize, methodFrame = 7, 1
		frame := make([]byte, headerSize)
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame[3:])+1)...)
		if _, err := io.ReadFull(from, frame[headerSize:]); err != nil {
			return
		}
		if lossy && frame[0] == methodFrame && bytes.HasPrefix(frame[headerSize:], ackMethod) {
			select {
			case r.lost <- struct{}{}:
			default:
			}
		} else if _, err := to.Write(frame); err != nil {
			return
		}
	}
}
