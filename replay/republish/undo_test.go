package republish

import (
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

var diesToDead = amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}

func (r *rig) purgeWithUndo(queue string) Request {
	r.t.Helper()
	r.purge(queue)
	undo := Request{Filter: replay.Filter{Queue: queue, Types: []replay.Type{replay.Purge}}, Queue: queue}
	require.NoError(r.t, r.history().Events(r.t.Context(), replay.Filter{Types: []replay.Type{replay.QueuePurge}}, func(e replay.Event) error {
		undo.Filter.Since.Record, undo.Filter.Until.Record = e.Record, e.Record
		return nil
	}))
	return undo
}

func (r *rig) history() *replay.History { return replay.FromEngine(r.engine, nil, replay.Options{}) }

func (r *rig) held(f replay.Filter) (all []replay.Held) {
	r.t.Helper()
	require.NoError(r.t, replay.ListHeld(r.t.Context(), r.history(), nil, f, func(h *replay.Held) error {
		all = append(all, *h)
		return nil
	}))
	return all
}

// deadLetters returns the cause, source and time of each message in the queue "dead".
func (r *rig) deadLetters() (all []replay.Held) {
	for _, h := range r.held(replay.Filter{Queue: "dead"}) {
		all = append(all, replay.Held{Cause: h.Cause, Source: h.Source, Imported: h.Imported, Time: h.Time})
	}
	return all
}

// discard takes one step of d, and returns the undo of all its steps.
func (r *rig) discard(d *broker.Discarding, from replay.Filter, some ...replay.Held) Request {
	r.t.Helper()
	for _, h := range some {
		d.From, d.Pending = h.Owner, append(d.Pending, h.Entry)
	}
	require.NoError(r.t, r.engine.Do(r.t.Context(), func(b *broker.Broker) error { return b.Discard(d) }))
	from.Types, from.Since.Record, from.Until.Record = []replay.Type{replay.Discard}, uint64(d.First), uint64(d.Last)
	return Request{Filter: from, Queue: from.Queue, OriginalExchange: from.Queue == ""}
}

// undo runs an undo, and checks that a second run would send nothing.
func (r *rig) undo(request Request, want uint64) {
	r.t.Helper()
	require.Equal(r.t, want, r.replay(request).Sent)
	again := r.dryRun(request)
	require.Zero(r.t, again.Selected)
	require.Equal(r.t, map[string]uint64{AlreadySent: want}, again.LeftOut)
}

func (r *rig) awaitDepth(queue string, n int) {
	r.t.Helper()
	harness.Await(r.t, "the messages of "+queue, func() bool { return r.depth(queue) == n })
}

func TestUndoingAPurgeRestoresEachOfItsMessagesOnce(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 1, nil)
	r.replay(Request{Filter: publishedTo("orders"), Queue: "orders"})
	r.replay(Request{Filter: publishedTo("orders"), Queue: "orders", Edit: withBody("edited")})
	r.undo(r.purgeWithUndo("orders"), 3)
	requireBodies(t, r.drain("orders"), "orders0", "orders0", "edited")
}

