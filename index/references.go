package index

import (
	"errors"

	"github.com/spoormq/spoor/internal/record"
)

// References visits each record that the state refers to, in no order and possibly more than once, and says whether the
// payload is needed too. No record may have been applied since the state's checkpoint. No page is cached.
func (s *State) References(visit func(n record.Number, payload bool)) error {
	if s.RecordsSinceCheckpoint() > 0 {
		return errors.New("references are read from a checkpoint, but this state has changed since its checkpoint")
	}
	for n, d := range s.definitions {
		visit(n, record.HasPayload(d.Record))
	}
	return Guard(func() {
		s.store.scanPrefix(prefixPage, pageKeySize, func(pageKey, value []byte) error {
			// These sets contain only keys, or repeat the Ready entries.
			if r := parseSetName(pageKey).kind; r.hashed() || r == kindSeenOrder || r&^1 == kindExpiring {
				return nil
			}
			return eachRow(value, func(r *row, _ []byte) {
				for _, col := range [...]int{colMessage, colOverlay, colQueue, colConsumer} {
					if n := r[col]; n != 0 {
						visit(record.Number(n), col == colMessage || col == colOverlay)
					}
				}
			})
		})
	})
}
