package replay_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// A running broker evaluates an expression on one goroutine, and a stopped directory on many.
func TestASearchGivesTheSameOnAllProcessorsAsOnOne(t *testing.T) {
	s := startBroker(t)
	s.declare("jobs", nil)
	s.declare("other", nil)
	random := rand.New(rand.NewPCG(16, 4))
	for i := range 6000 {
		body := fmt.Sprintf(`{"n":%d,"pad":%q}`, i, strings.Repeat("x", random.IntN(2000)))
		switch {
		case i == 4321:
			body = fmt.Sprintf(`{"n":%d,"pad":%q}`, i, strings.Repeat("x", 2<<20))
		case i%97 == 0:
			body = "not JSON"
		case i%89 == 0:
			body = "{}"
		}
		queue := []string{"jobs", "jobs", "other"}[i%3]
		s.must(s.Publish("", queue, false, false, amqp.Publishing{MessageId: strconv.Itoa(i), Body: []byte(body)}))
		if i%50 == 49 {
			first, second := s.get("jobs", false), s.get("jobs", false)
			s.must(errors.Join(second.Ack(false), first.Nack(false, i%100 == 49)))
		}
	}
	var transcript []any
	options := replay.Options{Progress: func(p replay.Progress) {
		if p.Task == "" {
			transcript = append(transcript, p)
		}
	}}
	stopped, err := replay.Open(s.crashImage(), options)
	s.must(err)
	defer stopped.Close()
	search := func(h *replay.History, f replay.Filter, limit int) []any {
		transcript = nil
		err := h.Events(t.Context(), f, func(e replay.Event) error {
			if transcript = append(transcript, e); len(transcript) >= limit {
				return errors.New("enough")
			}
			return nil
		})
		return append(transcript, fmt.Sprint(err))
	}
	for _, c := range []struct {
		filter replay.Filter
		limit  int
		ending string
	}{
		{replay.Filter{Where: "body.n % 3 == 1"}, 1e9, "<nil>"},
		{replay.Filter{Where: "body.n % 2 == 0", Queue: "other"}, 1e9, "<nil>"},
		{replay.Filter{Where: "body.n > 20", Types: []replay.Type{replay.Ack, replay.Nack}}, 1e9, "<nil>"},
		{replay.Filter{Where: "body.n >= 0"}, 3000, "enough"},
		// A few messages need the steps that others have left, and then all do.
		{replay.Filter{Where: "body.n % 500 != 0 || all(1..20000, # > 0)"}, 1e9, "<nil>"},
		{replay.Filter{Where: "body.n < 2000 || all(1..20000, # > 0)"}, 1e9, "too much work"},
	} {
		want := search(replay.FromEngine(s.node, nil, options), c.filter, c.limit)
		got := search(stopped, c.filter, c.limit)
		require.Greater(t, len(want), 100, c.filter.Where)
		require.Contains(t, want[len(want)-1], c.ending)
		require.Len(t, got, len(want), c.filter.Where)
		for i := range want {
			require.Equal(t, want[i], got[i], c.filter.Where)
		}
	}
}
