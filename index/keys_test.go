package index

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
)

func keyNumber(n int) (k record.Key) {
	binary.LittleEndian.PutUint64(k[:], uint64(n)*0x9e3779b97f4a7c15+1)
	return k
}

func publishKeyed(t *testing.T, s *State, k record.Key, transient bool) {
	check(t, apply(s, &record.Publish{Route: record.Route{Targets: []record.Target{{Queue: testQueue, Key: k, Transient: transient}}}}))
}

func deliverFirst(t *testing.T, s *State, tag record.Tag) {
	for e := range s.Queue(testQueue).Ready(0) {
		check(t, apply(s, &record.Deliver{Items: record.Items{{
			Message: e.Message, Queue: testQueue, Position: e.Position, Attempts: e.Attempts, Channel: testChannel, Tag: tag,
		}}}))
		return
	}
}

// The format is raised while messages are Unacked, as in a cluster.
func TestAQueueKeepsTheKeysOfItsEntriesInEitherFormat(t *testing.T) {
	t.Parallel()
	const keys, steps = 12, 3000
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	dir := t.TempDir()
	s := backlog(t, dir, 0)
	defer func() { check(t, s.Close()) }()
	for step := range steps {
		q := s.Queue(testQueue)
		unacked := slices.Collect(s.UnackedFrom(q))
		switch op := rng.IntN(100); {
		case step == steps/2:
			check(t, apply(s, &record.Format{Version: record.Format2}))
		case op < 40:
			if k := keyNumber(rng.IntN(keys)); !q.HasDedupKey(k) {
				publishKeyed(t, s, k, rng.IntN(2) == 0)
			}
		case op < 65:
			deliverFirst(t, s, record.Tag(step+1))
		case op < 85 && len(unacked) > 0:
			items := record.Items{unacked[rng.IntN(len(unacked))].Item(testQueue)}
			check(t, apply(s, []record.Record{&record.Ack{Items: items}, &record.Requeue{Items: items}}[op%2]))
		case op < 92:
			check(t, apply(s, &record.Purge{Queue: testQueue, Messages: q.Counts().Purgeable()}))
		case op < 99:
			check(t, apply(s, &record.DropTransient{Queue: testQueue, Messages: q.Counts().Transient}))
		default:
			checkpoint(t, s)
			check(t, s.Close())
			s = openTestState(t, dir)
		}
		q = s.Queue(testQueue)
		entries := slices.AppendSeq(slices.Collect(q.Ready(0)), s.UnackedFrom(q))
		for n := range keys {
			want := slices.ContainsFunc(entries, func(e Entry) bool { return e.Key == keyNumber(n) })
			require.Equal(t, want, q.HasDedupKey(keyNumber(n)), "step %d, key %d", step, n)
		}
		require.EqualValues(t, 2*len(entries), s.Rows(), "each entry and its key")
	}
}

func TestAPurgeDoesNotWalkWhatIsUnacked(t *testing.T) {
	t.Parallel()
	const held = 5000
	s := backlog(t, t.TempDir(), 0)
	defer s.Close()
	check(t, apply(s, &record.Format{Version: record.Format2}))
	for n := range held {
		publishKeyed(t, s, keyNumber(n), false)
		deliverFirst(t, s, record.Tag(n+1))
	}
	publishKeyed(t, s, keyNumber(held), false)
	checkpoint(t, s)
	before := s.Work()
	check(t, apply(s, &record.Purge{Queue: testQueue, Messages: 1}))
	require.Less(t, s.Work()-before, uint64(10))
	require.True(t, s.Queue(testQueue).HasDedupKey(keyNumber(0)))
	require.False(t, s.Queue(testQueue).HasDedupKey(keyNumber(held)))
}
