package test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// TestKillUnderLoad kills one broker again and again while both libraries
// publish, consume and run transactions. After each kill it checks what the
// clients saw against spoor state and spoor log.
func TestKillUnderLoad(t *testing.T) {
	b := start(t)
	random := seeded(t)
	ch := b.channel()
	for _, queue := range []string{workQueue, leftQueue, rightQueue} {
		ch.queue(queue, nil)
	}
	v := newVerdict(t)
	for round := range rounds(50, 5) {
		load := startLoad(b, round, random)
		load.awaitProgress()
		b.Kill()
		seen := load.wait()

		state := b.State()
		work := b.Messages(workQueue)
		v.checkLog(seen, b.Log("--queue", workQueue, "--since", strconv.FormatUint(v.record+1, 10)))
		v.checkNothingLostOrDoubled(work)
		v.checkHolders(seen, work)
		v.checkDeliveries(seen)
		v.checkTransactions(seen, b.Messages(leftQueue), b.Messages(rightQueue))
		v.record = state.Record

		index, aside := filepath.Join(b.Dir, "index"), filepath.Join(b.Dir, "..", "index")
		require.NoError(t, os.Rename(index, aside))
		require.Equal(t, state, b.State(), "round %d without the index", round)
		if round%5 != 4 { // every fifth start rebuilds it
			require.NoError(t, os.Rename(aside, index))
		}
		require.NoError(t, os.RemoveAll(aside))

		b.Start()
		require.Equal(t, v.afterRecovery(work), strings.Fields(b.listing(workQueue)), "round %d", round)
	}

	// What the commands listed is what a consumer gets.
	ch = b.channel()
	want := strings.Fields(b.listing(workQueue))
	worker := ch.consumeAutoAck(workQueue, "last")
	for _, label := range want {
		d := worker.expect(label)
		require.Equal(t, bodyOf(d.MessageId), d.Body)
	}
	ch.requireReady(workQueue, 0)
	t.Logf("%d messages, %d held at a kill, %d in transactions", len(v.published), v.held, len(v.transacted))
	require.Positive(t, v.held)
}

// A verdict checks each round, and remembers what later rounds must agree with.
type verdict struct {
	t      *testing.T
	record uint64 // the last one judged

	// From the log of the work queue, by message id.
	published, delivered, acked map[string]bool

	received   map[string]bool // by any client in an earlier round
	transacted []string        // what both transaction queues hold
	held       int
}

func newVerdict(t *testing.T) *verdict {
	return &verdict{t: t, published: map[string]bool{}, delivered: map[string]bool{}, acked: map[string]bool{}, received: map[string]bool{}}
}

// checkLog requires the log to have all that the clients saw, and nothing that did not happen.
func (v *verdict) checkLog(seen *observations, events []harness.Event) {
	unlogged := maps.Clone(seen.deliveries)
	for _, e := range events {
		id := e.MessageID
		switch e.Type {
		case "publish":
			require.True(v.t, seen.sent[id], "%s was never sent", id)
			require.False(v.t, v.published[id], "%s was published twice", id)
			v.published[id] = true
		case "deliver":
			require.False(v.t, v.acked[id], "%s was delivered after its ack", id)
			require.Equal(v.t, v.delivered[id], e.Redelivered, "the flag of %s at record %d", id, e.Record)
			v.delivered[id] = true
			at := handle{e.Consumer, e.Channel, e.DeliveryTag}
			if d, ok := unlogged[at]; ok {
				require.Equal(v.t, starred(id, e.Redelivered), starred(d.id, d.redelivered), "%v", at)
				delete(unlogged, at)
			}
		case "ack":
			d := seen.deliveries[handle{e.Consumer, e.Channel, e.DeliveryTag}]
			require.True(v.t, d.id == id && d.outcome == acked, "no client acked %+v", e)
			v.acked[id] = true
		}
	}
	require.Empty(v.t, unlogged, "deliveries that reached a client without a record")
	for id := range seen.confirmed {
		require.True(v.t, v.published[id], "%s was confirmed without a record", id)
	}
}

