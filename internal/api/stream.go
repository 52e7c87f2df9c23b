package api

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/replay"
)

// A stream writes a response as frames. A client that reads slowly delays only its own request.
type stream[T any] struct {
	encode func(any) error
	buffer *bufio.Writer
	// started means that a frame has been written, so the status can no longer be set.
	started bool
}

func newStream[T any](ctx context.Context, w http.ResponseWriter, withTimeout bool) *stream[T] {
	if withTimeout {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	}
	buffer := bufio.NewWriterSize(clientWriter{ctx, w, withTimeout}, streamBuffer)
	encode, contentType := encoderFor[T](buffer)
	w.Header().Set("Content-Type", contentType)
	return &stream[T]{encode: encode, buffer: buffer}
}

func (s *stream[T]) write(f frame[T]) error {
	s.started = true
	return s.encode(f)
}

func (s *stream[T]) flush(f frame[T]) error { return errors.Join(s.write(f), s.buffer.Flush()) }

// send buffers an item, and sendNow flushes it too.
func (s *stream[T]) send(item T) error    { return s.write(frame[T]{Item: &item}) }
func (s *stream[T]) sendNow(item T) error { return s.flush(frame[T]{Item: &item}) }

// sendProgress ignores a failed write: the client has disconnected, which cancels the request's context.
func (s *stream[T]) sendProgress(p replay.Progress) { _ = s.flush(frame[T]{Progress: &p}) }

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

// clientWriter releases the query's CPU slot while a write may be waiting for the client.
type clientWriter struct {
	ctx context.Context
	w   http.ResponseWriter
	// withTimeout gives each write its own deadline, since the whole response may take any time.
	withTimeout bool
}

func (c clientWriter) Write(data []byte) (int, error) {
	defer throttle.Pause(c.ctx)()
	response := http.NewResponseController(c.w)
	if c.withTimeout {
		_ = response.SetWriteDeadline(time.Now().Add(httpport.ClientTimeout))
		defer func() { _ = response.SetWriteDeadline(time.Time{}) }()
	}
	n, err := c.w.Write(data)
	return n, errors.Join(err, response.Flush())
}
