package series

import (
	"context"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// A fixture writes a random log that the real fold accepts, and notes that fold's depths after each record.
type fixture struct {
	t      testing.TB
	random *rand.Rand
	writer *wal.Writer
	log    *wal.Reader
	batch  wal.Batch
	state  *index.State

	now     record.Time
	channel record.Number
	tag     record.Tag
	// stored and depths are indexed by record number.
	stored []wal.Record
	depths []map[record.Number]Depth
	// past serves StateAt.
	past *index.State
}

func seeded(t *testing.T) *rand.Rand {
	seed := rand.Uint64()
	t.Log("seed", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func newFixture(t testing.TB, dir string, random *rand.Rand) *fixture {
	w, err := wal.Open(datadir.Dir(dir).Log(), wal.Options{SegmentSize: 8 << 10})
	require.NoError(t, err)
	f := &fixture{t: t, random: random, writer: w, log: w.Reader(), now: 1e15, stored: make([]wal.Record, 1), depths: []map[record.Number]Depth{{}}}
	f.state, err = index.OpenTemporary()
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- w.Run(ctx, nil) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
		require.NoError(t, w.Close())
		require.NoError(t, f.state.Close())
		f.closePast()
	})
	f.add(&record.VHostAdd{Name: "/"})
	f.channel = f.add(&record.ChannelOpen{Connection: f.add(&record.ConnectionOpen{VHost: "/"})})
	return f
}

func (f *fixture) last() record.Number { return f.state.Record() }

func (f *fixture) add(r record.Record) record.Number {
	n := f.last() + 1
	require.NoError(f.t, f.state.Apply(n, f.now, r))
	stored := wal.Record{Number: uint64(n), Time: int64(f.now), Body: record.Encode(r)}
	f.batch.Add(stored.Number, stored.Time, stored.Body, nil)
	f.batch.EndCommand()
	depths := map[record.Number]Depth{}
	for _, q := range f.state.Queues() {
		c := q.Counts()
		depths[q.Number] = Depth{c.Ready, c.Unacked, c.Waiting, c.Parked, c.PendingDeadLetters}
	}
	f.stored, f.depths = append(f.stored, stored), append(f.depths, depths)
	return n
}

// grow adds and commits about so many records.
func (f *fixture) grow(records int) {
	for end := f.last() + record.Number(records); f.last() < end; {
		for range 100 {
			f.now += []record.Time{0, 0, 1, 1e3, 1e5, 3e5, 1e6 - f.now%1e6, 20e6}[f.random.IntN(8)]
			f.act()
		}
		f.commit()
	}
}

func (f *fixture) commit() {
	f.writer.Append(&f.batch)
	f.batch.Reset()
	_, err := f.writer.Commit(f.t.Context(), uint64(f.last()))
	require.NoError(f.t, err)
}

func (f *fixture) oneIn(n int) bool { return f.random.IntN(n) == 0 }

func (f *fixture) route() (r record.Route) {
	for _, q := range f.state.Queues() {
		if q.Deleted == 0 && f.oneIn(3) {
			outcome := []record.Outcome{record.Accepted, record.Refused, record.RefusedToDeadLetter}[max(0, f.random.IntN(20)-17)]
			r.Targets = append(r.Targets, record.Target{Queue: q.Number, Outcome: outcome, Transient: q.Number%2 == 0 && f.oneIn(2)})
		}
	}
	return r
}

func (f *fixture) act() {
	queues := f.state.Queues()
	if len(queues) < 3 || f.oneIn(60) {
		f.add(&record.QueueDeclare{VHost: "/", Name: fmt.Sprint("q", f.random.IntN(5))})
		return
	}
	q := queues[f.random.IntN(len(queues))]
	switch n := f.random.IntN(100); {
	case n < 25:
		f.add(&record.Publish{Channel: f.channel, Route: f.route()})
	case n < 27 && q.Deleted == 0:
		f.add([]record.Record{
			&record.Purge{Queue: q.Number, Messages: q.Counts().Purgeable()}, &record.DropTransient{Queue: q.Number, Messages: q.Counts().Transient},
			&record.QueueDelete{End: record.End{Of: q.Number}, Messages: q.Counts().Purgeable()},
		}[f.random.IntN(3)])
	case n == 27 && f.state.Gap() != 0:
		f.add(&record.Salvage{Gap: f.state.Gap()})
	case n == 27 && f.oneIn(8):
		f.add(&record.Lost{Until: f.last()})
	default:
		f.move(q)
	}
}

// move does something to one of a queue's entries.
func (f *fixture) move(q *index.Queue) {
	const ready, unacked, waiting, parked, dying = 0, 1, 2, 3, 4
	in := []int{ready, ready, unacked, unacked, waiting, parked, dying}[f.random.IntN(7)]
	entries := slices.Collect([]iter.Seq[index.Entry]{q.Ready(0), f.state.UnackedFrom(q), q.Waiting(), q.Parked(0), q.PendingDeadLetters(&index.Entry{})}[in])
	if len(entries) == 0 {
		return
	}
	e := entries[f.random.IntN(len(entries))]
	items := record.Items{e.Item(q.Number)}
	switch it := &items[0]; {
	case in == dying:
		f.add(&record.DeadLetter{Queue: q.Number, Message: e.Message, Position: e.Position, DeadLetteredBy: e.DeadLetteredBy, Route: f.route()})
	case f.oneIn(20):
		f.add(&record.Discard{Reason: []record.Reason{record.Requested, record.Erased}[f.random.IntN(2)], Items: items})
	case f.oneIn(30) && q.Deleted == 0:
		f.add(&record.Park{Reason: record.Damaged, Items: items})
	case f.oneIn(5):
		f.add(&record.Remove{DeadLetter: f.oneIn(2), Items: items})
	case in == waiting:
		f.add(&record.Retry{Items: items})
	case in == parked:
		it.Attempts = 0
		f.add(&record.Unpark{Items: items})
	case in == ready:
		f.tag++
		it.Channel, it.Tag, it.AutoAck = f.channel, f.tag, f.oneIn(5)
		f.add(&record.Deliver{Items: items})
	case q.Deleted != 0 || f.oneIn(3):
		f.add(&record.Ack{Items: items})
	case !e.Transient && f.oneIn(4):
		f.add(&record.Park{Items: items})
	default:
		it.Due = f.now * record.Time(f.random.IntN(2))
		f.add(&record.Requeue{Items: items})
	}
}

func (f *fixture) shorten(base record.Number) {
	require.NoError(f.t, f.writer.AddSnapshot(uint64(base), func(io.Writer) error { return nil }))
	u, err := f.writer.StartMaintenance(f.t.Context())
	require.NoError(f.t, err)
	defer u.End()
	kept := wal.Kept{Base: uint64(base), Time: f.stored[base].Time, Payloads: uint64(base)}
	require.NoError(f.t, u.Truncate(f.t.Context(), kept, roaring64.BitmapOf(1, 2, 3), roaring64.New()))
}

func (f *fixture) StateAt(_ context.Context, n record.Number) (_ *index.State, err error) {
	require.GreaterOrEqual(f.t, uint64(n), f.log.Kept().Base)
	if f.past == nil || f.past.Record() > n {
		f.closePast()
		f.past, err = index.OpenTemporary()
	}
	for err == nil && f.past.Record() < n {
		err = f.past.Fold(f.stored[f.past.Record()+1])
	}
	return f.past, err
}

func (f *fixture) closePast() {
	if f.past != nil {
		require.NoError(f.t, f.past.Close())
	}
}

func (*fixture) ReleaseState() error { return nil }

func (*fixture) Clock(context.Context) (record.ClockReading, error) {
	return record.ClockReading{}, nil
}

func (f *fixture) newIndexer() *indexer {
	return &indexer{log: f.log, source: f, frameWeight: 100, fileSize: 2 << 10}
}
