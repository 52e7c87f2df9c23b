package lookup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

func TestResultsAreExactWhateverIsIndexed(t *testing.T) {
	rng := seeded(t)
	f := openFixture(t, t.TempDir(), wal.Options{SegmentSize: 4 << 10})
	x := Open(f.dir, f.log)
	follower := smallIndexer(x)
	for range 4 {
		f.grow(rng, 25)
		f.ask(x, rng, 0)
		must(t, follower.catchUp(t.Context()))
		f.ask(x, rng, 0)
		if rng.IntN(2) == 0 {
			x = Open(f.dir, f.log)
			follower = smallIndexer(x)
		}
	}
	requireIndexed(t, f)
}

// requireIndexed fails unless the stored runs are readable, and reach nearly to the end.
func requireIndexed(t *testing.T, f *fixture) {
	t.Helper()
	runs := Open(f.dir, f.log).summaries()
	if len(runs) == 0 || runs[len(runs)-1].end.Record+100 < uint64(f.last) {
		t.Fatalf("%d runs do not sum up %d records", len(runs), f.last)
	}
	var filters filterReader
	defer filters.close()
	for _, r := range runs {
		must(t, filters.read(r, 0, int(r.lines)))
	}
}

func TestDamagedSummariesChangeNoResultAndAreRebuilt(t *testing.T) {
	rng := seeded(t)
	f := openFixture(t, t.TempDir(), wal.Options{})
	f.grow(rng, 80)
	must(t, smallIndexer(Open(f.dir, f.log)).catchUp(t.Context()))
	harms := []func(path string, data []byte) error{
		func(path string, _ []byte) error { return os.Remove(path) },
		func(path string, _ []byte) error { return os.RemoveAll(filepath.Dir(path)) },
		func(path string, data []byte) error { return os.WriteFile(path, data[:rng.IntN(len(data))], 0o600) },
		func(path string, data []byte) error {
			clear(data[rng.IntN(len(data)):])
			return os.WriteFile(path, data, 0o600)
		},
		func(path string, data []byte) error {
			data[rng.IntN(len(data))] ^= 1 << rng.IntN(8)
			return os.WriteFile(path, data, 0o600)
		},
	}
	for i := range 4 * len(harms) {
		x := Open(f.dir, f.log)
		follower := smallIndexer(x)
		if i%2 == 0 {
			must(t, follower.catchUp(t.Context()))
		}
		files, err := filepath.Glob(filepath.Join(x.dir, "*"))
		must(t, err)
		path := files[rng.IntN(len(files))]
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, harms[i%len(harms)](path, data))
		f.ask(x, rng, 0)

		// So many keys read every filter whole. A head is read only at the start.
		x = Open(f.dir, f.log)
		find(t, x, Query{Definitions: []record.Number{101, 102, 103, 104, 105, 106, 107, 108, 109}})
		must(t, smallIndexer(x).catchUp(t.Context()))
		requireIndexed(t, f)
	}
}

func TestTheIndexerRebuildsDeletedSummaries(t *testing.T) {
	rng := seeded(t)
	f := openFixture(t, t.TempDir(), wal.Options{})
	x := Open(f.dir, f.log)
	follower := smallIndexer(x)
	f.grow(rng, 30)
	must(t, follower.catchUp(t.Context()))
	must(t, os.RemoveAll(x.dir))
	f.grow(rng, 30)
	must(t, follower.catchUp(t.Context()))
	find(t, x, Query{MessageID: "any"})
	must(t, follower.catchUp(t.Context()))
	requireIndexed(t, f)
}

