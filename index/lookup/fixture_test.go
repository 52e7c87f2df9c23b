package lookup

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// fixture is a log that is being written, and what was put into it.
type fixture struct {
	t      testing.TB
	dir    string
	writer *wal.Writer
	log    *wal.Reader
	close  func()

	batch   wal.Batch
	encoder record.Encoder
	last    record.Number
	// facts has, for each record, the queries that should find it.
	facts map[record.Number][]string
}

func openFixture(t testing.TB, dir string, options wal.Options) *fixture {
	t.Helper()
	w, err := wal.Open(datadir.Dir(dir).Log(), options)
	must(t, err)
	f := &fixture{t: t, dir: dir, writer: w, log: w.Reader(), last: record.Number(w.Reader().End().Record), facts: map[record.Number][]string{}}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- w.Run(ctx, nil) }()
	f.close = sync.OnceFunc(func() {
		stop()
		must(t, <-ended)
		must(t, w.Close())
	})
	t.Cleanup(f.close)
	return f
}

func (f *fixture) add(r record.Record, facts ...string) {
	f.last++
	f.batch.Add(uint64(f.last), int64(f.last), f.encoder.Encode(r), nil)
	if len(facts) > 0 {
		f.facts[f.last] = facts
	}
}

func (f *fixture) commit() {
	f.batch.EndCommand()
	f.writer.Append(&f.batch)
	f.batch.Reset()
	_, err := f.writer.Commit(f.t.Context(), uint64(f.last))
	must(f.t, err)
}

func fact(kind string, value any) string { return fmt.Sprint(kind, " ", value) }

