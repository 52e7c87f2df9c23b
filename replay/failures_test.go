package replay_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func toDead(more amqp.Table) amqp.Table {
	arguments := amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
	maps.Copy(arguments, more)
	return arguments
}

func rabbitDeath(queue, reason string, at time.Time) amqp.Table {
	return amqp.Table{"x-death": []any{amqp.Table{"queue": queue, "reason": reason, "count": int64(1), "time": at}}}
}

func (s *testBroker) awaitDead(n int) {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		q, err := s.QueueDeclarePassive("dead", true, false, false, false, nil)
		return err == nil && q.Messages == n
	}, patience, time.Millisecond)
}

var longAgo = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// stageFailures leaves five dead letters and two other messages in the queue dead, and a parked message in the queue stuck.
func stageFailures(t *testing.T) *testBroker {
	s := startBroker(t)
	s.declare("dead", nil)
	s.declare("orders", toDead(nil))
	s.declare("brief", toDead(amqp.Table{"x-message-ttl": int32(0)}))
	s.declare("full", toDead(amqp.Table{"x-max-length": int32(0)}))
	s.declare("stuck", amqp.Table{"x-queue-type": "quorum"})
	for _, id := range []string{"r1", "r2"} {
		s.send("", "orders", amqp.Publishing{MessageId: id, Headers: amqp.Table{"error": "E-" + id}, Body: []byte(`{"id":"` + id + `"}`)})
		s.must(s.get("orders", false).Reject(false))
	}
	s.awaitDead(2)
	s.publish("brief", "e")
	s.awaitDead(3)
	s.publish("full", "m")
	s.awaitDead(4)
	s.send("", "dead", amqp.Publishing{MessageId: "rabbit", Headers: rabbitDeath("legacy", "rejected", longAgo)})
	s.send("", "dead", amqp.Publishing{MessageId: "odd", Headers: rabbitDeath("legacy", "bored", longAgo)})
	s.publish("dead", "plain")
	s.publish("stuck", "p")
	for range 21 {
		s.must(s.get("stuck", false).Reject(true))
	}
	s.flush()
	return s
}

func heldIDs(t *testing.T, h *replay.History, f replay.Filter) string {
	t.Helper()
	var ids []string
	require.NoError(t, replay.ListHeld(t.Context(), h, nil, f, func(m *replay.Held) error {
		ids = append(ids, m.MessageID())
		return nil
	}))
	return strings.Join(ids, " ")
}

func groups(t *testing.T, h *replay.History, f replay.Filter, by ...string) (all []replay.FailureGroup) {
	t.Helper()
	grouping, err := replay.ParseFailureGrouping(by)
	require.NoError(t, err)
	require.NoError(t, h.Failures(t.Context(), f, grouping, func(g replay.FailureGroup) error {
		all = append(all, g)
		return nil
	}))
	return all
}

func describeGroups(all []replay.FailureGroup) (lines []string) {
	for _, g := range all {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(g.Queue, " ", g.Cause, " ", g.Source, " ", string(g.Headers), " ", g.Count)), " "))
	}
	return lines
}

