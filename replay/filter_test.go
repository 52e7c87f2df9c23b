package replay

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/routing"
)

func TestARoutingKeyFilterMatchesAsATopicExchangeDoes(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	draw := func(from ...string) string {
		words := make([]string, random.IntN(6))
		for i := range words {
			words[i] = from[random.IntN(len(from))]
		}
		return strings.Join(words, ".")
	}
	for range 20_000 {
		pattern, key := draw("a", "b", "", "*", "#"), draw("a", "b", "", "#")
		if pattern == "" {
			continue // no filter
		}
		exchange, err := routing.New[bool]("topic", nil)
		require.NoError(t, err)
		exchange.Add(&routing.Binding[bool]{Key: pattern})
		routed := len(exchange.Match(nil, &message.Message{Envelope: message.Envelope{RoutingKey: key}}, new(routing.Budget(1<<30)))) > 0
		f := Filter{RoutingKey: pattern, keyPattern: routing.NewPattern(pattern)}
		require.Equal(t, routed, f.matchesKey(&Event{}, &origin{routingKey: key}), "pattern %q, key %q", pattern, key)
	}
}
