package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

const maxHoldName, maxText = 255, 4096

// ErrHeld reports that a legal hold forbids what was asked.
var ErrHeld = errors.New("a legal hold is in force")

// Hold is a legal hold. While there is one, nothing is dropped or erased.
type Hold struct {
	Name     string    `json:"name"`
	Text     string    `json:"text,omitempty"`
	Operator string    `json:"operator"`
	Record   uint64    `json:"record"`
	Since    time.Time `json:"since"`
}

// Holds returns the holds in force, the oldest first.
func (k *Keeper) Holds() (holds []Hold) {
	k.node.PeekState(func(state *index.State) { holds = HoldsIn(state) })
	return holds
}

func refuseIfHeld(holds []Hold) error {
	if len(holds) > 0 {
		return fmt.Errorf("%w: release %q first", ErrHeld, holds[0].Name)
	}
	return nil
}

// PlaceHold places a hold. Once it returns, nothing more is removed.
func (k *Keeper) PlaceHold(ctx context.Context, name, text string, by record.Actor) error {
	if name == "" || len(name) > maxHoldName || len(text) > maxText {
		return fmt.Errorf("a hold needs a name of 1 to %d bytes, and may have a text of up to %d", maxHoldName, maxText)
	}
	k.work.Lock()
	defer k.work.Unlock()
	for _, h := range k.Holds() {
		if h.Name == name {
			return fmt.Errorf("the hold %q is in force already; choose another name", name)
		}
	}
	return k.note(ctx, &record.Hold{Name: name, Text: text, By: by})
}

// ReleaseHold ends a hold.
func (k *Keeper) ReleaseHold(ctx context.Context, name string, by record.Actor) error {
	k.work.Lock()
	defer k.work.Unlock()
	for _, h := range k.Holds() {
		if h.Name == name {
			k.retention.held, k.retention.nextLook = false, time.Time{}
			return k.note(ctx, &record.HoldRelease{End: record.End{Of: record.Number(h.Record), Reason: record.Requested, By: by}})
		}
	}
	return fmt.Errorf("there is no hold %q; list the holds to see their names", name)
}
