package republish

import (
	"bytes"
	"errors"
	"maps"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

// withEveryProperty has every property that the client library can send, and a header of each type.
func withEveryProperty() amqp.Publishing {
	return amqp.Publishing{
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "c", ReplyTo: "answers",
		Expiration: "3600000", MessageId: "m", Timestamp: time.Unix(1_700_000_000, 0), Type: "order", UserId: "guest", AppId: "shop",
		Body: bytes.Repeat([]byte("large "), 300_000),
		Headers: amqp.Table{
			"bool": true, "int8": int8(-1), "uint8": uint8(1), "int16": int16(-2), "uint16": uint16(2), "int32": int32(-3), "uint32": uint32(3),
			"int64": int64(-4), "float32": float32(0.5), "float64": 0.25, "decimal": amqp.Decimal{Scale: 2, Value: 199}, "string": "s",
			"bytes": []byte{0, 255}, "time": time.Unix(1_600_000_000, 0), "void": nil,
			"array": []any{"a", amqp.Table{"at": time.Unix(1, 0)}}, "table": amqp.Table{"list": []any{int32(1)}},
		},
	}
}

// requireCopy fails unless a delivery is the original with more headers.
func requireCopy(t *testing.T, got, original amqp.Delivery, more amqp.Table) {
	t.Helper()
	want := original
	want.Headers = amqp.Table{}
	maps.Copy(want.Headers, original.Headers)
	maps.Copy(want.Headers, more)
	if !bytes.Equal(got.Body, want.Body) {
		t.Fatal("the body differs")
	}
	want.Acknowledger, want.DeliveryTag, want.Body, got.Body = got.Acknowledger, got.DeliveryTag, nil, nil
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestACopyKeepsItsPropertiesAndNamesItsOriginal(t *testing.T) {
	r := newRig(t)
	r.route("orders", "second", "third", "fourth")
	p := withEveryProperty()
	p.Headers[message.CopyOfHeader] = "a publisher's claim"
	r.publish("shop", "orders", p)
	original := r.drain("orders")[0]

	from, lineage := "orders", amqp.Table{}
	for _, to := range []string{"second", "third", "fourth"} {
		plan := r.execute(Request{Filter: publishedTo(from), Queue: to, Name: to, Operator: "ada"})
		if job := r.ends(plan, Finished); job.Sent != 1 || job.Name != to || job.Operator != "ada" || job.Ended.Before(job.Started) || (plan.Copies == 0) != (to == "second") {
			t.Fatalf("%+v of %+v", job, plan)
		}
		if to == "third" {
			lineage[message.OriginalHeader] = lineage[message.CopyOfHeader]
		}
		lineage[message.CopyOfHeader], lineage[message.ReplayHeader] = int64(plan.First[0].Message), to
		requireCopy(t, r.drain(to)[0], original, lineage)
		from = to
	}
	r.verify()
}

func TestOnlyTheOriginalExchangeRoutesByFurtherKeys(t *testing.T) {
	r := newRig(t)
	queues := []string{"orders", "cc", "bcc"}
	r.route(append(queues, "unbound")...)
	r.publish("shop", "orders", amqp.Publishing{Body: []byte("a"), Headers: amqp.Table{"CC": []any{"cc"}, "BCC": []any{"bcc"}}})
	r.publish("shop", "unbound", amqp.Publishing{Body: []byte("b")})
	require.NoError(t, r.ch.QueueUnbind("unbound", "unbound", "shop", nil))

	if job := r.replay(Request{All: true, OriginalExchange: true}); job.Sent != 1 || job.Skipped["no_route"] != 1 {
		t.Fatalf("%+v", job)
	}
	r.replay(Request{Filter: publishedTo("orders"), Queue: "unbound"})
	for _, queue := range queues {
		requireBodies(t, r.drain(queue), "a", "a")
	}
	copies := r.drain("unbound")
	if requireBodies(t, copies, "b", "a"); copies[1].Headers["BCC"] != nil || copies[1].Headers["CC"] == nil {
		t.Fatalf("headers %v", copies[1].Headers)
	}
}

func TestACopyIsNoDuplicateAndIsDelayedAgain(t *testing.T) {
	r := newRig(t)
	r.declare("orders", amqp.Table{"x-deduplication-window": 3_600_000, "x-message-deduplication": true})
	require.NoError(t, r.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	require.NoError(t, r.ch.QueueBind("orders", "", "later", false, nil))
	r.publish("later", "", amqp.Publishing{MessageId: "m", Headers: amqp.Table{"x-delay": 20, "x-deduplication-header": "k"}})
	harness.Await(t, "the release", func() bool { return r.depth("orders") == 1 })

	first := replay.Filter{Until: replay.When{Record: r.engine.Log().End().Record}}
	r.replay(Request{Filter: first, Queue: "orders"})
	r.replay(Request{Filter: first, OriginalExchange: true, Again: true})
	harness.Await(t, "the copy's release", func() bool { return r.depth("orders") == 3 })
	if all := r.drain("orders"); all[1].Headers["x-delay"] != int32(20) || all[2].Headers["x-delay"] != int64(-20) {
		t.Fatalf("straight to the queue: %v; by the exchange: %v", all[1].Headers, all[2].Headers)
	}
}

func TestACopyHasTheDirectReplyAddressThatConsumersSaw(t *testing.T) {
	r := newRig(t)
	r.declare("calls", nil)
	_, err := r.ch.Consume(message.DirectReplyTo, "", true, false, false, false, nil)
	require.NoError(t, err)
	r.publish("", "calls", amqp.Publishing{ReplyTo: message.DirectReplyTo})
	r.replay(Request{All: true, Queue: "calls"})
	if all := r.drain("calls"); all[1].ReplyTo != all[0].ReplyTo || all[1].ReplyTo == message.DirectReplyTo {
		t.Fatalf("%q is a copy of %q", all[1].ReplyTo, all[0].ReplyTo)
	}
}

func TestAMessageWithNoRoomForMoreHeadersIsSkipped(t *testing.T) {
	r := newRig(t)
	r.declare("orders", nil)
	r.publish("", "orders", amqp.Publishing{Headers: amqp.Table{"h": make([]byte, 128<<10-50)}}, amqp.Publishing{})
	if job := r.replay(Request{All: true, Queue: "orders"}); job.Sent != 1 || job.Skipped["no_room"] != 1 {
		t.Fatalf("%+v", job)
	}
}

func withMaxLength(n int) amqp.Table {
	return amqp.Table{"x-max-length": n, "x-overflow": "reject-publish"}
}

func TestAReplayWaitsForRoom(t *testing.T) {
	r := newRig(t)
	ids := r.fill("orders", 40, nil)
	r.declare("small", withMaxLength(7))
	r.engine.Block("test", "the disk is full")
	plan := r.execute(Request{Filter: publishedTo("orders"), Queue: "small"})
	if job := r.waits("the disk is full"); job.Left != 40 {
		t.Fatalf("%+v", job)
	}
	r.engine.Unblock("test")
	if job := r.waits(`queue "small" is full`); job.Sent != 7 || job.Left != 33 {
		t.Fatalf("%+v", job)
	}
	var got []amqp.Delivery
	harness.Await(t, "all copies", func() bool {
		got = append(got, r.drain("small")...)
		return len(got) >= len(ids)
	})
	r.ends(plan, Finished)
	requireBodies(t, got, ids...)
}

func TestAReplayFailsWhenItsTargetGoes(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 5, nil)
	r.declare("small", withMaxLength(2))
	plan := r.execute(Request{Filter: publishedTo("orders"), Queue: "small"})
	r.waits("is full")
	_, err := r.ch.QueueDelete("small", false, false, false)
	require.NoError(t, err)
	job := r.ends(plan, Failed)
	if requireText(t, job.Text, `queue "small" in vhost "/" does not exist`, "replay what is left"); job.Sent != 2 || job.Left != 3 {
		t.Fatalf("%+v", job)
	}
}

func TestAReplayDoesNotGoOnInALaterVirtualHostOfTheSameName(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 2, nil)
	r.engine.Block("test", "the disk is full")
	plan := r.execute(Request{Filter: publishedTo("orders"), OriginalExchange: true})
	require.NoError(t, r.engine.Do(t.Context(), func(b *broker.Broker) error {
		return errors.Join(b.DeleteVHost("/", record.Actor{}), b.AddVHost("/", record.Actor{}))
	}))
	r.engine.Unblock("test")
	requireText(t, r.ends(plan, Failed).Text, "that the replay began in does not exist")
}

func TestCancelEndsAReplayAndFreesItsName(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 5, nil)
	r.declare("small", withMaxLength(2))
	request := Request{Filter: publishedTo("orders"), Queue: "small", Name: "again", Again: true}
	r.execute(request)
	r.waits("is full")
	_, err := r.Execute(t.Context(), request, replay.Options{})
	requireText(t, err, `"again" already exists`, "choose another name")

	job, err := r.Cancel(t.Context(), "again", "ada")
	if err != nil || job.State != Cancelled || job.Sent != 2 || job.Left != 3 {
		t.Fatalf("%+v, %v", job, err)
	}
	if _, err := r.Cancel(t.Context(), "again", "ada"); !errors.Is(err, broker.ErrNotFound) {
		t.Fatal(err)
	}
	if _, err := r.Await(t.Context(), job.Job+1, nil); !errors.Is(err, broker.ErrNotFound) {
		t.Fatal(err)
	}
	request.Queue = "orders"
	second := r.replay(request)
	require.NoError(t, r.stop())
	require.NoError(t, r.start())
	jobs, err := r.Jobs(t.Context())
	if err != nil || !reflect.DeepEqual(jobs, []Job{job, second}) || r.depth("small") != 2 {
		t.Fatalf("%+v, %v", jobs, err)
	}
}

