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

// needs are the references of the state at a record, and of what is on its way to a socket.
type needs struct {
	*reference.Set
	record uint64
}

// needsNow returns those of this moment, which the caller closes.
func (k *Keeper) needsNow(ctx context.Context) (needs, error) {
	view, err := k.node.View(ctx)
	if err != nil {
		return needs{}, err
	}
	n := needs{reference.NewSetIn(k.dir.Index().String()), uint64(view.Record())}
	// These come second: what the state has let go of by then is among them, or has been sent.
	for _, stored := range k.node.LeasedPayloads() {
		n.AddRecord(stored, true)
	}
	if err := errors.Join(n.Add(view), view.Close()); err != nil {
		n.Close()
		return needs{}, err
	}
	return n, nil
}

// addHorizonNeeds adds what the snapshots at the horizons refer to, and what all that stays before the base names.
func (k *Keeper) addHorizonNeeds(ctx context.Context, n needs, to wal.Kept) error {
	// A payload horizon that stays where it is may have lost its snapshot. The present state is what counts.
	if err := k.readSnapshot(to.Payloads, n.Add); err != nil && to.Payloads != k.log.Kept().Payloads {
		return err
	}
	if to.Base > 0 && (to.Base != to.Payloads || slices.Contains(k.retention.unsound, to.Base)) {
		if err := k.readSnapshot(to.Base, n.AddWithoutPayloads); err != nil {
			return err
		}
	}
	return n.AddNames(ctx, k.log, to.Base, &k.retention.names)
}

func (k *Keeper) readSnapshot(snapshot uint64, read func(*index.State) error) error {
	state, err := recovery.OpenSnapshot(k.log, k.log.SnapshotAt(snapshot))
	if err != nil {
		if r := &k.retention; !datadir.IsSystemError(err) && !slices.Contains(r.unsound, snapshot) {
			r.unsound, r.nextLook = append(r.unsound, snapshot), time.Time{}
		}
		return err
	}
	return errors.Join(read(state), state.Close())
}
