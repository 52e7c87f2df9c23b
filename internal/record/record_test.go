package record

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

// fill gives every exported field a random value, often zero or a repeat, so
// that a field missing from a fields method fails the round trip.
func fill(v reflect.Value, rng *rand.Rand) {
	if !v.CanSet() {
		return
	}
	bits := []uint64{0, 1, 2, rng.Uint64N(300), rng.Uint64()}[rng.IntN(5)]
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(bits&1 == 1)
	case reflect.Int64:
		v.SetInt(int64(bits))
	case reflect.String:
		v.SetString("naïve\x00\xff text"[:bits%13])
	case reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), rng)
		}
	case reflect.Slice:
		if n := rng.IntN(5); n > 0 {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			if bits != 0 {
				fill(v.Index(i), rng)
			}
		}
	default:
		v.SetUint(bits)
	}
}

func randomRecords(seed uint64, each int) []Record {
	rng := rand.New(rand.NewPCG(seed, 0))
	var records []Record
	for range each {
		for _, construct := range constructors[1:] {
			r := construct()
			fill(reflect.ValueOf(r).Elem(), rng)
			records = append(records, r)
		}
	}
	return records
}

func TestEveryFieldSurvivesARoundTrip(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	var reused Decoder
	for _, want := range randomRecords(seed, 200) {
		body := Encode(want)
		got, err := Decode(body)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("wrote %#v\nread  %#v, %v", want, got, err)
		}
		if got, err = reused.Decode(body); err != nil || string(Encode(got)) != string(body) {
			t.Fatalf("wrote %#v\na used decoder read %#v, %v", want, got, err)
		}
	}
}

func TestCountMovesAgreesWithTheRecord(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	for _, r := range randomRecords(seed, 200) {
		refs, frequent := RefsOf(r), false
		switch r.(type) {
		case *Publish, *Confirm, *Deliver, *Ack:
			frequent = true
		}
		want := len(refs.Items)
		if refs.Route != nil {
			want += len(refs.Route.Targets)
		}
		if moves, ok := CountMoves(Encode(r)); ok != frequent || ok && moves != uint64(want) {
			t.Fatalf("counted %d, %t in %#v", moves, ok, r)
		}
	}
}

func TestFieldsCanBeAddedButNewerOnesAreRefused(t *testing.T) {
	body := Encode(&Recovery{Last: 7})
	older, err := Decode(body[:2])
	if err != nil || !reflect.DeepEqual(older, &Recovery{Last: 7}) {
		t.Errorf("a body with fewer fields read as %#v, %v", older, err)
	}
	for name, newer := range map[string][]byte{
		"field": append(body, 1),
		"type":  {byte(len(constructors))},
		"flag":  {byte(kindOf(&Nack{})), 4, 0},
	} {
		if _, err := Decode(newer); !errors.Is(err, ErrNewer) {
			t.Errorf("unknown %s: got %v", name, err)
		}
	}
}

func TestNamedKindsAgreeWithTheList(t *testing.T) {
	for i, construct := range constructors[1:] {
		r := construct()
		body := Encode(r)
		_, clock := r.(*Clock)
		_, members := r.(*Members)
		if int(body[0]) != i+1 || IsClock(body) != clock || IsMembers(body) != members {
			t.Errorf("%T is listed as kind %d, and encoded as %d; IsClock is %t and IsMembers %t", r, i+1, body[0], IsClock(body), IsMembers(body))
		}
	}
}

func TestATypeThatIsNotListedIsNeverEncoded(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("an End was encoded as a record")
		}
	}()
	Encode(&End{})
}

func TestAMessageInARunCostsTwoBytes(t *testing.T) {
	var run Deliver
	for i := range Number(1001) {
		run.Items = append(run.Items, Item{
			Message: 1e9 + i, Queue: 5, Position: PositionOf(0, 1e9+i), Channel: 9, Consumer: 11, Tag: Tag(70 + i),
		})
	}
	first := len(Encode(&Deliver{run.Items[:1]}))
	if all := len(Encode(&run)); all != first+1+2*1000 {
		t.Errorf("one item takes %d bytes, and 1,001 take %d", first, all)
	}
}

func FuzzDecode(f *testing.F) {
	for _, r := range randomRecords(1, 2) {
		f.Add(Encode(r))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		CountMoves(body)
		r, err := Decode(body)
		if err != nil {
			return
		}
		again, err := Decode(Encode(r))
		if err != nil || !reflect.DeepEqual(again, r) {
			t.Fatalf("%#v came back as %#v, %v", r, again, err)
		}
	})
}

func TestEveryRecordTypeDeclaresItsRefs(t *testing.T) {
	for _, construct := range constructors[1:] {
		r := construct()
		var want Refs
		for f, v := range reflect.ValueOf(r).Elem().Fields() {
			if !f.IsExported() {
				continue
			}
			switch p := v.Addr().Interface().(type) {
			case *Items:
				*p = Items{{Message: 1}}
				want.Items = *p
			case *[]Number:
				*p = []Number{2}
				want.Messages = *p
			case *Route:
				want.Route = p
			case *Hash:
				if f.Name == "Hash" {
					want.Payload = p
				}
			case *Number:
				if f.Name == "Message" || f.Name == "CopyOf" {
					*p, want.Message = 3, 3
				}
			}
		}
		if got := RefsOf(r); !reflect.DeepEqual(got, want) {
			t.Errorf("%T refers to %+v, but RefsOf gives %+v; write its refs method beside its declaration in internal/record", r, want, got)
		}
	}
}

// BenchmarkFrequentRecords is the records of 100 messages, each routed to one queue or to ten.
func BenchmarkFrequentRecords(b *testing.B) {
	for _, queues := range []int{1, 10} {
		publish, confirm, deliver := &Publish{Channel: 20, RoutingKey: "orders", Size: 1024, Persistent: true}, &Confirm{}, &Deliver{}
		for q := range Number(queues) {
			publish.Route.Targets = append(publish.Route.Targets, Target{Queue: 30 + q})
		}
		var records []Record
		for n := range Number(100) {
			records, confirm.Messages = append(records, publish), append(confirm.Messages, 1e6+n)
			deliver.Items = append(deliver.Items, Item{Message: 1e6 + n, Queue: 30, Position: PositionOf(0, 1e6+n), Channel: 21, Tag: Tag(n + 1)})
		}
		records = append(records, confirm)
		for range queues {
			records = append(records, deliver, &Ack{deliver.Items})
		}
		var bodies [][]byte
		for _, r := range records {
			bodies = append(bodies, Encode(r))
		}
		b.Run(fmt.Sprint("encode-", queues), func(b *testing.B) {
			var e Encoder
			for b.Loop() {
				for _, r := range records {
					e.Encode(r)
				}
			}
		})
		b.Run(fmt.Sprint("decode-", queues), func(b *testing.B) {
			var d Decoder
			for b.Loop() {
				for _, body := range bodies {
					if _, err := d.Decode(body); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
