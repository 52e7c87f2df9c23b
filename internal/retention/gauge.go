package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
)

const (
	// watchEvery is the least pause between two looks at a busy broker's disk and memory.
	watchEvery = 5 * time.Millisecond
	// The data directory is measured this often, and whenever the log has grown by a 64th of the limit.
	measureEvery        = time.Minute
	measureBlockedEvery = time.Second

	maxReserve    = 32 << 20
	maxFileSize   = 64 << 20
	maxLeastLimit = 1 << 30

	// Past trimAt percent of the limit, history is shortened to trimTo. The rest
	// is room for drafts, and for what is written while that takes effect.
	trimTo  = 70
	trimAt  = 75
	blockAt = 88
)

// The causes for which publishers are blocked.
const (
	causeDisk   = "disk"
	causeSize   = "size"
	causeMemory = "memory"
)

// gauge follows the use of the disk and of memory.
type gauge struct {
	mu   sync.Mutex
	last reading
	// measured is the size of the data directory at a time, when the log had written so much.
	measured, written int64
	measuredAt        time.Time
	memory            memoryWatch
	blocked           map[string]bool
}

// reading is the disk at one moment.
type reading struct {
	datadir.Disk
	// used is the size of the data directory, and limit what it is kept below.
	used, limit int64
	// pinned is that of the files that stay only for readers. It costs no history and blocks nobody, so used leaves it out.
	pinned int64
}

func (g *gauge) read() reading {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.last
}

func (r reading) percent(p int64) int64 { return r.limit / 100 * p }

func (r reading) fileSize() int64 { return min(maxFileSize, r.limit/32) }

func reserveSize(disk datadir.Disk, maxSize int64) int64 {
	return min(maxReserve, disk.Total/8, cmp.Or(maxSize, disk.Total)/8)
}

// lowMark is the free space below which publishers are blocked.
func lowMark(disk datadir.Disk, maxSize int64) int64 {
	return max(2*reserveSize(disk, maxSize), min(disk.Total/100, 1<<30))
}

