package codec_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"
	"github.com/tinylib/msgp/msgp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/spoormq/spoor/internal/codec"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(s)
	if err != nil {
		panic(err)
	}
	return b
}

func file(t testing.TB, name string) []byte {
	b, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return b
}

func shop(t testing.TB, mappings ...codec.Mapping) *codec.Registry {
	r := new(codec.Registry)
	_, err := r.Add(codec.Schema{DescriptorSet: file(t, "shop.pb"), Mappings: mappings})
	require.NoError(t, err)
	return r
}

// decode takes a content type, or else the name of a Protobuf type.
func decode(r *codec.Registry, as string, body []byte) (codec.Decoded, error) {
	switch format, _ := codec.FormatOf(as); format {
	case codec.MessagePack:
		return codec.DecodeMessagePack(body, as)
	case codec.CBOR:
		return codec.DecodeCBOR(body)
	}
	return r.Decode(body, codec.Envelope{Type: as})
}

// The long ones were written by Python's msgpack, cbor2 and protobuf.
var examples = []struct{ as, body, want string }{
	{"msgpack", "87a17a0107c40200ffc4016bcfffffffffffffffffc0d380000000000000009201a161cb7ff8000000000000a174d7ff3b9aca0069a42a40a165c7032a616263",
		`{"z":1,"7":"AP8=","k":18446744073709551615,"null":-9223372036854775808,"[1,\"a\"]":"NaN","t":"2026-03-01T12:00:00.25Z","e":{"@ext":42,"data":"YWJj"}}`},
	{"msgpack", "d6ff69a42a40", `"2026-03-01T12:00:00Z"`},
	{"msgpack", "93ca419feb85d40301a0", `[19.99,{"@ext":3,"data":"AQ=="},""]`},
	{"application/vnd.masstransit+msgpack", "81a74d657373616765c40481a16101", `{"Message":{"a":1}}`},
	{"cbor", "a9617a01074200ff416bc249400000000000000000f63bffffffffffffffff82016161f9fc006174c0781b323032362d30332d30315431323a30303a30302e3235303030305a" +
		"6164c482211907cf6175d82550000000000000000000000000000000016173d901028103",
		`{"z":1,"7":"AP8=","k":1180591620717411303424,"null":-18446744073709551616,"[1,\"a\"]":"-Infinity","t":"2026-03-01T12:00:00.25Z",` +
			`"d":1999e-2,"u":"00000000-0000-0000-0000-000000000001","s":[3]}`},
	{"cbor", "c1fb41da690a90100000", `"2026-03-01T12:00:00.25Z"`},
	{"cbor", "d9d9f7bf61619f01fa419feb85f7ff7f61626163ff80ff", `{"a":[1,19.99,null],"bc":[]}`},
	{"shop.Order", "088180808080808010120f612262406578616d706c652e636f6d180122050a034555522a080a01781585eb9f41320b08c0d490cd061080e59a773a0508021201623a0508011201" +
		"61420200ff480052320a1f747970652e676f6f676c65617069732e636f6d2f73686f702e526566756e64120f0a046c61746511000000000000f87f",
		`{"customer_id":9007199254740993,"email":"a\"b@example.com","status":"PAID","total":{"currency":"EUR","cents":0},"items":[{"sku":"x","unit_price":19.99}],` +
			`"placed_at":"2026-03-01T12:00:00.250Z","notes":{"1":"a","2":"b"},"token":"AP8=","coupon":0,` +
			`"extra":{"@type":"type.googleapis.com/shop.Refund","reason":"late","share":"NaN"}}`},
	{"Order", "", `{"customer_id":0,"email":"","status":"NEW","total":null,"items":[],"placed_at":null,"notes":{},"token":"","coupon":null,"extra":null}`},
	{"shop.Node", "120301d8041a3c0a2d747970652e676f6f676c65617069732e636f6d2f676f6f676c652e70726f746f6275662e54696d657374616d70120b08c0d490cd061080e59a772218" +
		"0a160a01611211320f0a0911000000000000f03f0a0208002a0a08808080808080808010",
		`{"children":[],"numbers":[-1,300],"extra":{"@type":"type.googleapis.com/google.protobuf.Timestamp","value":"2026-03-01T12:00:00.250Z"},` +
			`"labels":{"a":[1,null]},"weight":1152921504606846976}`},
}

func TestBodiesBecomeJSON(t *testing.T) {
	r := shop(t)
	for _, e := range examples {
		d, err := decode(r, e.as, unhex(e.body))
		require.NoError(t, err, e.want)
		require.Equal(t, e.want, string(d.JSON))
		require.False(t, d.Partial)
	}
}

func TestATruncatedOrExtendedBodyIsRefused(t *testing.T) {
	for _, e := range examples {
		if format, _ := codec.FormatOf(e.as); format == "" {
			continue
		}
		body := unhex(e.body)
		for n := range body {
			_, err := decode(nil, e.as, body[:n])
			require.Error(t, err, "%x", body[:n])
		}
		_, err := decode(nil, e.as, append(body, 1))
		require.Error(t, err)
	}
}

