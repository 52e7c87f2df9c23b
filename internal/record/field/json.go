package field

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// maxJSONTable is the largest table that fits a frame, and so the largest that a client could have declared.
const maxJSONTable = 128 << 10

// TableFromJSON converts a JSON object, decoded with UseNumber, to a table. As in RabbitMQ, a number becomes a long or
// a double.
func TableFromJSON(object map[string]any) (Table, error) {
	v, err := valueFromJSON(object)
	if err != nil {
		return nil, err
	}
	t := v.(Table)
	encoded := AppendTable(nil, t)
	if len(encoded) > maxJSONTable {
		return nil, errors.New("they are larger than 128 KiB")
	}
	_, err = ParseTable(encoded)
	return t, err
}

func valueFromJSON(v any) (_ any, err error) {
	switch v := v.(type) {
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			return v.Float64()
		}
		return v.Int64()
	case []any:
		items := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			items[i], err = valueFromJSON(v[i])
		}
		return items, err
	case map[string]any:
		t := Table{}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if len(name) > MaxShortString {
				return nil, fmt.Errorf("the name %.20q has more than 255 bytes", name)
			}
			value, err := valueFromJSON(v[name])
			if err != nil {
				return nil, err
			}
			t = append(t, Field{Name: name, Value: value})
		}
		return t, nil
	}
	return v, nil
}

// A NumberStyle says how [Table.ToJSON] writes floats and decimals.
type NumberStyle int

const (
	// ShortestNumbers writes a float in its shortest form, such as 1, and a decimal exactly, such as 150e-2.
	ShortestNumbers NumberStyle = iota
	// MarkFloats writes both as doubles with a point or an exponent, such as 1.0, so that [TableFromJSON] does not
	// turn them into integers. A binding on 1.0 is not a binding on 1.
	MarkFloats
)

// ToJSON returns the table in types that encoding/json can write. The result is never nil. Byte arrays become strings,
// and so do NaN and the infinities. Of two fields with the same name, the first is kept.
func (t Table) ToJSON(style NumberStyle) map[string]any {
	object := make(map[string]any, len(t))
	for _, f := range slices.Backward(t) {
		object[f.Name] = style.value(f.Value)
	}
	return object
}

func (style NumberStyle) value(v any) any {
	switch v := v.(type) {
	case Table:
		return v.ToJSON(style)
	case []any:
		items := make([]any, len(v))
		for i := range v {
			items[i] = style.value(v[i])
		}
		return items
	case []byte:
		return string(v)
	case Decimal:
		return style.number(float64(v.Value)/math.Pow10(int(v.Scale)), json.Number(fmt.Sprintf("%de-%d", v.Value, v.Scale)))
	case float32:
		return style.number(float64(v), v)
	case float64:
		return style.number(v, v)
	}
	return v
}

func (style NumberStyle) number(f float64, shortest any) any {
	text := strconv.FormatFloat(f, 'g', -1, 64)
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return text
	case style == ShortestNumbers:
		return shortest
	case !strings.ContainsAny(text, ".e"):
		text += ".0"
	}
	return json.Number(text)
}
