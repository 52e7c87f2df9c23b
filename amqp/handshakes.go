package amqp

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// maxHandshakes is how many connections may be logging in at once, if they fit.
	maxHandshakes = 1024
	// A login takes more than an open connection, since its frames and certificates are not asked for.
	plainHandshakeWeight = 32 << 10
	tlsHandshakeWeight   = 128 << 10
	// handshakeGrace is how long a client has to finish while others wait for its place.
	handshakeGrace = time.Second
)

// Handshakes bounds the connections that have been accepted and are not yet open.
type Handshakes struct {
	pool        *memory.Pool
	leastWeight int
}

// NewHandshakes returns places for as many as take a quarter of what open connections may.
func NewHandshakes(budget *memory.Budget) Handshakes {
	size := budget.Size(memory.Connections) / 4
	return Handshakes{memory.NewEvictingPool(size, handshakeGrace, errors.New("the client was slow to log in while others waited")), size / maxHandshakes}
}

// Await returns a place, which is to be released. If its client is slow while
// others wait, drop is called. It stops waiting when ctx ends.
func (h Handshakes) Await(ctx context.Context, usesTLS bool, drop func(error)) *memory.Share {
	weight := plainHandshakeWeight
	if usesTLS {
		weight = tlsHandshakeWeight
	}
	place := h.pool.Share(drop)
	_ = place.Set(ctx, max(weight, h.leastWeight))
	return place
}
