package rabbitmq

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
	// freeBody is the size up to which a body is covered by its connection's weight.
	freeBody = 2 << 10
	// freeMessage is the same for a message in an answer.
	freeMessage = 16 << 10
	// What a body takes for each of its bytes while it arrives, and then until it is answered. JSON
	// of many small values grows most, and a large body is mostly a message, which is decoded and copied.
	arrivingBodyGrowth = 2
	smallBodyGrowth    = 32
	largeBodyGrowth    = 6
	// bodyGrace is how long a client may stall in its body while others wait for the memory.
	bodyGrace = 5 * time.Second
)

var errNoMemory = refuse(http.StatusServiceUnavailable, "unavailable", "other requests have kept the memory for bodies for a minute; try again")

// bodies is the memory for the bodies of requests. Large ones have their own, so that they hold up no small one.
// So have the messages that are taken from a queue, where an eviction would lose them.
type bodies struct{ small, large, taken *memory.Pool }

func newBodies(budget *memory.Budget) bodies {
	size, stalled := budget.Size(memory.HTTP)/6, errors.New("stalled")
	b := bodies{memory.NewEvictingPool(size, bodyGrace, stalled), memory.NewEvictingPool(size, bodyGrace, stalled), memory.NewPool(size)}
	budget.Track(memory.HTTP, func() int { return b.small.Used() + b.large.Used() + b.taken.Used() })
	return b
}

// withBody reads the request's body, of up to limit bytes, once there is memory for it, and holds that while handle runs.
func (c *call) withBody(limit int64, handle func() (any, error)) (answer any, err error) {
	response, size := http.NewResponseController(c.w), c.r.ContentLength
	_ = response.SetReadDeadline(time.Now().Add(patience))
	body := bufio.NewReaderSize(http.MaxBytesReader(c.w, c.r.Body, limit), freeBody)
	if size > limit {
		// A client that is still sending may not hear the answer.
		_, err = body.WriteTo(io.Discard)
		return nil, bodyError(err)
	}
	if size < 0 {
		// Most bodies that come in chunks are short.
		size = limit
		if short, err := body.Peek(freeBody); errors.Is(err, io.EOF) {
			size = int64(len(short))
		}
	}
	pool := c.bodies.small
	if size > maxBody {
		pool = c.bodies.large
	}
	share := pool.Share(func(error) { _ = response.SetReadDeadline(time.Now()) })
	defer share.Release()
	// It takes little while it arrives, so that clients on slow links can send side by side.
	if err := c.reserveBody(share, int(size), arrivingBodyGrowth); err != nil {
		return nil, err
	}
	_ = response.SetReadDeadline(time.Now().Add(patience))
	if c.body, err = io.ReadAll(advancing{body, share, int(size)}); err != nil {
		return nil, bodyError(err)
	}

	growth := smallBodyGrowth
	if len(c.body) > maxBody {
		growth = largeBodyGrowth
	}
	if err := c.reserveBody(share, len(c.body), growth); err != nil {
		return nil, err
	}
	err = share.Excused(func() (err error) {
		_ = response.SetReadDeadline(time.Time{})
		answer, err = handle()
		return err
	})
	c.body = nil
	return answer, err
}

func (c *call) reserveBody(share *memory.Share, size, growth int) error {
	waiting, cancel := context.WithTimeoutCause(c.r.Context(), patience, errNoMemory)
	defer cancel()
	return share.Set(waiting, growth*max(size-freeBody, 0))
}

func bodyError(err error) error {
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(http.StatusRequestEntityTooLarge, "payload_too_large", "the body may have up to %d bytes", over.Limit)
	}
	return badRequest("the body did not arrive: %v", err)
}

// advancing tells a share of the bytes that its client sends.
type advancing struct {
	io.Reader
	share *memory.Share
	size  int
}

func (a advancing) Read(p []byte) (int, error) {
	n, err := a.Reader.Read(p)
	a.share.Advance(n, a.size)
	return n, err
}