func TestSummariesOfAnotherHistoryAreIgnored(t *testing.T) {
	rng := seeded(t)
	first := openFixture(t, t.TempDir(), wal.Options{})
	first.grow(rng, 30)
	first.close()
	forked := t.TempDir()
	must(t, os.CopyFS(forked, os.DirFS(first.dir)))
	shared := maps.Clone(first.facts)

	first = openFixture(t, first.dir, wal.Options{})
	first.grow(rng, 30)
	must(t, smallIndexer(Open(first.dir, first.log)).catchUp(t.Context()))

	fork, stranger := openFixture(t, forked, wal.Options{}), openFixture(t, t.TempDir(), wal.Options{})
	fork.facts = shared
	for _, f := range []*fixture{fork, stranger} {
		f.grow(rng, 20+rng.IntN(50))
		must(t, os.CopyFS(filepath.Join(f.dir, "index"), os.DirFS(filepath.Join(first.dir, "index"))))
		x := Open(f.dir, f.log)
		if kept := len(x.summaries()); (kept > 0) != (f == fork) {
			t.Fatalf("%d runs were kept; only those before a fork should be", kept)
		}
		f.ask(x, rng, 0)
		must(t, smallIndexer(x).catchUp(t.Context()))
		f.ask(x, rng, 0)
		requireIndexed(t, f)
	}
}

func TestRetentionRemovesSummaries(t *testing.T) {
	rng := seeded(t)
	f := openFixture(t, t.TempDir(), wal.Options{SegmentSize: 2 << 10})
	x := Open(f.dir, f.log)
	follower := smallIndexer(x)
	for round := range 4 {
		f.grow(rng, 60)
		// Retention may also pass records that were never indexed.
		if round%2 == 0 {
			must(t, follower.catchUp(t.Context()))
		}
		base := f.last - record.Number(rng.IntN(200))
		f.grow(rng, 20)
		f.shorten(base)
		f.ask(x, rng, base)
		f.ask(Open(f.dir, f.log), rng, base)

		must(t, follower.catchUp(t.Context()))
		f.ask(x, rng, base)
		requireIndexed(t, f)
		files, err := filepath.Glob(filepath.Join(x.dir, "*"))
		if first := x.summaries()[0]; err != nil || files[0] != first.path || first.first > uint64(base)+1 || first.end.Record <= uint64(base) {
			t.Fatalf("history begins after %d, and the summaries with %+v in %v", base, first, files)
		}
	}
}

func (f *fixture) shorten(base record.Number) {
	must(f.t, f.writer.AddSnapshot(uint64(base), func(io.Writer) error { return nil }))
	u, err := f.writer.StartMaintenance(f.t.Context())
	must(f.t, err)
	defer u.End()
	must(f.t, u.Truncate(f.t.Context(), wal.Kept{Base: uint64(base), Time: int64(base), Payloads: uint64(base)}, roaring64.New(), roaring64.New()))
}

func TestQueriesChangeNoByte(t *testing.T) {
	rng := seeded(t)
	f := openFixture(t, t.TempDir(), wal.Options{})
	f.grow(rng, 30)
	must(t, smallIndexer(Open(f.dir, f.log)).catchUp(t.Context()))
	f.grow(rng, 30)
	f.close()
	must(t, os.WriteFile(filepath.Join(f.dir, "index", "history", "stray"), []byte("junk"), 0o600))
	contents := func() map[string]string {
		all := map[string]string{}
		must(t, filepath.WalkDir(f.dir, func(path string, _ fs.DirEntry, err error) error {
			data, _ := os.ReadFile(path)
			all[path] = string(data)
			return err
		}))
		return all
	}
	before := contents()
	log, err := wal.OpenReader(datadir.Dir(f.dir).Log())
	must(t, err)
	defer log.Close()
	f.ask(Open(f.dir, log), rng, 0)
	if !maps.Equal(before, contents()) {
		t.Fatal("asking changed the directory")
	}
}

