package republish

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
)

func TestAPlanShowsWhatWouldBeSentAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.fill("other", 3, nil)
	ids := r.fill("orders", 12, nil)
	r.drain("orders")
	r.fill("orders", 2, nil)
	request := Request{Filter: replay.Filter{Queue: "orders", Types: []replay.Type{replay.Deliver, replay.Ack}}, Queue: "other"}

	before := r.engine.Log().End().Record
	plan, err := r.Plan(t.Context(), request, replay.Options{})
	require.NoError(t, err)
	if plan.Selected != 12 || plan.Bytes != uint64(len(strings.Join(ids, ""))) || plan.Executed || plan.Target != `queue "other" in vhost "/"` {
		t.Fatalf("%+v", plan)
	}
	if len(plan.First) != previewSize || plan.First[0].MessageID != ids[0] || plan.First[9].MessageID != ids[9] || plan.First[0].RoutingKey != "orders" {
		t.Fatalf("%+v", plan.First)
	}
	if after := r.engine.Log().End().Record; after != before {
		t.Fatalf("planning wrote %d records", after-before)
	}

	r.verify()
	stopped, err := PlanStopped(t.Context(), r.dir, request, replay.Options{})
	require.NoError(t, err)
	if !reflect.DeepEqual(stopped, plan) {
		t.Fatalf("stopped %+v\nrunning %+v", stopped, plan)
	}
}

func TestNothingSelectedBeginsNoJob(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 1, nil)
	plan, err := r.Execute(t.Context(), Request{Filter: replay.Filter{MessageID: "unknown"}, Queue: "orders"}, replay.Options{})
	require.NoError(t, err)
	jobs, err := r.Jobs(t.Context())
	if err != nil || plan.Selected != 0 || plan.Executed || len(jobs) != 0 {
		t.Fatalf("%+v, %+v, %v", plan, jobs, err)
	}
}

func TestWhatWasRolledBackIsLeftOut(t *testing.T) {
	r := newRig(t)
	r.declare("orders", nil)
	ch, err := r.conn.Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Tx())
	require.NoError(t, ch.Publish("", "orders", false, false, amqp.Publishing{Body: []byte("undone")}))
	require.NoError(t, ch.TxRollback())
	require.NoError(t, ch.Publish("", "orders", false, false, amqp.Publishing{Body: []byte("done")}))
	require.NoError(t, ch.TxCommit())
	r.declare("again", nil)
	plan := r.execute(Request{All: true, Queue: "again"})
	if r.ends(plan, Finished); plan.LeftOut["rolled_back"] != 1 {
		t.Fatalf("%+v", plan)
	}
	requireBodies(t, r.drain("again"), "done")
}

func TestPayloadsThatAreGoneAreLeftOutOrSkipped(t *testing.T) {
	r := newRig(t)
	ids := r.fill("orders", 6, nil)
	r.drain("orders")
	r.declare("again", nil)
	request := Request{Filter: publishedTo("orders"), Queue: "again"}
	all, err := r.Plan(t.Context(), request, replay.Options{})
	require.NoError(t, err)
	upkeep := func(work func(*archive.Maintenance) error) {
		u, err := r.engine.Storage().StartMaintenance(t.Context())
		require.NoError(t, err)
		defer u.End()
		require.NoError(t, work(u))
	}
	erase := func(i int) {
		upkeep(func(u *archive.Maintenance) error { return u.Erase(t.Context(), []uint64{all.First[i].Message}) })
	}
	erase(2)
	needed := roaring64.BitmapOf(all.First[0].Message)
	needed.AddRange(1, all.First[0].Message)
	upkeep(func(u *archive.Maintenance) error {
		return u.Truncate(t.Context(), wal.Kept{Payloads: all.First[1].Message}, needed, needed)
	})

	r.engine.Block("test", "not yet")
	request.Rate = 20 // one at a time, so the last is not read before it is erased
	plan := r.execute(request)
	if want := map[string]uint64{"not_kept": 1, "erased": 1}; plan.Selected != 4 || !reflect.DeepEqual(plan.LeftOut, want) {
		t.Fatalf("%+v", plan)
	}
	erase(5)
	r.engine.Unblock("test")
	if job := r.ends(plan, Finished); job.Sent != 3 || job.Skipped["erased"] != 1 {
		t.Fatalf("%+v", job)
	}
	requireBodies(t, r.drain("again"), ids[0], ids[3], ids[4])
}

