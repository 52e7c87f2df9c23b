package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
)

// salvageSelection is the logged reason of the erasure that removes damaged payloads.
const salvageSelection = "damaged payloads, given up"

// Salvage says what is lost by discarding a running broker's damaged payloads. Each list has the first 1,000 entries.
type Salvage struct {
	// Damaged is false if there was nothing to do.
	Damaged  bool `json:"damaged"`
	Executed bool `json:"executed"`
	// PayloadCount counts the damaged Payloads, and DiscardedCount the queued messages that are discarded with them.
	PayloadCount   uint64                 `json:"lost_payload_count"`
	Payloads       []recovery.LostPayload `json:"lost_payloads,omitempty"`
	DiscardedCount uint64                 `json:"discarded_count"`
	Discarded      []recovery.Queued      `json:"discarded,omitempty"`
	// Overlays counts the queued messages that lose only their x-death headers.
	Overlays uint64 `json:"overlays,omitempty"`
	// Users have a damaged password hash, which stays until they get a new password.
	Users []string `json:"users,omitempty"`
	// Left counts the payloads that were not erased, since a user, a consumer or a replay still refers to them.
	Left uint64 `json:"left,omitempty"`
	// Pending is as in an Erasure.
	Pending []string `json:"pending,omitempty"`
}

// Salvage reads the whole log, and discards the damaged payloads that no other node can repair: their messages
// leave their queues, and an erasure removes them from every node. Unless execute is set, it only makes the plan.
func (m *Manager) Salvage(ctx context.Context, execute bool, by record.Actor) (*Salvage, error) {
	err := m.log.Verify(ctx, func(wal.Record, []byte) error { return nil }, func(wal.Position) error { return nil })
	if errors.Is(err, wal.ErrDamaged) && !errors.As(err, new(logdir.DamagedChunks)) {
		return nil, fmt.Errorf("the damage is not only in payloads, so the broker must be stopped for a salvage: %w", err)
	} else if err != nil && !errors.Is(err, wal.ErrDamaged) {
		return nil, err
	}
	// Repair first: this read may be the first to find the damage, and the erasure would destroy the other nodes' intact copies.
	m.Repair(ctx)
	if err := m.engine.ReconcileDamage(ctx); err != nil {
		return nil, err
	}
	damaged := m.log.Damaged()
	s := &Salvage{Damaged: !damaged.IsEmpty(), PayloadCount: damaged.GetCardinality()}
	if !s.Damaged {
		return s, nil
	}
	if err := refuseIfHeld(m.Holds()); err != nil && execute {
		return nil, err
	}
	lists, err := m.listDamaged(s, damaged)
	if err == nil {
		err = m.engine.EachDamaged(ctx, damaged, func(copies []index.OwnedEntry) error { return m.discardDamaged(ctx, s, damaged, copies, execute) })
	}
	if err != nil || !execute {
		return s, err
	}
	return s, m.eraseDamaged(ctx, s, lists, by)
}

// listDamaged fills in the payloads and the users, and sorts the records for an erasure.
func (m *Manager) listDamaged(s *Salvage, damaged *roaring64.Bitmap) (lists erasureLists, _ error) {
	var decoder record.Decoder
	for n := range roaring64.Values(damaged) {
		r, _, err := lookup.Read(m.log, &decoder, record.Number(n))
		if err != nil {
			return lists, err
		}
		lost, list := recovery.LostPayload{Record: n}, &lists.overlays
		switch r := r.(type) {
		case *record.Publish:
			lost.MessageID, list = r.MessageID, &lists.messages
		case *record.Search, *record.ReplayStart:
			list = &lists.searches
		case *record.UserSet:
			m.engine.PeekState(func(state *index.State) {
				if state.Definition(record.Number(n)) != nil && len(s.Users) < maxListed {
					s.Users = append(s.Users, r.Name)
				}
			})
		}
		if *list = append(*list, record.Number(n)); len(s.Payloads) < maxListed {
			s.Payloads = append(s.Payloads, lost)
		}
	}
	return lists, nil
}

func (m *Manager) discardDamaged(ctx context.Context, s *Salvage, damaged *roaring64.Bitmap, copies []index.OwnedEntry, execute bool) error {
	var messages, overlays []index.OwnedEntry
	for _, c := range copies {
		switch {
		case c.Channel != 0: // its consumer has it, and may yet ack it
		case damaged.Contains(uint64(c.Message)):
			messages = append(messages, c)
		case damaged.Contains(uint64(c.Overlay)):
			overlays = append(overlays, c)
		}
	}
	s.DiscardedCount, s.Overlays = s.DiscardedCount+uint64(len(messages)), s.Overlays+uint64(len(overlays))
	m.engine.PeekState(func(state *index.State) {
		for _, c := range messages[:min(len(messages), maxListed-len(s.Discarded))] {
			s.Discarded = append(s.Discarded, recovery.QueuedIn(state, c.Owner, c.Message))
		}
	})
	if !execute {
		return nil
	}
	return m.stepUnlessHeld(ctx, func(b *broker.Broker) {
		b.DiscardDamaged(messages, false)
		b.DiscardDamaged(overlays, true)
	})
}

func (m *Manager) eraseDamaged(ctx context.Context, s *Salvage, lists erasureLists, by record.Actor) error {
	m.work.Lock()
	defer m.work.Unlock()
	err := m.removeFromFiles(ctx, func(mt *archive.Maintenance) error {
		refs, err := m.currentReferences(ctx)
		if err != nil {
			return err
		}
		defer refs.Close()
		s.Left = s.PayloadCount
		for _, list := range []*[]record.Number{&lists.messages, &lists.overlays, &lists.searches} {
			*list = slices.DeleteFunc(*list, func(n record.Number) bool { return refs.Payloads.Contains(uint64(n)) })
			s.Left -= uint64(len(*list))
		}
		if err := refs.Err(); err != nil || s.Left == s.PayloadCount {
			return err
		}
		m.erasuresDone = false
		if err := m.logErasure(ctx, &EraseRequest{Selection: salvageSelection, By: by}, lists); err != nil {
			return err
		}
		_, err = m.finishErasures(ctx, mt)
		return err
	})
	if errors.Is(err, errYielded) {
		_, err = m.completeErasures(ctx, err)
	}
	s.Executed = err == nil
	return errors.Join(err, m.log.RecheckDamage(ctx))
}
