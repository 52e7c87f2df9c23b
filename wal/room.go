package wal

import (
	"context"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/resource/memory"
)

const (
	// maxRoom is the limit beyond which more unsynced bytes gain nothing.
	maxRoom = 8 << 20
	// blockCopies is how many copies of a block are in memory on its way to the disk: as payloads, packed, sealed, and twice in
	// tidwall/wal.
	blockCopies = 5
	// A block above oversizeBlock has a large message or transaction. Its buffers are not kept for the next block.
	oversizeBlock = maxRoom * 3 / 2
	// Appending must stop while more than overfull times the room is unsynced.
	overfull = 2
)

// room limits the bytes that are appended but not yet committed. Append never blocks, so its callers provide the backpressure:
// those that know their size reserve it first, and all stop while the room is overfull.
type room struct {
	size         int
	unsynced     atomic.Int64
	reservations *memory.Pool
}

func (r *room) limit(budget *memory.Budget) {
	r.size = min(maxRoom, budget.Size(memory.Unsynced)/(overfull*blockCopies))
	r.reservations = memory.NewPool(r.size)
	budget.Track(memory.Unsynced, func() int { return blockCopies * r.reservations.Used() })
}

func (r *room) add(bytes int) {
	r.unsynced.Add(int64(bytes))
	r.reservations.Add(bytes)
}

// Room returns how many bytes may be reserved, or appended and not yet committed.
func (g *Group) Room() int { return g.room.size }

// Reserve waits until there is room for about the given bytes. Small requests overtake large ones, but even one that exceeds the
// room is served eventually. Release the share after the Append.
func (g *Group) Reserve(ctx context.Context, bytes int) (*memory.Share, error) {
	reserved := g.room.reservations.Share(nil)
	if err := reserved.Set(ctx, bytes); err != nil {
		reserved.Release()
		return nil, err
	}
	return reserved, nil
}

// Overfull reports whether more than twice the room is appended and not yet committed.
func (g *Group) Overfull() bool { return g.room.unsynced.Load() > overfull*int64(g.room.size) }

// WaitForRoom blocks while more than the room is appended and not yet committed. It reserves nothing.
func (g *Group) WaitForRoom(ctx context.Context) error {
	return g.commits.WaitUntil(ctx, func() bool { return g.room.unsynced.Load() <= int64(g.room.size) })
}
