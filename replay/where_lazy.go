package replay

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/spoormq/spoor/internal/codec"
)

// A lazyBody is unpacked, decoded and parsed only when an expression uses it. So an earlier test, of content_type for example, saves
// that work and keeps the message from counting as unread.
type lazyBody struct {
	readBody
	isRead, parsed, isJSON bool
	// asString is its text, once the expression has used that.
	asString, value any
	// readFailure is why the expression's last use of it may have missed something. If blind is set too, that use got nothing from
	// a body that could not be decoded, so even a true result does not count.
	readFailure string
	blind       bool
}

// use returns the body, and notes what is wrong with it as the outcome of this use.
func (e *evaluator) use() *lazyBody {
	b := &e.body
	if !b.isRead {
		b.readBody, b.isRead = e.schemas.read(e.vhost, &e.content, &e.properties), true
		size := len(b.unpacked) + len(b.JSON)
		e.budget.earn(max(0, size-len(e.content.Body)))
		if e.isWorker && size > batchBytes {
			// A worker that runs out of steps gives the message back.
			b.unpacked, b.JSON, e.budget.steps = nil, nil, -1
		}
	}
	if b.readFailure, b.blind = b.failure(), false; b.Partial {
		b.readFailure = UnreadUnknownFields
	}
	return b
}

func (e *evaluator) searchText(args ...any) (any, error) {
	wanted, _ := args[0].(string)
	return e.bodyContains(func(text []byte) bool { return bytes.Contains(text, []byte(wanted)) })
}

// bodyContains searches a decoded body's own bytes too, since its JSON has byte strings in base64 and lacks unknown fields.
func (e *evaluator) bodyContains(found func([]byte) bool) (bool, error) {
	b := e.use()
	if err := e.budget.spend(1 + (len(b.unpacked)+len(b.JSON))/bytesPerStep); err != nil {
		return false, err
	}
	contains := found(b.text()) || b.JSON != nil && found(b.unpacked)
	if contains {
		b.readFailure = b.unpackFailure
	}
	b.blind = !contains && b.decodeErr != nil
	return contains, nil
}

func (e *evaluator) text() any {
	b := e.use()
	if b.asString == nil {
		b.asString = string(b.text())
	}
	return b.asString
}

func (e *evaluator) value() any {
	b := e.use()
	if b.blind = b.decodeErr != nil; b.blind {
		return nil
	}
	if !b.parsed {
		aliased := b.format == codec.Protobuf && len(e.usage.camelCase) > 0
		b.value, b.isJSON = e.parser.parse(b.text(), choose(aliased, wholeValue, &e.usage.body))
		if b.parsed = true; aliased {
			addJSONNames(b.value, e.usage.camelCase)
		}
	}
	if b.Partial && e.usage.body.isWithin(b.value) {
		b.readFailure = ""
	}
	if !b.isJSON && len(b.unpacked) > 0 {
		b.readFailure = cmp.Or(b.readFailure, UnreadNotJSON)
	}
	return b.value
}

// isWithin reports whether all that s selects is in v, so that further fields could not change a result.
func (s *selection) isWithin(v any) bool {
	switch v := v.(type) {
	case []any:
		return s.uses == 0
	case map[string]any:
		for name, inner := range s.fields {
			if value, ok := v[name]; !ok || !inner.isWithin(value) {
				return false
			}
		}
		return s.uses == 0
	}
	return true
}

// addJSONNames lets an expression call a Protobuf field customer_id by the name that other tools show, customerId.
func addJSONNames(v any, wanted map[string]bool) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			addJSONNames(item, wanted)
		}
	case map[string]any:
		var aliased []string
		for name, value := range v {
			if addJSONNames(value, wanted); strings.Contains(name, "_") && wanted[jsonName(name)] {
				aliased = append(aliased, name)
			}
		}
		for _, name := range aliased {
			if _, taken := v[jsonName(name)]; !taken {
				v[jsonName(name)] = v[name]
			}
		}
	}
}

func jsonName(field string) string {
	words := strings.Split(field, "_")
	for i, word := range words {
		if i > 0 && word != "" {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
