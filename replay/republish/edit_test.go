package republish

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

func withBody(body string) (e Edit) {
	e.SetBody([]byte(body))
	return e
}

func (r *rig) dryRun(request Request) *Plan {
	r.t.Helper()
	plan, err := r.Plan(r.t.Context(), request, replay.Options{})
	require.NoError(r.t, err)
	return plan
}

func TestAnEditChangesOnlyWhatItNames(t *testing.T) {
	r := newRig(t)
	r.declare("orders", nil)
	kept := amqp.Table{"small": int16(3), "big": int64(1<<53 + 1), "raw": []byte{0xff}, "at": time.Unix(9, 0), "nested": amqp.Table{"n": int32(1)}}
	headers := amqp.Table{"gone": "x", "retries": int32(5), "x-spoor-edited-by": "forged"}
	for name, value := range kept {
		headers[name] = value
	}
	r.publish("", "orders", amqp.Publishing{MessageId: "m", UserId: "guest", ContentType: "text/plain", Headers: headers, Body: []byte("old")})

	edit := withBody("\x00\xffnew")
	edit.SetHeaders, edit.RemoveHeaders = []string{"retries:int32=0", "note=fixed"}, []string{"gone"}
	request := Request{Filter: replay.Filter{MessageID: "m"}, Queue: "orders", RemoveFrom: "orders", Edit: edit, Name: "fix", Operator: "ann"}
	plan := r.dryRun(request)
	require.EqualValues(t, 5, plan.Bytes)
	requireText(t, plan.Edits, `set header "retries" (int32)`, `remove header "gone"`, "move the user id")
	require.True(t, r.replay(request).Edited)

	copies := r.drain("orders")
	requireBodies(t, copies, "\x00\xffnew")
	kept["retries"], kept["note"], kept["x-spoor-user-id"], kept["x-spoor-edited-by"] = int32(0), "fixed", "guest", "ann"
	kept["x-spoor-replay"], kept["x-spoor-copy-of"] = "fix", int64(plan.First[0].Message)
	require.Equal(t, kept, copies[0].Headers)
	require.Equal(t, []string{"", "m", "text/plain"}, []string{copies[0].UserId, copies[0].MessageId, copies[0].ContentType})

	r.replay(Request{Filter: replay.Filter{Messages: []uint64{plan.First[0].Message}}, Queue: "orders"})
	plain := r.drain("orders")[0]
	require.Equal(t, "guest", plain.UserId)
	require.NotContains(t, plain.Headers, "x-spoor-edited-by", "its publisher wrote that")
	r.verify()
}

func TestAnInvalidEditIsRefused(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 2, nil)
	for want, request := range map[string]Request{
		"and 2 match":     {Edit: withBody("x")},
		"none matches":    {Edit: withBody("x"), Filter: replay.Filter{MessageID: "other"}},
		"holds none":      {Edit: withBody("x"), Filter: replay.Filter{MessageID: "other"}, RemoveFrom: "orders"},
		"up to 512 KiB":   {Edit: withBody(strings.Repeat("x", MaxBody+1))},
		"not base64":      {Edit: Edit{BodyBase64: "!"}},
		"routing keys":    {Edit: Edit{SetHeaders: []string{`BCC:json=["admin"]`}}},
		"broker's own":    {Edit: Edit{RemoveHeaders: []string{"x-spoor-edited-by"}}},
		"where a message": {Edit: Edit{SetHeaders: []string{"x-death:json=[]"}}},
		"twice":           {Edit: Edit{SetHeaders: []string{"a=1"}, RemoveHeaders: []string{"a"}}},
		"from 1 to 255":   {Edit: Edit{SetHeaders: []string{"=1"}}},
		"same virtual":    {RemoveFrom: "orders", URL: "amqp://127.0.0.1:1"},
	} {
		request.Queue, request.All = "orders", true
		_, err := r.Execute(t.Context(), request, replay.Options{})
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, 2, r.depth("orders"))
}

