package cluster

import (
	"net"
	"sync"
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
