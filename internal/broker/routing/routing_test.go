package routing

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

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

// referenceHeadersMatch is the definition of a headers match.
func referenceHeadersMatch(anyOf bool, tests, headers field.Table) bool {
	passes := func(test field.Field) bool {
		v, present := headers.Get(test.Name)
		return present && (test.Value == nil || message.Canonical(v) == message.Canonical(test.Value))
	}
	if anyOf {
		return slices.ContainsFunc(tests, passes)
	}
	return !slices.ContainsFunc(tests, func(test field.Field) bool { return !passes(test) })
}

func TestHeadersAgreeWithTheirDefinition(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	randomTable := func() (fields field.Table) {
		for range rng.IntN([]int{4, 2 * maxIndexedTests}[rng.IntN(2)]) {
			values := []any{nil, int8(1), int64(1), int32(2), "v", []byte("v"), "", true}
			fields = append(fields, field.Field{Name: strconv.Itoa(rng.IntN(5)), Value: values[rng.IntN(len(values))]})
		}
		return fields
	}
	table := &headers[record.Number]{}
	var live []*Binding[record.Number]
	for n := range record.Number(2000) {
		b := &Binding[record.Number]{Number: n, Destination: n, Arguments: randomTable().With("x-match", []string{"all", "any"}[rng.IntN(2)])}
		table.Add(b)
		if live = append(live, b); len(live) > 20 {
			i := rng.IntN(len(live))
			table.Remove(live[i])
			live = slices.Delete(live, i, i+1)
		}
		m := &message.Message{Properties: field.Properties{Headers: randomTable()}}
		var want []record.Number
		for _, b := range live {
			if referenceHeadersMatch(field.Lookup[string](b.Arguments, "x-match") == "any", b.Arguments.Without("x-match"), m.Properties.Headers) {
				want = append(want, b.Number)
			}
		}
		if got := table.Match(nil, m, plenty()); !slices.Equal(got, want) {
			t.Fatalf("headers %v matched %v, want %v", m.Properties.Headers, got, want)
		}
	}
	for _, b := range live {
		table.Remove(b)
	}
	if len(table.byTest)+len(table.names)+len(table.unindexed) > 0 {
		t.Errorf("entries are left with no binding: %+v", table)
	}
}

func TestHeadersSkipBindingsForOtherValues(t *testing.T) {
	for _, mode := range []string{"all", "any"} {
		table := &headers[int]{}
		for i := range 1000 {
			arguments := field.Table{{Name: "x-match", Value: mode}, {Name: "kind", Value: mode}, {Name: "tenant", Value: int64(i)}}
			table.Add(&Binding[int]{Number: record.Number(i), Destination: i, Arguments: arguments})
		}
		m := &message.Message{Properties: field.Properties{Headers: field.Table{{Name: "kind", Value: "all"}, {Name: "tenant", Value: int64(7)}}}}
		left := Budget(20)
		if got := table.Match(nil, m, &left); !slices.Equal(got, []int{7}) || left < 0 {
			t.Errorf("%s matched %v, with %d of its budget left", mode, got, left)
		}
	}
}

// A key must reach the same queue after an upgrade, so the scores are fixed.
func TestConsistentHashChoosesTheHighestScore(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	table, _ := New[string]("x-consistent-hash", nil)
	var live []*Binding[string]
	for n := range record.Number(2000) {
		name := strconv.Itoa(rng.IntN(60))
		b := &Binding[string]{Number: n, Key: strconv.Itoa(1 + rng.IntN(100)), Name: name, Destination: name}
		table.Add(b)
		if live = append(live, b); len(live) > 40 {
			i := rng.IntN(len(live))
			table.Remove(live[i])
			live = slices.Delete(live, i, i+1)
		}
		key, want, best, seen := strconv.Itoa(rng.Int()), "", 0.0, map[string]bool{}
		for _, b := range live {
			digest := xxhash.NewWithSeed(xxhash.Sum64String(b.Name))
			_, _ = digest.WriteString(key)
			weight, _ := strconv.ParseFloat(b.Key, 64)
			if score := weight / -math.Log((float64(digest.Sum64()>>12)+0.5)/(1<<52)); score > best && !seen[b.Name] {
				want, best = b.Name, score
			}
			seen[b.Name] = true
		}
		if got := table.Match(nil, &message.Message{Envelope: message.Envelope{RoutingKey: key}}, plenty()); !slices.Equal(got, []string{want}) {
			t.Fatalf("key %s went to %v, want %s", key, got, want)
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
