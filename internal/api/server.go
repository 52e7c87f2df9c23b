package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
)

// farewell is how long Close lets requests tell their clients that they end.
const farewell = time.Second

// Server answers for a node on the socket in its data directory.
type Server struct {
	http *http.Server
	// remove takes the socket away.
	remove func() error
	// interrupt ends every request's context.
	interrupt context.CancelCauseFunc
	serving   sync.WaitGroup
	// connections counts those that may still run a request.
	connections sync.WaitGroup
}

// Serve starts a server. The node holds the directory's lock, so any socket that is already
// there is stale, and is replaced. A broker that can make no socket at all goes on without.
func Serve(n *engine.Node, dataDir string, services Services, logger *slog.Logger) *Server {
	ctx, interrupt := context.WithCancelCause(context.Background())
	s := &Server{interrupt: interrupt, remove: func() error { return nil }}
	handler := withDefinitions(n, newHandler(n, services))
	if services.Cluster != nil {
		handler = services.Cluster.Route(cluster.Socket, handler, func(*http.Request) bool { return true })
	}
	s.http = &http.Server{
		Handler:           handler,
		ConnContext:       cluster.WithConn,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnState:         s.count,
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	l, err := s.listen(dataDir, logger)
	if err != nil {
		logger.Error("cannot make the admin socket, so commands reach this broker only with --server", "error", err)
		return s
	}
	s.serving.Go(func() {
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the admin socket no longer answers", "error", err)
		}
	})
	return s
}

func (s *Server) listen(dataDir string, logger *slog.Logger) (net.Listener, error) {
	if err := removeElsewhere(dataDir); err != nil {
		return nil, err
	}
	l, err := listen(dataDir)
	if err == nil {
		s.remove = func() error { return os.RemoveAll(filepath.Join(dataDir, datadir.SocketName)) }
		return l, nil
	}
	l, dir, errElsewhere := listenElsewhere(dataDir)
	if errElsewhere != nil {
		return nil, fmt.Errorf("in the data directory: %w; and outside it: %w", err, errElsewhere)
	}
	logger.Info("the data directory cannot hold the admin socket, which is elsewhere", "directory", dir, "why", err)
	s.remove = func() error { return removeElsewhere(dataDir) }
	return l, nil
}

func (s *Server) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.connections.Add(1)
	case http.StateClosed:
		s.connections.Done()
	}
}

// Close removes the socket and ends all requests. Once it returns, nothing of
// the server's uses the node.
func (s *Server) Close() error {
	err := s.remove()
	s.interrupt(ErrStopped)
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		// A client that does not read is cut off.
		_ = s.http.Close()
	}
	s.serving.Wait()
	s.connections.Wait()
	return err
}
