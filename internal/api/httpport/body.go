package httpport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// DefaultMaxBody limits the body of a request, in bytes, unless its route has another limit.
	DefaultMaxBody = 1 << 20
	// unreservedBodySize is the size up to which a body is covered by the memory reserved for its connection.
	unreservedBodySize = 2 << 10
	// unreservedMessageSize is the same for a message in a response.
	unreservedMessageSize = 16 << 10
	// The memory reserved per byte of a body: while it arrives, and then until the handler returns. JSON with many
	// small values grows most when decoded. A large body is mostly one message, which is decoded and copied.
	arrivingBodyGrowth = 2
	smallBodyGrowth    = 32
	largeBodyGrowth    = 6
	// bodyGrace is how long a client may stall in its body while others wait for the memory.
	bodyGrace = 5 * time.Second
)

var errNoMemory = Unavailable("no memory for the request's body became free within a minute; try again")

// bodyPools is the memory for bodies. Large bodies have their own pool, so that they do not delay small ones. Messages
// that were taken from a queue have one that never evicts, since an eviction would lose them.
type bodyPools struct{ small, large, messages *memory.Pool }

func newBodyPools(budget *memory.Budget) bodyPools {
	size, stalled := budget.Size(memory.HTTP)/6, errors.New("stalled")
	b := bodyPools{memory.NewEvictingPool(size, bodyGrace, stalled), memory.NewEvictingPool(size, bodyGrace, stalled), memory.NewPool(size)}
	budget.Track(memory.HTTP, func() int { return b.small.Used() + b.large.Used() + b.messages.Used() })
	return b
}

// ReserveMessage waits for the memory to put a message of this size into the response. The caller must call
// release even after an error.
func (s *Server) ReserveMessage(req *Request, size int) (release func(), err error) {
	if size <= unreservedMessageSize {
		return func() {}, nil
	}
	share := s.bodies.messages.Share(nil)
	if err = share.Set(req.Context(), size); err == nil {
		// The time spent waiting does not count against the client.
		_ = http.NewResponseController(req.Writer).SetWriteDeadline(time.Now().Add(ClientTimeout))
	}
	return share.Release, err
}

// withBody waits for memory, reads the request's body of up to limit bytes, and keeps the memory while handle runs.
func (s *Server) withBody(req *Request, limit int64, handle func() (any, error)) (result any, err error) {
	response, size := http.NewResponseController(req.Writer), req.ContentLength
	_ = response.SetReadDeadline(time.Now().Add(ClientTimeout))
	body := bufio.NewReaderSize(http.MaxBytesReader(req.Writer, req.Body, limit), unreservedBodySize)
	if size > limit {
		// Drain the body, since a client that is still sending may miss the response.
		_, err = body.WriteTo(io.Discard)
		return nil, bodyError(err)
	}
	if size < 0 {
		// Most bodies that come in chunks are short.
		size = limit
		if short, err := body.Peek(unreservedBodySize); errors.Is(err, io.EOF) {
			size = int64(len(short))
		}
	}
	pool := s.bodies.small
	if size > DefaultMaxBody {
		pool = s.bodies.large
	}
	share := pool.Share(func(error) { _ = response.SetReadDeadline(time.Now()) })
	defer share.Release()
	// Reserve little while the body arrives, so that clients on slow links can send concurrently.
	if err := req.reserveBody(share, int(size), arrivingBodyGrowth); err != nil {
		return nil, err
	}
	_ = response.SetReadDeadline(time.Now().Add(ClientTimeout))
	if req.BodyBytes, err = io.ReadAll(progressReader{body, share, int(size)}); err != nil {
		return nil, bodyError(err)
	}

	growth := smallBodyGrowth
	if len(req.BodyBytes) > DefaultMaxBody {
		growth = largeBodyGrowth
	}
	if err := req.reserveBody(share, len(req.BodyBytes), growth); err != nil {
		return nil, err
	}
	err = share.WithoutStalling(func() (err error) {
		_ = response.SetReadDeadline(time.Time{})
		result, err = handle()
		return err
	})
	req.BodyBytes = nil
	return result, err
}

func (req *Request) reserveBody(share *memory.Share, size, growth int) error {
	waiting, cancel := context.WithTimeoutCause(req.Context(), ClientTimeout, errNoMemory)
	defer cancel()
	return share.Set(waiting, growth*max(size-unreservedBodySize, 0))
}

func bodyError(err error) error {
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return Errorf(http.StatusRequestEntityTooLarge, "payload_too_large", "the body may have up to %d bytes", over.Limit)
	}
	return BadRequest("the body did not arrive: %v", err)
}

// progressReader reports the bytes that a client sends to its share, so that it is not evicted as stalled.
type progressReader struct {
	io.Reader
	share *memory.Share
	size  int
}

func (r progressReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.share.Advance(n, r.size)
	return n, err
}
