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
)

// sweepAfter is how long after the last step for size the files are gone through.
const sweepAfter = time.Minute

var errGaveWay = errors.New("the work has given way to retention")

// sweeps says what the horizon has passed, and is still in some file. A step for size
// leaves that to a later sweep, since it must free space faster than publishers take it.
// The zero value has a whole sweep due, since an earlier keeper may have left anything.
type sweeps struct {
	// swept says that no segment holds any, and no relic file much. Until then, sweepAt is when they are next gone through.
	swept   bool
	sweepAt time.Time
	// exact says that no relic file holds any at all. Until then, exactAt is when they are next rewritten for that.
	exact   bool
	exactAt time.Time
}

// due reports whether a sweep is, and whether that must be exact.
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

// shorten moves the horizons, or with why empty leaves them for a sweep, and removes what they have
// passed. Unless logged is set, it first logs that. Only a replay can come to need a record that no
// state needs now, and it chooses under a lease.
func (k *Keeper) shorten(ctx context.Context, to wal.Kept, why string, logged bool) error {
	s, kept := &k.retention.sweeps, k.log.Kept()
	_, exact := s.due()
	if why != "" {
		exact = why == forAge
	}
	// The next step for size will remove the very file that this one would rewrite.
	roughly := why == forSize && to.Base == to.Payloads
	if s.swept, s.sweepAt = false, (time.Time{}); exact {
		s.exactAt, k.retention.names = time.Time{}, reference.Names{}
	} else if s.exact || kept.Payloads == 0 {
		// What an age removes may be so late in any case.
		s.exactAt = time.Now().Add(k.limitsInForce().PayloadMaxAge / agedSnapshots)
	}
	s.exact, k.retention.prepared = false, false
	err := k.remove(ctx, func(u *wal.Upkeep) error {
		u.Roughly, u.Tolerant, u.Yield = roughly, !exact, k.yieldToSize(true)
		k.node.PeekState(func(state *index.State) { u.Link = state.Format() >= record.Format2 })
		return errors.Join(k.shortenFiles(ctx, u, to, why, logged || to == kept), k.thinSnapshots(u, kept.Payloads))
	})
	if err != nil {
		return err
	}
	if s.exact, s.swept = exact, !roughly; roughly {
		s.sweepAt = time.Now().Add(sweepAfter)
	}
	return nil
}

func (k *Keeper) shortenFiles(ctx context.Context, u *wal.Upkeep, to wal.Kept, why string, logged bool) error {
	needs, err := k.needsNow(ctx)
	if err != nil {
		return err
	}
	defer needs.Close()
	if err := k.addHorizonNeeds(ctx, needs, to); err != nil {
		return err
	}
	if !logged {
		decided := &record.Shorten{Records: record.Number(to.Base), Payloads: record.Number(to.Payloads), Why: why}
		if err := k.unlessHeld(ctx, func(b *broker.Broker) { b.Note(decided) }); err != nil {
			return err
		}
		k.logger.Debug("shortening history", "why", why, "records", to.Base, "payloads", to.Payloads)
	}
	permit := u.Permit
	u.Permit = func() (func(), error) {
		// A set that could not be read may have denied that it has a record.
		if err := needs.Err(); err != nil {
			return nil, err
		}
		return permit()
	}
	return u.Shorten(ctx, to, needs.Records, needs.Payloads)
}

// overSize reports whether history is to be shortened for the sake of size.
func (k *Keeper) overSize() bool {
	disk := k.gauge.read()
	return !k.limitsInForce().Strict && disk.used > disk.percent(trimAt)
}

// yieldToSize returns the check that ends rewriting between two files, once space is short and a step for size
// can free some. With growth, it also does so once the log has grown enough for a new snapshot to make one possible.
func (k *Keeper) yieldToSize(growth bool) func() error {
	began := int64(-1)
	return func() error {
		written := k.storage.Written()
		if began < 0 {
			began = written
		}
		if err := k.measure(); err != nil || !k.overSize() {
			return err
		}
		if growth && written-began > k.gauge.read().limit/64 {
			return errGaveWay
		}
		candidates, err := k.candidates(k.log.Kept())
		if err == nil && len(candidates) > 0 && !k.node.Follows() {
			return errGaveWay
		}
		return err
	}
}
