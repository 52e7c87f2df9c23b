package replay_test

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"os"
	"testing"

	"github.com/fxamacker/cbor/v2"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/tinylib/msgp/msgp"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

func TestExpressionsSeeDecodedBodies(t *testing.T) {
	s := startBroker(t)
	s.declare("q", nil)
	s.declare("mapped", nil)
	value := map[string]any{"customer_id": 7, "token": []byte("secret")}
	packed, err := msgp.AppendIntf(nil, value)
	s.must(err)
	concise, err := cbor.Marshal(value)
	s.must(err)
	var compressed bytes.Buffer
	z := zlib.NewWriter(&compressed)
	_, _ = z.Write(packed)
	s.must(z.Close())
	order := protowire.AppendString([]byte{1 << 3, 7, 8<<3 | 2}, "secret")
	const typed = "application/x-protobuf; proto=shop.Order"
	for _, m := range []amqp.Publishing{
		{MessageId: "celery", ContentType: "application/x-msgpack", ContentEncoding: "binary", Headers: amqp.Table{"compression": "application/x-gzip"}, Body: compressed.Bytes()},
		{MessageId: "cbor", ContentType: "application/cbor", ContentEncoding: "ISO-8859-1", Body: concise},
		{MessageId: "proto", ContentType: typed, Body: order},
		{MessageId: "newer", ContentType: typed, Body: append(bytes.Clone(order), 15<<3, 1)},
		{MessageId: "mislabelled", ContentType: "application/msgpack", Body: []byte(`{"customer_id":7}`)},
		{MessageId: "cut", ContentType: "application/msgpack", Body: packed[:3]},
		{MessageId: "foreign", ContentType: "application/protobuf", Type: "other.Thing", Body: order},
	} {
		s.send("", "q", m)
	}
	s.send("", "mapped", amqp.Publishing{MessageId: "untyped", Body: order})
	set, err := os.ReadFile("../internal/codec/testdata/shop.pb")
	s.must(err)
	schema, err := json.Marshal(codec.Schema{DescriptorSet: set, Mappings: []codec.Mapping{{RoutingKey: "mapped", Type: "shop.Order"}}})
	s.must(err)

	search := func(h *replay.History, where string) (ids []string, reasons map[string]uint64) {
		var unread replay.Unread
		f := replay.Filter{Where: where, Types: []replay.Type{replay.Publish}}
		f.CountUnread(&unread)
		for _, e := range events(t, h, f) {
			ids = append(ids, e.MessageID)
		}
		return ids, unread.Reasons
	}
	s.do(func(b *broker.Broker) error {
		s.must(b.AddVHost("other", record.Actor{}))
		return b.SetParameter(record.Parameter{Component: broker.ProtobufSchema, VHost: "other", Name: "shop", Value: string(schema)})
	})
	ids, reasons := search(s.history, "body?.customer_id == 7")
	require.Equal(t, []string{"celery", "cbor", "mislabelled"}, ids, "another vhost's schema does not count")
	require.Equal(t, map[string]uint64{"no_schema": 3, "malformed": 1, "not_json": 1}, reasons)

	s.do(func(b *broker.Broker) error {
		return b.SetParameter(record.Parameter{Component: broker.ProtobufSchema, VHost: "/", Name: "shop", Value: string(schema)})
	})
	all := []string{"celery", "cbor", "proto", "newer", "mislabelled", "untyped"}
	undecodable := map[string]uint64{"no_schema": 1, "malformed": 1}
	orPartial := map[string]uint64{"no_schema": 1, "malformed": 1, "unknown_fields": 1}
	for _, h := range []*replay.History{s.history, open(t, s.crashImage())} {
		for where, want := range map[string]struct {
			ids     []string
			reasons map[string]uint64
		}{
			`body.customer_id == 7`:                         {all, undecodable},
			`body?.customer_id != 7`:                        {nil, undecodable},
			`body?.added_later == 1`:                        {nil, orPartial},
			`body?.customerId == 7 && body.status == "NEW"`: {[]string{"proto", "newer", "untyped"}, undecodable},
			`text contains "\"customer_id\":7"`:             {all, undecodable},
			`search("CUSTOMER_ID")`:                         {all, undecodable},
			`not (text contains "customer_id")`:             {nil, undecodable},
			`text contains "secret"`:                        {[]string{"celery", "cbor", "proto", "newer", "foreign", "untyped"}, map[string]uint64{"malformed": 1}},
			`content_type == "text/plain" && body.a == 1`:   {},
		} {
			ids, reasons := search(h, where)
			require.Equal(t, want.ids, ids, where)
			require.Equal(t, want.reasons, reasons, where)
		}
	}
}
