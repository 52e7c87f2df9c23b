package amqp

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/engine/outbox"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// transferGrace is how long a client may stall in a message while other clients wait for the memory that it has
// reserved.
const transferGrace = 5 * time.Second

// Incoming memory is divided into pools by size, so that a slow sender of large messages does not delay small ones, and
// blocked publishers do not delay other commands.
const (
	commandPool = iota
	// headerPool is for a large content header, which stays reserved while its message waits for a later pool.
	headerPool
	smallPool
	mediumPool
	largePool
	poolCount

	smallReservation  = 64 << 10
	mediumReservation = 1 << 20
)

// A budget is the memory that a server's connections share.
type budget struct {
	incoming [poolCount]*memory.Pool
	// maxPartial bounds one connection's half-sent messages.
	maxPartial int
	// outgoing is for the messages that do not fit into a sender's buffer.
	outgoing *memory.Pool
	// Large buffers only save system calls, so a connection that gets none carries on with a small one.
	readBuffers, writeBuffers memory.Quota
}

func newBudget(o *Options, outboxes *outbox.Set) *budget {
	in, out := o.Memory.Size(memory.Incoming), o.Memory.Size(memory.Outgoing)
	largest := o.MaxMessageSize + 2*frameMax
	b := &budget{
		maxPartial:   min(max(in, 4*largest), 8*largest),
		outgoing:     memory.NewPool(out / 2),
		readBuffers:  memory.Quota{Size: in / 4},
		writeBuffers: memory.Quota{Size: out / 4},
	}
	sizes := [poolCount]int{commandPool: in / 16, headerPool: in / 16, smallPool: in / 8, mediumPool: in / 4, largePool: in / 4}
	if o.Memory.Limit() == 0 {
		sizes[largePool] = max(sizes[largePool], 4*largest)
	}
	stalled := errors.New("the client left a frame or a message half sent while others waited for the memory")
	for pool, size := range sizes {
		b.incoming[pool] = memory.NewEvictingPool(size, transferGrace, stalled)
	}
	o.Memory.Track(memory.Incoming, func() int {
		used := b.readBuffers.Used()
		for _, pool := range b.incoming {
			used += pool.Used()
		}
		return used
	})
	o.Memory.Track(memory.Outgoing, func() int { return b.outgoing.Used() + b.writeBuffers.Used() + outboxes.MemoryUsed() })
	return b
}

// unreservedBytes is how much a connection may have received, and not yet submitted, without reserving it. So a client
// with small messages never waits for memory that others use.
const unreservedBytes = 4 << 10

// A reservation is one connection's incoming memory. It is in one pool at a time, and until it is empty it moves only to
// a later pool, so two connections cannot deadlock.
type reservation struct {
	pools *[poolCount]*memory.Pool
	drop  func(error)
	// share is nil while nothing is reserved.
	share *memory.Share
	pool  int
}

func (in *reservation) covers(bytes int) bool {
	return bytes <= unreservedBytes || in.share != nil && bytes <= unreservedBytes+in.share.Amount()
}

// try grows the reservation to that many bytes and some to spare, unless it would have to wait.
func (in *reservation) try(bytes, least int) bool {
	bytes -= unreservedBytes
	pool, share := in.choose(bytes, least)
	if !share.TrySet(bytes + min(bytes, smallReservation)) {
		return false
	}
	in.move(pool, share)
	return true
}

// wait grows the reservation to that many bytes.
func (in *reservation) wait(ctx context.Context, bytes, least int) error {
	bytes -= unreservedBytes
	pool, share := in.choose(bytes, least)
	if share == in.share {
		return share.Set(ctx, bytes)
	}
	share.Moved = in.share != nil
	err := in.excused(func() error { return share.Set(ctx, bytes) })
	in.move(pool, share)
	return err
}

// choose returns the pool for that many bytes, which is not before least, and the share in it.
func (in *reservation) choose(bytes, least int) (pool int, _ *memory.Share) {
	switch {
	case least < smallPool && in.pool < smallPool:
		pool = least
	case bytes <= smallReservation:
		pool = smallPool
	case bytes <= mediumReservation:
		pool = mediumPool
	default:
		pool = largePool
	}
	if in.share != nil && pool <= in.pool {
		return in.pool, in.share
	}
	return pool, in.pools[pool].Share(in.drop)
}

func (in *reservation) move(pool int, share *memory.Share) {
	if in.share != nil && in.share != share {
		in.share.Release()
	}
	in.pool, in.share = pool, share
}

// shrink releases all but that many bytes.
func (in *reservation) shrink(bytes int) {
	switch {
	case in.share == nil:
	case bytes <= unreservedBytes:
		in.move(commandPool, nil)
	case in.covers(bytes):
		in.share.TrySet(bytes - unreservedBytes)
	}
}

func (in *reservation) advance(bytes, of int) {
	if in.share != nil {
		in.share.Advance(bytes, of)
	}
}

// excused runs f without counting its time as a stall, since the client is then waiting for the broker.
func (in *reservation) excused(f func() error) error {
	if in.share == nil {
		return f()
	}
	return in.share.WithoutStalling(f)
}