func TestAnUndoRestoresDeadLettersAsTheyWere(t *testing.T) {
	r := newRig(t)
	r.deadLetterAll("orders", 1)
	r.declare("offers", diesToDead)
	r.publish("", "offers", amqp.Publishing{DeliveryMode: amqp.Persistent, Expiration: "0", Body: []byte("expired")})
	r.awaitDepth("dead", 2)
	before := r.deadLetters()
	rejected, expired := r.get("dead"), r.get("dead")
	require.NoError(t, expired.Nack(true, true))

	// The second round restores the first one's copies.
	r.undo(r.purgeWithUndo("dead"), 2)
	dead := replay.Filter{Queue: "dead"}
	r.undo(r.discard(new(broker.Discarding), dead, r.held(dead)...), 2)
	require.Equal(t, before, r.deadLetters())
	var d amqp.Delivery
	for _, want := range []amqp.Delivery{rejected, expired} {
		d = r.get("dead")
		for _, name := range []string{"x-spoor-copy-of", "x-spoor-replay", "x-spoor-original"} {
			delete(d.Headers, name)
		}
		require.Equal(t, []any{want.Headers, "dead", "", want.Body}, []any{d.Headers, d.RoutingKey, d.Expiration, d.Body})
	}
	require.NoError(t, d.Nack(true, true))
	r.awaitDepth("dead", 2)

	// History knows the copies as failures too.
	delivered := 0
	f := replay.Filter{Queue: "dead", Types: []replay.Type{replay.Deliver}, Cause: "expired", Source: "offers"}
	require.NoError(t, r.history().Events(t.Context(), f, func(replay.Event) error { delivered++; return nil }))
	require.Equal(t, 2, delivered)

	noRights := &Rights{Writes: func(string) bool { return false }}
	require.EqualValues(t, 1, r.replay(Request{BackFrom: "dead", Filter: replay.Filter{Cause: "rejected"}, Rights: noRights}).Sent)
	back := r.drain("orders")
	requireBodies(t, back, "orders0")
	require.Equal(t, "orders", back[0].RoutingKey)
	require.NotContains(t, back[0].Headers, "x-death")
	r.verify()
}

func TestAnOrdinaryReplayOfPurgedDeadLettersSendsThemAsPublished(t *testing.T) {
	r := newRig(t)
	r.deadLetterAll("orders", 1)
	request := r.purgeWithUndo("dead")
	request.Queue = "orders"
	r.replay(request)
	require.NotContains(t, r.drain("orders")[0].Headers, "x-death")

	// An undo does not repeat what such a replay has put back.
	r.replay(Request{Filter: replay.Filter{Types: request.Filter.Types}, Queue: "dead"})
	require.Empty(t, r.deadLetters()[0].Cause)
	request.Queue = "dead"
	require.Equal(t, map[string]uint64{AlreadySent: 1}, r.dryRun(request).LeftOut)
}

func TestAnUndoRestoresBothEntriesOfAMessageThatWasHeldTwice(t *testing.T) {
	r := newRig(t)
	r.declare("dead", amqp.Table{"x-max-length": 2})
	for _, queue := range []string{"a", "b"} {
		r.declare(queue, diesToDead)
		require.NoError(t, r.ch.QueueBind(queue, "", "amq.fanout", false, nil))
	}
	r.publish("amq.fanout", "", amqp.Publishing{Body: []byte("twice")})
	for i, queue := range []string{"a", "b"} {
		require.NoError(t, r.get(queue).Reject(false))
		r.awaitDepth("dead", i+1)
	}
	before, undo := r.deadLetters(), r.purgeWithUndo("dead")

	// There is room for only one of them, so the job stops between the two.
	r.publish("", "dead", amqp.Publishing{Body: []byte("filler")})
	plan := r.execute(undo)
	r.waits("is full")
	require.Equal(t, map[string]uint64{AlreadySent: 1, BeingSent: 1}, r.dryRun(undo).LeftOut)
	_, err := r.Cancel(t.Context(), plan.Name, "")
	require.NoError(t, err)
	require.NoError(t, r.get("dead").Ack(false))
	r.awaitDepth("dead", 1)
	require.EqualValues(t, 1, r.replay(undo).Sent)
	require.Equal(t, before, r.deadLetters())

	require.EqualValues(t, 2, r.replay(Request{BackFrom: "dead"}).Sent)
	requireBodies(t, slices.Concat(r.drain("a"), r.drain("b")), "twice", "twice")
	r.verify()
}

func TestAnUndoMakesParkedAndWaitingMessagesReady(t *testing.T) {
	r := newRig(t)
	r.fill("poison", 2, amqp.Table{"x-queue-type": "quorum"})
	for range 21 {
		require.NoError(t, r.get("poison").Nack(false, true))
	}
	r.fill("retry", 2, amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000})
	require.NoError(t, r.get("retry").Nack(false, true))
	for queue, state := range map[string]string{"poison": replay.HeldParked, "retry": replay.HeldWaiting} {
		r.awaitDepth(queue, 1)
		from := replay.Filter{Queue: queue}
		held := r.held(from)
		require.Equal(t, state, held[1].State)
		if queue == "retry" {
			r.undo(r.discard(new(broker.Discarding), from, held...), 2)
		} else {
			r.undo(r.purgeWithUndo(queue), 2)
		}
		requireBodies(t, r.drain(queue), queue+"0", queue+"1")
	}
}

