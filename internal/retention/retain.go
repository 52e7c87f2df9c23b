package retention

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// The reasons for a truncation, which Shorten records store.
const (
	forAge  = "age"
	forSize = "size"
)

const warnEvery = time.Hour

// retentionState is what retention remembers between rounds.
type retentionState struct {
	sweeps sweeps
	names  reference.NameCache
	// prepared says that prepareForSize has been done since the last truncation.
	prepared bool
	// warnedAt is when the operator was last warned that a size limit removes history early.
	warnedAt time.Time
	// leasedSince is when retention began to wait for readers' leases, if it does.
	leasedSince time.Time
	// unreadable has the snapshots that could not be read, and so cannot become the base.
	unreadable []uint64
	// The age limits and PayloadMaxSize are not checked again before nextCheck, unless the log has grown past checkAtSize.
	nextCheck   time.Time
	checkAtSize int64
	// The last snapshot that was forced to make room ended at forcedAt.
	forcedAt   time.Time
	forcedTook time.Duration
}

// retain removes as much history as the age and size limits require.
func (m *Manager) retain(ctx context.Context) error {
	if m.waitsForLease() {
		return nil
	}
	if err := m.retainNow(ctx); err != nil {
		return ignore(err, ErrHeld)
	}
	return m.prepareForSize(ctx)
}