// traffic commits messages with ids of their own, each delivered and acked when lag more have come.
func (f *fixture) traffic(messages, lag int) {
	const together = 50
	var waiting [][]record.Number
	for i := 0; i < messages || len(waiting) > 0; i += together {
		if i < messages {
			var numbers []record.Number
			for j := range together {
				f.add(&record.Publish{
					Channel: 5, Exchange: "orders", RoutingKey: "order.created", MessageID: fmt.Sprint("order-", i+j), Size: 1024,
					Route: record.Route{Targets: []record.Target{{Queue: 3}}},
				})
				numbers = append(numbers, f.last)
			}
			f.add(&record.Confirm{Channel: 5, Messages: numbers})
			waiting = append(waiting, numbers)
		}
		if len(waiting)*together > lag || i >= messages {
			var items record.Items
			for j, n := range waiting[0] {
				items = append(items, record.Item{Message: n, Queue: 3, Position: record.PositionOf(0, n), Channel: 7, Consumer: 8, Tag: record.Tag(i + j + 1)})
			}
			f.add(&record.Deliver{Items: items})
			f.add(&record.Ack{Items: items})
			waiting = waiting[1:]
		}
		if f.batch.Len() > 500 {
			f.commit()
		}
	}
	f.commit()
}

// trace finds a message by its id and then its records, as spoor trace does.
func trace(t testing.TB, x *Index, id int) {
	t.Helper()
	published := find(t, x, Query{MessageID: fmt.Sprint("order-", id)})
	if records := find(t, x, Query{Messages: published}); len(published) != 1 || len(records) != 4 {
		t.Fatalf("order-%d is records %v, and is in %v", id, published, records)
	}
}

func TestATraceReadsLittleOfTheLog(t *testing.T) {
	var reads atomic.Int64
	f := openFixture(t, t.TempDir(), wal.Options{Intercept: func(op, _ string) error {
		if op == "read" {
			reads.Add(1)
		}
		return nil
	}})
	f.traffic(50_000, 20_000)
	x := Open(f.dir, f.log)
	count := func() int64 {
		trace(t, x, 12_345)
		before := reads.Load()
		trace(t, x, 12_345)
		return reads.Load() - before
	}
	without := count()
	must(t, smallIndexer(x).catchUp(t.Context()))
	if with := count(); with*10 > without {
		t.Fatalf("a trace takes %d reads with summaries, and %d without", with, without)
	}
}

func TestIndexingKeepsUpWhileQueriesRun(t *testing.T) {
	f := openFixture(t, t.TempDir(), wal.Options{})
	x := Open(f.dir, f.log)
	defer x.StartIndexing(slog.New(slog.NewTextHandler(t.Output(), nil)))()
	f.traffic(25_000, 1000)
	for deadline := time.Now().Add(time.Minute); len(x.summaries()) < 2; time.Sleep(20 * time.Millisecond) {
		if trace(t, x, rand.IntN(25_000)); time.Now().After(deadline) {
			t.Fatal("nothing was summed up")
		}
	}
	trace(t, x, 7)
}

func TestAVisitorEndsTheScan(t *testing.T) {
	f := openFixture(t, t.TempDir(), wal.Options{})
	f.add(&record.Start{})
	f.add(&record.Stop{})
	f.commit()
	failure := errors.New("failure")
	for given, want := range map[error]error{ErrStop: nil, failure: failure} {
		var seen []uint64
		err := Open(f.dir, f.log).Scan(t.Context(), Query{Restarts: true}, func(stored wal.Record, _ record.Record) error {
			seen = append(seen, stored.Number)
			return given
		})
		if !errors.Is(err, want) || !slices.Equal(seen, []uint64{1}) {
			t.Errorf("after %q: saw %v, %v", given, seen, err)
		}
	}
}

func FuzzSummaryFile(f *testing.F) {
	r := &run{first: 1, oldest: 1, end: wal.Position{Block: 1, Record: 9}, lines: 2}
	f.Add(r.appendFilter(r.seal([16]byte{}), []key{1, 2}))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), fileName(1))
		must(t, os.WriteFile(path, data, 0o600))
		var filters filterReader
		defer filters.close()
		for _, r := range appendRuns(nil, path, [16]byte{}, 0) {
			if _, err := filters.hasAny(r, []key{1}); err != nil && !errors.Is(err, errBadLine) {
				t.Fatal(err)
			}
		}
	})
}
