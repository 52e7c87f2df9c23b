package retention

import (
	"context"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// What needs no node, and so can be asked of a stopped broker's directory.

// HoldsIn returns the holds in force in a state, the oldest first.
func HoldsIn(state *index.State) []Hold {
	holds := []Hold{}
	for _, d := range index.DefinitionsOf[*record.Hold](state) {
		r := d.Record.(*record.Hold)
		holds = append(holds, Hold{Name: r.Name, Text: r.Text, Operator: r.By.Operator, Record: uint64(d.Number), Since: state.ClockPeriods().Wall(d.Time)})
	}
	return holds
}

// PlanErasure says what erasing messages would destroy, given the state at a log's end.
func PlanErasure(ctx context.Context, log *wal.Reader, state *index.State, request EraseRequest) (Erasure, error) {
	if err := refuseIfHeld(HoldsIn(state)); err != nil {
		return Erasure{}, err
	}
	s, n := newSearch(&request), needs{reference.NewSet(), uint64(state.Record())}
	defer n.Close()
	if err := s.catchUp(ctx, log); err != nil {
		return Erasure{}, err
	}
	if err := n.Add(state); err != nil {
		return Erasure{}, err
	}
	report, _, err := s.result(log, n, datadir.OfLog(log.Dir()).BackedUp())
	return report, err
}
