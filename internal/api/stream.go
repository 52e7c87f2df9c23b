package api

import (
	"bufio"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/replay"
)

// streamBuffer is how many bytes of a response the server and the client each buffer. A command works on that many at
// once, often on the broker's processors, so more would delay AMQP clients.
const streamBuffer = 32 << 10

// A frame has one of its fields set. A response is a stream of frames, one JSON object per line (but see packedEvent).
// The last frame says how the request ended, so a truncated response is never mistaken for a complete one.
type frame[T any] struct {
	Item     *T               `json:"item,omitempty"`
	Progress *replay.Progress `json:"progress,omitempty"`
	Error    string           `json:"error,omitempty"`
	// Stopped is ErrStopped.
	Stopped bool `json:"stopped,omitempty"`
	Done    bool `json:"done,omitempty"`
}

// A stream writes a response as frames. A client that reads slowly delays only its own request.
type stream[T any] struct {
	encode func(any) error
	buffer *bufio.Writer
	// started means that a frame has been written, so the status can no longer be set.
	started bool
	// frame and item are what is being encoded. They are here so that a long list makes no garbage.
	frame frame[T]
	item  T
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
	s.started, s.frame = true, f
	return s.encode(&s.frame)
}

func (s *stream[T]) flush(f frame[T]) error { return errors.Join(s.write(f), s.buffer.Flush()) }

// send buffers an item.
func (s *stream[T]) send(item T) error {
	s.item = item
	err := s.write(frame[T]{Item: &s.item})
	s.item = *new(T) // it may be large
	return err
}

// sendNow flushes the item too.
func (s *stream[T]) sendNow(item T) error { return errors.Join(s.send(item), s.buffer.Flush()) }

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

// A traceItem has one of its fields set.
type traceItem struct {
	Event *replay.Event `json:"event,omitempty"`
	Copy  *replay.Copy  `json:"copy,omitempty"`
}

// The content types of a response.
const (
	typeGob    = "application/x-gob"
	typeNDJSON = "application/x-ndjson"
)

// A packedEvent is an event in a listing on the admin socket. Its frames use gob, because there may be millions and
// parsing JSON would take most of the time.
type packedEvent struct {
	Event replay.Event
	// Set has a bit for each non-nil field, among the fields in which gob cannot distinguish zero from nil.
	Set uint8
}

func pack(e replay.Event) packedEvent {
	p := packedEvent{Event: e}
	for i, set := range [...]bool{e.Queues != nil, e.Offset != nil, e.Redelivered != nil, e.Requeue != nil, e.Count != nil, e.Size != nil, e.Prefetch != nil} {
		if set {
			p.Set |= 1 << i
		}
	}
	return p
}

func (p *packedEvent) unpack() replay.Event {
	e := &p.Event
	if p.Set&1 != 0 && e.Queues == nil {
		e.Queues = []string{}
	}
	restoreZero(&e.Offset, p.Set>>1)
	restoreZero(&e.Redelivered, p.Set>>2)
	restoreZero(&e.Requeue, p.Set>>3)
	restoreZero(&e.Count, p.Set>>4)
	restoreZero(&e.Size, p.Set>>5)
	restoreZero(&e.Prefetch, p.Set>>6)
	return *e
}

func restoreZero[T any](field **T, set uint8) {
	if set&1 != 0 && *field == nil {
		*field = new(T)
	}
}

func isPacked[T any]() bool {
	_, packed := any((*T)(nil)).(*packedEvent)
	return packed
}

// encoderFor returns the encoder for frames of T, and their content type.
func encoderFor[T any](w io.Writer) (encode func(any) error, contentType string) {
	if isPacked[T]() {
		return gob.NewEncoder(w).Encode, typeGob
	}
	return json.NewEncoder(w).Encode, typeNDJSON
}

func decoderFor[T any](r io.Reader) (decode func(any) error) {
	if isPacked[T]() {
		return gob.NewDecoder(r).Decode
	}
	return json.NewDecoder(r).Decode
}
