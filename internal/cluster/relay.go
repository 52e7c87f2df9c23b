package cluster

import (
	"errors"
	"io"
	"net"
	"sync"

	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/server/listener"
)

// relays are the connections that carry clients between this node and others. Those to a node that has
// gone silent are aborted, or its clients' messages would stay unacked until their heartbeats timed out.
type relays struct {
	mu    sync.Mutex
	nodes map[net.Conn]string
}

func (r *relays) add(node string, conn net.Conn) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodes[conn] = node
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.nodes, conn)
	}
}

func (r *relays) any(node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.nodes {
		if other == node {
			return true
		}
	}
	return false
}

func (r *relays) abort(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn, other := range r.nodes {
		if other == node {
			listener.Abort(conn)
		}
	}
}

// A relay waits for bytes with a small buffer, and borrows a large one for as long as they keep coming.
const (
	smallRelayBuffer = 2 << 10
	largeRelayBuffer = 32 << 10
)

var largeRelayBuffers = sync.Pool{New: func() any { return new([largeRelayBuffer]byte) }}

// relayCopy is io.Copy for one of thousands of connections, of which most are idle.
func relayCopy(quota *memory.Quota, to io.Writer, from io.Reader) (err error) {
	for small := make([]byte, smallRelayBuffer); err == nil; {
		var n int
		if n, err = copyOnce(to, from, small); n < smallRelayBuffer || !quota.Take(largeRelayBuffer) {
			continue
		}
		large := largeRelayBuffers.Get().(*[largeRelayBuffer]byte)
		for err == nil && n >= smallRelayBuffer {
			n, err = copyOnce(to, from, large[:])
		}
		largeRelayBuffers.Put(large)
		quota.Give(largeRelayBuffer)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func copyOnce(to io.Writer, from io.Reader, buffer []byte) (int, error) {
	n, err := from.Read(buffer)
	if n > 0 {
		if _, err := to.Write(buffer[:n]); err != nil {
			return n, err
		}
	}
	return n, err
}
