package republish

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

type counts = map[string]uint64

var purged = replay.Filter{Types: []replay.Type{replay.Purge}}

func (r *rig) purge(queue string) {
	r.t.Helper()
	_, err := r.channel().QueuePurge(queue, false)
	require.NoError(r.t, err)
}

func (r *rig) plan(request Request) *Plan {
	r.t.Helper()
	plan, err := r.Plan(r.t.Context(), request, replay.Options{})
	require.NoError(r.t, err)
	return plan
}

// requireNothingSent executes a request that must leave everything out.
func (r *rig) requireNothingSent(request Request, leftOut counts) {
	r.t.Helper()
	plan, err := r.Execute(r.t.Context(), request, replay.Options{})
	require.NoError(r.t, err)
	require.Equal(r.t, leftOut, plan.LeftOut)
	require.Zero(r.t, plan.Selected)
	require.False(r.t, plan.Executed)
}

func TestAPurgeThatIsReplayedTwiceIsSentOnce(t *testing.T) {
	t.Parallel()
	// The second size is read in one pass, and not looked up.
	for _, n := range []int{3, maxLookups + 1} {
		r := newRig(t)
		ids := r.fill("orders", n, nil)
		r.declare("audit", nil)
		r.purge("orders")
		request := Request{Filter: purged, Queue: "orders"}
		r.replay(request)
		r.requireNothingSent(request, counts{AlreadySent: uint64(n)})
		requireBodies(t, r.drain("orders"), ids...)

		require.EqualValues(t, n, r.plan(Request{Filter: purged, Queue: "audit"}).Selected, "another queue is another target")
		request.Again = true
		plan := r.execute(request)
		require.Equal(t, []Destination{{Queue: "orders", Messages: uint64(n), Acked: new(uint64(n))}}, plan.Destinations, "the copies were acked")
		r.ends(plan, Finished)
		require.Equal(t, n, r.depth("orders"))

		r.verify()
		stopped, err := PlanStopped(t.Context(), r.dir, Request{Filter: purged, Queue: "orders"}, replay.Options{})
		require.NoError(t, err)
		require.Equal(t, counts{AlreadySent: uint64(n)}, stopped.LeftOut)
	}
}

func TestAMessageAndItsCopiesCountAsOne(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ids := r.fill("orders", 2, nil)
	r.declare("second", nil)
	r.declare("third", nil)
	r.replay(Request{Filter: publishedTo("orders"), Queue: "second"})
	r.replay(Request{Filter: publishedTo("second"), Queue: "third"})
	r.requireNothingSent(Request{Filter: publishedTo("orders"), Queue: "third"}, counts{AlreadySent: 2})
	r.requireNothingSent(Request{Filter: publishedTo("third"), Queue: "second"}, counts{AlreadySent: 2})

	r.drain("third")
	plan := r.execute(Request{All: true, Again: true, Queue: "third"})
	require.Equal(t, counts{Duplicate: 4}, plan.LeftOut)
	r.ends(plan, Finished)
	requireBodies(t, r.drain("third"), ids...)
}

func TestATargetIsKnownByItsNameWithinOneVirtualHost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill("orders", 1, nil)
	request := Request{Filter: replay.Filter{VHost: "/", Queue: "orders"}, Queue: "orders"}
	r.replay(request)
	_, err := r.ch.QueueDelete("orders", false, false, false)
	require.NoError(t, err)
	r.declare("orders", amqp.Table{"x-queue-type": "quorum"})
	r.requireNothingSent(request, counts{AlreadySent: 1, Duplicate: 1})

	request.VHost = "shop"
	for range 2 {
		require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
			_ = b.DeleteVHost("shop", record.Actor{})
			require.NoError(t, b.AddVHost("shop", record.Actor{}))
			return b.Grant(record.Grant{User: "guest", VHost: "shop", Configure: ".*"})
		}))
		conn, err := amqp.Dial(r.url() + "shop")
		require.NoError(t, err)
		ch, err := conn.Channel()
		require.NoError(t, err)
		_, err = ch.QueueDeclare("orders", true, false, false, false, nil)
		require.NoError(t, err)
		require.EqualValues(t, 1, r.replay(request).Sent)
		r.requireNothingSent(request, counts{AlreadySent: 1, Duplicate: 1})
	}
}

