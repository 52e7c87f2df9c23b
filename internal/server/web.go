package server

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/internal/retention"
)

// web serves the HTTP ports. It begins before the node does, so that a long
// recovery can be told from a dead process.
type web struct {
	server  *http.Server
	serving sync.WaitGroup
	phase   atomic.Pointer[phase]
	// cluster, if set, may have reasons of its own not to be ready.
	cluster atomic.Pointer[cluster.Cluster]
	// keeper is that of the node which serves, or has served last.
	keeper atomic.Pointer[retention.Keeper]
}

// A phase is what the health routes say.
type phase struct {
	Status string `json:"status"`
	// Records counts those that a recovery has folded, out of Of.
	Records uint64 `json:"records,omitempty"`
	Of      uint64 `json:"of,omitempty"`
	// Reason says why a node of a cluster is unavailable, or why a broker is stuck.
	Reason string `json:"reason,omitempty"`
	// routes is nil until the broker serves.
	routes http.Handler
}

func startWeb(p *ports, budget *memory.Budget, logger *slog.Logger) *web {
	w, crowd := &web{}, newCrowd(webConnections(budget), budget)
	w.recovering(0, 0)
	w.server = &http.Server{
		Handler: crowd.awaitingBodies(w),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return cluster.WithConn(withConn(ctx, conn), conn)
		},
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: maxHeaderBytes(budget),
		ConnState: crowd.follow, ErrorLog: log.New(serverLog{logger}, "", 0),
	}
	for _, l := range []net.Listener{p.http, p.https} {
		if l == nil {
			continue
		}
		w.serving.Go(func() {
			if err := w.server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
				logger.Error("an HTTP port no longer answers", "address", l.Addr().String(), "error", err)
			}
		})
	}
	return w
}

func (w *web) recovering(done, total uint64) {
	w.phase.Store(&phase{Status: "recovering", Records: done, Of: total})
}

func (w *web) open(routes http.Handler) { w.phase.Store(&phase{Status: "serving", routes: routes}) }

// close may be called more than once.
func (w *web) close() {
	_ = w.server.Close()
	w.serving.Wait()
}

func (w *web) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	now, status := w.phase.Load(), http.StatusOK
	if c := w.cluster.Load(); c != nil && now.Of == 0 && (now.routes == nil || strings.HasPrefix(r.URL.Path, "/health/")) {
		if why := c.Hindrance(); why != "" {
			now = &phase{Status: "unavailable", Reason: why}
		}
	}
	switch {
	case r.URL.Path == "/health/live":
	case now.routes == nil:
		status = http.StatusServiceUnavailable
		out.Header().Set("Retry-After", "1")
	case r.URL.Path != "/health/ready":
		now.routes.ServeHTTP(out, r)
		return
	default:
		if k := w.keeper.Load(); k != nil && k.Stuck() != "" {
			now, status = &phase{Status: "blocked", Reason: k.Stuck()}, http.StatusServiceUnavailable
		}
	}
	out.Header().Set("Content-Type", "application/json")
	out.Header().Set("Cache-Control", "no-store")
	out.WriteHeader(status)
	_ = json.NewEncoder(out).Encode(now)
}

// serverLog takes the lines of an http.Server. Any stranger can cause one about
// a TLS handshake, so as on the AMQP port those are only for debugging.
type serverLog struct{ logger *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); strings.HasPrefix(text, "http: TLS handshake error") {
		l.logger.Debug(text)
	} else {
		l.logger.Warn(text)
	}
	return len(line), nil
}
