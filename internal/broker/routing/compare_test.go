package routing

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/message"
)

func compareKeyWith(exchangeType, binding, key string) Mismatch {
	return Compare(exchangeType, nil, Binding[string]{Key: binding, Destination: "q"}, nil, &message.Message{Envelope: message.Envelope{RoutingKey: key}})
}

func TestAMismatchSaysHowTheKeyDiffers(t *testing.T) {
	for _, c := range []struct{ exchangeType, binding, key, want string }{
		{"topic", "order.*", "Order.paid", "upper and lower case"},
		{"direct", "orders", "orders ", "white space"},
		{"direct", "order.*", "order.paid", "not wildcards"},
		{"topic", "order.*", "order.eu.paid", `a word too many: "paid", word 3`},
		{"topic", "order.*.paid", "order.paid", "no word for the binding's *"},
		{"topic", "#.paid", "order.eu.pain", `"pain" as word 3, where the binding has "paid"`},
		{"direct", "order.paid", "order", `lacks the binding's word "paid"`},
		{"direct", "", "a", "a word too many"},
	} {
		require.Contains(t, compareKeyWith(c.exchangeType, c.binding, c.key).Text, c.want, c)
	}
	require.Less(t, compareKeyWith("topic", "*.craeted", "order.created").Distance, compareKeyWith("topic", "*.paid", "order.created").Distance)
}

func TestOnlyAMismatchHasADistanceAndAReason(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	phrase := func(from ...string) string {
		picked := make([]string, random.IntN(5))
		for i := range picked {
			picked[i] = from[random.IntN(len(from))]
		}
		return strings.Join(picked, ".")
	}
	for range 3000 {
		binding, key := phrase("a", "b", "", "*", "#"), phrase("a", "b", "")
		m := compareKeyWith("topic", binding, key)
		require.Equal(t, referenceMatch(words(binding), words(key)), m.Distance == 0, "%q and %q", binding, key)
		require.False(t, strings.HasSuffix(m.Text, " "), "%q and %q: %s", binding, key, m.Text)
	}
}
