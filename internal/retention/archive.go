package retention

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal/archive"
)

const (
	// While the log grows by more than busyRate bytes per second, archiving pauses busyRest times as long as it works.
	busyRate = 256 << 10
	busyRest = 19
	restStep = 20 * time.Millisecond
)

func (m *Manager) archivePaced(ctx context.Context) error {
	return m.archive(ctx, &pacer{written: m.storage.Written})
}

// archive merges segments until fewer than ArchiveAfter are left. Without a pacer it does not pause.
func (m *Manager) archive(ctx context.Context, p *pacer) error {
	for !m.options.NoArchive && m.log.Unarchived() >= m.options.ArchiveAfter && ctx.Err() == nil {
		if r := m.monitor.read(); r.Free < diskFreeLimit(r.Disk, m.limitsInForce().MaxSize)+r.fileSize() {
			return nil
		}
		err := m.changeFiles(ctx, func(mt *archive.Maintenance) error {
			if p != nil {
				p.begin()
				mt.Pause = func() error {
					// A job that is waiting for the files is urgent, so the pause is postponed.
					p.rest(ctx, m.log.MaintenanceAwaited)
					if m.log.MaintenanceAwaited() && m.overSize() {
						return errYielded
					}
					return m.checkFreeSpace()
				}
			}
			_, err := mt.Archive(ctx)
			return err
		})
		if err != nil && !errors.Is(err, errYielded) {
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
	// since is when the work began, and before is how much the log had written then. owed is the pause not yet taken.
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