func TestADiscardsUndoLeavesOutAnotherDiscardBetweenItsSteps(t *testing.T) {
	r := newRig(t)
	r.fill("jobs", 2, nil)
	r.replay(Request{Filter: publishedTo("jobs"), Queue: "jobs"})
	jobs := replay.Filter{Queue: "jobs"}
	held := r.held(jobs)
	var ours, theirs broker.Discarding
	r.discard(&ours, jobs, held[0])
	other := r.discard(&theirs, jobs, held[1])
	undo := r.discard(&ours, jobs, held[2])

	all := undo
	all.Filter.Since.Record--
	require.EqualValues(t, 3, r.dryRun(all).Selected, "any other range has all of its discards")
	r.undo(undo, 2)
	requireBodies(t, r.drain("jobs"), "jobs1", "jobs0", "jobs0")
	r.undo(other, 1)
	requireBodies(t, r.drain("jobs"), "jobs1")
	r.verify()
}

func TestAnUndoPutsDelayedMessagesBackIntoTheirExchangeOnly(t *testing.T) {
	r := newRig(t)
	r.declare("audit", nil)
	r.declare("work", amqp.Table{"x-dead-letter-exchange": "later"})
	require.NoError(t, r.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	require.NoError(t, r.ch.ExchangeBind("later", "", "amq.fanout", false, nil))
	require.NoError(t, r.ch.QueueBind("audit", "", "amq.fanout", false, nil))
	delayed := amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{"x-delay": time.Hour.Milliseconds()}}
	r.publish("amq.fanout", "", delayed)
	r.publish("", "work", delayed)
	require.NoError(t, r.get("work").Reject(false))
	later := replay.Filter{Exchange: "later"}
	harness.Await(t, "the dead letter", func() bool { return len(r.held(later)) == 2 })
	before := r.held(later)

	r.undo(r.discard(new(broker.Discarding), later, before...), 2)
	after := r.held(later)
	require.Len(t, after, 2)
	for i, was := range before {
		require.Equal(t, index.Entry{Due: was.Due, Overlay: was.Overlay}, index.Entry{Due: after[i].Due, Overlay: after[i].Overlay})
	}
	require.Equal(t, []int{1, 0}, []int{r.depth("audit"), r.depth("work")})
	r.verify()
}

func TestAPublishedDeathIsNotFollowedOnceASalvageHasTakenTheOverlay(t *testing.T) {
	r := newRig(t)
	r.declare("dead", nil)
	r.declare("secret", nil)
	r.declare("orders", diesToDead)
	r.publish("", "orders", amqp.Publishing{Headers: amqp.Table{"x-death": []any{amqp.Table{"queue": "secret", "reason": "rejected"}}}})
	require.NoError(t, r.get("orders").Reject(false))
	r.awaitDepth("dead", 1)
	h := r.held(replay.Filter{Queue: "dead"})[0]

	start, job := record.ReplayStart{Name: "back", Target: record.BackToSource, VHost: "/", Messages: 1}, record.Number(0)
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) (err error) {
		if job, err = b.StartReplay(start, nil); err == nil {
			err = b.SelectForReplay(&record.ReplaySelect{Job: job, Items: record.Items{h.Item(h.Owner)}})
			b.Note(&record.Discard{Reason: record.Damaged, Overlays: true, Items: record.Items{h.Item(h.Owner)}})
		}
		return err
	}))
	r.launch(job, start)
	require.Equal(t, map[string]uint64{"not_dead_letter": 1}, r.ends(&Plan{Job: uint64(job)}, Finished).Skipped)
	require.Zero(t, r.depth("secret"))
}
