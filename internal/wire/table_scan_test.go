package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// marked is an integer whose encoding random bytes will not repeat.
const marked = int64(0x0102030405060708)

// withMarked puts marked at a random place and depth in t.
func withMarked(r *rand.Rand, t Table, depth int) Table {
	var v any = marked
	for range r.IntN(depth) {
		if r.IntN(2) == 0 {
			v = []any{randomValue(r, 2), v, randomValue(r, 2)}
		} else {
			v = append(randomTable(r, 2), Field{"inner", v})
		}
	}
	return append(append(t, Field{"outer", v}), randomTable(r, 2)...)
}

func TestOnlyTheTagIsALegacyLong(t *testing.T) {
	t.Parallel()
	r := seeded(t)
	for range 2000 {
		p, _ := randomProperties(r)
		p.Present |= HasHeaders
		p.Headers = withMarked(r, append(p.Headers, Field{"L", "L"}), 5)
		raw := AppendProperties(nil, &p)
		if HasLegacyLong(raw) {
			t.Fatalf("found one in %+v", p)
		}
		legacy := bytes.Replace(raw, []byte("l\x01\x02\x03\x04\x05\x06\x07\x08"), []byte("L\x01\x02\x03\x04\x05\x06\x07\x08"), 1)
		if !HasLegacyLong(legacy) {
			t.Fatalf("found none in %+v", p)
		}
		parsed, err := ParseProperties(legacy)
		if err != nil || !bytes.Equal(AppendProperties(nil, &parsed), raw) {
			t.Fatalf("%+v came back as %+v, %v", p, parsed, err)
		}
	}
}

// taskProperties are like a Celery task's, and have the letter L in their text.
func taskProperties() []byte {
	p := Properties{Present: HasContentType | HasHeaders, ContentType: "application/json"}
	for _, name := range []string{"lang", "task", "id", "root_id", "parent_id", "group", "argsrepr", "kwargsrepr", "origin"} {
		p.Headers = append(p.Headers, Field{name, "URL-7c9e6679-7425-40de-944b-e07fc1f90ae7"})
	}
	p.Headers = append(p.Headers, Field{"retries", int32(0)}, Field{"timelimit", []any{nil, nil}})
	return AppendProperties(nil, &p)
}

func TestLookingForALegacyLongAllocatesNothing(t *testing.T) {
	raw := taskProperties()
	if n := testing.AllocsPerRun(10, func() { HasLegacyLong(raw) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkHasLegacyLong(b *testing.B) {
	for name, raw := range map[string][]byte{
		"no headers": {0x10, 0, 2}, "no letter L": bytes.ReplaceAll(taskProperties(), []byte("L"), []byte("I")), "letter L": taskProperties(),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				HasLegacyLong(raw)
			}
		})
	}
}

func FuzzHasLegacyLong(f *testing.F) {
	f.Add(taskProperties())
	f.Add([]byte("\x20\x00\x00\x00\x00\x10\x01kA\x00\x00\x00\x09L\x00\x00\x00\x01\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		found := HasLegacyLong(raw)
		p, err := ParseProperties(raw)
		if err != nil {
			return
		}
		encoded, retagged := AppendProperties(nil, &p), false
		for i := range encoded {
			retagged = retagged || raw[i] == 'L' && encoded[i] == 'l'
		}
		if found != retagged {
			t.Fatalf("got %v for % x", found, raw)
		}
	})
}
