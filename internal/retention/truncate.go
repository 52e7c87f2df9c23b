package retention

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
)

// sweepAfter is how long after the last truncation for size the files are swept.
const sweepAfter = time.Minute

var errYielded = errors.New("the work was interrupted to let retention free space")

// sweeps tracks the data that is behind a horizon but still in some file. A truncation for size leaves that to a later sweep, since
// it must free space faster than publishers use it. In the zero value an exact sweep is due, since a previous manager may have left
// anything.
type sweeps struct {
	// swept says that no segment has such data, and no relic file has much. Otherwise sweepAt is when the next sweep is due.
	swept   bool
	sweepAt time.Time
	// exact says that no relic file has any either. Otherwise exactAt is when the next exact sweep, which rewrites them, is due.
	exact   bool
	exactAt time.Time
}

// due reports whether a sweep is due, and whether it must be exact.
func (s *sweeps) due() (due, exact bool) {
	now := time.Now()
	exact = !s.exact && !now.Before(s.exactAt)
	return exact || !s.swept && !now.Before(s.sweepAt), exact
}

// exactWithin makes an exact sweep due in that time at the latest, unless it has nothing to do.
func (s *sweeps) exactWithin(wait time.Duration) {
	if at := time.Now().Add(wait); at.Before(s.exactAt) {
		s.exactAt = at
	}
}

// truncate moves the horizons and removes the data behind them. With why empty, the horizons stay and it is a sweep. Unless logged
// is set, it first logs a Shorten record. Only a replay can come to need a record that no state refers to now, and a replay selects
// its messages under a lease.
func (m *Manager) truncate(ctx context.Context, to wal.Kept, why string, logged bool) error {
	s, kept := &m.retention.sweeps, m.log.Kept()
	_, exact := s.due()
	if why != "" {
		exact = why == forAge
	}
	// Do not rewrite the file that the horizon falls in: the next truncation for size will remove it.
	wholeFiles := why == forSize && to.Base == to.Payloads
	if s.swept, s.sweepAt = false, (time.Time{}); exact {
		s.exactAt, m.retention.names = time.Time{}, reference.NameCache{}
	} else if s.exact || kept.Payloads == 0 {
		// The age limit is enforced only this precisely anyway.
		s.exactAt = time.Now().Add(m.limitsInForce().PayloadMaxAge / agedSnapshots)
	}
	s.exact, m.retention.prepared = false, false
	err := m.removeFromFiles(ctx, func(mt *archive.Maintenance) error {
		mt.WholeFilesOnly, mt.CompactLazily, mt.Yield = wholeFiles, !exact, m.yieldToSize(true)
		m.engine.PeekState(func(state *index.State) { mt.Link = state.Format() >= record.Format2 })
		return errors.Join(m.truncateFiles(ctx, mt, to, why, logged || to == kept), m.thinSnapshots(mt, kept.Payloads))
	})
	if err != nil {
		return err
	}
	if s.exact, s.swept = exact, !wholeFiles; wholeFiles {
		s.sweepAt = time.Now().Add(sweepAfter)
	}
	return nil
}

func (m *Manager) truncateFiles(ctx context.Context, mt *archive.Maintenance, to wal.Kept, why string, logged bool) error {
	refs, err := m.currentReferences(ctx)
	if err != nil {
		return err
	}
	defer refs.Close()
	if err := m.addHorizonReferences(ctx, refs, to); err != nil {
		return err
	}
	if !logged {
		decided := &record.Shorten{Records: record.Number(to.Base), Payloads: record.Number(to.Payloads), Why: why}
		if err := m.stepUnlessHeld(ctx, func(b *broker.Broker) { b.Note(decided) }); err != nil {
			return err
		}
		m.logger.Debug("removing history", "why", why, "records", to.Base, "payloads", to.Payloads)
	}
	permit := mt.Permit
	mt.Permit = func() (func(), error) {
		// After a read error the set may have wrongly reported a record as unreferenced.
		if err := refs.Err(); err != nil {
			return nil, err
		}
		return permit()
	}
	return mt.Truncate(ctx, to, refs.Records, refs.Payloads)
}

// overSize reports whether history must be removed to meet the size limit.
func (m *Manager) overSize() bool {
	disk := m.monitor.read()
	return !m.limitsInForce().Strict && disk.used > disk.percent(trimAt)
}

// yieldToSize returns a check that interrupts a rewrite between two files, once space is short and a truncation can free some. With
// growth set, it also interrupts once the log has grown enough that a new snapshot would allow a truncation.
func (m *Manager) yieldToSize(growth bool) func() error {
	began := int64(-1)
	return func() error {
		written := m.storage.Written()
		if began < 0 {
			began = written
		}
		if err := m.measure(); err != nil || !m.overSize() {
			return err
		}
		if growth && written-began > m.monitor.read().limit/64 {
			return errYielded
		}
		candidates, err := m.candidates(m.log.Kept())
		if err == nil && len(candidates) > 0 && !m.engine.Follows() {
			return errYielded
		}
		return err
	}
}
