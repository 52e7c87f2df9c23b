package wire

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/record/field/fieldtest"
)

// methodPayload is m as a method frame carries it.
func methodPayload(m Method) []byte {
	frame := AppendMethod(nil, 0, m)
	return frame[frameHeadSize : len(frame)-1]
}

func randomMethod(r *rand.Rand, k methodKind) Method {
	m := k.create()
	fieldtest.Fill(r, reflect.ValueOf(m).Elem())
	return m
}

// Every struct field gets a random value, so one that fields() forgets is caught.
func TestMethodsRoundTrip(t *testing.T) {
	r := fieldtest.Seeded(t)
	for _, k := range methodKinds {
		for range 50 {
			want := randomMethod(r, k)
			got, err := ParseMethod(methodPayload(want))
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: got %+v, %v; want %+v", k.name, got, err, want)
			}
		}
	}
}

func TestAParserKeepsNothingOfEarlierMethods(t *testing.T) {
	r := fieldtest.Seeded(t)
	var parser Parser
	for range 5000 {
		k := methodKinds[r.IntN(len(methodKinds))]
		want := randomMethod(r, k)
		payload := methodPayload(want)
		got, err := parser.Parse(payload)
		if err != nil || !reflect.DeepEqual(got, want) || IsPublish(payload) != (k.name == "basic.publish") {
			t.Fatalf("%s: got %+v, %v; want %+v", k.name, got, err, want)
		}
	}
	for _, m := range []Method{&BasicPublish{Exchange: "orders", RoutingKey: "created"}, &BasicAck{DeliveryTag: 1}} {
		payload := methodPayload(m)
		if n := testing.AllocsPerRun(10, func() { _, _ = parser.Parse(payload) }); n > 0 {
			t.Errorf("%s takes %v allocations", MethodName(m), n)
		}
	}
}

func TestMethodOfWrongLengthIsRefused(t *testing.T) {
	r := fieldtest.Seeded(t)
	for _, k := range methodKinds {
		payload := methodPayload(randomMethod(r, k))
		for n := range payload {
			if m, err := ParseMethod(payload[:n]); !errors.Is(err, field.ErrTruncated) {
				t.Fatalf("%s cut to %d of %d bytes: got %+v, %v", k.name, n, len(payload), m, err)
			}
		}
		if _, err := ParseMethod(append(payload, 0)); err == nil {
			t.Errorf("%s with a byte too many was accepted", k.name)
		}
	}
}

func TestUnknownMethod(t *testing.T) {
	for _, payload := range [][]byte{{0, 0, 0, 0}, {0, 40, 0, 41}, {0xff, 0xff, 0, 10}} {
		if _, err := ParseMethod(payload); !errors.Is(err, ErrUnknownMethod) {
			t.Errorf("% x: got %v", payload, err)
		}
	}
}

// These are the methods that the exchange with the real client does not reach.
func TestMethodBytes(t *testing.T) {
	for _, c := range []struct {
		method     Method
		name, want string
	}{
		{&ConnectionSecure{"c"}, "connection.secure", "\x00\x0a\x00\x14\x00\x00\x00\x01c"},
		{&ConnectionSecureOk{"r"}, "connection.secure-ok", "\x00\x0a\x00\x15\x00\x00\x00\x01r"},
		{&AccessRequest{Realm: "/d", Passive: true, Read: true}, "access.request", "\x00\x1e\x00\x0a\x02/d\x12"},
		{&AccessRequestOk{1}, "access.request-ok", "\x00\x1e\x00\x0b\x00\x01"},
		{&BasicRecoverAsync{true}, "basic.recover-async", "\x00\x3c\x00\x64\x01"},
	} {
		if got := string(methodPayload(c.method)); got != c.want || MethodName(c.method) != c.name {
			t.Errorf("%s: got %s as %q, want %q", c.name, MethodName(c.method), got, c.want)
		}
	}
}

func TestOverlongShortStringIsCut(t *testing.T) {
	long := string(bytes.Repeat([]byte("k"), 300))
	got, err := ParseMethod(methodPayload(&BasicPublish{RoutingKey: long, Mandatory: true}))
	if want := (&BasicPublish{RoutingKey: long[:255], Mandatory: true}); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestMessagePathAllocations(t *testing.T) {
	deliver := &BasicDeliver{ConsumerTag: "worker", DeliveryTag: 7, RoutingKey: "jobs"}
	raw := field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: 2})
	publish := methodPayload(&BasicPublish{RoutingKey: "jobs"})
	buf, body := make([]byte, 0, 2048), make([]byte, 1024)
	for _, c := range []struct {
		name string
		most float64
		run  func()
	}{
		{"encoding a delivery", 0, func() { AppendContent(AppendMethod(buf, 1, deliver), 1, 4096, raw, body) }},
		{"parsing properties", 0, func() { _, _ = field.ParseProperties(raw) }},
		{"parsing a publish (the struct and its key)", 2, func() { _, _ = ParseMethod(publish) }},
	} {
		if got := testing.AllocsPerRun(100, c.run); got > c.most {
			t.Errorf("%s: %v allocations, want at most %v", c.name, got, c.most)
		}
	}
}

func FuzzParseMethod(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, k := range methodKinds {
		f.Add(methodPayload(randomMethod(r, k)))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		fieldtest.CheckStable(t, payload, ParseMethod, methodPayload)
	})
}

func BenchmarkPublishToDelivery(b *testing.B) {
	raw := field.AppendProperties(nil, &field.Properties{
		Present: field.HasDeliveryMode | field.HasContentType, DeliveryMode: 2, ContentType: "application/json",
	})
	stream := AppendContent(AppendMethod(nil, 1, &BasicPublish{RoutingKey: "jobs"}), 1, 0, raw, make([]byte, 1024))
	src := bytes.NewReader(nil)
	r := NewReader(src)
	deliver := &BasicDeliver{ConsumerTag: "worker", RoutingKey: "jobs"}
	var out []byte
	b.ReportAllocs()
	for b.Loop() {
		src.Reset(stream)
		f, _ := r.Next()
		_, errMethod := ParseMethod(f.Payload)
		f, _ = r.Next()
		_, properties, _ := ParseContentHeader(f.Payload)
		_, errProperties := field.ParseProperties(properties)
		f, err := r.Next()
		if err = errors.Join(err, errMethod, errProperties); err != nil {
			b.Fatal(err)
		}
		out = AppendContent(AppendMethod(out[:0], 1, deliver), 1, 0, raw, f.Payload)
	}
}