// checkNothingLostOrDoubled requires the queue to hold each unacked publish once, in order.
func (v *verdict) checkNothingLostOrDoubled(work []harness.Message) {
	var want, got []string
	for id := range v.published {
		if !v.acked[id] {
			want = append(want, id)
		}
	}
	var ready []string
	for _, m := range work {
		got = append(got, m.MessageID)
		if m.State == "ready" {
			ready = append(ready, m.MessageID)
			require.Equal(v.t, v.delivered[m.MessageID], m.Redelivered, "the flag of %s", m.MessageID)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	require.Equal(v.t, want, got)
	requirePublishOrder(v.t, ready)
}

// checkHolders matches the unacked messages with the deliveries that each client had received.
func (v *verdict) checkHolders(seen *observations, work []harness.Message) {
	unlisted := maps.Clone(seen.deliveries)
	for _, m := range work {
		if m.State != "unacked" {
			continue
		}
		require.True(v.t, v.delivered[m.MessageID], "%s is unacked without a delivery record", m.MessageID)
		at := handle{m.Consumer, m.Channel, m.DeliveryTag}
		if d, ok := unlisted[at]; ok {
			require.Equal(v.t, d.id, m.MessageID, "%v", at)
			delete(unlisted, at)
			continue
		}
		// The client never read this delivery, so it must have been in flight.
		last, ok := seen.latest[m.Consumer]
		require.True(v.t, ok && last.channel == m.Channel && last.tag < m.DeliveryTag, "%+v is unknown to its consumer, which got up to %v", m, last)
	}
	for at, d := range unlisted {
		require.NotEqual(v.t, kept, d.outcome, "%v held %s, which state does not list", at, d.id)
	}
	for _, d := range seen.deliveries {
		if d.outcome == kept {
			v.held++
		}
	}
}

// checkDeliveries relies only on what the clients saw: a message is new only once,
// and new ones reach a consumer in order.
func (v *verdict) checkDeliveries(seen *observations) {
	fresh := map[string][]string{}
	byTag := func(a, b handle) int { return cmp.Compare(a.tag, b.tag) }
	for _, at := range slices.SortedFunc(maps.Keys(seen.deliveries), byTag) {
		d := seen.deliveries[at]
		require.True(v.t, d.intact, "the body of %s", d.id)
		if !d.redelivered {
			require.False(v.t, v.received[d.id], "%s was passed off as new", d.id)
			v.received[d.id] = true
			fresh[at.consumer] = append(fresh[at.consumer], d.id)
		}
	}
	for _, d := range seen.deliveries {
		v.received[d.id] = true
	}
	for _, ids := range fresh {
		requirePublishOrder(v.t, ids)
	}
}

// checkTransactions requires each transaction to be in both queues or in
// neither, whole, and a committed one to be in both.
func (v *verdict) checkTransactions(seen *observations, left, right []harness.Message) {
	ids := func(messages []harness.Message) (ids []string) {
		for _, m := range messages {
			ids = append(ids, m.MessageID)
		}
		return ids
	}
	got := ids(left)
	require.Equal(v.t, got, ids(right))
	requirePublishOrder(v.t, got)

	want := slices.Concat(v.transacted, seen.committed)
	for _, batch := range seen.committing {
		if slices.Contains(got, batch[0]) {
			want = append(want, batch...)
		}
	}
	v.transacted = slices.Sorted(slices.Values(got))
	slices.Sort(want)
	require.Equal(v.t, want, v.transacted)
}

// afterRecovery is what the state at the crash must become: every message ready
// in its old position, and flagged if and only if it has a delivery record.
func (v *verdict) afterRecovery(work []harness.Message) []string {
	labels := []string{}
	for _, m := range slices.SortedFunc(slices.Values(work), func(a, b harness.Message) int { return cmp.Compare(a.Message, b.Message) }) {
		labels = append(labels, starred(m.MessageID, v.delivered[m.MessageID]))
	}
	return labels
}

// loadID names a publisher's message so that its ids sort in publish order.
func loadID(publisher string, round, n int) string {
	return fmt.Sprintf("%s/%02d/%06d", publisher, round, n)
}

func requirePublishOrder(t *testing.T, ids []string) {
	t.Helper()
	last := map[string]string{}
	for _, id := range ids {
		publisher, _, _ := strings.Cut(id, "/")
		require.Less(t, last[publisher], id, "out of order")
		last[publisher] = id
	}
}
