package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"
)

// A Way is how a request has reached a node.
type Way string

// The Socket in the data directory trusts its clients, and the HTTP Port asks for a login.
const (
	Socket Way = "socket"
	Port   Way = "port"
)

// A forwarded request has these, in place of any that its client has sent.
const (
	headerWay    = "Spoor-Way"
	headerClient = "Spoor-Client"
	headerNode   = "Spoor-Node"
)

type askedKey struct{}

// Asked returns the address of the node to which a client has made a request.
func (c *Cluster) Asked(r *http.Request) string {
	address, _ := r.Context().Value(askedKey{}).(string)
	return cmp.Or(address, c.config.Address)
}

// A requestTracker lets a role end its HTTP requests, and wait for them.
type requestTracker struct {
	open      context.Context
	interrupt context.CancelFunc
	// inUse is read-locked by each request.
	inUse sync.RWMutex
}

type connKey struct{}

// WithConn is the ConnContext for a server of what Route returns. It lets a
// spell end without waiting for a slow client.
func WithConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// do calls f, unless the role is ending.
func (t *requestTracker) do(f func()) (called bool) {
	if !t.inUse.TryRLock() {
		return false
	}
	defer t.inUse.RUnlock()
	if called = t.open.Err() == nil; called {
		f()
	}
	return called
}

func (t *requestTracker) serve(w http.ResponseWriter, r *http.Request, h http.Handler) {
	if !t.do(func() { serveUntil(t.open, w, r, h) }) {
		unavailable(w, "this node is changing its role")
	}
}

// serveUntil cancels the request when open ends, and soon after closes the connection of a client that keeps it waiting.
func serveUntil(open context.Context, w http.ResponseWriter, r *http.Request, h http.Handler) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	answered := make(chan struct{})
	defer close(answered)
	defer context.AfterFunc(open, func() {
		cancel()
		select {
		case <-answered:
		case <-time.After(retryEvery):
			if conn, ok := ctx.Value(connKey{}).(net.Conn); ok {
				hangUp(conn)
			}
		}
	})()
	h.ServeHTTP(w, r.WithContext(ctx))
}

func (t *requestTracker) drain() {
	t.interrupt()
	t.inUse.Lock()
	defer t.inUse.Unlock()
}

// unavailable answers in a form that clients of the management API and of the history both read.
func unavailable(w http.ResponseWriter, why string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": why, "reason": why})
}

// Route returns the present role's handler for one way in. The leader answers with own. A
// follower does so for the requests that it can answer, and passes on the rest,
// and any to which own gives status 421 or 401: the leader logs failed logins.
func (c *Cluster) Route(way Way, own http.Handler, followerCan func(*http.Request) bool) http.Handler {
	role, m := c.currentRole(), c.membership()
	role.handlers[way] = own
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if role.term != 0 {
			c.answer(role, way, w, r)
			return
		}
		if onlyReads(r) && followerCan(r) {
			first := &firstTry{ResponseWriter: w, header: http.Header{}, hasLeader: c.remoteLeader() != nil}
			if way == Socket && m.isStale() {
				first.header.Set(HeaderStale, "true")
			}
			if role.requests.serve(first, r, own); !first.refused {
				return
			}
		}
		c.forward(way, w, r)
	})
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

// answer is for the leader. A message must not be confirmed over HTTP either while one node has all that there is.
func (c *Cluster) answer(role *RoleRun, way Way, w http.ResponseWriter, r *http.Request) {
	if why := c.Hindrance(); why != "" && way == Port && !onlyReads(r) {
		unavailable(w, why)
		return
	}
	role.requests.serve(w, r, role.handlers[way])
}

func (c *Cluster) answerForwarded(w http.ResponseWriter, r *http.Request) {
	way := Way(r.Header.Get(headerWay))
	if way != Socket && way != Port {
		http.NotFound(w, r)
		return
	}
	r.RemoteAddr = r.Header.Get(headerClient)
	c.forward(way, w, r.WithContext(context.WithValue(r.Context(), askedKey{}, r.Header.Get(headerNode))))
}

func (c *Cluster) forward(way Way, w http.ResponseWriter, r *http.Request) {
	here := func(role *RoleRun) bool { c.answer(role, way, w, r); return true }
	if !c.toLeader(r.Context(), here, func(to *leaderTerm) bool { c.proxy(way, to, w, r); return true }) {
		unavailable(w, c.whyUnavailable())
	}
}

func (c *Cluster) proxy(way Way, to *leaderTerm, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(to.ctx, cancel)()
	// The leader keeps the time, as it does for its own clients.
	response := http.NewResponseController(w)
	_ = errors.Join(response.SetReadDeadline(time.Time{}), response.SetWriteDeadline(time.Time{}))
	proxy := httputil.ReverseProxy{
		Transport: c.client.Transport, FlushInterval: -1, ErrorLog: c.debugLog(),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "https", to.leader
			// The proxy has dropped the parameters that it cannot parse, and one may be a safeguard.
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			// The leader goes by these to tell whether a client is on the machine that it has connected to.
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
				p.Out.Header[name] = p.In.Header[name]
			}
			p.Out.Header.Set(headerWay, string(way))
			p.Out.Header.Set(headerClient, r.RemoteAddr)
			p.Out.Header.Set(headerNode, c.Asked(r))
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			unavailable(w, "the cluster's leader did not answer, and may or may not have acted: "+err.Error())
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// firstTry keeps back an answer that says that the leader must be asked.
type firstTry struct {
	http.ResponseWriter
	header         http.Header
	hasLeader      bool
	begun, refused bool
}

func (w *firstTry) Header() http.Header         { return w.header }
func (w *firstTry) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *firstTry) WriteHeader(status int) {
	if w.begun {
		return
	}
	w.begun, w.refused = true, status == http.StatusMisdirectedRequest || status == http.StatusUnauthorized && w.hasLeader
	if !w.refused {
		maps.Copy(w.ResponseWriter.Header(), w.header)
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *firstTry) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); w.refused {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

// FlushError is what an http.ResponseController calls.
func (w *firstTry) FlushError() error {
	if w.WriteHeader(http.StatusOK); w.refused {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}
