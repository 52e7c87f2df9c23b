package routing

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

func plenty() *Budget { return new(Budget(1 << 40)) }

// referenceMatch is the definition of a topic match, at any cost.
func referenceMatch(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return referenceMatch(pattern[1:], key) || len(key) > 0 && referenceMatch(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && referenceMatch(pattern[1:], key[1:])
}

func TestTopicAgreesWithItsDefinition(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	randomKey := func() string {
		parts := make([]string, rng.IntN(5))
		for i := range parts {
			parts[i] = []string{"a", "b", "", "*", "#", "a#"}[rng.IntN(6)]
		}
		return strings.Join(parts, ".")
	}
	table := &topic[record.Number]{}
	var live []*Binding[record.Number]
	for n := range record.Number(3000) {
		b := &Binding[record.Number]{Number: n, Key: randomKey(), Destination: n}
		table.Add(b)
		if live = append(live, b); len(live) > 40 {
			i := rng.IntN(len(live))
			table.Remove(live[i])
			live = slices.Delete(live, i, i+1)
		}
		key := randomKey()
		var want []record.Number
		for _, b := range live {
			if referenceMatch(words(b.Key), words(key)) {
				want = append(want, b.Number)
			}
		}
		got := table.Match(nil, &message.Message{Envelope: message.Envelope{RoutingKey: key}}, plenty())
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("key %q matched %v, want %v", key, got, want)
		}
	}
	for _, b := range live {
		table.Remove(b)
	}
	if root := table.root; root.afterWord != nil || len(root.moreWords) > 0 || root.star != nil || root.hash != nil {
		t.Errorf("nodes are left with no binding: %+v", root)
	}
}

func TestAPatternFullOfHashesDoesNotBacktrack(t *testing.T) {
	// plainMatch would not finish this.
	p := NewPattern(strings.Repeat("#.a.", 60) + "b")
	if key := strings.Repeat("a.", 120); p.Matches(key+"c") || !p.Matches(key+"b") {
		t.Error("the last word does not decide")
	}
}

func TestHeaders(t *testing.T) {
	m := &message.Message{}
	m.Properties.Headers = field.Table{{Name: "n", Value: int8(1)}, {Name: "s", Value: []byte("v")}, {Name: "x-k", Value: true}}
	for _, c := range []struct {
		mode  string
		tests field.Table
		want  bool
	}{
		{"all", nil, true},
		{"any", nil, false},
		{"all", field.Table{{Name: "n", Value: int64(1)}, {Name: "s", Value: "v"}}, true},
		{"all", field.Table{{Name: "n", Value: int64(1)}, {Name: "missing"}}, false},
		{"any", field.Table{{Name: "missing"}, {Name: "s"}}, true},
		{"any", field.Table{{Name: "n", Value: "1"}, {Name: "n", Value: 1.0}}, false},
		{"all", field.Table{{Name: "x-k", Value: false}}, true},
		{"all-with-x", field.Table{{Name: "x-k", Value: false}}, false},
		{"any-with-x", field.Table{{Name: "x-k", Value: true}}, true},
	} {
		table := &headers[int]{}
		table.Add(&Binding[int]{Arguments: c.tests.With("x-match", c.mode)})
		if got := len(table.Match(nil, m, plenty())) == 1; got != c.want {
			t.Errorf("%s of %v: matched %v", c.mode, c.tests, got)
		}
	}
}

func TestConsistentHashFollowsWeightsAndMovesLittle(t *testing.T) {
	table, _ := New[string]("x-consistent-hash", nil)
	var number record.Number
	bind := func(name, weight string) {
		number++
		table.Add(&Binding[string]{Number: number, Key: weight, Name: name, Destination: name})
	}
	route := func(i int) string {
		return table.Match(nil, &message.Message{Envelope: message.Envelope{RoutingKey: strconv.Itoa(i)}}, plenty())[0]
	}
	bind("a", "1")
	bind("b", "3")
	bind("a", "100")
	before, counts := make([]string, 8000), map[string]int{}
	for i := range before {
		before[i] = route(i)
		counts[before[i]]++
	}
	if counts["a"] < 1800 || counts["a"] > 2200 {
		t.Errorf("weights 1 and 3 gave %v", counts)
	}
	bind("c", "4")
	for i, was := range before {
		if now := route(i); now != was && now != "c" {
			t.Fatalf("key %d moved from %s to %s", i, was, now)
		}
	}
}

func TestManyKeysDoNotMultiplyBindings(t *testing.T) {
	for exchangeType, key := range map[string]string{"direct": "a", "topic": "#"} {
		table, _ := New[int](exchangeType, nil)
		table.Add(&Binding[int]{Key: key})
		for range 2 {
			if got := table.Match(nil, &message.Message{Envelope: message.Envelope{RoutingKey: "a"}, CC: []string{"a", "b"}, BCC: []string{"a"}}, plenty()); len(got) != 1 {
				t.Errorf("%s matched %d times", exchangeType, len(got))
			}
		}
	}
}
