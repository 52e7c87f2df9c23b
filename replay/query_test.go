package replay_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// collectNotes makes the testBroker's history collect its notes.
func (s *testBroker) collectNotes() *strings.Builder {
	notes := new(strings.Builder)
	s.history = replay.FromEngine(s.node, nil, replay.Options{Progress: func(p replay.Progress) { notes.WriteString(p.Note) }})
	return notes
}

func (s *testBroker) trace(selector replay.Selector) (all []replay.Event, copies []replay.Copy, err error) {
	s.flush()
	copies, err = s.history.Trace(s.t.Context(), selector, func(e replay.Event) error {
		all = append(all, e)
		return nil
	})
	return all, copies, err
}

func TestATraceShowsEveryPathOfAMessage(t *testing.T) {
	first := startBroker(t)
	for _, life := range lives {
		first.declare(life.name, life.arguments)
		life.act(first, life.name)
	}
	s := startBrokerOn(t, first.crashImage(), first.metrics)
	for _, life := range lives {
		all, _, err := s.trace(replay.Selector{MessageID: life.name})
		require.NoError(t, err)
		assert.Equal(t, life.want, summarize(all), life.name)
	}
}

func TestWhere(t *testing.T) {
	s := startBroker(t)
	notes := s.collectNotes()
	s.declare("q", nil)
	s.send("", "q", amqp.Publishing{
		MessageId: "a", Type: "order", Priority: 3, Timestamp: time.Unix(1e9, 0), Body: []byte(`{"id":9007199254740993,"total":2.5,"tags":["x"]}`),
		Headers: amqp.Table{"n": int16(7), "bytes": []byte("raw"), "price": amqp.Decimal{Scale: 1, Value: 15}, "deep": amqp.Table{"ok": true}},
	})
	s.send("", "q", amqp.Publishing{MessageId: "b", Body: []byte(`{"id":9007199254740992}`)})
	s.send("", "q", amqp.Publishing{MessageId: "c", Body: []byte("not JSON")})
	for _, c := range []struct{ where, want, note string }{
		{`type == "order" && priority == 3 && timestamp.Year() == 2001`, "a", ""},
		{`headers.n in [7, 8] && headers.bytes == "raw" && headers.price == 1.5 && headers.deep.ok`, "a", ""},
		{`headers.n == nil && routing_key == "q"`, "bc", ""},
		{`text contains "JSON"`, "c", ""},
		{`body?.id == 9007199254740993`, "a", "1 not JSON"},
		{`(body?.total ?? 0) < 1`, "bc", ""},
		{`not (body.total > 3)`, "a", "some messages"},
		{`any(body?.tags ?? [], # == "x") && sum(1..3, # * 2) == 12`, "a", "1 not JSON"},
		{`size in 1..100000000 && text matches "^not" && trim(text, "nN") == "ot JSO"`, "c", ""},
		{`len(uniq(body?.tags ?? [])) == 1 && headers[lower("N")] == 7 && {(type): 1}.order == 1`, "a", "1 not JSON"},
		{`(now() - timestamp).Hours() > 1 && timestamp.In(timezone("UTC")).Format("2006" + "") == "2001"`, "a", ""},
		{`toJSON($env) contains "not JSON" && sortBy([2, size], -#)[0] == 8`, "c", ""},
		{`body.total`, "", "could not be applied"},
		{`len(repeat(text, 100000000)) > 0`, "", "any message"},
	} {
		notes.Reset()
		got := ""
		for _, e := range s.events(replay.Filter{Where: c.where, Types: []replay.Type{replay.Confirm, replay.QueueDeclare}}) {
			got += e.MessageID
			assert.Equal(t, replay.Confirm, e.Type)
		}
		assert.Equal(t, c.want, got, c.where)
		assert.Contains(t, notes.String(), c.note, c.where)
		assert.Equal(t, c.note == "", notes.Len() == 0, c.where)
	}
}

func TestAnExpressionsWorkIsBounded(t *testing.T) {
	s := startBroker(t)
	s.declare("q", nil)
	s.send("", "q", amqp.Publishing{Body: []byte(strings.Repeat("a", 1<<20))})
	for range 20 {
		s.send("", "q", amqp.Publishing{})
	}
	s.flush()
	doubled := "reduce(1..60, [#acc, #acc], text)"
	for where, want := range map[string]string{
		"let r = 1..1000; all(r, all(r, all(r, all(r, # > -size))))": "too much work",
		"all(1..1000, upper(text) != '')":                            "too much work",
		doubled + " == " + doubled:                                   "too much work",
		"string(" + doubled + ") == ''":                              "too much work",
		`text matches "(a?){1000}b"`:                                 "too much work",
		"len(uniq(map(1..9000, [#]))) == 0":                          "too much work",
		// No one message is too much here, but all of them are.
		"size == 0 && len(uniq(1..2000)) == 0": "too much work",
		"text matches text":                    "written out in quotes",
		"trim(text, text) == ''":               "written out in quotes",
		`text matches "(abcdefghijk){1000}"`:   "over 10000 terms",
		`size == "large"`:                      "mismatched types",
	} {
		assert.ErrorContains(t, s.history.Events(t.Context(), replay.Filter{Where: where}, func(replay.Event) error { return nil }), want, where)
	}
	assert.Len(t, s.events(replay.Filter{Where: `text matches "^a+$" && upper(text) contains "AA"`, Types: []replay.Type{replay.Publish}}), 1)
}