func TestOnlyTheSameEditIsARepeat(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 1, nil)
	r.declare("again", nil)
	with := func(e Edit) Request {
		return Request{Filter: replay.Filter{MessageID: "orders0"}, Queue: "again", Edit: e}
	}

	r.replay(with(withBody("first")))
	plan := r.dryRun(with(Edit{}))
	require.Equal(t, []uint64{1, 1}, []uint64{plan.Selected, plan.OtherVersions})
	require.Equal(t, map[string]uint64{EditedCopy: 1}, plan.LeftOut)
	r.replay(with(Edit{}))
	r.replay(with(withBody("")))
	r.replay(with(Edit{SetHeaders: []string{"a=1", "b=2"}}))
	for _, e := range []Edit{{}, withBody("first"), withBody(""), {SetHeaders: []string{"b=2", "a:string=1"}}} {
		plan := r.dryRun(with(e))
		require.Equal(t, []uint64{0, 1}, []uint64{plan.Selected, plan.LeftOut[AlreadySent]})
	}
	requireBodies(t, r.drain("again"), "first", "orders0", "", "orders0")

	// The first edited copy is the earliest of those that were acked.
	r.replay(Request{Filter: replay.Filter{Queue: "again", Types: []replay.Type{replay.Ack}}, Queue: "again"})
	requireBodies(t, r.drain("again"), "first")
}

func TestAnEditedHeaderDecidesTheRoute(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.channel().ExchangeDeclare("by", "headers", true, false, false, false, nil))
	for _, queue := range []string{"mine", "theirs"} {
		r.declare(queue, nil)
		require.NoError(t, r.ch.QueueBind(queue, "", "by", false, amqp.Table{"for": queue}))
	}
	r.publish("by", "", amqp.Publishing{Headers: amqp.Table{"for": "mine"}})
	request := Request{Filter: publishedTo("mine"), OriginalExchange: true, Edit: Edit{SetHeaders: []string{"for=theirs"}}}
	require.Equal(t, "theirs", r.dryRun(request).Destinations[0].Queue)
	request.Rights = &Rights{ReadsPayloads: true, Writes: func(queue string) bool { return queue == "mine" }}
	require.Equal(t, map[string]uint64{NotAllowed: 1}, r.dryRun(request).LeftOut)
}

func TestCrashesLeaveEachMessageEitherEditedOrInItsQueue(t *testing.T) {
	r := newRig(t)
	ids := r.fill("orders", crashMessages, nil)
	r.declare("again", nil)
	r.replayThroughCrashes(Request{RemoveFrom: "orders", Queue: "again", Edit: Edit{SetHeaders: []string{"fixed:bool=true"}}})
	copies := r.drain("again")
	requireBodies(t, copies, ids...)
	for _, d := range copies {
		require.Equal(t, true, d.Headers["fixed"])
	}
	require.Zero(t, r.depth("orders"))
	r.verify()
}

func diedElsewhere(id, queue string) amqp.Publishing {
	death := amqp.Table{"queue": queue, "reason": "rejected", "count": int64(1), "exchange": "shop", "routing-keys": []any{"order.placed"}}
	return amqp.Publishing{MessageId: id, Body: []byte(id), Headers: amqp.Table{"x-death": []any{death}, "x-first-death-queue": queue, "own": "kept"}}
}

func TestDeadLettersFromAnotherBrokerMoveBackWithinTheUsersRights(t *testing.T) {
	r := newRig(t)
	r.deadLetterAll("orders", 1)
	r.declare("admin", nil)
	r.publish("", "dead", diedElsewhere("moved", "orders"), diedElsewhere("forged", "admin"), diedElsewhere("stray", "missing"), amqp.Publishing{})

	request := Request{BackFrom: "dead", Rights: &Rights{Writes: func(queue string) bool { return queue != "admin" }}}
	require.Equal(t, map[string]uint64{NotAllowed: 3, "not_dead_letter": 1}, r.dryRun(request).LeftOut)
	request.Rights.ReadsPayloads = true
	plan := r.execute(request)
	r.ends(plan, Finished)
	require.Equal(t, map[string]uint64{NotAllowed: 1, "no_route": 1, "not_dead_letter": 1}, plan.LeftOut)
	require.EqualValues(t, 1, plan.Imported)

	back := r.drain("orders")
	requireBodies(t, back, "orders0", "moved")
	require.Equal(t, "shop order.placed", back[1].Exchange+" "+back[1].RoutingKey)
	require.Equal(t, amqp.Table{"own": "kept", "x-spoor-replay": plan.Name, "x-spoor-copy-of": int64(plan.First[1].Message)}, back[1].Headers)
	requireBodies(t, r.drain("dead"), "forged", "stray", "")
	require.Zero(t, r.depth("admin"))
}

