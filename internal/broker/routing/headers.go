package routing

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

type headers[D any] struct{ rules []headerRule[D] }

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

func (t *headers[D]) Add(b *Binding[D]) {
	anyOf, withX, _ := matchMode(b.Arguments)
	rule := headerRule[D]{binding: b, any: anyOf}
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
	t.rules = append(t.rules, rule)
}

func (t *headers[D]) Remove(b *Binding[D]) {
	t.rules = Remove(t.rules, b.Number, func(r headerRule[D]) record.Number { return r.binding.Number })
}

func (t *headers[D]) Match(dst []D, m *message.Message, left *Budget) []D {
	// Each header is looked up once, however many rules test it.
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
		return value != "" && (test.value == "" || test.value == value)
	}
	for _, rule := range t.rules {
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
