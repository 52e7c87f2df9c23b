package crash

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
)

func TestLedgerFindsPlantedFaults(t *testing.T) {
	// Each scenario begins with e confirmed in queue 0, delivered, and asked to move to queue 1.
	for name, c := range map[string]struct {
		scenario func(l *Ledger, e Entry, move *Change)
		want     Verdict
	}{
		"moved at the second try": {func(l *Ledger, e Entry, _ *Change) {
			l.Receive(0, l.Body(e), true)
			l.Confirm(l.Request([]Entry{e.In(1)}, []Entry{e}))
			l.Remaining(1, l.Body(e), false)
		}, Verdict{}},
		"moved, and gone": {func(l *Ledger, _ Entry, move *Change) { l.Confirm(move) }, Verdict{Verdict: bench.Verdict{Lost: 1}}},
		"back, and then gone": {func(l *Ledger, e Entry, _ *Change) {
			l.Receive(0, l.Body(e), true)
		}, Verdict{Verdict: bench.Verdict{Lost: 1}}},
		"back without its flag": {func(l *Ledger, e Entry, _ *Change) {
			l.Receive(0, l.Body(e), false)
			l.Remaining(0, l.Body(e), true)
		}, Verdict{Unflagged: 1}},
		"back after the commit": {func(l *Ledger, e Entry, move *Change) {
			l.Confirm(move)
			l.Receive(0, l.Body(e), true)
			l.Remaining(1, l.Body(e), false)
		}, Verdict{Reappeared: 1}},
		"back, and moved as well": {func(l *Ledger, e Entry, _ *Change) {
			l.Receive(0, l.Body(e), true)
			l.Remaining(0, l.Body(e), true)
			l.Remaining(1, l.Body(e), false)
		}, Verdict{Verdict: bench.Verdict{Stray: 1}}},
		"back with other bytes": {func(l *Ledger, e Entry, _ *Change) {
			body := l.Body(e)
			body[100]++
			l.Receive(0, body, true)
			l.Remaining(0, l.Body(e), true)
		}, Verdict{Verdict: bench.Verdict{Altered: 1}}},
	} {
		l := NewLedger()
		e := l.Publisher()(0)
		l.Confirm(l.Request([]Entry{e}, nil))
		require.Equal(t, e, l.Receive(0, l.Body(e), false))
		c.scenario(l, e, l.Request([]Entry{e.In(1)}, []Entry{e}))
		got, _ := l.Verdict()
		require.Equal(t, c.want, got, name)
	}
}
