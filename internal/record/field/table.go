package field

import (
	"slices"
	"strings"
)

// Table is a field table, in wire order. A name may occur more than once.
type Table []Field

// Field is one entry of a Table. Value is a bool, int8, int16, int32, int64, uint8,
// uint16, uint32, float32, float64, Decimal, string, []byte, Timestamp, Table, nil,
// or a []any of these.
type Field struct {
	Name  string
	Value any
}

// Decimal is Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// Timestamp counts seconds since the Unix epoch.
type Timestamp int64

// Get returns the value of the first field with this name.
func (t Table) Get(name string) (any, bool) {
	if i := t.index(name); i >= 0 {
		return t[i].Value, true
	}
	return nil, false
}

// Lookup returns the value of a field if it has type T, else zero.
func Lookup[T any](t Table, name string) T {
	v, _ := t.Get(name)
	typed, _ := v.(T)
	return typed
}

// With returns a shallow copy with exactly one field of this name, set to v. It
// replaces the first such field, or goes last.
func (t Table) With(name string, v any) Table {
	changed := append(make(Table, 0, len(t)+1), t...)
	changed.Set(name, v)
	return changed
}

// Set is With for a table that is not shared: it changes t in place.
func (t *Table) Set(name string, v any) {
	at := t.index(name)
	if at < 0 {
		*t = append(*t, Field{name, v})
		return
	}
	(*t)[at].Value = v
	rest := slices.DeleteFunc((*t)[at+1:], func(f Field) bool { return f.Name == name })
	*t = (*t)[:at+1+len(rest)]
}

// Without returns a shallow copy with no field of this name.
func (t Table) Without(name string) Table {
	rest := make(Table, 0, len(t))
	for _, f := range t {
		if f.Name != name {
			rest = append(rest, f)
		}
	}
	return rest
}

// Sorted returns a copy sorted by name, as is every table within it. Arrays, and
// fields of the same name, keep their order.
func (t Table) Sorted() Table {
	sorted := slices.Clone(t)
	for i := range sorted {
		sorted[i].Value = sortedValue(sorted[i].Value)
	}
	slices.SortStableFunc(sorted, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	return sorted
}

func sortedValue(v any) any {
	switch v := v.(type) {
	case Table:
		return v.Sorted()
	case []any:
		items := slices.Clone(v)
		for i := range items {
			items[i] = sortedValue(items[i])
		}
		return items
	}
	return v
}

func (t Table) index(name string) int {
	return slices.IndexFunc(t, func(f Field) bool { return f.Name == name })
}

// Integer returns a field value of any integer width. A Timestamp is not an integer.
func Integer(v any) (int64, bool) {
	switch v := v.(type) {
	case int8:
		return int64(v), true
	case int16:
		return int64(v), true
	case int32:
		return int64(v), true
	case int64:
		return v, true
	case uint8:
		return int64(v), true
	case uint16:
		return int64(v), true
	case uint32:
		return int64(v), true
	}
	return 0, false
}

// TypeName returns the name that RabbitMQ's error texts give to a field value's type.
func TypeName(v any) string {
	switch v.(type) {
	case bool:
		return "bool"
	case int8:
		return "byte"
	case int16:
		return "short"
	case int32:
		return "signedint"
	case int64:
		return "long"
	case uint8:
		return "unsignedbyte"
	case uint16:
		return "unsignedshort"
	case uint32:
		return "unsignedint"
	case float32:
		return "float"
	case float64:
		return "double"
	case Decimal:
		return "decimal"
	case string:
		return "longstr"
	case []byte:
		return "binary"
	case Timestamp:
		return "timestamp"
	case []any:
		return "array"
	case Table:
		return "table"
	case nil:
		return "void"
	}
	return "unknown"
}