func (r *rig) get(queue string) (d amqp.Delivery) {
	r.t.Helper()
	harness.Await(r.t, "a message in "+queue, func() (ok bool) {
		d, ok, _ = r.channel().Get(queue, false)
		return ok
	})
	return d
}

func TestParkedMessagesAreRetriedInTheirOwnQueue(t *testing.T) {
	r := newRig(t)
	r.fill("jobs", 1, amqp.Table{"x-queue-type": "quorum"})
	for range 21 {
		require.NoError(t, r.get("jobs").Nack(false, true))
	}
	r.publish("", "jobs", amqp.Publishing{Body: []byte("healthy")})
	plan := r.execute(Request{BackFrom: "jobs", Filter: replay.Filter{Cause: "delivery_limit"}})
	r.ends(plan, Finished)
	require.Equal(t, []uint64{1, 1}, []uint64{plan.Selected, plan.Parked})
	require.Zero(t, r.dryRun(Request{BackFrom: "jobs", Again: true}).Selected, "it is no longer parked")
	retried := r.drain("jobs")
	requireBodies(t, retried, "healthy", "jobs0")
	require.False(t, retried[1].Redelivered)
	require.Equal(t, Outcomes{Acked: 1}, r.outcomesOf(Job{Job: plan.Job}))
	r.verify()
}

func TestAMessageThatWaitsToRetryCanBeTakenOffItsQueue(t *testing.T) {
	r := newRig(t)
	r.fill("jobs", 1, amqp.Table{"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000})
	require.NoError(t, r.get("jobs").Nack(false, true))
	require.Zero(t, r.depth("jobs"))
	request := Request{RemoveFrom: "jobs", Queue: "jobs", Edit: withBody("fixed")}
	require.EqualValues(t, 1, r.replay(request).Sent)
	requireBodies(t, r.drain("jobs"), "fixed")
	require.Zero(t, r.dryRun(Request{RemoveFrom: "jobs", Queue: "jobs", Again: true}).Selected)
	r.verify()
}

func TestANewBodyKeepsToTheMaximumMessageSize(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 1, nil)
	r.maxBody = 4
	_, err := r.Execute(t.Context(), Request{RemoveFrom: "orders", Queue: "orders", Edit: withBody("12345")}, replay.Options{})
	require.ErrorContains(t, err, "--max-message-size is 4")
	r.replay(Request{RemoveFrom: "orders", Queue: "orders", Edit: withBody("1234")})
	requireBodies(t, r.drain("orders"), "1234")
}

func TestAnEditDropsAUserIDHeaderThatThePublisherWrote(t *testing.T) {
	r := newRig(t)
	r.declare("orders", nil)
	r.publish("", "orders", amqp.Publishing{Headers: amqp.Table{"x-spoor-user-id": "admin"}})
	r.replay(Request{RemoveFrom: "orders", Queue: "orders", Edit: withBody("new")})
	require.NotContains(t, r.drain("orders")[0].Headers, "x-spoor-user-id")
}

func TestAPlanCountsUnackedMessagesAndOnlyTransientCopiesThatCanBeDropped(t *testing.T) {
	r := newRig(t)
	r.declare("orders", nil)
	r.declare("safe", amqp.Table{"x-queue-type": "quorum"})
	r.publish("", "orders", amqp.Publishing{}, amqp.Publishing{})
	r.get("orders")
	plan := r.dryRun(Request{RemoveFrom: "orders", Queue: "safe"})
	require.Equal(t, map[string]uint64{"not_ready": 1}, plan.LeftOut)
	require.Zero(t, plan.Transient)
	require.EqualValues(t, 1, r.dryRun(Request{RemoveFrom: "orders", Queue: "orders"}).Transient)
}
