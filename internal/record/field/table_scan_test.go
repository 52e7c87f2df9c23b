package field_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

// marked is an integer whose encoding random bytes will not repeat.
const marked = int64(0x0102030405060708)

// withMarked puts marked at a random place and depth in t.
func withMarked(r *rand.Rand, t field.Table, depth int) field.Table {
	var v any = marked
	for range r.IntN(depth) {
		if r.IntN(2) == 0 {
			v = []any{fieldtest.Value(r, 2), v, fieldtest.Value(r, 2)}
		} else {
			v = append(fieldtest.Table(r, 2), field.Field{"inner", v})
		}
	}
	return append(append(t, field.Field{"outer", v}), fieldtest.Table(r, 2)...)
}

func TestOnlyTheTagIsALegacyLong(t *testing.T) {
	t.Parallel()
	r := fieldtest.Seeded(t)
	for range 2000 {
		p, _ := randomProperties(r)
		p.Present |= field.HasHeaders
		p.Headers = withMarked(r, append(p.Headers, field.Field{"L", "L"}), 5)
		raw := field.AppendProperties(nil, &p)
		if field.HasLegacyLong(raw) {
			t.Fatalf("found one in %+v", p)
		}
		legacy := bytes.Replace(raw, []byte("l\x01\x02\x03\x04\x05\x06\x07\x08"), []byte("L\x01\x02\x03\x04\x05\x06\x07\x08"), 1)
		if !field.HasLegacyLong(legacy) {
			t.Fatalf("found none in %+v", p)
		}
		parsed, err := field.ParseProperties(legacy)
		if err != nil || !bytes.Equal(field.AppendProperties(nil, &parsed), raw) {
			t.Fatalf("%+v came back as %+v, %v", p, parsed, err)
		}
	}
}

// taskProperties are like a Celery task's, and have the letter L in their text.
func taskProperties() []byte {
	p := field.Properties{Present: field.HasContentType | field.HasHeaders, ContentType: "application/json"}
	for _, name := range []string{"lang", "task", "id", "root_id", "parent_id", "group", "argsrepr", "kwargsrepr", "origin"} {
		p.Headers = append(p.Headers, field.Field{name, "URL-7c9e6679-7425-40de-944b-e07fc1f90ae7"})
	}
	p.Headers = append(p.Headers, field.Field{"retries", int32(0)}, field.Field{"timelimit", []any{nil, nil}})
	return field.AppendProperties(nil, &p)
}

func TestLookingForALegacyLongAllocatesNothing(t *testing.T) {
	raw := taskProperties()
	if n := testing.AllocsPerRun(10, func() { field.HasLegacyLong(raw) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkHasLegacyLong(b *testing.B) {
	for name, raw := range map[string][]byte{
		"no headers": {0x10, 0, 2}, "no letter L": bytes.ReplaceAll(taskProperties(), []byte("L"), []byte("I")), "letter L": taskProperties(),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				field.HasLegacyLong(raw)
			}
		})
	}
}

func FuzzHasLegacyLong(f *testing.F) {
	f.Add(taskProperties())
	f.Add([]byte("\x20\x00\x00\x00\x00\x10\x01kA\x00\x00\x00\x09L\x00\x00\x00\x01\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		found := field.HasLegacyLong(raw)
		p, err := field.ParseProperties(raw)
		if err != nil {
			return
		}
		encoded, retagged := field.AppendProperties(nil, &p), false
		for i := range encoded {
			retagged = retagged || raw[i] == 'L' && encoded[i] == 'l'
		}
		if found != retagged {
			t.Fatalf("got %v for % x", found, raw)
		}
	})
}
