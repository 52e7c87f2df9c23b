package crash

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench"
)

// validHistory has one of each outcome that is allowed after a cut.
func validHistory() *history {
	const p = publisherCount
	acked := func(sequence int) Entry { return Entry{ackedQueue, p, sequence} }
	tx := func(sequence int) Entry { return Entry{txQueue, p, sequence} }
	h := &history{firstPublisher: p}
	for sequence := range 8 {
		h.changes = append(h.changes, &Change{adds: []Entry{acked(sequence), tx(sequence)}, confirmed: sequence < 5})
	}
	h.changes = append(h.changes,
		&Change{removes: []Entry{acked(0)}, answered: true},
		&Change{removes: []Entry{acked(1)}, adds: []Entry{acked(1).In(deadQueue)}, answered: true},
		&Change{removes: []Entry{acked(2)}}, // this ack did not arrive
		&Change{removes: []Entry{tx(0)}, adds: []Entry{tx(0).In(movedQueue)}, answered: true, confirmed: true},
		&Change{removes: []Entry{tx(1)}, adds: []Entry{tx(1).In(movedQueue)}}, // this commit arrived
		&Change{removes: []Entry{tx(2)}, adds: []Entry{tx(2).In(movedQueue)}}, // and this one did not
	)
	for sequence := range 6 {
		h.before = append(h.before, delivery{Entry: acked(sequence)})
	}
	h.before = append(h.before, delivery{Entry: tx(0)}, delivery{Entry: tx(1)}, delivery{Entry: tx(2)})
	for sequence := 2; sequence < 7; sequence++ { // the last publish did not arrive
		h.after = append(h.after, delivery{Entry: acked(sequence), redelivered: true}, delivery{Entry: tx(sequence), redelivered: sequence == 2})
	}
	h.after = append(h.after, delivery{Entry: acked(1).In(deadQueue)}, delivery{Entry: tx(0).In(movedQueue)}, delivery{Entry: tx(1).In(movedQueue)})
	return h
}

func TestCrashVerdictFindsPlantedFaults(t *testing.T) {
	var h *history
	at := func(queue, sequence int) int {
		return slices.IndexFunc(h.after, func(a delivery) bool { return a.queue == queue && a.sequence == sequence })
	}
	lose := func(queue, sequence int) {
		h.after = slices.Delete(h.after, at(queue, sequence), at(queue, sequence)+1)
	}
	keep := func(queue, sequence int) delivery {
		return delivery{Entry: Entry{queue, publisherCount, sequence}, redelivered: true}
	}
	first := func(a delivery) { h.after = slices.Insert(h.after, 0, a) }
	last := func(a delivery) { h.after = append(h.after, a) }

	var total Verdict
	for name, c := range map[string]struct {
		plant func()
		want  Verdict
	}{
		"nothing":                    {func() {}, Verdict{}},
		"an unanswered ack held":     {func() { lose(ackedQueue, 2) }, Verdict{}},
		"a confirm before the sync":  {func() { lose(ackedQueue, 4); lose(txQueue, 4) }, Verdict{Verdict: bench.Verdict{Lost: 2}}},
		"a commit's publish lost":    {func() { lose(movedQueue, 0) }, Verdict{Verdict: bench.Verdict{Lost: 1}}},
		"a flipped bit":              {func() { h.after[at(txQueue, 4)].altered = true }, Verdict{Verdict: bench.Verdict{Altered: 1, Lost: 1}}},
		"a message twice":            {func() { last(keep(txQueue, 6)) }, Verdict{Verdict: bench.Verdict{Doubled: 1}}},
		"a delivery twice":           {func() { h.before = append(h.before, h.before[0]) }, Verdict{Verdict: bench.Verdict{Doubled: 1}}},
		"a requeue at the back":      {func() { lose(ackedQueue, 3); last(keep(ackedQueue, 3)) }, Verdict{Verdict: bench.Verdict{Reordered: 1}}},
		"a message nobody sent":      {func() { last(keep(deadQueue, 5)) }, Verdict{Verdict: bench.Verdict{Stray: 1}}},
		"a delivery before the sync": {func() { lose(ackedQueue, 5); lose(txQueue, 5) }, Verdict{Forgotten: 1, Split: 1}},
		"a lost redelivered flag":    {func() { h.after[at(ackedQueue, 3)].redelivered = false }, Verdict{Unflagged: 1}},
		"half a fan-out":             {func() { lose(txQueue, 6) }, Verdict{Split: 1}},
		"a commit's ack alone":       {func() { lose(movedQueue, 1) }, Verdict{Split: 1}},
		"a commit's publish alone":   {func() { last(keep(movedQueue, 2)) }, Verdict{Split: 1}},
		"a dead letter in no queue":  {func() { lose(deadQueue, 1) }, Verdict{Split: 1}},
		"a dead letter in both":      {func() { first(keep(ackedQueue, 1)) }, Verdict{Split: 1, Reappeared: 1}},
		"an answered ack undone":     {func() { first(keep(ackedQueue, 0)) }, Verdict{Reappeared: 1}},
		"a committed ack undone":     {func() { first(keep(txQueue, 0)) }, Verdict{Reappeared: 1}},
		"an earlier cut's message":   {func() { first(delivery{Entry: Entry{ackedQueue, 0, 9}}) }, Verdict{Reappeared: 1}},
	} {
		h = validHistory()
		c.plant()
		got := h.verdict()
		require.Equal(t, c.want, got, name)
		require.Equal(t, got == Verdict{}, got.Err() == nil, name)
		total.add(got)
	}
	require.ErrorContains(t, total.Err(),
		"4 lost, 2 doubled, 1 altered, 1 reordered, 1 stray, 1 forgotten, 1 not flagged redelivered, 6 split, 4 reappeared")

	confirmed, owed := validHistory().countConfirmed()
	require.Equal(t, []int{11, 5}, []int{confirmed, owed})
}
