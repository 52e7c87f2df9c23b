package index

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal"
)

// fanout declares queues, and returns a publish to all of them.
func fanout(t testing.TB, s *State, queues int) *record.Publish {
	publish := &record.Publish{Size: 10}
	for range queues {
		check(t, apply(s, &record.QueueDeclare{}))
		publish.Route.Targets = append(publish.Route.Targets, record.Target{Queue: s.Record()})
	}
	return publish
}

// This is a twentieth of 15,000 queues in 512 MiB.
func TestAFanoutKeepsToItsBudgetAndReadsNothing(t *testing.T) {
	t.Parallel()
	const queues, depth = 750, 600
	budget, dir := memory.New(512<<20/20), t.TempDir()
	s, err := Open(dir, budget)
	check(t, err)
	publish, checkpoints := fanout(t, s, queues), 0
	for range depth {
		check(t, apply(s, publish))
		require.LessOrEqual(t, budget.Used(memory.Pages), budget.Size(memory.Pages))
		if s.CheckpointDue() {
			checkpoint(t, s)
			checkpoints++
		}
	}
	require.Equal(t, pageMemory(t, s), s.store.edgePages.bytes+s.store.innerPages.bytes+s.store.dirty.bytes)
	require.Positive(t, checkpoints)
	require.Less(t, checkpoints, depth/50)
	require.Zero(t, s.Reads())
	checkpoint(t, s)
	check(t, s.Close())

	s, err = Open(dir, budget)
	check(t, err)
	defer s.Close()
	check(t, apply(s, publish))
	for _, q := range s.Queues() {
		for e := range q.Ready(0) {
			require.EqualValues(t, queues+1, e.Message)
			break
		}
	}
	require.Zero(t, s.Reads(), "a start loads both ends of each queue")
}

func TestACheckpointIsCopiedInSlicesAndHasTheStateAtItsFreeze(t *testing.T) {
	t.Parallel()
	const queues = 4 * checkpointSlice
	s := openTestState(t, t.TempDir())
	defer s.Close()
	publish := fanout(t, s, queues)
	check(t, apply(s, publish))
	digest := s.Digest()

	c := s.Freeze()
	require.Empty(t, c.pages)
	require.True(t, c.Copy())
	require.Len(t, c.pages, checkpointSlice)
	check(t, apply(s, &record.Purge{Queue: queues, Messages: 1}))
	check(t, apply(s, &record.QueueDelete{End: record.End{Of: queues - 1}, Messages: 1}))
	publish.Route.Targets = publish.Route.Targets[queues/2 : queues-2]
	check(t, apply(s, publish))
	for c.Copy() {
	}
	check(t, c.Commit(wal.Position{Record: uint64(s.Record())}))
	require.True(t, c.Release())
	for c.Release() {
	}

	view, err := s.ReadOnlyState()
	check(t, err)
	defer view.Close()
	require.Equal(t, digest, view.Digest())
	for _, q := range view.Queues() {
		ready := 0
		for range q.Ready(0) {
			ready++
		}
		require.Equal(t, 1, ready)
	}
}

func TestWithReadAheadABacklogIsConsumedWithoutWaitingForAPage(t *testing.T) {
	t.Parallel()
	const messages = 60_000
	dir := t.TempDir()
	s := backlog(t, dir, messages)
	checkpoint(t, s)
	check(t, s.Close())
	s = openTestState(t, dir)
	defer s.Close()
	s.EnableReadAhead()

	rounds := 0
	for next := firstMessage; next < firstMessage+messages; {
		var items record.Items
		for e := range s.Queue(testQueue).ReadyInMemory(0) {
			require.Equal(t, next, e.Message)
			it := e.Item(testQueue)
			it.AutoAck = true
			if items, next = append(items, it), next+1; len(items) == 500 {
				break
			}
		}
		check(t, apply(s, &record.Deliver{Items: items}))
		require.True(t, len(items) > 0 || s.WantsPages())
		if s.WantsPages() {
			r := s.BeginReadAhead()
			check(t, r.Read())
			require.Contains(t, s.FinishReadAhead(r), testQueue)
			rounds++
		}
	}
	require.Zero(t, s.Reads())
	require.Less(t, rounds, 10)
}

func BenchmarkMessage(b *testing.B) {
	const batch = 100
	s := backlog(b, b.TempDir(), 0)
	defer s.Close()
	publish := &record.Publish{Size: 10, Route: record.Route{Targets: []record.Target{{Queue: testQueue}}}}
	var tag record.Tag
	deliver, ack := &record.Deliver{}, &record.Ack{}
	for range b.N/batch + 1 {
		for range batch {
			if err := apply(s, publish); err != nil {
				b.Fatal(err)
			}
		}
		deliver.Items = deliver.Items[:0]
		for e := range s.Queue(testQueue).Ready(0) {
			tag++
			deliver.Items = append(deliver.Items, record.Item{Message: e.Message, Queue: testQueue, Position: e.Position, Channel: testChannel, Tag: tag})
		}
		check(b, apply(s, deliver))
		for _, it := range deliver.Items {
			s.Delivery(testChannel, it.Tag)
		}
		ack.Items = deliver.Items
		check(b, apply(s, ack))
	}
}

// BenchmarkFanout is one publish to 15,000 queues in 512 MiB, with its share of the checkpoints.
func BenchmarkFanout(b *testing.B) {
	for name, ttl := range map[string]record.Time{"plain": 0, "ttl": 86_400e6} {
		b.Run(name, func(b *testing.B) {
			s, err := Open(b.TempDir(), memory.New(512<<20))
			check(b, err)
			defer s.Close()
			publish, checkpoints := fanout(b, s, 15_000), 0
			for b.Loop() {
				for i := range publish.Route.Targets {
					publish.Route.Targets[i].Deadline = ttl + min(ttl, record.Time(s.Record())*5000)
				}
				if check(b, apply(s, publish)); s.CheckpointDue() {
					checkpoint(b, s)
					checkpoints++
				}
			}
			b.ReportMetric(float64(checkpoints)/float64(b.N), "checkpoints/op")
			b.ReportMetric(float64(s.Reads())/float64(b.N), "reads/op")
		})
	}
}

// BenchmarkScatteredDeadlines is one publish to 500 queues, with one of 1,000 TTLs, onto a state like that of verify.
func BenchmarkScatteredDeadlines(b *testing.B) {
	s, err := OpenTemporary()
	check(b, err)
	defer s.Close()
	publish := fanout(b, s, 500)
	for b.Loop() {
		n := record.Time(s.Record())
		for i := range publish.Route.Targets {
			publish.Route.Targets[i].Deadline = n*5000 + n*617%1000*3600e6
		}
		if check(b, apply(s, publish)); s.CheckpointDue() {
			checkpoint(b, s)
		}
	}
	b.ReportMetric(float64(s.Reads())/float64(b.N), "reads/op")
}
