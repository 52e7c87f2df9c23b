package retention

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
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
func (m *Manager) Holds() (holds []Hold) {
	m.engine.PeekState(func(state *index.State) { holds = HoldsIn(state) })
	return holds
}

// HoldsIn returns the holds in force in a state, the oldest first.
func HoldsIn(state *index.State) []Hold {
	holds := []Hold{}
	for _, d := range index.DefinitionsOf[*record.Hold](state) {
		r := d.Record.(*record.Hold)
		holds = append(holds, Hold{Name: r.Name, Text: r.Text, Operator: r.By.Operator, Record: uint64(d.Number), Since: state.ClockPeriods().Wall(d.Time)})
	}
	return holds
}

func refuseIfHeld(holds []Hold) error {
	if len(holds) > 0 {
		return fmt.Errorf("%w: release %q first", ErrHeld, holds[0].Name)
	}
	return nil
}

// removals serializes legal holds with the steps that remove data.
type removals struct {
	// step is acquired for one such step, and while a hold is placed or released.
	step *semaphore.Weighted
	// requested counts the holds that are being placed, and may not be in the state yet.
	requested atomic.Int32
}

// permitRemoval fails with ErrHeld, or else keeps any hold from being placed until done is called.
func (m *Manager) permitRemoval(ctx context.Context) (done func(), _ error) {
	if err := m.syncHolds(ctx); err != nil {
		return nil, err
	}
	step := m.removals.step
	if err := step.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	err := refuseIfHeld(m.Holds())
	if err == nil && m.removals.requested.Load() > 0 {
		err = ErrHeld
	}
	if err != nil {
		step.Release(1)
		return nil, err
	}
	return func() { step.Release(1) }, nil
}

// syncHolds makes sure that a cluster node's state has every hold that a leader has placed.
func (m *Manager) syncHolds(ctx context.Context) error {
	// A follower that is short of space skips the barrier: if it is far behind, it needs that space to catch up. It removes only
	// what its leader decided on long ago.
	if disk := m.monitor.read(); m.options.Barrier != nil && (!m.engine.Follows() || disk.used <= disk.percent(blockAt) && !m.monitor.diskAlarm()) {
		if err := m.options.Barrier(ctx); err != nil {
			return fmt.Errorf("nothing is removed until a leader confirms that there is no legal hold: %w", err)
		}
	}
	if !m.engine.Follows() {
		return nil
	}
	return m.engine.Read(ctx, func(*broker.Broker) {})
}

// stepUnlessHeld runs a step of the broker that logs a removal, and makes sure that no such record follows a hold.
func (m *Manager) stepUnlessHeld(ctx context.Context, step func(*broker.Broker)) error {
	done, err := m.permitRemoval(ctx)
	if err != nil {
		return err
	}
	defer done()
	return m.engine.Do(ctx, func(b *broker.Broker) error { step(b); return nil })
}

// PlaceHold places a hold. From the call on no removal begins, even one that is already decided or prepared. It waits only for a
// step that is already renaming and unlinking files.
func (m *Manager) PlaceHold(ctx context.Context, name, text string, by record.Actor) error {
	if name == "" || len(name) > maxHoldName || len(text) > maxText {
		return fmt.Errorf("a hold needs a name of 1 to %d bytes, and may have a text of up to %d", maxHoldName, maxText)
	}
	m.removals.requested.Add(1)
	defer m.removals.requested.Add(-1)
	if err := m.removals.step.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.removals.step.Release(1)
	for _, h := range m.Holds() {
		if h.Name == name {
			return fmt.Errorf("the hold %q is in force already; choose another name", name)
		}
	}
	return m.logRecord(ctx, &record.Hold{Name: name, Text: text, By: by})
}

// ReleaseHold ends a hold.
func (m *Manager) ReleaseHold(ctx context.Context, name string, by record.Actor) error {
	if err := m.removals.step.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.removals.step.Release(1)
	for _, h := range m.Holds() {
		if h.Name == name {
			return m.logRecord(ctx, &record.HoldRelease{End: record.End{Of: record.Number(h.Record), Reason: record.Requested, By: by}})
		}
	}
	return fmt.Errorf("there is no hold %q; list the holds to see their names", name)
}
