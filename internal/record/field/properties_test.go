package field_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

// randomProperties returns properties with every field set, and the same with only
// the present ones. It relies on the struct listing them in the order of their flags.
func randomProperties(r *rand.Rand) (full, present field.Properties) {
	fieldtest.Fill(r, reflect.ValueOf(&full).Elem())
	full.Present &^= field.HasClusterID - 1
	present = full
	v := reflect.ValueOf(&present).Elem()
	for i := 1; i < v.NumField(); i++ {
		if full.Present&(field.HasContentType>>(i-1)) == 0 {
			v.Field(i).SetZero()
		}
	}
	return full, present
}

func TestPropertiesRoundTrip(t *testing.T) {
	r := fieldtest.Seeded(t)
	for range 1000 {
		full, want := randomProperties(r)
		raw := field.AppendProperties(nil, &full)
		if got, err := field.ParseProperties(raw); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
		if got, err := field.ParseProperties(raw[:r.IntN(len(raw))]); err == nil {
			t.Fatalf("a cut list was accepted as %+v", got)
		}
	}
}

func TestBadPropertiesAreRefused(t *testing.T) {
	for _, raw := range []string{"\x00\x01\x00\x00", "\x00\x02", "\x00\x00\x00"} {
		if got, err := field.ParseProperties([]byte(raw)); err == nil {
			t.Errorf("%q was accepted as %+v", raw, got)
		}
	}
}

func FuzzParseProperties(f *testing.F) {
	encode := func(p field.Properties) []byte { return field.AppendProperties(nil, &p) }
	r := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		p, _ := randomProperties(r)
		f.Add(encode(p))
	}
	f.Fuzz(func(t *testing.T, raw []byte) { fieldtest.CheckStable(t, raw, field.ParseProperties, encode) })
}
