package cluster

import (
	"errors"
	"io"
	"net"
	"sync"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// relays are the connections that carry clients between this node and others. Those of a node that
// has fallen silent are cut, or its clients would hold their messages until their heartbeats were missed.
type relays struct {
	mu   sync.Mutex
	with map[net.Conn]string
}

func (r *relays) add(node string, conn net.Conn) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.with[conn] = node
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.with, conn)
	}
}

func (r *relays) any(node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.with {
		if other == node {
			return true
		}
	}
	return false
}

func (r *relays) cut(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn, other := range r.with {
		if other == node {
			hangUp(conn)
		}
	}
}

// A relay waits for bytes with a narrow buffer, and borrows a wide one for as long as they keep coming.
const (
	narrowRelay = 2 << 10
	wideRelay   = 32 << 10
)

var wideRelays = sync.Pool{New: func() any { return new([wideRelay]byte) }}

// copyWithin is io.Copy for one of thousands of connections, of which most are idle.
func copyWithin(quota *memory.Quota, to io.Writer, from io.Reader) (err error) {
	for narrow := make([]byte, narrowRelay); err == nil; {
		var n int
		if n, err = copyOnce(to, from, narrow); n < narrowRelay || !quota.Take(wideRelay) {
			continue
		}
		wide := wideRelays.Get().(*[wideRelay]byte)
		for err == nil && n >= narrowRelay {
			n, err = copyOnce(to, from, wide[:])
		}
		wideRelays.Put(wide)
		quota.Give(wideRelay)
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
