package message

import (
	"bytes"
	"crypto/sha256"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

func build(t testing.TB, p field.Properties, body []byte) *Message {
	t.Helper()
	m, err := Begin(Envelope{Exchange: "orders", RoutingKey: "eu"}, field.AppendProperties(nil, &p), len(body), Salt{1}, DirectReplyTo+".abc")
	if err != nil {
		t.Fatal(err)
	}
	for part := range slices.Chunk(body, 100_000) {
		m.Append(part)
	}
	m.Seal()
	return m
}

func rendered(t *testing.T, payload []byte, changes Changes) (Content, field.Properties) {
	t.Helper()
	var c Content
	if err := c.Render(payload, changes); err != nil {
		t.Fatal(err)
	}
	p, err := field.ParseProperties(c.Properties)
	if err != nil {
		t.Fatal(err)
	}
	return c, p
}

func TestAPlainMessageComesBackByteForByte(t *testing.T) {
	p := field.Properties{Present: field.HasHeaders | field.HasType, Headers: field.Table{{Name: "z", Value: int8(1)}, {Name: "a"}}}
	body := bytes.Repeat([]byte("0123456789"), 300_000)
	m := build(t, p, body)
	c, _ := rendered(t, m.Payload, Changes{})
	if c.Exchange != "orders" || c.RoutingKey != "eu" || !bytes.Equal(c.Body, body) || !bytes.Equal(c.Properties, field.AppendProperties(nil, &p)) {
		t.Errorf("got %q %q with properties %x and %d bytes", c.Exchange, c.RoutingKey, c.Properties, len(c.Body))
	}
	if m.Hash != sha256.Sum256(m.Payload) || cap(m.Payload) > len(m.Payload)+8 {
		t.Errorf("hash %x, and %d bytes allocated for %d", m.Hash, cap(m.Payload), len(m.Payload))
	}
}

func TestChangesAreAppliedToTheStoredMessage(t *testing.T) {
	m := build(t, field.Properties{
		Present: field.HasHeaders | field.HasReplyTo, ReplyTo: DirectReplyTo,
		Headers: field.Table{{Name: "BCC", Value: []any{"secret"}}, {Name: "x-delay", Value: "250"}},
	}, nil)
	_, p := rendered(t, m.Payload, Changes{Delayed: true, DeliveryCount: 2})
	want := field.Table{{Name: "x-delay", Value: int64(-250)}, {Name: "x-delivery-count", Value: int64(2)}}
	if !reflect.DeepEqual(p.Headers, want) || p.ReplyTo != DirectReplyTo+".abc" {
		t.Errorf("got headers %v and reply-to %q", p.Headers, p.ReplyTo)
	}
}

func TestDeathsAddUpAndRevealCycles(t *testing.T) {
	published := build(t, field.Properties{
		Present: field.HasHeaders | field.HasExpiration, Expiration: "50",
		Headers: field.Table{
			{Name: "CC", Value: []any{"copy"}}, {Name: "BCC", Value: []any{"secret"}},
			{Name: "x-death", Value: []any{field.Table{{Name: "queue", Value: "forged"}}}},
		},
	}, []byte("body"))
	var changes Changes
	die := func(d Death) *Message {
		head, _ := WithoutBody(published.Payload)
		m, err := Restore(head, changes)
		if err != nil {
			t.Fatal(err)
		}
		m.DeadLetter(d, Salt{2})
		changes.Overlay = m.Payload
		return m
	}
	m := die(Death{Queue: "a", Reason: record.Expired, Time: 7e6, Exchange: "dlx"})
	if !m.WouldCycle("a") || m.WouldCycle("b") || m.WouldCycle("forged") || !slices.Equal(m.BCC, []string{"secret"}) || m.TTL != NoTTL {
		t.Errorf("after the first death: %+v", m)
	}
	if m = die(Death{Queue: "b", Reason: record.Rejected, Time: 8e6, RoutingKey: "a", NewKey: true}); m.WouldCycle("a") || m.CC != nil {
		t.Errorf("after a rejection: %+v", m)
	}
	die(Death{Queue: "a", Reason: record.Expired, Time: 9e6, Exchange: "dlx"})

	c, p := rendered(t, published.Payload, changes)
	history := tableValue[[]any](p.Headers, "x-death")
	wantLatest := field.Table{
		{Name: "count", Value: int64(2)}, {Name: "reason", Value: "expired"}, {Name: "queue", Value: "a"},
		{Name: "time", Value: field.Timestamp(7)}, {Name: "exchange", Value: "orders"},
		{Name: "routing-keys", Value: []any{"eu", "copy"}}, {Name: "original-expiration", Value: "50"},
	}
	if len(history) != 2 || !reflect.DeepEqual(history[0], wantLatest) {
		t.Errorf("x-death is %v", history)
	}
	first, last := tableValue[string](p.Headers, "x-first-death-exchange"), field.Lookup[string](p.Headers, "x-last-death-exchange")
	if c.Exchange != "dlx" || c.RoutingKey != "a" || p.Present&field.HasExpiration != 0 || first != "orders" || last != "" {
		t.Errorf("delivered from %q by %q with %+v", c.Exchange, c.RoutingKey, p)
	}
}

func FuzzRender(f *testing.F) {
	m := build(f, field.Properties{Present: field.HasExpiration, Expiration: "1"}, []byte("body"))
	payload := m.Payload
	m.DeadLetter(Death{Queue: "q", Reason: record.Expired}, Salt{})
	f.Add(payload, m.Payload)
	f.Fuzz(func(t *testing.T, payload, overlay []byte) {
		m, err := Restore(payload, Changes{Overlay: overlay, Delayed: true})
		if err != nil {
			return
		}
		m.DeadLetter(Death{Queue: "q", Reason: record.Expired}, Salt{})
		if !m.WouldCycle("q") {
			t.Error("the death is not in its history")
		}
	})
}

func TestTextHasTheKeyOfItsCanonicalForm(t *testing.T) {
	for size := range 300 {
		text := strings.Repeat("k", size)
		if KeyOf(text) != keyOfCanonical([]byte(Canonical(text))) || KeyOf(text) != KeyOf([]byte(text)) {
			t.Fatalf("a text of %d bytes has another key", size)
		}
	}
}