func TestFailures(t *testing.T) {
	t.Parallel()
	s := stageFailures(t)
	deaths := s.events(replay.Filter{Types: []replay.Type{replay.DeadLetter}})

	t.Run("every filter selects among held messages", func(t *testing.T) {
		for want, filters := range map[string][]replay.Filter{
			"r1 r2 e m rabbit odd plain": {{}, {Exchange: replay.DefaultExchange}, {RoutingKey: "dead"}, {User: "guest"}},
			"r1 r2 e m rabbit":           {{Cause: replay.CauseAny}},
			"odd plain":                  {{Cause: replay.CauseNone}},
			"r1 r2 rabbit":               {{Cause: "rejected"}},
			"r1 r2": {
				{Source: "orders"}, {RoutingKey: "orders"}, {Types: []replay.Type{replay.Reject}}, {Until: replay.When{Record: deaths[1].Record}},
				{Where: `headers["x-last-death-queue"] == "orders"`}, {Messages: []uint64{deaths[1].Message, deaths[0].Message}},
			},
			"r2":     {{MessageID: "r2"}, {Where: `headers.error == "E-r2" && body.id == "r2"`}},
			"rabbit": {{Source: "legacy"}, {Until: replay.When{Time: longAgo.Add(time.Hour)}}},
			"e m":    {{Cause: replay.CauseAny, Since: replay.When{Time: deaths[2].Time}}},
			"":       {{Cause: "expired", Source: "orders"}, {Exchange: "amq.direct"}, {CorrelationID: "x"}, {Consumer: "nobody"}},
		} {
			for _, f := range filters {
				f.Queue = "dead"
				assert.Equal(t, want, heldIDs(t, s.history, f), "%+v", f)
			}
		}
		assert.Equal(t, "p", heldIDs(t, s.history, replay.Filter{Queue: "stuck", Cause: "delivery_limit", Source: "stuck", Where: `headers["x-delivery-count"] == 21`}))
	})

	t.Run("groups", func(t *testing.T) {
		dead := []string{"dead rejected orders 2", "dead expired brief 1", "dead maxlen full 1", "dead rejected legacy 1"}
		for _, h := range []*replay.History{s.history, open(t, s.crashImage())} {
			all := groups(t, h, replay.Filter{Queue: "dead"})
			require.Equal(t, append(dead[:4:4], "dead none 2"), describeGroups(all))
			assert.Equal(t, []replay.Sample{{deaths[0].Message, "r1", deaths[0].Time}, {deaths[1].Message, "r2", deaths[1].Time}}, all[0].Samples)
			assert.Equal(t, [3]time.Time{deaths[0].Time, deaths[1].Time, longAgo}, [3]time.Time{all[0].Oldest, all[0].Newest, all[3].Oldest})
			assert.Equal(t, append(dead[:4:4], "stuck delivery_limit stuck 1"), describeGroups(groups(t, h, replay.Filter{})))
		}
		assert.Equal(t, []string{`dead {"x-first-death-reason":"rejected"} 2`, `dead {"x-first-death-reason":null} 1`},
			describeGroups(groups(t, s.history, replay.Filter{Queue: "dead", Cause: "rejected"}, "header:x-first-death-reason")))
	})

	t.Run("events", func(t *testing.T) {
		for want, f := range map[string]replay.Filter{
			"dead-letter(rejected)>dead dead-letter(rejected)>dead": {Source: "orders"},
			"expire(expired) dead-letter(expired)>dead":             {Cause: "expired"},
			"publish>dead confirm":                                  {Source: "legacy"},
			"park(reject)":                                          {Cause: "delivery_limit"},
			"dead-letter(maxlen)>dead":                              {Where: `headers["x-first-death-reason"] == "maxlen"`},
			"deliver+again":                                         {Where: `headers["x-delivery-count"] == 7`, Types: []replay.Type{replay.Deliver}},
			"publish>orders confirm deliver reject dead-letter(rejected)>dead": {Messages: []uint64{deaths[0].Message, deaths[0].Record, math.MaxInt64}},
		} {
			assert.Equal(t, want, summarize(s.events(f)), "%+v", f)
		}
	})

	t.Run("refusals", func(t *testing.T) {
		for text, f := range map[string]replay.Filter{
			"the causes are":      {Queue: "dead", Cause: "bored"},
			"has no source":       {Queue: "dead", Cause: replay.CauseNone, Source: "orders"},
			"no message 0":        {Queue: "dead", Messages: []uint64{0}},
			"the limit is 1000":   {Queue: "dead", Messages: make([]uint64, 1001)},
			`queue "gone" does`:   {Queue: "gone"},
			`exchange "gone" doe`: {Exchange: "gone"},
			"and never did":       {Queue: "dead", Source: "ordres", CheckNames: true},
			"name the queue":      {},
		} {
			assert.ErrorContains(t, replay.ListHeld(t.Context(), s.history, nil, f, func(*replay.Held) error { return nil }), text)
		}
	})
}

