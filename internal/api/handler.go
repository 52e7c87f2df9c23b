package api

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// maxRequest bounds a request's body, in bytes.
const maxRequest = 1 << 20

// newHandler answers for a node. It trusts whoever can reach it.
func newHandler(base *engine.Node, services Services) http.Handler {
	mux, n := http.NewServeMux(), served{base, services.Lookups, services.Cluster}
	mux.Handle("GET "+pathEvents, answer(n, decodeQuestion, func(ctx context.Context, s Source, f replay.Filter, out *stream[packedEvent]) error {
		return s.Events(ctx, f, func(e replay.Event) error { return out.send(pack(e)) })
	}))
	mux.Handle("GET "+pathHead, answer(n, decodeNothing, func(ctx context.Context, s Source, _ struct{}, out *stream[attest.Head]) error {
		return out.sendResult(s.Head(ctx))
	}))
	routeBackup(mux, n)
	routeCluster(mux, n, services.Cluster)
	for pattern, h := range sharedRoutes(n, services) {
		mux.Handle(pattern, h)
	}
	all := http.NewServeMux()
	all.Handle("GET "+pathVerify, answerVerify(n))
	routeRepair(all, n, services.Keeper)
	all.Handle("/", http.MaxBytesHandler(mux, maxRequest))
	return all
}

// sharedRoutes returns those that the socket and the HTTP port share.
func sharedRoutes(n host, services Services) routes {
	all := routes{}
	all["GET "+pathFollow] = answer(n, decodeQuestion, func(ctx context.Context, s Source, f replay.Filter, out *stream[replay.Event]) error {
		return s.Follow(ctx, f, func(e replay.Event) error { return out.sendNow(frame[replay.Event]{Item: &e}) })
	})
	all["GET "+pathState] = answer(n, decodeScope, func(ctx context.Context, s Source, scope replay.Scope, out *stream[replay.State]) error {
		return out.sendResult(s.State(ctx, scope))
	})
	all["GET "+pathMessages] = answer(n, decodeScope, func(ctx context.Context, s Source, scope replay.Scope, out *stream[replay.Message]) error {
		return s.Messages(ctx, scope, out.send)
	})
	all["GET "+pathAccess] = answer(n, decodeNothing, func(ctx context.Context, s Source, _ struct{}, out *stream[replay.Access]) error {
		return out.sendResult(s.Access(ctx))
	})
	all["POST "+pathChanges] = answer(n, decodeChange, func(ctx context.Context, s Source, c Change, _ *stream[struct{}]) error {
		return s.Apply(ctx, c)
	})
	routeInquiries(all, n)
	routeOperations(all, n, services)
	return all
}

// answer returns the handler of one kind of request, whose question is a Q
// and whose answer is a stream of T.
func answer[Q, T any](n host, decode func(url.Values) (Q, error), work func(context.Context, Source, Q, *stream[T]) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, onPort := n.(guarded)
		ctx := n.Questions().Attach(r.Context(), onPort)
		out := newStream[T](ctx, w, onPort)
		parseErr := r.ParseForm()
		question, err := decode(r.Form)
		if err = errors.Join(parseErr, err); err == nil {
			// A failed write means that the client has gone, which ends the request's context.
			source := sourceFor(r, n, func(p replay.Progress) { _ = out.sendNow(frame[T]{Progress: &p}) })
			err = work(ctx, source, question, out)
		}
		if cause := context.Cause(r.Context()); err != nil && (errors.Is(cause, ErrStopped) || errors.Is(cause, cluster.ErrStale)) {
			err = cause
		}
		last := frame[T]{Done: err == nil, Stopped: errors.Is(err, ErrStopped)}
		if !last.Done && !last.Stopped {
			last.Error = err.Error()
		}
		if !out.begun {
			w.WriteHeader(statusOf(err))
		}
		_ = out.sendNow(last)
	}
}

// statusOf is the status of an answer that ends before it has begun.
func statusOf(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, errRefused):
		return http.StatusForbidden
	case errors.Is(err, replay.ErrNotFound), errors.Is(err, broker.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, engine.ErrFollower):
		return http.StatusMisdirectedRequest
	case errors.Is(err, ErrStopped), errors.Is(err, engine.ErrDeposed), errors.Is(err, cluster.ErrStale), errors.Is(err, wal.ErrDamaged),
		errors.Is(err, throttle.ErrBusy):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// A stream writes an answer. A client that reads slowly holds up only its own.
type stream[T any] struct {
	encode   func(any) error
	buffer   *bufio.Writer
	response *http.ResponseController
	begun    bool
}

func newStream[T any](ctx context.Context, w http.ResponseWriter, onPort bool) *stream[T] {
	s := &stream[T]{response: http.NewResponseController(w)}
	if onPort {
		_ = s.response.SetWriteDeadline(time.Time{})
		w = impatient{w}
	}
	s.buffer = bufio.NewWriterSize(pausing{ctx, w, s.response}, streamBuffer)
	encode, contentType := encoderFor[T](s.buffer)
	w.Header().Set("Content-Type", contentType)
	s.encode = func(frame any) error {
		s.begun = true
		return encode(frame)
	}
	return s
}

// pausing leaves the question's processor to others while a write may wait for the client.
type pausing struct {
	ctx      context.Context
	w        http.ResponseWriter
	response *http.ResponseController
}

func (p pausing) Write(data []byte) (int, error) {
	defer throttle.Pause(p.ctx)()
	n, err := p.w.Write(data)
	return n, errors.Join(err, p.response.Flush())
}

func (s *stream[T]) send(item T) error { return s.encode(frame[T]{Item: &item}) }

func (s *stream[T]) sendResult(item *T, err error) error {
	if err != nil {
		return err
	}
	return s.send(*item)
}

func (s *stream[T]) sendAll(items []T, err error) error {
	for i := 0; err == nil && i < len(items); i++ {
		err = s.send(items[i])
	}
	return err
}

func (s *stream[T]) sendNow(f frame[T]) error {
	return errors.Join(s.encode(f), s.buffer.Flush())
}