func TestAMissingTargetNamesTheCauseAndTheRemedy(t *testing.T) {
	r := newRig(t)
	r.route("billing")
	r.publish("shop", "billing", amqp.Publishing{})
	require.NoError(t, r.ch.ExchangeDelete("shop", false, false))
	r.deadLetterAll("orders", 1)
	_, err := r.ch.QueueDelete("orders", false, false, false)
	require.NoError(t, err)
	for _, c := range []struct {
		request       Request
		cause, remedy string
	}{
		{Request{Queue: "nowhere"}, `queue "nowhere" in vhost "/" does not exist`, "declare it first"},
		{Request{Queue: "dead", VHost: "elsewhere"}, `vhost "elsewhere" does not exist`, "spoor vhost list"},
		{Request{OriginalExchange: true}, `exchange "shop" in vhost "/" does not exist`, "declare and bind it"},
		{Request{BackFrom: "nowhere"}, `queue "nowhere" in vhost "/" does not exist`, "spoor state"},
		{Request{BackFrom: "dead"}, `queue "orders" in vhost "/" does not exist`, "declare it first"},
		{Request{Queue: "nowhere", URL: r.url()}, `queue "nowhere" at amqp://guest@127.0.0.1`, "declare it first"},
		{Request{OriginalExchange: true, URL: r.url()}, `exchange "shop" at amqp://guest@127.0.0.1`, "declare and bind it"},
	} {
		c.request.All = true
		_, err := r.Execute(t.Context(), c.request, replay.Options{})
		if requireText(t, err, c.cause, c.remedy); !errors.Is(err, broker.ErrNotFound) {
			t.Errorf("%v does not match ErrNotFound", err)
		}
	}
}

func TestBadRequestsAreRefusedWithoutShowingAPassword(t *testing.T) {
	for _, c := range []struct {
		request Request
		want    string
	}{
		{Request{}, "exactly one target"},
		{Request{Queue: "a", OriginalExchange: true}, "exactly one target"},
		{Request{Queue: strings.Repeat("q", 256)}, "limit is 255"},
		{Request{BackFrom: "a", URL: "amqp://u:secret@127.0.0.1"}, "only within this broker"},
		{Request{BackFrom: "a", VHost: "b", Filter: replay.Filter{VHost: "c"}}, "only within their virtual host"},
		{Request{Queue: "a", Filter: replay.Filter{Types: []replay.Type{"acks"}}}, "no event type"},
		{Request{Queue: "a", URL: "http://u:secret@127.0.0.1"}, "URL is not valid"},
		{Request{Queue: "a", URL: "amqp://u:secret%zz@127.0.0.1"}, "URL is not valid"},
		{Request{Queue: "a", URL: "amqp://u:12/secret@127.0.0.1"}, "URL is not valid"},
		{Request{Queue: "a", URL: "amqp://u:?secret@127.0.0.1"}, "URL is not valid"},
		{Request{Queue: "a", URL: "amqp:u:secret@127.0.0.1"}, "URL is not valid"},
	} {
		err := c.request.Validate()
		if requireText(t, err, c.want); strings.Contains(err.Error(), "secret") {
			t.Errorf("the password shows in %q", err)
		}
	}
	if got, err := publicURL("amqps://u:se%40cret@127.0.0.1:5671/a%2Fb?password=secret"); err != nil || got != "amqps://u@127.0.0.1:5671/a%2Fb" {
		t.Errorf("%q, %v", got, err)
	}
}