// A consumer is the judge of which headers a delivery had.
func TestAnExpressionSeesTheHeadersThatAConsumerGot(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.must(s.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	s.declare("first", amqp.Table{"x-dead-letter-exchange": "later"})
	s.declare("second", amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "log"})
	s.declare("log", amqp.Table{"x-queue-type": "stream"})
	s.must(s.QueueBind("second", "", "later", false, nil))
	s.send("", "first", amqp.Publishing{Headers: amqp.Table{"x-delay": int32(1), "own": "kept"}})
	var got []amqp.Delivery
	for _, step := range []struct {
		queue   string
		requeue bool
	}{{"first", true}, {"first", false}, {"second", true}, {"second", false}} {
		got = append(got, s.get(step.queue, false))
		s.must(got[len(got)-1].Reject(step.requeue))
	}
	s.must(s.Qos(1, 0, false))
	stream, err := s.Consume("log", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	s.must(err)
	got = append(got, <-stream)

	stopped := open(t, s.crashImage())
	for _, d := range got {
		terms := []string{fmt.Sprint("len(headers) == ", len(d.Headers))}
		for name, value := range d.Headers {
			if deaths, ok := value.([]any); ok {
				terms = append(terms, fmt.Sprintf(`len(headers["x-death"]) == %d && headers["x-death"][0].queue == %q`, len(deaths), deaths[0].(amqp.Table)["queue"]))
			} else {
				terms = append(terms, fmt.Sprintf("headers[%q] == %#v", name, value))
			}
		}
		f := replay.Filter{Types: []replay.Type{replay.Deliver}, Where: strings.Join(terms, " && ")}
		found := s.events(f)
		assert.True(t, slices.ContainsFunc(found, func(e replay.Event) bool { return e.DeliveryTag == d.DeliveryTag }), f.Where)
		assert.Len(t, found, map[bool]int{true: 2, false: 1}[d.DeliveryTag <= 2], f.Where)
		assert.Equal(t, found, events(t, stopped, f))
	}
}

// An erasure fails if any message is unread, so one that it has found must not count.
func TestAMessageThatMatchesInSomeEventIsNotUnread(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("dead", nil)
	s.declare("orders", toDead(nil))
	s.publish("orders", "dies", "stays")
	s.must(s.get("orders", false).Reject(false))
	s.must(s.get("dead", false).Ack(false))
	for _, h := range []*replay.History{s.history, open(t, s.crashImage())} {
		var unread replay.Unread
		f := replay.Filter{Where: `headers["x-death"][0].count == 1`}
		f.CountUnread(&unread)
		assert.Equal(t, "dead-letter(rejected)>dead deliver ack", summarize(events(t, h, f)))
		assert.Equal(t, []uint64{s.events(replay.Filter{MessageID: "stays"})[0].Message}, unread.Messages)
		assert.EqualValues(t, 1, unread.Count)
	}
}

func TestTheFilterOfAGroupSelectsJustThatGroup(t *testing.T) {
	t.Parallel()
	values := []any{
		nil, "", "5", int32(5), int64(5), 5.0, float32(5), 5.5, float32(0.1), 0.1, int8(-5), int64(1 << 53), int64(1<<53 + 1), float64(1 << 53),
		int64(math.MinInt64), math.MaxFloat64, true, false, "true", "nil", amqp.Decimal{Scale: 1, Value: 55}, longAgo, longAgo.Add(time.Second),
		`" || true || "`, `\`, "a\r\nb\x00\x1b\x7f", "a\nb\x00\x1b\x7f", "\xff", "\xfe", "\ufffd", "\u2028é😀\U000e0001", []byte("5"), "// x", "/* y",
		strings.Repeat("x", 5000), strings.Repeat("x", 5001), []any{}, []any{"a", int32(1)}, []any{"a1"}, amqp.Table{}, amqp.Table{"a": nil},
	}
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, s := rand.New(rand.NewPCG(seed, 0)), startBroker(t)
	s.declare("dead", nil)
	s.declare("a", toDead(amqp.Table{"x-max-length": int32(0)}))
	s.declare("b", toDead(amqp.Table{"x-message-ttl": int32(0)}))
	const messages, name = 700, `x "error"\`
	for i := range messages {
		m, queue := amqp.Publishing{Headers: amqp.Table{}, Body: []byte{byte(random.IntN(2))}}, []string{"a", "b", "dead"}[random.IntN(3)]
		if queue == "dead" && random.IntN(2) == 0 {
			m.Headers = rabbitDeath("legacy", "expired", longAgo)
		}
		if i%len(values) > 0 || random.IntN(2) == 0 {
			m.Headers[name] = values[i%len(values)]
		}
		s.must(s.Publish("", queue, false, false, m))
	}
	s.awaitDead(messages)
	for _, query := range []struct {
		where string
		by    []string
	}{{"", []string{"header:" + name}}, {`text == "\x01" || false // odd`, []string{"cause", "source"}}, {"let n = size; n == 1", []string{"cause", "header:none"}}} {
		f, seen := replay.Filter{Queue: "dead", Where: query.where}, map[uint64]bool{}
		for _, g := range groups(t, s.history, f, query.by...) {
			narrowed, ok := g.Narrow(f)
			require.True(t, ok)
			var selected []uint64
			require.NoError(t, replay.ListHeld(t.Context(), s.history, nil, narrowed, func(m *replay.Held) error {
				require.False(t, seen[uint64(m.Message)], "in two groups: %s", narrowed.Where)
				selected, seen[uint64(m.Message)] = append(selected, uint64(m.Message)), true
				return nil
			}), narrowed.Where)
			require.Len(t, selected, int(g.Count), narrowed.Where)
			require.Equal(t, g.Samples[0].Message, selected[0])
		}
		require.Len(t, seen, len(strings.Split(heldIDs(t, s.history, f), " ")))
	}
}

func TestTheNumberOfGroupsIsBounded(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("dead", nil)
	s.declare("full", toDead(amqp.Table{"x-max-length": int32(0)}))
	for i := range 1010 {
		s.must(s.Publish("", "full", false, false, amqp.Publishing{Headers: amqp.Table{"n": int32(i % 1005)}}))
	}
	s.awaitDead(1010)
	all := groups(t, s.history, replay.Filter{Queue: "dead", RoutingKey: "#.full"}, "header:n")
	require.Len(t, all, 1001)
	_, selectable := all[1000].Narrow(replay.Filter{})
	assert.Equal(t, []any{uint64(2), replay.GroupOther, uint64(5), false}, []any{all[0].Count, all[1000].Kind, all[1000].Count, selectable})
}

func TestSearch(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("jobs", nil)
	for id, m := range map[string]amqp.Publishing{
		"Order-4707":  {},
		"correlation": {CorrelationId: "flow-4707"},
		"number":      {Headers: amqp.Table{"customer": int32(4707), "price": 1234567890.25}},
		"nested":      {Headers: amqp.Table{"Trail": []any{amqp.Table{"at": []byte("GATE 9")}}}},
		"escaped":     {Body: []byte(`{"name":"Zo\u00eb","url":"a\/b"}`)},
		"long":        {Body: []byte(strings.Repeat("-", 32<<10-3) + `NEEDLE "quoted" ZOË`)},
	} {
		m.MessageId = id
		s.send("", "jobs", m)
	}
	for text, want := range map[string]string{
		"4707": "Order-4707 correlation number", "ORDER-4": "Order-4707", "trail": "nested", "gate 9": "nested", "1234567890.25": "number",
		"zoë": "escaped long", "a/b": "escaped", "needle": "long", `"quoted"`: "long", `") || true || ("`: "",
		"jobs": "Order-4707 correlation escaped long nested number",
	} {
		f := replay.Filter{Types: []replay.Type{replay.Publish}}
		require.NoError(t, f.AddSearch(text))
		var ids []string
		for _, e := range s.events(f) {
			ids = append(ids, e.MessageID)
		}
		slices.Sort(ids)
		assert.Equal(t, want, strings.Join(ids, " "), text)
	}
	f := replay.Filter{Types: []replay.Type{replay.Publish}, Where: `false || correlation_id != "" // only these`}
	require.NoError(t, f.AddSearch("4707"))
	assert.Len(t, s.events(f), 1)
	assert.ErrorContains(t, (&replay.Filter{Where: "true) || (true"}).AddSearch("x"), "bad expression")
	assert.ErrorContains(t, f.AddSearch(strings.Repeat("x", 513)), "the limit is 512")
}
