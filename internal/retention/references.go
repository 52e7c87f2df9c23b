package retention

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// references are the records and payloads that the state at a record refers to, or that are being sent to a client.
type references struct {
	*reference.Set
	record uint64
}

// currentReferences returns the references at this moment. The caller closes them.
func (m *Manager) currentReferences(ctx context.Context) (references, error) {
	state, err := m.engine.ReadOnlyState(ctx)
	if err != nil {
		return references{}, err
	}
	refs := references{reference.NewSetIn(m.dir.Index()), uint64(state.Record())}
	// Read the leases after the state: a payload that the state has dropped by then is either leased or already sent.
	for _, stored := range m.engine.LeasedPayloads() {
		refs.AddRecord(stored, true)
	}
	if err := errors.Join(refs.Add(state), state.Close()); err != nil {
		refs.Close()
		return references{}, err
	}
	return refs, nil
}

// addHorizonReferences adds what the snapshots at the new horizons refer to, and the records that give names to those kept before
// the base.
func (m *Manager) addHorizonReferences(ctx context.Context, refs references, to wal.Kept) error {
	// If the payload horizon does not move, its snapshot may be gone. The current state's references are enough then.
	if err := m.readSnapshot(to.Payloads, refs.Add); err != nil && to.Payloads != m.log.Kept().Payloads {
		return err
	}
	if to.Base > 0 && (to.Base != to.Payloads || slices.Contains(m.retention.unreadable, to.Base)) {
		if err := m.readSnapshot(to.Base, refs.AddWithoutPayloads); err != nil {
			return err
		}
	}
	return refs.AddNames(ctx, m.log, to.Base, &m.retention.names)
}

func (m *Manager) readSnapshot(snapshot uint64, read func(*index.State) error) error {
	state, err := recovery.OpenSnapshot(m.log, m.log.SnapshotAt(snapshot))
	if err != nil {
		if r := &m.retention; !datadir.IsSystemError(err) && !slices.Contains(r.unreadable, snapshot) {
			r.unreadable, r.nextCheck = append(r.unreadable, snapshot), time.Time{}
		}
		return err
	}
	return errors.Join(read(state), state.Close())
}