func TestContentTypes(t *testing.T) {
	for want, types := range map[codec.Format][]string{
		codec.MessagePack: {"application/x-msgpack", "application/msgpack", "Application/VND.MsgPack; charset=utf-8", "application/vnd.masstransit+msgpack"},
		codec.CBOR:        {"application/cbor", "application/cloudevents+cbor", "application/senml+cbor"},
		codec.Protobuf:    {"application/x-protobuf;charset=UTF-8", "application/protobuf", "application/vnd.google.protobuf; proto=a/b+c", "application/cloudevents+protobuf"},
		"":                {"application/json", "application/protobuf+json", "text/plain", "application/cbor-seq", "application/x-python-serialize"},
	} {
		for _, contentType := range types {
			format, untyped := codec.FormatOf(contentType)
			require.Equal(t, want, format, contentType)
			require.False(t, untyped, contentType)
		}
	}
}

func randomValue(r *rand.Rand, depth int) any {
	switch r.IntN(min(5+depth, 7)) {
	case 0:
		return int64(r.Uint64()) >> r.IntN(64)
	case 1:
		return r.NormFloat64()
	case 2:
		return strings.Repeat("é\"\n", r.IntN(90))
	case 3:
		return []any{nil, true, false, r.Uint64()}[r.IntN(4)]
	case 4:
		return bytes.Repeat([]byte{0xfe}, r.IntN(300))
	case 5:
		list := make([]any, r.IntN(30>>depth+2))
		for i := range list {
			list[i] = randomValue(r, depth-1)
		}
		return list
	}
	object := map[string]any{}
	for i := range r.IntN(30>>depth + 2) {
		object[strings.Repeat("k", i)] = randomValue(r, depth-1)
	}
	return object
}

func TestAValueIsTheSameInEveryFormat(t *testing.T) {
	parse := func(text []byte) (v any) {
		d := json.NewDecoder(bytes.NewReader(text))
		d.UseNumber()
		require.NoError(t, d.Decode(&v))
		return v
	}
	for seed := range uint64(300) {
		v := randomValue(rand.New(rand.NewPCG(seed, 0)), 3)
		want, err := json.Marshal(v)
		require.NoError(t, err)
		for as, encode := range map[string]func(any) ([]byte, error){"cbor": cbor.Marshal, "msgpack": func(v any) ([]byte, error) { return msgp.AppendIntf(nil, v) }} {
			body, err := encode(v)
			require.NoError(t, err)
			d, err := decode(nil, as, body)
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, parse(want), parse(d.JSON), "seed %d, %s", seed, as)
		}
	}
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func nest(levels int, wrap func([]byte) []byte) (b []byte) {
	for range levels {
		b = wrap(b)
	}
	return b
}

func TestAHostileBodyCostsLittle(t *testing.T) {
	r, repeat := shop(t), func(s string, n int) []byte { return bytes.Repeat(unhex(s), n) }
	for name, c := range map[string]struct {
		as   string
		body []byte
		want error
	}{
		"a declared array":      {"msgpack", unhex("ddffffffff01"), nil},
		"a declared map":        {"msgpack", unhex("dfffffffff0101"), nil},
		"declared bytes":        {"msgpack", unhex("c6ffffffff01"), nil},
		"a declared extension":  {"msgpack", unhex("c9ffffffff0101"), nil},
		"nested arrays":         {"msgpack", repeat("91", 1<<20), codec.ErrTooLarge},
		"LZ4":                   {"msgpack", unhex("92d46201c40100"), codec.ErrUnsupported},
		"a declared CBOR array": {"cbor", unhex("9a7ffffff001"), nil},
		"declared CBOR bytes":   {"cbor", unhex("5b7fffffffffffffff01"), nil},
		"nested CBOR arrays":    {"cbor", repeat("81", 1<<20), codec.ErrTooLarge},
		"nested tags":           {"cbor", repeat("c6", 1<<20), codec.ErrTooLarge},
		"a long integer":        {"cbor", append(unhex("c25a00100000"), repeat("ff", 1<<20)...), codec.ErrTooLarge},
		"a string reference":    {"cbor", unhex("d901008263616263d81900"), codec.ErrUnsupported},
		"a declared field":      {"shop.Node", unhex("0affffffff07"), nil},
		"nested messages":       {"shop.Node", nest(1000, func(b []byte) []byte { return field(1, b) }), codec.ErrTooLarge},
		"nested Any": {"shop.Node", nest(200, func(b []byte) []byte {
			return field(3, append(field(1, []byte("shop.Node")), field(2, b)...))
		}), codec.ErrTooLarge},
		"empty messages": {"shop.Node", repeat("0a00", 1<<20), codec.ErrTooLarge},
		"packed numbers": {"shop.Node", field(2, repeat("00", 2<<20)), codec.ErrTooLarge},
		"another type":   {"shop.Order", field(1, []byte("late")), nil},
		"no known field": {"shop.Money", field(9, nil), nil},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decode(r, c.as, c.body)
		runtime.ReadMemStats(&after)
		require.Error(t, err, name)
		if c.want != nil {
			require.ErrorIs(t, err, c.want, name)
		}
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20), name)
	}

	// Each key within a key doubles the backslashes.
	_, err := decode(r, "msgpack", append(repeat("81", 90), repeat("a0", 91)...))
	require.ErrorIs(t, err, codec.ErrTooLarge)
}

