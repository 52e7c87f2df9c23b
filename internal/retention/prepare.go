package retention

import (
	"context"
	"errors"
	"slices"

	"github.com/spoormq/spoor/wal"
)

// prepareAt is the percentage of the limit from which the next step for size is prepared.
const prepareAt = 65

// largeBacklog returns how many messages take a noticeable time to read: 100,000 by default.
func (k *Keeper) largeBacklog() uint64 { return k.options.SnapshotEvery / 30 }

// prepareForSize reads the records of a large backlog that the next step for size will pass, while
// there is room to spare. The step then finds what it needs of them in memory, and only links files.
func (k *Keeper) prepareForSize(ctx context.Context) error {
	r, kept, disk := &k.retention, k.log.Kept(), k.gauge.read()
	if r.prepared || k.node.Follows() || k.limitsInForce().Strict || disk.used < disk.percent(prepareAt) || k.schedule.rows < k.largeBacklog() {
		return nil
	}
	candidates, err := k.candidates(kept)
	if err != nil || len(candidates) == 0 {
		return err
	}
	r.prepared = true
	needs, err := k.needsNow(ctx)
	if err != nil {
		return err
	}
	defer needs.Close()
	base, _, err := k.freeingBase(ctx, needs, disk.percent(trimAt-trimTo), candidates)
	if err != nil || needs.Records.Rank(base)-needs.Records.Rank(kept.Base) < k.largeBacklog() {
		return err
	}
	return k.addHorizonNeeds(ctx, needs, wal.Kept{Base: base, Payloads: base})
}

// freeingBase returns the first of some candidates that frees so many bytes, or else the last.
// A backlog frees nothing, so one step passes all of it.
func (k *Keeper) freeingBase(ctx context.Context, n needs, bytes int64, candidates []uint64) (base uint64, enough bool, _ error) {
	last, err := k.log.Freeing(ctx, bytes, n.Records, n.Payloads)
	i, _ := slices.BinarySearch(candidates, last)
	return candidates[min(i, len(candidates)-1)], i < len(candidates), errors.Join(err, n.Err())
}
