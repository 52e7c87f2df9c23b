package retention

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// ages measures how old history is, for retention.
//
// A long gap between two runs of the broker may come from a wrong clock, and removed history is gone for good. So such a gap does
// not count towards the age of the history before it, until an operator confirms it.
type ages struct {
	log   *wal.Reader
	clock record.ClockReading
	// gapsCountUntil is as in record.Retention.
	gapsCountUntil record.Time
}

func (m *Manager) ages(ctx context.Context) (ages, error) {
	clock, err := m.engine.Clock(ctx)
	return ages{m.log, clock, record.Time(m.limitState.gapsCountUntil.Load())}, err
}

// older returns the last record that has reached an age, or 0 if history begins later.
// A gap counts if it is no longer than the steps in which history is removed anyway.
func (a ages) older(limit time.Duration) (uint64, error) {
	return lastBefore(a.log, a.clock.AgoWithoutGaps(limit, limit/agedSnapshots, a.gapsCountUntil))
}

// olderWithGaps is like older, but counts all gaps.
func (a ages) olderWithGaps(limit time.Duration) (uint64, error) {
	return lastBefore(a.log, a.clock.Ago(limit))
}

// lastBefore returns the last record at or before a time, or 0 if history begins later.
func lastBefore(log *wal.Reader, t record.Time) (uint64, error) {
	last, err := log.RecordAt(int64(t))
	if errors.Is(err, wal.ErrNotKept) {
		return 0, nil
	}
	return last, err
}

// keptForGap reports whether there is history beyond the limits that stays only because a gap does not count.
func (a ages) keptForGap(l record.Limits) (bool, error) {
	kept := a.log.Kept()
	for _, part := range [...]struct {
		limit   time.Duration
		horizon uint64
	}{{l.MaxAge, kept.Base}, {l.PayloadMaxAge, kept.Payloads}} {
		if part.limit == 0 || len(a.clock.ClockPeriods) == 0 {
			continue
		}
		without, errWithout := a.older(part.limit)
		with, errWith := a.olderWithGaps(part.limit)
		if err := errors.Join(errWithout, errWith); err != nil || with > max(without, part.horizon) {
			return err == nil, err
		}
	}
	return false, nil
}

// KeptForGap reports whether history beyond the limits is kept until [Manager.ApplyLimits], or until the broker has run long enough.
func (m *Manager) KeptForGap(ctx context.Context) (bool, error) {
	a, err := m.ages(ctx)
	if err != nil {
		return false, err
	}
	return a.keptForGap(m.Limits().InForce)
}

// reportGap warns the operator of history that is kept because of a gap.
func (m *Manager) reportGap(a ages) {
	if s := &m.limitState; time.Since(s.gapReportedAt) >= warnEvery {
		// The caller gets the same error, and reports it.
		if kept, _ := a.keptForGap(m.Limits().InForce); kept {
			s.gapReportedAt = time.Now()
			m.logger.Warn("history is kept beyond its age, as the broker was down for long or its clock was wrong; " +
				"check the clock, and if it is right remove that history with spoor retention apply, or wait")
		}
	}
}
