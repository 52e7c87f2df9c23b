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
)

// Why history is shortened.
const (
	forAge  = "age"
	forSize = "size"
)

const warnEvery = time.Hour

// retention is what is known between rounds.
type retention struct {
	sweeps sweeps
	names  reference.Names
	// prepared says that prepareForSize has been done since the last step.
	prepared bool
	// warnedAt is when the operator was last told that a size cuts history short.
	warnedAt time.Time
	// leasedSince is when retention began to wait for readers' leases, if it does.
	leasedSince time.Time
	// unsound has the snapshots that could not be read, and so cannot become the base.
	unsound []uint64
	// The ages and the payloads' size are not looked at again before nextLook,
	// unless the log has grown past lookAt.
	nextLook time.Time
	lookAt   int64
	// The last snapshot that was forced to make room ended at forcedAt.
	forcedAt   time.Time
	forcedTook time.Duration
}

// retain shortens history as far as the ages and the sizes demand.
func (k *Keeper) retain(ctx context.Context) error {
	if k.waitsForLease() {
		return nil
	}
	if err := k.retainNow(ctx); err != nil {
		return ignoreHeld(err)
	}
	return k.prepareForSize(ctx)
}

// retainNow is retain that waits for no reader, and fails under a legal hold.
func (k *Keeper) retainNow(ctx context.Context) error {
	for r := &k.retention; ; {
		if err := refuseIfHeld(k.Holds()); err != nil {
			r.nextLook = time.Time{}
			return err
		}
		kept := k.log.Kept()
		to, why, err := k.plan(ctx, kept)
		if err != nil {
			return err
		}
		if to == kept {
			// With no history left to remove, only the relic files can give room.
			if why = ""; k.urgent() && !k.node.Follows() {
				r.sweeps.exactWithin(sweepAfter)
			}
			if due, _ := r.sweeps.due(); !due || kept.Payloads == 0 {
				return nil
			}
		}
		err = k.shorten(ctx, to, why, false)
		if why == forSize && k.log.Kept().Base != kept.Base && time.Since(r.warnedAt) >= warnEvery {
			r.warnedAt = time.Now()
			clock, _ := k.node.Clock(ctx) // only a follower's can fail
			k.logger.Warn("history is being shortened for want of space, before it has reached its age",
				"begins", clock.Wall(record.Time(to.Time)), "limit", humanize.IBytes(uint64(k.gauge.read().limit)))
		}
		if errors.Is(err, ErrHeld) {
			r.nextLook = time.Time{}
		}
		if errors.Is(err, errGaveWay) {
			if k.node.Follows() {
				return nil // the next round sees what the leader has done
			}
			// A sweep may outlast all the snapshots that there were.
			if err = nil; k.erasuresDone {
				err = k.snapshotIfDue(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
}

// plan says how far to shorten the log next. Horizons are always at snapshots.
func (k *Keeper) plan(ctx context.Context, kept wal.Kept) (to wal.Kept, why string, err error) {
	r, o, over := &k.retention, k.limitsInForce(), k.overSize()
	if k.node.Follows() || !over && time.Now().Before(r.nextLook) && k.storage.Written() < r.lookAt {
		return kept, "", nil
	}
	r.nextLook, r.lookAt = time.Now().Add(min(time.Minute, o.PayloadMaxAge/agedSnapshots)), math.MaxInt64
	if o.PayloadMaxSize > 0 {
		r.lookAt = k.storage.Written() + o.PayloadMaxSize/sizedSnapshots
	}
	candidates, err := k.candidates(kept)
	if err != nil {
		return kept, "", err
	}
	a, err := k.ages(ctx)
	if err != nil {
		return kept, "", err
	}
	k.reportGap(a)
	to, why = kept, forAge
	if to.Base, err = a.olderThan(o.MaxAge, candidates, kept.Base); err != nil {
		return kept, "", err
	}
	if to.Payloads, err = a.olderThan(o.PayloadMaxAge, candidates, kept.Payloads); err != nil {
		return kept, "", err
	}
	if to == kept && (over || o.PayloadMaxSize > 0) {
		why = forSize
		if to, err = k.planForSize(ctx, kept, candidates, over); err != nil {
			return kept, "", err
		}
	}
	if to.Payloads = max(to.Payloads, to.Base); to.Base != kept.Base {
		base, err := k.log.Record(to.Base)
		if to.Time = base.Time; err != nil {
			return kept, "", err
		}
	}
	return to, why, nil
}

// candidates returns the records of the snapshots that a horizon may move to, in order.
func (k *Keeper) candidates(kept wal.Kept) (records []uint64, _ error) {
	all, err := k.log.Snapshots()
	limit := k.schedule.latest // any later one has no record yet
	if !k.erasuresDone {
		// An unfinished erasure's list is in the log.
		for _, d := range inForce[*record.EraseStart](k) {
			limit = min(limit, uint64(d.Number)-1)
		}
	}
	for _, s := range all {
		if s.Record > kept.Base && s.Record <= limit && !slices.Contains(k.retention.unsound, s.Record) {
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

func (k *Keeper) planForSize(ctx context.Context, kept wal.Kept, candidates []uint64, over bool) (wal.Kept, error) {
	if limit := k.limitsInForce().PayloadMaxSize; limit > 0 {
		extents, err := k.log.Extents()
		if err != nil {
			return kept, err
		}
		whole, size := wholeExtents(extents, kept)
		if size > limit {
			kept.Payloads = max(kept.Payloads, freeing(size-limit, whole, candidates))
		}
	}
	if !over {
		return kept, nil
	}
	last, enough, err := k.baseForSize(ctx, candidates)
	if err != nil {
		return kept, err
	}
	if r := &k.retention; !enough && k.schedule.news && k.erasuresDone && k.mayForce() {
		began := time.Now()
		// On a full disk this may fail, and then the older ones must serve.
		if err = k.snapshot(ctx); err == nil {
			last = k.schedule.latest
		}
		r.forcedAt, r.forcedTook = time.Now(), time.Since(began)
	}
	if last > kept.Base {
		kept.Base, err = last, nil
	}
	return kept, err
}

// baseForSize returns the first candidate that frees enough, or else the last.
func (k *Keeper) baseForSize(ctx context.Context, candidates []uint64) (base uint64, enough bool, _ error) {
	if len(candidates) == 0 {
		return 0, false, nil
	}
	needs, err := k.needsNow(ctx)
	if err != nil {
		return 0, false, err
	}
	defer needs.Close()
	// How much a step frees of the relics is known only afterwards, so steps are small.
	disk := k.gauge.read()
	return k.freeingBase(ctx, needs, min(disk.used-disk.percent(trimTo), disk.limit/8), candidates)
}

// wholeExtents returns those that still have all their payloads, and their size.
func wholeExtents(all []wal.Extent, kept wal.Kept) (whole []wal.Extent, size int64) {
	for _, e := range all {
		if e.Last > kept.Payloads {
			whole, size = append(whole, e), size+e.Size
		}
	}
	return whole, size
}

// mayForce bounds the share of time that forced snapshots take. While publishers wait, there is more to spare.
func (k *Keeper) mayForce() bool {
	r := &k.retention
	rest := 100 * r.forcedTook
	if k.gauge.cramped() {
		rest = 10 * r.forcedTook
	}
	return time.Since(r.forcedAt) >= max(time.Second, rest)
}

// freeing returns the first candidate that has so many bytes of extents before it, or else the last.
func freeing(bytes int64, extents []wal.Extent, candidates []uint64) (record uint64) {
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
