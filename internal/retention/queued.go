package retention

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/record"
)

const (
	// queuedGrain is how many neighbouring records share a bit of a queuedSet.
	queuedGrain = 32
	// A queuedSet is renewed once one payload has been rewritten for every queuedReuse that it has. That keeps the cost of reading
	// a large backlog in proportion to the rewriting.
	queuedReuse = 8
)

// queuedSet says roughly which payloads the state referred to at a record. It only chooses how they are stored, so it may be stale.
type queuedSet struct {
	grains roaring64.Bitmap
	record uint64
	// usesLeft counts down the lookups until it is renewed.
	usesLeft int
}

func (q *queuedSet) contains(n uint64) bool {
	if q.usesLeft--; n > q.record {
		q.usesLeft = 0
		return true
	}
	return q.grains.Contains(n / queuedGrain)
}

// queuedPayloads is [archive.Maintenance.Queued].
func (m *Manager) queuedPayloads(ctx context.Context) (func(uint64) bool, error) {
	if m.queued != nil && m.queued.usesLeft > 0 {
		return m.queued.contains, nil
	}
	state, err := m.engine.ReadOnlyState(ctx)
	if err != nil {
		return nil, err
	}
	q := &queuedSet{record: uint64(state.Record())}
	err = state.References(func(n record.Number, payload bool) {
		if payload {
			q.grains.Add(uint64(n) / queuedGrain)
			q.usesLeft++
		}
	})
	if err := errors.Join(err, state.Close()); err != nil {
		return nil, err
	}
	q.usesLeft /= queuedReuse
	m.queued = q
	return q.contains, nil
}
