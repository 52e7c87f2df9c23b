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
	// Making a queuedSet reads the whole backlog. Up to smallBacklog payloads, that costs little beside rewriting a file. A larger set
	// is kept until one payload has been rewritten for every queuedReuse more that it has, so that the cost stays in proportion.
	smallBacklog = 250_000
	queuedReuse  = 16
	// Payloads that are newer than a queuedSet count as queued if one in queuedShare of its lookups has found one.
	queuedShare = 16
)

// queuedSet says roughly which payloads the state referred to at a record. It only chooses how they are stored, so it may be stale.
type queuedSet struct {
	grains roaring64.Bitmap
	record uint64
	// usesLeft counts down the uses until it is renewed.
	usesLeft int
	// lookups counts the uses for payloads up to record, and found those that it had.
	lookups, found int
}

func (q *queuedSet) contains(n uint64) bool {
	if q.usesLeft--; n > q.record {
		return q.found*queuedShare >= q.lookups
	}
	q.lookups++
	if !q.grains.Contains(n / queuedGrain) {
		return false
	}
	q.found++
	return true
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
	var payloads int
	err = state.References(func(n record.Number, payload bool) {
		if payload {
			q.grains.Add(uint64(n) / queuedGrain)
			payloads++
		}
	})
	if err := errors.Join(err, state.Close()); err != nil {
		return nil, err
	}
	q.usesLeft = (payloads - smallBacklog) / queuedReuse
	m.queued = q
	return q.contains, nil
}
