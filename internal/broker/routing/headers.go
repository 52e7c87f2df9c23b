package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// maxIndexedTests bounds the index entries of one binding, which are charged to the memory estimate of its arguments.
const maxIndexedTests = 8

// headers indexes its rules by header value, so that a message is tested only against rules that it may match.
type headers[D any] struct {
	// byTest lists a rule under tests of which every matching message passes at least one.
	byTest map[headerTest]headerRules[D]
	// names counts the keys of byTest by header name.
	names map[string]int
	// unindexed are tested against every message.
	unindexed headerRules[D]
}

// headerRules are in the order of their bindings' numbers.
type headerRules[D any] []*headerRule[D]

func (all headerRules[D]) without(b *Binding[D]) headerRules[D] {
	return Remove(all, b.Number, func(r *headerRule[D]) record.Number { return r.binding.Number })
}

type headerRule[D any] struct {
	binding *Binding[D]
	any     bool
	tests   []headerTest
}

type headerTest struct {
	name string
	// value is in canonical form, or empty if the header need only be present.
	value string
}

func (t headerTest) acceptsAnyValue() bool { return t.value == "" }

// matchMode reads x-match.
func matchMode(arguments field.Table) (anyOf, withX, valid bool) {
	v, given := arguments.Get("x-match")
	mode, _ := v.(string)
	mode, withX = strings.CutSuffix(mode, "-with-x")
	return mode == "any", withX, !given || mode == "any" || mode == "all"
}

func (*headers[D]) Check(_ string, arguments field.Table) error {
	if _, _, valid := matchMode(arguments); !valid {
		v, _ := arguments.Get("x-match")
		return fmt.Errorf("invalid x-match field value '%v'; expected all, any, all-with-x or any-with-x", v)
	}
	return nil
}

func newHeaderRule[D any](b *Binding[D]) *headerRule[D] {
	anyOf, withX, _ := matchMode(b.Arguments)
	rule := &headerRule[D]{binding: b, any: anyOf}
	for _, f := range b.Arguments {
		if f.Name == "x-match" || !withX && strings.HasPrefix(f.Name, "x-") {
			continue
		}
		test := headerTest{name: f.Name}
		if f.Value != nil {
			test.value = message.Canonical(f.Value)
		}
		rule.tests = append(rule.tests, test)
	}
	return rule
}

func (t *headers[D]) Add(b *Binding[D]) {
	rule := newHeaderRule(b)
	keys := t.keysFor(rule)
	if len(keys) == 0 {
		t.unindexed = append(t.unindexed, rule)
	} else if t.byTest == nil {
		t.byTest, t.names = map[headerTest]headerRules[D]{}, map[string]int{}
	}
	for _, key := range keys {
		listed := t.byTest[key]
		if len(listed) == 0 {
			t.names[key.name]++
		}
		// A binding's arguments may repeat a test.
		if len(listed) == 0 || listed[len(listed)-1] != rule {
			t.byTest[key] = append(listed, rule)
		}
	}
}

// keysFor returns the tests under which to index a rule, if any.
func (t *headers[D]) keysFor(rule *headerRule[D]) []headerTest {
	valued := slices.DeleteFunc(slices.Clone(rule.tests), headerTest.acceptsAnyValue)
	switch {
	case len(valued) == 0:
		return nil
	case !rule.any:
		// One test is enough. The least used is likely to be the most selective.
		return []headerTest{slices.MinFunc(valued, func(a, b headerTest) int { return cmp.Compare(len(t.byTest[a]), len(t.byTest[b])) })}
	case len(valued) == len(rule.tests) && len(valued) <= maxIndexedTests:
		return valued
	}
	return nil
}

func (t *headers[D]) Remove(b *Binding[D]) {
	t.unindexed = t.unindexed.without(b)
	for _, key := range newHeaderRule(b).tests {
		listed, found := t.byTest[key]
		if !found {
			continue
		}
		if t.byTest[key] = listed.without(b); len(t.byTest[key]) == 0 {
			delete(t.byTest, key)
			if t.names[key.name]--; t.names[key.name] == 0 {
				delete(t.names, key.name)
			}
		}
	}
}

func (t *headers[D]) Match(dst []D, m *message.Message, left *Budget) []D {
	// values has the canonical value of each header that has been looked up, or "" if it is absent.
	values := map[string]string{}
	passes := func(test headerTest) bool {
		value, known := values[test.name]
		if *left--; !known {
			*left -= Budget(len(m.Properties.Headers))
			if v, present := m.Properties.Headers.Get(test.name); present {
				value = message.Canonical(v)
			}
			values[test.name] = value
		}
		return value != "" && (test.acceptsAnyValue() || test.value == value)
	}
	for _, rule := range t.candidates(m, values, left) {
		matched := !rule.any
		for _, test := range rule.tests {
			if *left < 0 {
				return dst
			}
			if passes(test) == rule.any {
				matched = rule.any
				break
			}
		}
		if matched && rule.binding.isLive() {
			dst = append(dst, rule.binding.Destination)
		}
	}
	return dst
}

// candidates returns the rules that m may match, each once. It adds the headers that it looks up to values.
func (t *headers[D]) candidates(m *message.Message, values map[string]string, left *Budget) headerRules[D] {
	found, merged := t.unindexed, false
	if len(t.names) == 0 {
		return found
	}
	*left -= Budget(len(m.Properties.Headers))
	for _, f := range m.Properties.Headers {
		// Only the first header of a name counts.
		if t.names[f.Name] == 0 || values[f.Name] != "" {
			continue
		}
		values[f.Name] = message.Canonical(f.Value)
		switch listed := t.byTest[headerTest{f.Name, values[f.Name]}]; {
		case len(listed) == 0:
		case len(found) == 0:
			found = listed
		case merged:
			found = append(found, listed...)
		default:
			found, merged = slices.Concat(found, listed), true
		}
	}
	if merged {
		*left -= Budget(len(found))
		slices.SortFunc(found, func(a, b *headerRule[D]) int { return cmp.Compare(a.binding.Number, b.binding.Number) })
		found = slices.Compact(found)
	}
	return found
}
