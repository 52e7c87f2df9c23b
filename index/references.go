package index

import (
	"errors"

	"github.com/spoormq/spoor/internal/record"
)

// References visits the records that the state refers to, in no order and some
// more than once, and says whether it needs the payload too. The state must
// have had no record applied since its checkpoint. No page stays in memory.
func (s *State) References(visit func(n record.Number, payload bool)) error {
	if s.Behind() > 0 {
		return errors.New("references are read from a checkpoint, and this state has moved on")
	}
	for n, d := range s.definitions {
		_, payload := record.PayloadHash(d.Record)
		visit(n, payload)
	}
	return Guard(func() {
		s.store.scanPrefix(prefixPage, pageKeySize, func(pageKey, value []byte) error {
			// These hold only keys, or repeat the Ready entries.
			if r := parseSetName(pageKey).role; r.hashed() || r == roleSeenOrder || r&^1 == roleExpiring {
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