const (
	someIDs         = 300
	someDefinitions = 40
)

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Log("seed", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// grow commits blocks of random records.
func (f *fixture) grow(rng *rand.Rand, blocks int) {
	for range blocks {
		for range 1 + rng.IntN(30) {
			f.addRandom(rng)
		}
		f.commit()
	}
}

func (f *fixture) addRandom(rng *rand.Rand) {
	var items record.Items
	var numbers []record.Number
	var listed []string
	for range 1 + rng.IntN(3) {
		n := f.last - min(f.last, record.Number(rng.Uint64N([]uint64{20, 20, uint64(f.last) + 1}[rng.IntN(3)])))
		n = max(n, 1)
		items, numbers, listed = append(items, record.Item{Message: n}), append(numbers, n), append(listed, fact("message", n))
	}
	one, definition := numbers[0], record.Number(1+rng.IntN(someDefinitions))
	end, ended := record.End{Of: definition}, fact("definition", definition)
	id, correlation := fmt.Sprint(rng.IntN(someIDs)), fmt.Sprint(rng.IntN(someIDs))
	trace := record.TraceID{byte(1 + rng.IntN(someDefinitions))}
	published := []string{fact("message", f.last+1), fact("id", id), fact("correlation", correlation)}
	choices := []struct {
		record record.Record
		facts  []string
	}{
		{&record.Publish{MessageID: id, CorrelationID: correlation}, published},
		{&record.Publish{MessageID: id, CorrelationID: correlation, Job: 1, CopyOf: one}, append(slices.Clip(published), listed[0], fact("cause", one))},
		{&record.Publish{Trace: record.TraceParent{ID: trace}, Holding: one}, []string{published[0], fact("trace", trace), fact("cause", one)}},
		{&record.Publish{}, published[:1]},
		{&record.Confirm{Messages: numbers}, listed},
		{&record.Return{Message: one}, listed[:1]},
		{&record.DeadLetter{Message: one}, listed[:1]},
		{&record.Release{Message: one}, listed[:1]},
		{&record.Deliver{Items: items}, listed},
		{&record.Ack{Items: items}, listed},
		{&record.Abandon{Items: items}, listed},
		{&record.Nack{Items: items}, listed},
		{&record.Requeue{Items: items}, listed},
		{&record.Retry{Items: items}, listed},
		{&record.Remove{Items: items}, listed},
		{&record.ReplaySelect{Items: items}, listed},
		{&record.ReplayAdvance{Items: items}, listed},
		{&record.EraseSelect{Records: numbers}, listed},
		{&record.EraseSelect{Records: numbers, Overlays: true}, nil},
		{&record.Qos{Channel: definition}, nil},
		// The rest are rare, so that many runs have none.
		{&record.ReplayAdvance{Items: items, Skipped: record.NoRoute}, append(slices.Clip(listed), "replays")},
		{&record.ReplayStart{}, []string{"replays"}},
		{&record.ReplayEnd{End: end}, []string{"replays", ended}},
		{&record.Purge{Queue: definition}, []string{ended}},
		{&record.DropTransient{Queue: definition}, []string{ended}},
		{&record.QueueDelete{End: end}, []string{ended, "topology"}},
		{&record.Bind{}, []string{"topology"}},
		{&record.Grant{Replaces: definition}, []string{ended, "topology"}},
		{&record.ExchangeDelete{End: end}, []string{ended, "topology"}},
		{&record.ChannelClose{Closing: record.Closing{End: end}}, []string{ended}},
		{&record.Start{}, []string{"restarts"}},
		{&record.Stop{}, []string{"restarts"}},
		{&record.Recovery{}, []string{"restarts"}},
		{&record.Restore{}, []string{"restarts"}},
		{&record.Salvage{}, []string{"restarts"}},
		{&record.Lost{}, []string{"losses"}},
	}
	if rng.IntN(8) > 0 {
		choices = choices[:20]
	}
	choice := choices[rng.IntN(len(choices))]
	f.add(choice.record, choice.facts...)
}

// randomQuery returns a query, and the facts that it asks for.
func (f *fixture) randomQuery(rng *rand.Rand) (q Query, facts []string) {
	number := func() record.Number { return record.Number(1 + rng.Uint64N(uint64(f.last)+5)) }
	for range 1 + rng.IntN(2) {
		switch rng.IntN(13) {
		case 0, 1, 2:
			for range []int{1, 1, 3, 30}[rng.IntN(4)] {
				q.Messages = append(q.Messages, number())
			}
		case 3:
			q.MessageID = fmt.Sprint(rng.IntN(someIDs))
		case 4:
			q.CorrelationID = fmt.Sprint(rng.IntN(someIDs))
		case 5:
			for range []int{1, 12}[rng.IntN(2)] {
				q.Definitions = append(q.Definitions, record.Number(1+rng.IntN(someDefinitions)))
			}
		case 6:
			q.Restarts, facts = true, append(facts, "restarts")
		case 7:
			q.Replays, facts = true, append(facts, "replays")
		case 8:
			q.Losses, facts = true, append(facts, "losses")
		case 9:
			q.Topology, facts = true, append(facts, "topology")
		case 10:
			trace := record.TraceID{byte(1 + rng.IntN(someDefinitions))}
			q.TraceIDs, facts = append(q.TraceIDs, trace), append(facts, fact("trace", trace))
		case 11:
			for range 30 {
				n := number()
				q.Causes, facts = append(q.Causes, n), append(facts, fact("cause", n))
			}
		case 12:
			id := fmt.Sprint(rng.IntN(someIDs))
			q.MessageIDs, q.CorrelationIDs = append(q.MessageIDs, id), append(q.CorrelationIDs, id)
			facts = append(facts, fact("id", id), fact("correlation", id))
		}
	}
	for _, n := range q.Messages {
		facts = append(facts, fact("message", n))
	}
	for _, n := range q.Definitions {
		facts = append(facts, fact("definition", n))
	}
	if rng.IntN(3) == 0 {
		q.From, q.To = number(), number()
	}
	return q, append(facts, fact("id", q.MessageID), fact("correlation", q.CorrelationID))
}

// ask compares random queries with what was put into the log after a record.
func (f *fixture) ask(x *Index, rng *rand.Rand, after record.Number) {
	f.t.Helper()
	for range 40 {
		q, wanted := f.randomQuery(rng)
		var want []record.Number
		for n := max(q.From, after+1); n <= f.last && (q.To == 0 || n <= q.To); n++ {
			if slices.ContainsFunc(f.facts[n], func(fact string) bool { return slices.Contains(wanted, fact) }) {
				want = append(want, n)
			}
		}
		if got := find(f.t, x, q); !slices.Equal(got, want) {
			f.t.Fatalf("%+v\nfound %v\n want %v", q, got, want)
		}
		if len(want) > 0 {
			f.askWidening(x, rng, q, wanted, want[0])
		}
	}
}

// askWidening adds another query to q at its first result.
func (f *fixture) askWidening(x *Index, rng *rand.Rand, q Query, wanted []string, first record.Number) {
	f.t.Helper()
	more, alsoWanted := f.randomQuery(rng)
	wanted = slices.Concat(wanted, alsoWanted)
	var got []record.Number
	want := []record.Number{first}
	for n := first + 1; n <= f.last && (q.To == 0 || n <= q.To); n++ {
		if slices.ContainsFunc(f.facts[n], func(fact string) bool { return slices.Contains(wanted, fact) }) {
			want = append(want, n)
		}
	}
	must(f.t, x.ScanWidening(f.t.Context(), q, func(stored wal.Record, _ record.Record, widen func(Query)) error {
		if got = append(got, record.Number(stored.Number)); len(got) == 1 {
			widen(more)
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		f.t.Fatalf("%+v and then %+v\nfound %v\n want %v", q, more, got, want)
	}
}

func find(t testing.TB, x *Index, q Query) (found []record.Number) {
	t.Helper()
	must(t, x.Scan(t.Context(), q, func(stored wal.Record, _ record.Record) error {
		found = append(found, record.Number(stored.Number))
		return nil
	}))
	return found
}

// smallIndexer makes many runs and files of a small log.
func smallIndexer(x *Index) *indexer { return &indexer{index: x, runWeight: 200, fileSize: 2000} }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
