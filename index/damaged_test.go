package index

import (
	"errors"
	"slices"
	"testing"

	"github.com/spoormq/spoor/internal/record"
)

func TestARepairedEntryReturnsToTheStateThatItWasParkedFrom(t *testing.T) {
	t.Parallel()
	s := backlog(t, t.TempDir(), 2)
	waits, dies, exchange := firstMessage, firstMessage+1, firstMessage+2
	retry := item(waits, 1)
	retry[0].Due = 9
	check(t, errors.Join(
		apply(s, &record.ExchangeDeclare{Name: "later"}),
		apply(s, &record.Publish{Route: record.Route{
			Targets:   []record.Target{{Queue: testQueue, Transient: true, Deadline: 5}},
			Exchanges: []record.ExchangeOutcome{{Exchange: exchange, Outcome: record.Delayed, Due: 7}},
		}}),
		apply(s, &record.Deliver{Items: item(waits, 1)}),
		apply(s, &record.Requeue{Items: retry}),
		apply(s, &record.Deliver{Items: item(dies, 2)}),
		apply(s, &record.Remove{Reason: record.Rejected, DeadLetter: true, Items: item(dies, 2)}),
	))
	q := s.Queue(testQueue)
	find := func(damaged bool) (copies []OwnedEntry) {
		checkpoint(t, s)
		check(t, s.DamagedEntries(t.Context(), func(n record.Number) bool { return damaged && n != 0 }, func(c OwnedEntry) error {
			copies = append(copies, c)
			return nil
		}))
		return copies
	}
	before, counts := find(true), q.Counts()
	for _, c := range before {
		if !s.Contains(&c) {
			t.Fatalf("%+v is not found where it is", c)
		}
		check(t, apply(s, &record.Park{Reason: record.Damaged, DeadLetteredBy: c.DeadLetteredBy, Items: record.Items{c.Item(c.Owner)}}))
		if s.Contains(&c) {
			t.Fatalf("%+v is found where it was", c)
		}
	}
	if got := q.Counts(); len(before) != 4 || got != (Counts{Parked: 3, Damaged: 3}) || len(slices.Collect(q.Expiring())) > 0 || s.Exchange(exchange).DamagedCount() != 1 {
		t.Fatalf("of %d copies, the queue has %+v", len(before), got)
	}
	for _, c := range find(false) {
		check(t, apply(s, &record.Unpark{Repaired: true, Items: record.Items{c.Item(c.Owner)}}))
	}
	sameButForDoom := func(a, b OwnedEntry) bool { a.DeadLetteredBy, b.DeadLetteredBy = 0, 0; return a == b }
	if after := find(true); !slices.EqualFunc(before, after, sameButForDoom) || q.Counts() != counts || s.HasDamaged() {
		t.Errorf("there were %+v, and are %+v", before, after)
	}
}
