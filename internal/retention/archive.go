package retention

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal"
)

const (
	// While the log grows by more than busyRate bytes a second, the archive
	// rests busyRest times as long as it works.
	busyRate = 256 << 10
	busyRest = 19
	restStep = 20 * time.Millisecond
)

func (k *Keeper) archiveGently(ctx context.Context) error {
	return k.archive(ctx, &pacer{written: k.storage.Written})
}

// archive merges segments until too few are left. Without a pacer it does not rest.
func (k *Keeper) archive(ctx context.Context, p *pacer) error {
	for !k.options.NoArchive && k.log.Unarchived() >= k.options.ArchiveAfter && ctx.Err() == nil {
		if r := k.gauge.read(); r.Free < lowMark(r.Disk, k.limitsInForce().MaxSize)+r.fileSize() {
			return nil
		}
		err := k.upkeep(ctx, func(u *wal.Upkeep) error {
			if p != nil {
				p.begin()
				u.Pause = func() error {
					// Whoever waits for the files has work that cannot wait, so the rest is put off.
					p.rest(ctx, u.Awaited)
					if u.Awaited() && k.overSize() {
						return errGaveWay
					}
					return k.checkRoom()
				}
			}
			_, err := u.Archive(ctx)
			return err
		})
		if err != nil && !errors.Is(err, errGaveWay) {
			return err
		}
		if p != nil {
			p.rest(ctx, func() bool { return false })
		}
	}
	return nil
}

// pacer makes work yield to live traffic.
type pacer struct {
	written func() int64
	// The work began at since, when the log had written so much.
	since  time.Time
	before int64
	owed   time.Duration
}

func (p *pacer) begin() { p.since, p.before = time.Now(), p.written() }

func (p *pacer) rest(ctx context.Context, hurry func() bool) {
	worked := time.Since(p.since)
	if float64(p.written()-p.before) > busyRate*worked.Seconds() {
		p.owed += busyRest * worked
	}
	for ; p.owed >= restStep && !hurry() && ctx.Err() == nil; p.owed -= restStep {
		_ = notify.Sleep(ctx, restStep)
	}
	p.begin()
}