// watchWrites looks after each commit, and now and then without one. A failed
// look does not put off the next, since the disk goes on filling.
func (k *Keeper) watchWrites(ctx context.Context) {
	var complained time.Time
	for ctx.Err() == nil {
		next := k.log.End().Record + 1
		if err := k.watch(); err != nil && time.Since(complained) >= retryAfter {
			complained = time.Now()
			k.logger.Error("cannot look after the disk", "error", err)
		}
		_ = notify.Sleep(ctx, watchEvery)
		waiting, cancel := context.WithTimeout(ctx, roundEvery)
		err := k.log.Wait(waiting, next)
		if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

// watch blocks and unblocks publishers.
func (k *Keeper) watch() error {
	k.watchMemory()
	return errors.Join(k.watchSize(false), k.watchPinned(), k.watchDisk())
}

// measure sizes the data directory anew.
func (k *Keeper) measure() error { return k.watchSize(true) }

func (k *Keeper) watchSize(anew bool) error {
	g := &k.gauge
	g.mu.Lock()
	defer g.mu.Unlock()
	written, age := k.storage.Written(), time.Since(g.measuredAt)
	if grown := written-g.written > g.last.limit/64; anew || grown || age > measureEvery || g.blocked[causeSize] && age > measureBlockedEvery {
		used, err := k.dir.Used()
		if err != nil {
			return err
		}
		if g.measured, g.written, g.measuredAt = used, written, time.Now(); grown {
			select {
			case k.grown <- struct{}{}:
			default:
			}
		}
	}
	disk, err := k.dir.Disk()
	if err != nil {
		return err
	}
	r := reading{Disk: disk, used: g.measured + written - g.written, pinned: k.log.PinnedBytes()}
	l := k.limitsInForce()
	r.limit = r.limitFor(l.MaxSize)
	g.last = r
	// A size that stays in force only because the default has to wait blocks nobody.
	limit, blocks := cmp.Or(l.MaxSize, r.limit), l.MaxSize > 0 && k.options.MaxSize > 0 || l.Strict
	k.block(causeSize, blocks && r.used > limit/100*blockAt, !blocks || r.used < limit/100*(blockAt-3), func() string {
		return fmt.Sprintf("the data directory is near its size limit of %s", humanize.IBytes(uint64(limit)))
	})
	return nil
}

// limitFor is what history is shortened to stay below. It follows the disk even
// under a MaxSize, or history could fill a smaller disk and block publishers for good.
func (r reading) limitFor(maxSize int64) int64 {
	// Another program that fills the disk does not cost all of the history.
	room, least := r.used+r.pinned+r.Free, min(r.Total/20, maxLeastLimit)
	if maxSize == 0 {
		return max(room/2, least)
	}
	return min(maxSize, max(room-lowMark(r.Disk, maxSize), least))
}

// watchDisk also spends the reserve while the disk is full, and makes it up before publishers return.
func (k *Keeper) watchDisk() error {
	k.gauge.mu.Lock()
	defer k.gauge.mu.Unlock()
	disk, err := k.dir.Disk()
	if err != nil {
		return err
	}
	maxSize := k.limitsInForce().MaxSize
	low, reserve, held := lowMark(disk, maxSize), reserveSize(disk, maxSize), k.dir.Reserved()
	spare := disk.Free - (reserve - held)
	k.block(causeDisk, spare < low, spare > low+low/8, func() string {
		return fmt.Sprintf("low on disk space: %s free", humanize.IBytes(uint64(disk.Free)))
	})
	switch {
	case spare >= low && held != reserve:
		return k.dir.Reserve(reserve)
	case disk.Free < reserve/4 && held > reserve/2:
		return k.dir.Reserve(max(held-reserve/4, reserve/2))
	}
	return nil
}

// block begins or ends one cause of blocking. Between the two it stays as it is. The gauge is locked.
func (k *Keeper) block(cause string, begin, end bool, reason func() string) {
	g := &k.gauge
	if g.blocked == nil {
		g.blocked = map[string]bool{}
	}
	switch {
	case begin && !g.blocked[cause]:
		g.blocked[cause] = true
		if k.node.Follows() {
			k.logger.Warn("this follower is short of room, which holds back no publisher; make room before it runs out and stops", "why", reason())
		} else {
			k.logger.Warn("blocking publishers", "why", reason())
		}
		k.node.Block(cause, reason())
	case end && g.blocked[cause]:
		g.blocked[cause] = false
		if k.node.Follows() {
			k.logger.Info("this follower has room again", "for", cause)
		} else {
			k.logger.Info("no longer blocking publishers", "for", cause)
		}
		k.node.Unblock(cause)
	}
}

// cramped reports whether publishers are blocked for want of space.
func (g *gauge) cramped() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.blocked[causeDisk] || g.blocked[causeSize]
}

// checkRoom fails when background work must leave the disk to the broker.
func (k *Keeper) checkRoom() error {
	disk, err := k.dir.Disk()
	if err == nil && disk.Free < reserveSize(disk, k.limitsInForce().MaxSize)/8 {
		err = fmt.Errorf("the disk has only %s free, too little to rewrite a file of the log", humanize.IBytes(uint64(disk.Free)))
	}
	return err
}

// Stats are the figures of the storage.
type Stats struct {
	// Used is the size of the data directory, Limit what it is kept below, and Free what the disk has left of its Total.
	Used, Limit, Free, Total int64
	// Unarchived counts the closed segments that wait for the archive.
	Unarchived int
}

// Stats returns the figures of the last look at the disk.
func (k *Keeper) Stats() Stats {
	r := k.gauge.read()
	return Stats{Used: r.used + r.pinned, Limit: r.limit, Free: r.Free, Total: r.Total, Unarchived: k.log.Unarchived()}
}