func TestWhereATypeComesFrom(t *testing.T) {
	r := shop(t, codec.Mapping{Type: "shop.Node"}, codec.Mapping{Exchange: "amq.default", Type: "shop.Money"}, codec.Mapping{RoutingKey: "refund.#", Type: "shop.Refund"})
	for want, envelopes := range map[string][]codec.Envelope{
		"shop.Order": {
			{ContentType: "application/x-protobuf; proto=shop.Order", Type: "shop.Money"},
			{ContentType: `application/protobuf;charset=utf-8; messageType=".shop.Order"`},
			{Type: "type.googleapis.com/shop.Order", RoutingKey: "refund"},
		},
		"shop.Refund": {{RoutingKey: "refund.eu", Type: "refund.created"}},
		"shop.Money":  {{RoutingKey: "orders"}},
		"shop.Node":   {{Exchange: "other"}},
	} {
		for _, e := range envelopes {
			d, err := r.Decode(nil, e)
			require.NoError(t, err)
			require.Equal(t, want, d.Type, e)
		}
	}
	_, err := r.Decode(nil, codec.Envelope{ContentType: "application/x-protobuf; proto=shop.Missing"})
	require.ErrorIs(t, err, codec.ErrNoSchema, "a mapping does not override the type that a message names")

	_, isProtobuf, err := r.DecodeUntyped([]byte("\nhello"), codec.Envelope{})
	require.False(t, isProtobuf || err != nil, "text stays text")
	d, isProtobuf, err := r.DecodeUntyped(append(field(1, []byte("EUR")), field(7, nil)...), codec.Envelope{})
	require.NoError(t, err)
	require.True(t, isProtobuf && d.Partial)
}

func TestAWrongSchemaIsExplained(t *testing.T) {
	edited := func(edit func(shop *descriptorpb.FileDescriptorProto)) []byte {
		var set descriptorpb.FileDescriptorSet
		require.NoError(t, proto.Unmarshal(file(t, "shop.pb"), &set))
		edit(set.File[len(set.File)-1])
		b, err := proto.Marshal(&set)
		require.NoError(t, err)
		return b
	}
	good := file(t, "shop.pb")
	for want, s := range map[string]codec.Schema{
		".proto source":        {DescriptorSet: file(t, "shop.proto")},
		"is JSON":              {DescriptorSet: []byte(`{"file":[]}`)},
		"is empty":             {},
		"cut short":            {DescriptorSet: good[:len(good)-1]},
		`lacks "tax.proto"`:    {DescriptorSet: edited(func(f *descriptorpb.FileDescriptorProto) { f.Dependency = append(f.Dependency, "tax.proto") })},
		"imports itself":       {DescriptorSet: edited(func(f *descriptorpb.FileDescriptorProto) { f.Dependency = append(f.Dependency, "shop.proto") })},
		"longer than 512":      {DescriptorSet: edited(func(f *descriptorpb.FileDescriptorProto) { f.Package = new(strings.Repeat("a", 600)) })},
		"as in shop.Order":     {DescriptorSet: good, Mappings: []codec.Mapping{{Type: "Order"}}},
		`"a" is mapped to a t`: {DescriptorSet: good, Mappings: []codec.Mapping{{Exchange: "a", Type: "shop.Order"}, {Exchange: "a", Type: "shop.Money"}}},
	} {
		_, err := new(codec.Registry).Add(s)
		require.ErrorContains(t, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	r := shop(f)
	for i, e := range examples {
		f.Add(uint8(i), unhex(e.body))
	}
	f.Fuzz(func(t *testing.T, example uint8, body []byte) {
		if d, err := decode(r, examples[int(example)%len(examples)].as, body); err == nil {
			require.True(t, json.Valid(d.JSON), "%s", d.JSON)
		}
	})
}

func FuzzSchema(f *testing.F) {
	set, err := codec.Trim(file(f, "shop.pb"))
	require.NoError(f, err)
	f.Add(set, unhex(examples[7].body))
	f.Fuzz(func(t *testing.T, set, body []byte) {
		var r codec.Registry
		types, _ := r.Add(codec.Schema{DescriptorSet: set})
		for _, name := range types {
			if d, err := decode(&r, name, body); err == nil {
				require.True(t, json.Valid(d.JSON), "%s", d.JSON)
			}
		}
	})
}
