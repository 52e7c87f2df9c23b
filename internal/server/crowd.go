package server

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// The HTTP ports have up to maxWebConnections open together, if they fit into half of their part of the budget.
const (
	maxWebConnections   = 1024
	leastWebConnections = 64
	webConnectionWeight = 32 << 10
	// placeWait is how long the listener waits while all of them are being answered.
	placeWait = time.Second
)

func webConnections(budget *memory.Budget) int {
	return min(max(budget.Size(memory.HTTP)/2/webConnectionWeight, leastWebConnections), maxWebConnections)
}

// maxHeaderBytes follows the budget too, since a header of many short lines grows tenfold when it is parsed.
func maxHeaderBytes(budget *memory.Budget) int {
	return min(max(budget.Size(memory.HTTP)/maxWebConnections, 16<<10), 64<<10)
}

// A crowd bounds an http.Server's connections. A new one takes the place of the
// one that has waited longest for a request or its body, since clients that only hold
// sockets open must not keep a health check out. If all are being answered, the
// new one waits a moment for a place, and is then closed.
type crowd struct {
	limit  int
	budget *memory.Budget
	// answered is signalled when a connection closes or begins to wait.
	answered chan struct{}

	mu sync.Mutex
	// waiting has each open connection, with the turn at which it began to wait, or 0 during a request.
	waiting map[net.Conn]uint64
	turn    uint64
}

func newCrowd(limit int, budget *memory.Budget) *crowd {
	return &crowd{limit: limit, budget: budget, answered: make(chan struct{}, 1), waiting: map[net.Conn]uint64{}}
}

// follow is an http.Server's ConnState.
func (c *crowd) follow(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		c.awaitPlace()
	}
	extra := c.note(conn, state)
	if state != http.StateActive {
		notify.Signal(c.answered)
	}
	// Closing a TLS connection writes to it, which could hold up the listener.
	if secure, ok := extra.(*tls.Conn); ok {
		extra = secure.NetConn()
	}
	if extra != nil {
		_ = extra.Close()
	}
}

// awaitPlace holds up the listener, so further connections wait in the kernel's queue.
func (c *crowd) awaitPlace() {
	for timeUp := time.After(placeWait); c.allAnswering(); {
		select {
		case <-c.answered:
		case <-timeUp:
			return
		}
	}
}

func (c *crowd) allAnswering() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) < c.limit {
		return false
	}
	for _, since := range c.waiting {
		if since != 0 {
			return false
		}
	}
	return true
}

// note returns the connection that has to go, if one has.
func (c *crowd) note(conn net.Conn, state http.ConnState) (extra net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func(before int) { c.budget.Add(memory.HTTP, webConnectionWeight*(len(c.waiting)-before)) }(len(c.waiting))
	if _, open := c.waiting[conn]; !open && state != http.StateNew {
		return nil
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.turn++
		c.waiting[conn] = c.turn
	case http.StateActive:
		c.waiting[conn] = 0
	default:
		delete(c.waiting, conn)
	}
	if len(c.waiting) <= c.limit {
		return nil
	}
	extra = conn
	for other, since := range c.waiting {
		if since != 0 && since < c.waiting[extra] {
			extra = other
		}
	}
	delete(c.waiting, extra)
	return extra
}

type connKey struct{}

// withConn is for an http.Server's ConnContext.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// awaitingBodies has a connection count as waiting until all of its request's body has been read.
func (c *crowd) awaitingBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			conn := r.Context().Value(connKey{}).(net.Conn)
			c.follow(conn, http.StateIdle)
			// The server looks at the body of its own request afterwards.
			r = r.WithContext(r.Context())
			r.Body = awaitedBody{r.Body, c, conn}
		}
		next.ServeHTTP(w, r)
	})
}

type awaitedBody struct {
	io.ReadCloser
	crowd *crowd
	conn  net.Conn
}

func (b awaitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil {
		b.crowd.follow(b.conn, http.StateIdle)
	} else {
		b.crowd.follow(b.conn, http.StateActive)
	}
	return n, err
}
