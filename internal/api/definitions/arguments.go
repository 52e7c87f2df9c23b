package definitions

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/record/field"
)

// maxArguments is what fits a frame, and so what a client could have declared.
const maxArguments = 128 << 10

// Table returns arguments, decoded from JSON with UseNumber, as AMQP has them.
// As in RabbitMQ, a number is a long or a double.
func Table(arguments map[string]any) (field.Table, error) {
	v, err := toField(arguments)
	if err != nil {
		return nil, err
	}
	t := v.(field.Table)
	encoded := field.AppendTable(nil, t)
	if len(encoded) > maxArguments {
		return nil, errors.New("they are larger than 128 KiB")
	}
	_, err = field.ParseTable(encoded)
	return t, err
}

func toField(v any) (_ any, err error) {
	switch v := v.(type) {
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			return v.Float64()
		}
		return v.Int64()
	case []any:
		items := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			items[i], err = toField(v[i])
		}
		return items, err
	case map[string]any:
		t := field.Table{}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if len(name) > 255 {
				return nil, fmt.Errorf("the name %.20q has more than 255 bytes", name)
			}
			value, err := toField(v[name])
			if err != nil {
				return nil, err
			}
			t = append(t, field.Field{Name: name, Value: value})
		}
		return t, nil
	}
	return v, nil
}

// Object returns a table in a form that encodes as JSON. It is never nil.
func Object(t field.Table) map[string]any {
	o := map[string]any{}
	// Of two fields with one name, the first counts.
	for _, f := range slices.Backward(t) {
		o[f.Name] = fromField(f.Value)
	}
	return o
}

func fromField(v any) any {
	switch v := v.(type) {
	case field.Table:
		return Object(v)
	case []any:
		items := make([]any, len(v))
		for i := range v {
			items[i] = fromField(v[i])
		}
		return items
	case []byte:
		return string(v)
	case field.Decimal:
		return fromField(float64(v.Value) / math.Pow10(int(v.Scale)))
	case float32:
		return fromField(float64(v))
	case float64:
		text := strconv.FormatFloat(v, 'g', -1, 64)
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return text
		}
		// A binding on 1.0 must not come back as one on 1.
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return json.Number(text)
	}
	return v
}