func TestConcurrentReplaysAreLimited(t *testing.T) {
	r := newRig(t)
	r.fill("full", 1, withMaxLength(1))
	for i := range MaxJobs {
		r.execute(Request{All: true, Queue: "full", Again: true, Name: string(rune('A' + i))})
	}
	_, err := r.Execute(t.Context(), Request{All: true, Queue: "full", Again: true}, replay.Options{})
	requireText(t, err, "which is the limit")
}

// A busy machine only makes a replay slower, so the bound holds there too.
func TestAReplayKeepsToItsRate(t *testing.T) {
	r := newRig(t)
	r.fill("orders", 65, nil)
	plan := r.execute(Request{All: true, Queue: "orders", Rate: 100})
	var left []uint64
	job, err := r.Await(t.Context(), plan.Job, func(j Job) { left = append(left, j.Left) })
	require.NoError(t, err)
	if took := job.Ended.Sub(job.Started); took < 590*time.Millisecond || job.Sent != 65 {
		t.Fatalf("%d copies in %v, with %v left on the way", job.Sent, took, left)
	}
}

func TestDeadLettersMoveBackToTheirSourceQueues(t *testing.T) {
	r := newRig(t)
	orders, bills := r.deadLetterAll("orders", 4), r.deadLetterAll("bills", 3)
	r.publish("", "dead", amqp.Publishing{Body: []byte("alive"), Headers: amqp.Table{"x-last-death-queue": "orders"}})

	r.replay(Request{BackFrom: "dead", Filter: replay.Filter{MessageID: orders[2]}})
	requireBodies(t, r.drain("orders"), orders[2])
	r.replay(Request{BackFrom: "dead", Filter: replay.Filter{Queue: "bills"}})
	moved := r.drain("bills")
	if requireBodies(t, moved, bills...); moved[0].RoutingKey != "bills" || moved[0].Headers["x-death"] != nil {
		t.Fatalf("not as it was published: %+v", moved[0])
	}

	r.engine.Block("test", "not yet")
	plan := r.execute(Request{BackFrom: "dead"})
	if plan.Selected != 3 || plan.LeftOut["not_dead_letter"] != 1 || plan.First[0].DiedIn != "orders" {
		t.Fatalf("%+v", plan)
	}
	_, _, err := r.ch.Get("dead", true)
	require.NoError(t, err)
	r.engine.Unblock("test")
	if job := r.ends(plan, Finished); job.Sent != 2 || job.Skipped["not_ready"] != 1 {
		t.Fatalf("%+v", job)
	}
	requireBodies(t, r.drain("orders"), orders[1], orders[3])
	requireBodies(t, r.drain("dead"), "alive")
	r.verify()
}

func TestNothingMovesOutOfAStream(t *testing.T) {
	r := newRig(t)
	r.fill("events", 1, amqp.Table{"x-queue-type": "stream"})
	_, err := r.Plan(t.Context(), Request{BackFrom: "events"}, replay.Options{})
	requireText(t, err, "out of a stream")
}

func BenchmarkReplayToAQueue(b *testing.B) {
	const messages = 50_000
	r := newRig(b)
	r.route("orders", "again")
	all, _ := numbered("m", messages)
	for i := range all {
		all[i].Body = make([]byte, 1024)
	}
	r.publish("shop", "orders", all...)
	filter := publishedTo("orders")
	filter.Until.Record = r.engine.Log().End().Record
	for b.Loop() {
		r.replay(Request{Filter: filter, Queue: "again", Again: true})
	}
	b.ReportMetric(float64(b.N*messages)/b.Elapsed().Seconds(), "copies/s")
}
