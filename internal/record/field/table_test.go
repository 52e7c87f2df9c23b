package field_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

func TestTablesRoundTrip(t *testing.T) {
	r := fieldtest.Seeded(t)
	for range 2000 {
		want := fieldtest.Table(r, 4)
		encoded := field.AppendTable([]byte("before"), want)[len("before"):]
		if got, err := field.ParseTable(encoded); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("ParseTable: got %v, %v; want %v", got, err, want)
		}
		if got, err := field.ParseFields(encoded[4:]); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("ParseFields: got %v, %v; want %v", got, err, want)
		}
	}
}

func TestFieldTypes(t *testing.T) {
	for _, c := range []struct {
		encoded string
		value   any
		name    string
		integer int64 // 0: not an integer
	}{
		{"t\x02", true, "bool", 0},
		{"b\xff", int8(-1), "byte", -1},
		{"s\xff\xfe", int16(-2), "short", -2},
		{"I\xff\xff\xff\xfd", int32(-3), "signedint", -3},
		{"l\xff\xff\xff\xff\xff\xff\xff\xfc", int64(-4), "long", -4},
		{"L\xff\xff\xff\xff\xff\xff\xff\xfb", int64(-5), "long", -5},
		{"B\xff", uint8(255), "unsignedbyte", 255},
		{"u\xff\xfe", uint16(65534), "unsignedshort", 65534},
		{"i\xff\xff\xff\xfd", uint32(1<<32 - 3), "unsignedint", 1<<32 - 3},
		{"f\x3f\xc0\x00\x00", float32(1.5), "float", 0},
		{"d\x40\x00\x00\x00\x00\x00\x00\x00", 2.0, "double", 0},
		{"D\x02\x00\x00\x01\x00", field.Decimal{2, 256}, "decimal", 0},
		{"S\x00\x00\x00\x011", "1", "longstr", 0},
		{"x\x00\x00\x00\x01a", []byte("a"), "binary", 0},
		{"T\x00\x00\x00\x00\x00\x00\x00\x09", field.Timestamp(9), "timestamp", 0},
		{"A\x00\x00\x00\x01V", []any{nil}, "array", 0},
		{"F\x00\x00\x00\x03\x01nV", field.Table{{"n", nil}}, "table", 0},
		{"V", nil, "void", 0},
	} {
		got, err := field.ParseFields([]byte("\x01k" + c.encoded))
		if err != nil || !reflect.DeepEqual(got, field.Table{{"k", c.value}}) {
			t.Errorf("%q: got %#v, %v", c.encoded, got, err)
		}
		if name := field.TypeName(c.value); name != c.name {
			t.Errorf("%q: called %s, want %s", c.encoded, name, c.name)
		}
		if n, ok := field.Integer(c.value); n != c.integer || ok != (c.integer != 0) {
			t.Errorf("%q: field.Integer gave %d, %v", c.encoded, n, ok)
		}
	}
}

func TestBadTablesAreRefused(t *testing.T) {
	for name, encoded := range map[string]string{
		"nothing":                    "",
		"length past the end":        "\xff\xff\xff\xff\x01kV",
		"bytes after the table":      "\x00\x00\x00\x03\x01kV\x00",
		"name with no value":         "\x00\x00\x00\x02\x01k",
		"the specification's U":      "\x00\x00\x00\x05\x01kU\x00\x01",
		"string that leaves a table": "\x00\x00\x00\x11\x01kF\x00\x00\x00\x07\x01sS\x00\x00\x00\x03\x01nV",
		"item that leaves an array":  "\x00\x00\x00\x0b\x01kA\x00\x00\x00\x01b\x01nV",
	} {
		if got, err := field.ParseTable([]byte(encoded)); err == nil {
			t.Errorf("%s: accepted as %v", name, got)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	for name, wrap := range map[string]func(any) any{
		"tables": func(v any) any { return field.Table{{"t", v}} },
		"arrays": func(v any) any { return []any{v} },
	} {
		var v any
		for range field.MaxNesting - 1 {
			v = wrap(v)
		}
		if _, err := field.ParseTable(field.AppendTable(nil, field.Table{{"k", v}})); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if _, err := field.ParseTable(field.AppendTable(nil, field.Table{{"k", wrap(v)}})); !errors.Is(err, field.ErrNesting) {
			t.Errorf("%s past the limit: %v", name, err)
		}
	}
}

func TestTableEditsLeaveTheOriginal(t *testing.T) {
	build := func() field.Table {
		return field.Table{{"b", "first"}, {"a", []any{field.Table{{"z", nil}, {"y", nil}}, "item"}}, {"b", "second"}}
	}
	table := build()
	a := table[1]
	for name, c := range map[string]struct{ got, want field.Table }{
		"With, new":      {table.With("c", true), append(build(), field.Field{"c", true})},
		"With, existing": {table.With("b", true), field.Table{{"b", true}, a}},
		"With, on nil":   {field.Table(nil).With("b", true), field.Table{{"b", true}}},
		"Without":        {table.Without("b"), field.Table{a}},
		"Sorted":         {table.Sorted(), field.Table{{"a", []any{field.Table{{"y", nil}, {"z", nil}}, "item"}}, table[0], table[2]}},
		"original":       {table, build()},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
	if v, ok := table.Get("b"); v != "first" || !ok {
		t.Errorf("Get(b) = %v, %v", v, ok)
	}
	if v, ok := table.Get("c"); ok {
		t.Errorf("Get(c) = %v", v)
	}
}

func fuzzTables(f *testing.F, parse func([]byte) (field.Table, error), prefix int) {
	encode := func(t field.Table) []byte { return field.AppendTable(nil, t)[prefix:] }
	r := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		f.Add(encode(fieldtest.Table(r, 3)))
	}
	f.Fuzz(func(t *testing.T, b []byte) { fieldtest.CheckStable(t, b, parse, encode) })
}

func FuzzParseTable(f *testing.F)  { fuzzTables(f, field.ParseTable, 0) }
func FuzzParseFields(f *testing.F) { fuzzTables(f, field.ParseFields, 4) }