func TestASearchEndsWithItsContext(t *testing.T) {
	s := startBroker(t)
	s.declare("q", nil)
	s.publish("q", "first", "second")
	s.flush()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := s.history.Events(ctx, replay.Filter{Where: "true"}, func(e replay.Event) error {
		assert.Equal(t, "first", e.MessageID)
		cancel()
		return nil
	})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestARankingCountsRoundsThroughADeadLetterExchange(t *testing.T) {
	s := startBroker(t)
	s.declare("jobs", deadLettersTo("jobs"))
	s.publish("jobs", "circling")
	for range 3 {
		s.must(s.get("jobs", false).Reject(false))
	}
	s.must(s.get("jobs", false).Ack(false))
	s.publish("jobs", "fine", "fine", "fine", "nacked")
	for range 3 {
		s.get("jobs", true)
	}
	s.must(s.get("jobs", false).Nack(false, true))
	s.get("jobs", false)
	s.flush()
	ranks, err := s.history.Top(t.Context(), replay.Filter{}, replay.Ranking{Limit: 5})
	require.NoError(t, err)
	require.Len(t, ranks, 2)
	assert.Equal(t, []any{"circling", uint64(3), replay.Ack}, []any{ranks[0].MessageID, ranks[0].Redeliveries, ranks[0].Outcome})
	assert.Equal(t, []any{"nacked", uint64(1), replay.Unacked}, []any{ranks[1].MessageID, ranks[1].Redeliveries, ranks[1].Outcome})

	longest, err := s.history.Top(t.Context(), replay.Filter{}, replay.Ranking{By: replay.ByUnacked, Limit: 2})
	require.NoError(t, err)
	require.Len(t, longest, 2)
	assert.ElementsMatch(t, []string{"circling", "nacked"}, []string{longest[0].MessageID, longest[1].MessageID})
	assert.GreaterOrEqual(t, longest[0].Held, longest[1].Held)

	_, err = s.history.Top(t.Context(), replay.Filter{}, replay.Ranking{By: "size", Limit: 2})
	assert.EqualError(t, err, `there is no measure "size"; choose redeliveries or unacked`)
}

func TestResultsSayWhatRetentionAndErasureHaveRemoved(t *testing.T) {
	s := startBroker(t)
	notes, ctx := s.collectNotes(), t.Context()
	s.declare("jobs", nil)
	s.publish("jobs", "gone")
	passing, staying := s.channel(), s.Channel
	s.Channel = passing
	s.must(s.Confirm(false))
	s.publish("jobs", "old")
	s.must(s.Close())
	s.Channel = staying
	s.get("jobs", true)
	early := s.events(replay.Filter{MessageID: "gone"})[0]
	k := retention.Start(s.node, retention.Options{MaxAge: time.Nanosecond, LowerAtOnce: true})
	// Retention removes whole segments.
	for s.node.Log().Kept().Base == 0 {
		noise := make([]byte, 1<<20)
		_, _ = rand.Read(noise)
		s.send("", "nowhere", amqp.Publishing{Body: noise})
		s.must(k.Round(ctx))
	}
	k.Close()
	s.publish("jobs", "new")
	_, err := s.QueuePurge("jobs", false)
	s.must(err)

	assert.Equal(t, "purge", summarize(s.events(replay.Filter{MessageID: "old", Since: replay.When{Time: early.Time}})))
	assert.Contains(t, notes.String(), "retention has removed the history up to record")
	assert.Equal(t, "purge", summarize(s.events(replay.Filter{MessageID: "old"})))
	notes.Reset()
	all, copies, err := s.trace(replay.Selector{MessageID: "old"})
	require.NoError(t, err)
	assert.Equal(t, "publish>jobs purge", summarize(all))
	assert.Equal(t, "/", all[0].VHost, "its channel is no longer kept, but its queue is")
	assert.Empty(t, copies)
	assert.Contains(t, notes.String(), fmt.Sprintf("the events that followed the publish of #%d and earlier messages with this id may be missing", all[0].Message))
	_, _, err = s.trace(replay.Selector{MessageID: "gone"})
	assert.ErrorContains(t, err, "in what is kept")

	s.publish("jobs", "gone")
	notes.Reset()
	all, _, err = s.trace(replay.Selector{MessageID: "gone"})
	require.NoError(t, err)
	assert.Contains(t, notes.String(), "earlier messages with this id may be missing", "its namesake has left no trace")
	notes.Reset()
	_, _, err = s.trace(replay.Selector{Message: all[0].Message})
	require.NoError(t, err)
	assert.Empty(t, notes.String(), "this one's story is whole")
	for _, then := range []replay.When{{Record: early.Record}, {Time: early.Time}} {
		_, err = s.history.State(ctx, replay.Scope{At: then})
		assert.ErrorIs(t, err, wal.ErrNotKept)
		assert.ErrorIs(t, s.history.Events(ctx, replay.Filter{Until: then}, nil), wal.ErrNotKept)
	}

	k = retention.Start(s.node, retention.Options{})
	defer k.Close()
	doomed := s.events(replay.Filter{MessageID: "new"})[0].Message
	_, err = k.Erase(ctx, retention.EraseRequest{Messages: []uint64{doomed}, Execute: true})
	s.must(err)
	s.do(func(b *broker.Broker) error {
		b.Note(&record.Read{VHost: "/", Message: record.Number(doomed), By: record.Actor{Operator: "olga"}})
		return nil
	})
	all, _, err = s.trace(replay.Selector{Message: doomed})
	require.NoError(t, err)
	assert.Equal(t, "publish>jobs confirm purge erase read", summarize(all))
	var contents []replay.Content
	s.must(s.history.Contents(ctx, replay.Selector{Message: doomed}, func(c replay.Content) error {
		contents = append(contents, c)
		return nil
	}))
	assert.Equal(t, []any{"erased", "new", 0}, []any{contents[0].Gone, contents[0].MessageID, len(contents[0].Body)})
	assert.Empty(t, s.events(replay.Filter{Where: `message_id == "new"`}))
	assert.Contains(t, notes.String(), "were skipped")
}
