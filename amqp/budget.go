package amqp

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/engine/outbox"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// transferGrace is how long a client has to go on while others wait for what it holds.
const transferGrace = 5 * time.Second

// The lanes keep what comes in apart by size, so that a slow sender of large messages holds
// up no small ones, and blocked publishers hold up no other command.
const (
	commandLane = iota
	// headerLane is for a large content header, which is held while its message waits in a later lane.
	headerLane
	smallLane
	mediumLane
	largeLane
	lanes

	smallIntake  = 64 << 10
	mediumIntake = 1 << 20
)

// A budget is the memory that a server's connections share.
type budget struct {
	incoming [lanes]*memory.Pool
	// maxPartial bounds one connection's half-sent messages.
	maxPartial int
	// outgoing is for the messages that do not fit into a sender's buffer.
	outgoing *memory.Pool
	// Large buffers only save system calls, so nobody waits for one.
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
	sizes := [lanes]int{commandLane: in / 16, headerLane: in / 16, smallLane: in / 8, mediumLane: in / 4, largeLane: in / 4}
	if o.Memory.Limit() == 0 {
		sizes[largeLane] = max(sizes[largeLane], 4*largest)
	}
	stalled := errors.New("the client left a frame or a message half sent while others waited for the memory")
	for lane, size := range sizes {
		b.incoming[lane] = memory.NewEvictingPool(size, transferGrace, stalled)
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

// freeIntake is what a connection may have received, and not yet handed over, without
// asking. So a client with small messages never waits for the memory that others hold.
const freeIntake = 4 << 10

// An intake is what one connection holds of the incoming lanes. It is in one at a time, and
// until it is empty moves only to a later one, so no two connections wait for each other.
type intake struct {
	pools *[lanes]*memory.Pool
	drop  func(error)
	// share is nil while it holds nothing.
	share *memory.Share
	lane  int
}

func (in *intake) covers(bytes int) bool {
	return bytes <= freeIntake || in.share != nil && bytes <= freeIntake+in.share.Amount()
}

// try grows it to so many bytes and some to spare, unless it would have to wait.
func (in *intake) try(bytes, least int) bool {
	bytes -= freeIntake
	lane, share := in.choose(bytes, least)
	if !share.TrySet(bytes + min(bytes, smallIntake)) {
		return false
	}
	in.move(lane, share)
	return true
}

// wait grows it to so many bytes.
func (in *intake) wait(ctx context.Context, bytes, least int) error {
	bytes -= freeIntake
	lane, share := in.choose(bytes, least)
	if share == in.share {
		return share.Set(ctx, bytes)
	}
	share.Moved = in.share != nil
	err := in.excused(func() error { return share.Set(ctx, bytes) })
	in.move(lane, share)
	return err
}

// choose returns the lane for so many bytes, which is not before least, and the share there.
func (in *intake) choose(bytes, least int) (lane int, _ *memory.Share) {
	switch {
	case least < smallLane && in.lane < smallLane:
		lane = least
	case bytes <= smallIntake:
		lane = smallLane
	case bytes <= mediumIntake:
		lane = mediumLane
	default:
		lane = largeLane
	}
	if in.share != nil && lane <= in.lane {
		return in.lane, in.share
	}
	return lane, in.pools[lane].Share(in.drop)
}

func (in *intake) move(lane int, share *memory.Share) {
	if in.share != nil && in.share != share {
		in.share.Release()
	}
	in.lane, in.share = lane, share
}

// shrink gives back all but so many bytes.
func (in *intake) shrink(bytes int) {
	switch {
	case in.share == nil:
	case bytes <= freeIntake:
		in.move(commandLane, nil)
	case in.covers(bytes):
		in.share.TrySet(bytes - freeIntake)
	}
}

func (in *intake) advance(bytes, of int) {
	if in.share != nil {
		in.share.Advance(bytes, of)
	}
}

func (in *intake) excused(f func() error) error {
	if in.share == nil {
		return f()
	}
	return in.share.Excused(f)
}
