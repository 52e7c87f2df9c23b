package replay_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
)

// emptyQuery runs a query whose result is empty.
func emptyQuery(t *testing.T, h *replay.History, f replay.Filter) error {
	f.CheckNames, f.Types = true, []replay.Type{replay.Salvage}
	return h.Events(t.Context(), f, nil)
}

func TestAnUnknownNameDiffersFromANameWithNoEvents(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("idle", nil)
	s.declare("deleted", nil)
	_, err := s.Consume("deleted", "worker", false, false, false, false, nil)
	s.must(err)
	_, err = s.QueueDelete("deleted", false, false, false)
	s.must(err)
	s.do(func(b *broker.Broker) error {
		b.Note(&record.Read{VHost: "/", By: record.Actor{Operator: "olga"}})
		return nil
	})
	for _, h := range []*replay.History{s.history, open(t, s.crashImage())} {
		for _, f := range []replay.Filter{
			{}, {Queue: "idle", VHost: "/"}, {Queue: "deleted", Consumer: "worker"}, {Exchange: "amq.topic"}, {Exchange: replay.DefaultExchange},
			{User: "guest"}, {User: "olga"}, {MessageID: "none"},
		} {
			assert.NoError(t, emptyQuery(t, h, f), "%+v", f)
		}
		for want, f := range map[string]replay.Filter{
			`queue "Idle"`:              {Queue: "Idle", User: "guest"},
			`exchange "x" in vhost "/"`: {VHost: "/", Exchange: "x", MessageID: "none"},
			`vhost "v"`:                 {VHost: "v", Queue: "idle"},
			`user "ann"`:                {Queue: "deleted", User: "ann"},
			`consumer "w"`:              {Consumer: "w"},
		} {
			err := emptyQuery(t, h, f)
			assert.ErrorIs(t, err, replay.ErrNotFound)
			assert.ErrorContains(t, err, want+" does not exist, and never did")
			f.CheckNames = true
			assert.ErrorIs(t, h.Deliveries(t.Context(), f, nil), replay.ErrNotFound)
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h := replay.FromEngine(s.node, nil, replay.Options{Progress: func(p replay.Progress) {
		assert.Contains(t, p.Note, `queue "later" does not exist`)
		s.declare("later", nil)
	}})
	assert.ErrorIs(t, h.Follow(ctx, replay.Filter{Queue: "later", CheckNames: true}, func(replay.Event) error {
		cancel()
		return nil
	}), context.Canceled, "following goes on, as the queue may be yet to come")
}

func TestAfterRetentionAnUnknownNameMayHaveExisted(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("older than history", nil)
	k := retention.Start(s.node, retention.Options{MaxAge: time.Nanosecond, LowerAtOnce: true})
	for s.node.Log().Kept().Base == 0 {
		noise := make([]byte, 1<<20)
		_, _ = rand.Read(noise)
		s.send("", "nowhere", amqp.Publishing{Body: noise})
		s.must(k.Round(t.Context()))
	}
	k.Close()
	for _, h := range []*replay.History{s.history, open(t, s.crashImage())} {
		require.NoError(t, emptyQuery(t, h, replay.Filter{Queue: "older than history", User: "guest", VHost: "/"}))
		assert.ErrorContains(t, emptyQuery(t, h, replay.Filter{Queue: "q"}), `queue "q" does not exist in what is kept: retention has removed`)
	}
}