func TestAPlanThroughExchangesCountsByQueue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route("orders", "ledger", "late")
	require.NoError(t, r.ch.QueueBind("ledger", "orders", "shop", false, nil))
	all, _ := numbered("m", 3)
	r.publish("shop", "orders", all...)
	r.publish("shop", "nobody", amqp.Publishing{})
	r.publish("shop", "nobody", amqp.Publishing{Headers: amqp.Table{"BCC": []any{"late"}}})
	r.drain("ledger")
	first, _, err := r.ch.Get("orders", false)
	require.NoError(t, err)
	require.NoError(t, first.Ack(false))
	r.purge("orders")

	plan := r.plan(Request{OriginalExchange: true})
	require.Equal(t, []Destination{
		{Queue: "late", Messages: 1, Acked: new(uint64(0))},
		{Queue: "ledger", Messages: 3, Acked: new(uint64(3))},
		{Queue: "orders", Messages: 3, Acked: new(uint64(1))},
	}, plan.Destinations)
	require.EqualValues(t, 1, plan.Unroutable)

	r.replay(Request{Filter: purged, Queue: "orders"})
	r.requireNothingSent(Request{Filter: purged, OriginalExchange: true}, counts{AlreadySent: 2})
	oldest := replay.Filter{MessageID: first.MessageId}
	r.replay(Request{Filter: oldest, OriginalExchange: true})
	r.requireNothingSent(Request{Filter: oldest, OriginalExchange: true}, counts{AlreadySent: 1, Duplicate: 1})
	r.requireNothingSent(Request{Filter: oldest, Queue: "ledger"}, counts{AlreadySent: 1, Duplicate: 1})
}

func TestADelayedCopyCountsAsSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declare("orders", nil)
	require.NoError(t, r.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	require.NoError(t, r.ch.QueueBind("orders", "", "later", false, nil))
	r.publish("later", "", amqp.Publishing{Headers: amqp.Table{"x-delay": 3_600_000}}, amqp.Publishing{Headers: amqp.Table{"x-delay": 1}})
	plan := r.execute(Request{All: true, OriginalExchange: true})
	require.Equal(t, []Destination{{Queue: "orders", Messages: 2, Acked: new(uint64(0))}}, plan.Destinations)
	harness.Await(t, "the short delays", func() bool { return r.depth("orders") == 2 })
	r.requireNothingSent(Request{All: true, Queue: "orders"}, counts{AlreadySent: 2, Duplicate: 2})
}

func TestDeadLettersMoveBackOnceForEachDeath(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ids := r.deadLetterAll("orders", 3)
	r.replay(Request{Filter: replay.Filter{MessageID: ids[0]}, Queue: "orders"})
	plan := r.execute(Request{BackFrom: "dead"})
	require.Equal(t, counts{AlreadySent: 1}, plan.LeftOut)
	require.Equal(t, []Destination{{Queue: "orders", Messages: 2, Acked: new(uint64(0))}}, plan.Destinations)
	r.ends(plan, Finished)

	for range ids {
		d, _, err := r.ch.Get("orders", false)
		require.NoError(t, err)
		require.NoError(t, d.Reject(false))
	}
	harness.Await(t, "the second deaths", func() bool { return r.depth("dead") == 4 })
	r.engine.Block("test", "not yet")
	plan = r.execute(Request{BackFrom: "dead"})
	r.requireNothingSent(Request{BackFrom: "dead"}, counts{AlreadySent: 1, BeingSent: 3})
	r.engine.Unblock("test")
	r.ends(plan, Finished)
	requireBodies(t, r.drain("orders"), ids...)
}

func TestAReplayGoesOnWhereACancelledOneStopped(t *testing.T) {
	t.Parallel()
	for _, remote := range []bool{false, true} {
		r := newRig(t)
		ids := r.fill("orders", 5, nil)
		target, request := r, Request{Filter: publishedTo("orders"), Queue: "small", Name: "first"}
		if remote {
			target = newRig(t)
			request.URL = target.url()
		}
		target.declare("small", withMaxLength(3))
		r.execute(request)
		r.waits("full")
		request.Name = "second"
		r.requireNothingSent(request, counts{AlreadySent: 3, BeingSent: 2})
		_, err := r.Cancel(t.Context(), "first", "ada")
		require.NoError(t, err)
		got := target.drain("small")
		r.replay(request)
		requireBodies(t, append(got, target.drain("small")...), ids...)
	}
}

