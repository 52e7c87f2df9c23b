package api

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// fillRandomly sets some fields of v, whatever fields its type has.
func fillRandomly(random *rand.Rand, v reflect.Value) {
	pieces := []string{"a", "order-7", strings.Repeat("x", 37), `"`, `\`, "/", "<&>", "\x00", "\b\f\n\r\t", "\x1b", "\x7f", "\u0085", "é", "\u2028",
		"\u2029", "\u202e", "\ufffd", "😀", "\xff", "\xe2\x80", "\xed\xa0\x80"}
	var text string
	for range random.IntN(5) {
		text += pieces[random.IntN(len(pieces))]
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Time:
		*p = time.Unix(random.Int64N(1<<33), random.Int64N(3)*random.Int64N(1e6)*1000).In(time.FixedZone("", random.IntN(2)*19800))
		return
	case *json.RawMessage:
		*p, _ = json.Marshal(map[string]any{text: []any{text, 2.5, nil}})
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() && random.IntN(3) > 0 {
				fillRandomly(random, field)
			}
		}
	case reflect.Pointer:
		if v.Set(reflect.New(v.Type().Elem())); random.IntN(3) > 0 {
			fillRandomly(random, v.Elem())
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), random.IntN(3), 3))
		for i := range v.Len() {
			fillRandomly(random, v.Index(i))
		}
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int32, reflect.Int64:
		v.SetInt(int64(random.Uint64()) >> random.IntN(64))
	default:
		v.SetUint(random.Uint64() >> random.IntN(64))
	}
}

func TestLongListsAreTheJSONOfTheStandardLibrary(t *testing.T) {
	t.Run("events", checkJSON[replay.Event])
	t.Run("deliveries", checkJSON[replay.Delivery])
	t.Run("messages", checkJSON[replay.Message])
}

func checkJSON[T any](t *testing.T) {
	require.True(t, isNumerous[T]())
	random := rand.New(rand.NewPCG(16, 5))
	var response bytes.Buffer
	for i := range 2000 {
		f := frame[T]{Item: new(T)}
		if i > 0 {
			fillRandomly(random, reflect.ValueOf(f.Item).Elem())
		}
		if i%100 == 99 {
			f = frame[T]{Error: "\xff<", Progress: &replay.Progress{Note: "é", Unread: &replay.Unread{Reasons: map[string]uint64{"b": 1, "a": 2}}}}
		}
		for _, v := range []any{f.Item, f} {
			var want, got bytes.Buffer
			for _, encoder := range []JSONEncoder{json.NewEncoder(&want), NewJSONEncoder[T](&got)} {
				encoder.SetEscapeHTML(i%2 == 0)
				require.NoError(t, encoder.Encode(v))
			}
			require.Equal(t, want.String(), got.String())
		}
		require.NoError(t, json.NewEncoder(&response).Encode(f))
	}
	// All are decoded before any is compared, since an item must not share the decoder's buffer.
	decodeAll := func(decode func(any) error) (all []frame[T]) {
		for f := (frame[T]{}); decode(&f) == nil; f = (frame[T]{}) {
			all = append(all, f)
		}
		return all
	}
	cut := response.Bytes()[:response.Len()-5]
	want, got := decodeAll(json.NewDecoder(bytes.NewReader(cut)).Decode), decodeAll(decoderFor[T](iotest.HalfReader(bytes.NewReader(cut))))
	require.Len(t, want, 1999)
	require.Len(t, got, 1999)
	for i := range want {
		require.Equal(t, want[i], got[i])
	}
}
