// Package fieldtest makes random field values for tests of the codecs.
package fieldtest

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the random tests; 0 picks one")

// Seeded returns a generator, and logs the flag that repeats it.
func Seeded(t *testing.T) *rand.Rand {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// Bytes returns n random bytes.
func Bytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// String returns a random short string.
func String(r *rand.Rand) string {
	return string(Bytes(r, []int{0, 1, 7, 20, 255}[r.IntN(5)]))
}

// Table returns a random table, nested up to depth.
func Table(r *rand.Rand, depth int) (t field.Table) {
	for range r.IntN(4) {
		t = append(t, field.Field{Name: String(r), Value: Value(r, depth)})
	}
	return t
}

// Value returns a random value, nested up to depth.
func Value(r *rand.Rand, depth int) any {
	n := r.Uint64()
	if depth > 0 && n%4 == 0 {
		return Table(r, depth-1)
	}
	if depth > 0 && n%4 == 1 {
		items := []any{}
		for range r.IntN(4) {
			items = append(items, Value(r, depth-1))
		}
		return items
	}
	n = r.Uint64()
	scalars := []any{
		n%2 == 0, int8(n), int16(n), int32(n), int64(n), uint8(n), uint16(n), uint32(n), r.Float32(), r.NormFloat64(),
		field.Decimal{Scale: uint8(n >> 40), Value: int32(n)}, String(r), []byte(String(r)), field.Timestamp(n), nil,
	}
	return scalars[r.IntN(len(scalars))]
}

// Fill fills every field of a method or of Properties.
func Fill(r *rand.Rand, v reflect.Value) {
	for _, f := range v.Fields() {
		switch {
		case f.CanUint():
			f.SetUint(r.Uint64())
		case f.CanInt():
			f.SetInt(r.Int64())
		case f.Kind() == reflect.Bool:
			f.SetBool(r.IntN(2) == 0)
		case f.Kind() == reflect.String:
			f.SetString(String(r))
		case f.Kind() == reflect.Struct:
			Fill(r, f)
		default:
			f.Set(reflect.ValueOf(Table(r, 3)))
		}
	}
}

// CheckStable checks, for any input that parses: the result does not alias the input,
// and its encoding is no longer than the input and survives another round unchanged.
func CheckStable[T any](t *testing.T, input []byte, parse func([]byte) (T, error), encode func(T) []byte) {
	scratch := bytes.Clone(input)
	parsed, err := parse(scratch)
	if err != nil {
		return
	}
	first := encode(parsed)
	for i := range scratch {
		scratch[i] ^= 0xff
	}
	if !bytes.Equal(encode(parsed), first) {
		t.Fatal("the result aliases the input")
	}
	if len(first) > len(input) {
		t.Fatalf("% x grew to % x", input, first)
	}
	again, err := parse(first)
	if err != nil || !bytes.Equal(encode(again), first) {
		t.Fatalf("% x came back as %+v, %v", first, again, err)
	}
}