func TestCancellingAReplayToAnotherBrokerLogsTheBatchUnderWay(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), newRig(t)
	ids := r.fill("orders", 2000, nil)
	other.declare("inbox", nil)
	request := Request{Filter: publishedTo("orders"), Queue: "inbox", URL: other.url(), Name: "over"}
	r.execute(request)
	harness.Await(t, "the first copy", func() bool { return other.depth("inbox") > 0 })
	_, _ = r.Cancel(t.Context(), "over", "ada") // it may have finished
	plan, err := r.Execute(t.Context(), request, replay.Options{})
	if require.NoError(t, err); plan.Executed {
		r.ends(plan, Finished)
	}
	require.Equal(t, len(ids), other.depth("inbox"))
}

func TestAnotherBrokerIsOneTargetWhoeverLogsIn(t *testing.T) {
	t.Parallel()
	r, other, third := newRig(t), newRig(t), newRig(t)
	for _, each := range []*rig{r, other, third} {
		each.route("orders")
	}
	r.publish("shop", "orders", amqp.Publishing{})
	r.publish("", "orders", amqp.Publishing{})
	plan := r.execute(Request{All: true, OriginalExchange: true, URL: other.url()})
	require.Equal(t, []Destination{{Queue: "orders", Messages: 1}, {Exchange: "shop", Messages: 1}}, plan.Destinations)
	r.ends(plan, Finished)
	r.requireNothingSent(Request{All: true, OriginalExchange: true, URL: other.addUser()}, counts{AlreadySent: 2})
	require.EqualValues(t, 2, r.plan(Request{OriginalExchange: true, URL: third.url()}).Selected)
	require.EqualValues(t, 2, r.plan(Request{OriginalExchange: true}).Selected)
}

func TestReplaysThatBeginAtOnceSendEachMessageOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ids := r.fill("orders", 300, nil)
	r.purge("orders")
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			plan, err := r.Execute(t.Context(), Request{Filter: purged, Queue: "orders"}, replay.Options{})
			if assert.NoError(t, err) && plan.Executed {
				_, err = r.Await(t.Context(), plan.Job, nil)
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	requireBodies(t, r.drain("orders"), ids...)
}

func TestNoSequenceOfReplaysGivesAQueueTwoCopies(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, r, queues := rand.New(rand.NewPCG(seed, 0)), newRig(t), []string{"a", "b", "c", "d"}
	pick := func() string { return queues[random.IntN(len(queues))] }
	r.route(queues...)
	all, ids := numbered("m", 12)
	for _, p := range all {
		r.publish("shop", pick(), p)
	}
	for _, queue := range queues {
		r.drain(queue)
	}
	planned := counts{}
	for range 30 {
		require.NoError(t, r.ch.QueueBind(pick(), pick(), "shop", false, nil))
		request := Request{Filter: replay.Filter{Queue: pick()}, Queue: pick()}
		if random.IntN(3) > 0 {
			request.Filter = replay.Filter{MessageID: ids[random.IntN(len(ids))]}
		}
		if random.IntN(2) == 0 {
			request.Queue, request.OriginalExchange = "", true
		}
		plan, err := r.Execute(t.Context(), request, replay.Options{})
		if require.NoError(t, err); plan.Executed {
			r.ends(plan, Finished)
		}
		for _, d := range plan.Destinations {
			planned[d.Queue] += d.Messages
		}
	}
	for _, queue := range queues {
		got, seen := bodies(r.drain(queue)), map[string]bool{}
		require.Len(t, got, int(planned[queue]))
		for _, id := range got {
			require.False(t, seen[id], "%s has %s", queue, strings.Join(got, " "))
			seen[id] = true
		}
	}
}

func TestAJobWithNoFilterNeedsAll(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill("orders", 1, nil)
	for _, f := range []replay.Filter{{}, {VHost: "/"}, {Earlier: true, Types: []replay.Type{}}} {
		_, err := r.Execute(t.Context(), Request{Filter: f, Queue: "orders"}, replay.Options{})
		require.ErrorIs(t, err, ErrNoFilter, fmt.Sprint(f))
		require.EqualValues(t, 1, r.plan(Request{Filter: f, Queue: "orders"}).Selected)
	}
}

func TestACopyPushesNothingOutOfADropHeadQueue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	old, live := r.fill("orders", 1, nil), r.fill("small", 2, amqp.Table{"x-max-length": 2})
	plan := r.execute(Request{Filter: publishedTo("orders"), Queue: "small"})
	r.waits(`queue "small" is full`)
	got := r.drain("small")
	r.ends(plan, Finished)
	requireBodies(t, append(got, r.drain("small")...), append(live, old...)...)
}