// retainNow is like retain, but waits for no reader, and fails under a legal hold.
func (m *Manager) retainNow(ctx context.Context) error {
	for r := &m.retention; ; {
		if err := refuseIfHeld(m.Holds()); err != nil {
			r.nextCheck = time.Time{}
			return err
		}
		kept := m.log.Kept()
		to, why, err := m.plan(ctx, kept)
		if err != nil {
			return err
		}
		if to == kept {
			// With no history left to remove, only the relic files can free space.
			if why = ""; m.urgent() && !m.engine.Follows() {
				r.sweeps.exactWithin(sweepAfter)
			}
			if due, _ := r.sweeps.due(); !due || kept.Payloads == 0 {
				return nil
			}
		}
		err = m.truncate(ctx, to, why, false)
		if why == forSize && m.log.Kept().Base != kept.Base && time.Since(r.warnedAt) >= warnEvery {
			r.warnedAt = time.Now()
			clock, _ := m.engine.Clock(ctx) // only a follower's can fail
			m.logger.Warn("removing history before its age limit, to stay within the size limit",
				"begins", clock.Wall(record.Time(to.Time)), "limit", humanize.IBytes(uint64(m.monitor.read().limit)))
		}
		if errors.Is(err, ErrHeld) {
			r.nextCheck = time.Time{}
		}
		if errors.Is(err, errYielded) {
			if m.engine.Follows() {
				return nil // the next round sees what the leader has done
			}
			// A sweep may take so long that no snapshot is left to truncate to.
			if err = nil; m.erasuresDone {
				err = m.snapshotIfDue(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
}

// plan says how far to truncate the log next. Horizons are always at snapshots.
func (m *Manager) plan(ctx context.Context, kept wal.Kept) (to wal.Kept, why string, err error) {
	r, o, over := &m.retention, m.limitsInForce(), m.overSize()
	if m.engine.Follows() || !over && time.Now().Before(r.nextCheck) && m.storage.Written() < r.checkAtSize {
		return kept, "", nil
	}
	r.nextCheck, r.checkAtSize = time.Now().Add(min(time.Minute, o.PayloadMaxAge/agedSnapshots)), math.MaxInt64
	if o.PayloadMaxSize > 0 {
		r.checkAtSize = m.storage.Written() + o.PayloadMaxSize/sizedSnapshots
	}
	candidates, err := m.candidates(kept)
	if err != nil {
		return kept, "", err
	}
	a, err := m.ages(ctx)
	if err != nil {
		return kept, "", err
	}
	m.reportGap(a)
	to, why = kept, forAge
	if to.Base, err = a.olderThan(o.MaxAge, candidates, kept.Base); err != nil {
		return kept, "", err
	}
	if to.Payloads, err = a.olderThan(o.PayloadMaxAge, candidates, kept.Payloads); err != nil {
		return kept, "", err
	}
	if to == kept && (over || o.PayloadMaxSize > 0) {
		why = forSize
		if to, err = m.planForSize(ctx, kept, candidates, over); err != nil {
			return kept, "", err
		}
	}
	if to.Payloads = max(to.Payloads, to.Base); to.Base != kept.Base {
		base, err := m.log.Record(to.Base)
		if to.Time = base.Time; err != nil {
			return kept, "", err
		}
	}
	return to, why, nil
}

// candidates returns the records of the snapshots that a horizon may move to, in order.
func (m *Manager) candidates(kept wal.Kept) (records []uint64, _ error) {
	all, err := m.log.Snapshots()
	limit := m.schedule.latest // a later snapshot has no Snapshot record yet
	if !m.erasuresDone {
		// An unfinished erasure's list of records is in the log, and must stay.
		for _, d := range definitionsOf[*record.EraseStart](m) {
			limit = min(limit, uint64(d.Number)-1)
		}
	}
	for _, s := range all {
		if s.Record > kept.Base && s.Record <= limit && !slices.Contains(m.retention.unreadable, s.Record) {
			records = append(records, s.Record)
		}
	}
	return records, err
}

// olderThan returns the last candidate of at least that age, if it is after the given horizon.
func (a ages) olderThan(age time.Duration, candidates []uint64, horizon uint64) (uint64, error) {
	last, err := a.older(age)
	if i, _ := slices.BinarySearch(candidates, last+1); i > 0 {
		horizon = max(horizon, candidates[i-1])
	}
	return horizon, err
}

func (m *Manager) planForSize(ctx context.Context, kept wal.Kept, candidates []uint64, over bool) (wal.Kept, error) {
	if limit := m.limitsInForce().PayloadMaxSize; limit > 0 {
		extents, err := m.log.Extents()
		if err != nil {
			return kept, err
		}
		whole, size := wholeExtents(extents, kept)
		if size > limit {
			kept.Payloads = max(kept.Payloads, firstFreeing(size-limit, whole, candidates))
		}
	}
	if !over {
		return kept, nil
	}
	last, enough, err := m.baseForSize(ctx, candidates)
	if err != nil {
		return kept, err
	}
	if r := &m.retention; !enough && m.schedule.changed && m.erasuresDone && m.mayForceSnapshot() {
		began := time.Now()
		// On a full disk this may fail, and then an older snapshot is used.
		if err = m.snapshot(ctx); err == nil {
			last = m.schedule.latest
		}
		r.forcedAt, r.forcedTook = time.Now(), time.Since(began)
	}
	if last > kept.Base {
		kept.Base, err = last, nil
	}
	return kept, err
}

// baseForSize returns the first candidate that frees enough, or else the last.
func (m *Manager) baseForSize(ctx context.Context, candidates []uint64) (base uint64, enough bool, _ error) {
	if len(candidates) == 0 {
		return 0, false, nil
	}
	refs, err := m.currentReferences(ctx)
	if err != nil {
		return 0, false, err
	}
	defer refs.Close()
	// How much space a truncation frees in the relic files is known only afterwards, so each one is small.
	disk := m.monitor.read()
	return m.freeingBase(ctx, refs, min(disk.used-disk.percent(trimTo), disk.limit/8), candidates)
}

// wholeExtents returns the extents that still have all their payloads, and their size.
func wholeExtents(all []logdir.Extent, kept wal.Kept) (whole []logdir.Extent, size int64) {
	for _, e := range all {
		if e.Last > kept.Payloads {
			whole, size = append(whole, e), size+e.Size
		}
	}
	return whole, size
}

// mayForceSnapshot limits the share of time spent on snapshots that are forced to free space. It allows more while publishers are
// blocked.
func (m *Manager) mayForceSnapshot() bool {
	r := &m.retention
	rest := 100 * r.forcedTook
	if m.monitor.diskAlarm() {
		rest = 10 * r.forcedTook
	}
	return time.Since(r.forcedAt) >= max(time.Second, rest)
}

// firstFreeing returns the first candidate that has the given number of bytes of extents before it, or else the last.
func firstFreeing(bytes int64, extents []logdir.Extent, candidates []uint64) (record uint64) {
	for _, record = range candidates {
		for ; len(extents) > 0 && extents[0].Last <= record; extents = extents[1:] {
			bytes -= extents[0].Size
		}
		if bytes <= 0 {
			break
		}
	}
	return record
}

// prepareAt is the percentage of the limit from which the next truncation for size is prepared.
const prepareAt = 65

// largeBacklog returns how many messages take a noticeable time to read: 100,000 by default.
func (m *Manager) largeBacklog() uint64 { return m.options.SnapshotEvery / 30 }

// prepareForSize reads the records of a large backlog that the next truncation for size will pass, while there is still space. The
// truncation then finds what it needs in memory, and only has to link files.
func (m *Manager) prepareForSize(ctx context.Context) error {
	r, kept, disk := &m.retention, m.log.Kept(), m.monitor.read()
	if r.prepared || m.engine.Follows() || m.limitsInForce().Strict || disk.used < disk.percent(prepareAt) || m.schedule.rows < m.largeBacklog() {
		return nil
	}
	candidates, err := m.candidates(kept)
	if err != nil || len(candidates) == 0 {
		return err
	}
	r.prepared = true
	refs, err := m.currentReferences(ctx)
	if err != nil {
		return err
	}
	defer refs.Close()
	base, _, err := m.freeingBase(ctx, refs, disk.percent(trimAt-trimTo), candidates)
	if err != nil || refs.Records.Rank(base)-refs.Records.Rank(kept.Base) < m.largeBacklog() {
		return err
	}
	return m.addHorizonReferences(ctx, refs, wal.Kept{Base: base, Payloads: base})
}

// freeingBase returns the first candidate that frees the given number of bytes, or else the last. A backlog frees nothing, so one
// truncation passes all of it.
func (m *Manager) freeingBase(ctx context.Context, refs references, bytes int64, candidates []uint64) (base uint64, enough bool, _ error) {
	last, err := m.log.TruncationPoint(ctx, bytes, refs.Records, refs.Payloads)
	i, _ := slices.BinarySearch(candidates, last)
	return candidates[min(i, len(candidates)-1)], i < len(candidates), errors.Join(err, refs.Err())
}
