package replay_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/hex"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

func packed(format string, body []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w, _ = gzip.NewWriterLevel(&out, gzip.BestSpeed)
	case "zlib":
		w = zlib.NewWriter(&out)
	case "flate":
		w, _ = flate.NewWriter(&out, flate.BestSpeed)
	case "zstd":
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	_, _ = w.Write(body)
	_ = w.Close()
	return out.Bytes()
}

// search returns the ids that an expression finds, and what it could not evaluate.
func (s *testBroker) search(where string) (ids []string, unread replay.Unread) {
	f := replay.Filter{Where: where}
	f.CountUnread(&unread)
	for _, e := range s.events(f) {
		if e.Type == replay.Publish {
			ids = append(ids, e.MessageID)
		}
	}
	return ids, unread
}

func (s *testBroker) content(id string) (content replay.Content) {
	s.must(s.history.Contents(s.t.Context(), replay.Selector{MessageID: id}, func(c replay.Content) error {
		content = c
		return nil
	}))
	return content
}

func TestBodiesAreUnpacked(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("q", nil)
	order := []byte(`{"customer":4707,"name":"Zoë"}`)
	latin := []byte("{\"customer\":4707,\"name\":\"Zo\xeb\"}")
	utf16 := []byte{0xfe, 0xff}
	for _, b := range latin {
		utf16 = append(utf16, 0, b)
	}
	// The standard library cannot write bzip2.
	bz2, err := hex.DecodeString("425a68393141592653592ac978db00000d9b941004449000102a039e0a000808002000228069ea1a6988281a686464c4064b6710ae008f25c81a51511999cbc3e2ee48a70a1205592f1b60")
	require.NoError(t, err)
	celery := func(name string) amqp.Table { return amqp.Table{"compression": name} }
	cases := map[string]amqp.Publishing{
		"plain":       {Body: order},
		"gzip":        {ContentEncoding: "gzip", Body: packed("gzip", order)},
		"two members": {ContentEncoding: "x-gzip", Body: append(packed("gzip", order[:9]), packed("gzip", order[9:])...)},
		"zlib":        {ContentEncoding: "Deflate", Body: packed("zlib", order)},
		"raw deflate": {ContentEncoding: "deflate", Body: packed("flate", order)},
		"zstd":        {ContentEncoding: "ZSTD", Body: packed("zstd", order)},
		"spring":      {ContentEncoding: "gzip, UTF-8", Body: packed("gzip", order)},
		"old spring":  {ContentEncoding: "deflate:ISO-8859-1", Body: packed("zlib", latin)},
		"two layers":  {ContentEncoding: "deflate,zstd", Body: packed("zstd", packed("zlib", order))},
		"celery":      {ContentEncoding: "utf-8", Headers: celery("application/x-gzip"), Body: packed("zlib", order)},
		"celery zstd": {ContentEncoding: "binary", Headers: celery("application/zstd"), Body: packed("zstd", order)},
		"celery bz2":  {Headers: celery("application/x-bz2"), Body: bz2},
		"unlabelled":  {Body: packed("gzip", order)},
		"bare zlib":   {Body: packed("zlib", order)},
		"mislabelled": {ContentEncoding: "gzip", Body: order},
		"odd label":   {ContentEncoding: "string", Headers: celery("off"), Body: order},
		"utf-16":      {ContentType: "application/json; charset=UTF-16", Body: utf16},
	}
	for id, m := range cases {
		m.MessageId = id
		s.send("", "q", m)
	}
	for _, where := range []string{`body.customer == 4707 && body.name == "Zoë"`, `text contains "Zoë"`, `$env.body.customer == 4707`} {
		ids, unread := s.search(where)
		assert.Len(t, ids, len(cases), "%s finds %q", where, ids)
		assert.Zero(t, unread, where)
	}
	for id, m := range cases {
		c := s.content(id)
		assert.Equal(t, m.Body, c.Body, id)
		if bytes.Equal(m.Body, order) {
			assert.Nil(t, c.Unpacked, id)
		} else {
			assert.Equal(t, order, c.Unpacked, id)
		}
	}
}

func TestBodiesThatCannotBeReadAreCounted(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("q", nil)
	order := []byte(`{"customer":4707}`)
	largest := append(bytes.Repeat([]byte(" "), 16<<20-len(order)), order...)
	bomb, onion := append([]byte(" "), largest...), order
	for range 5 {
		onion = packed("gzip", onion)
	}
	for _, m := range []amqp.Publishing{
		{MessageId: "largest", Type: "large", ContentEncoding: "zstd", Body: packed("zstd", largest)},
		{MessageId: "bomb", Type: "large", ContentEncoding: "gzip", Body: packed("gzip", bomb)},
		{MessageId: "zstd bomb", Type: "large", ContentEncoding: "zstd", Body: packed("zstd", bomb)},
		{MessageId: "onion", ContentEncoding: "gzip", Body: onion},
		{MessageId: "cut", ContentEncoding: "gzip", Body: packed("gzip", order)[:20]},
		{MessageId: "trailer", ContentEncoding: "deflate", Body: append(packed("zlib", []byte("{}")), order...)},
		{MessageId: "brotli", ContentEncoding: "br", Body: []byte{0x8b, 0xff, 0}},
		{MessageId: "xml", Body: []byte("<customer>4707</customer>")},
		{MessageId: "marked", Body: append([]byte("\ufeff"), order...)},
		{MessageId: "list", Body: []byte(`[{"customer":4707}]`)},
		{MessageId: "power", Body: []byte("x^2")},
		{MessageId: "other", Body: []byte(`{"customer":1}`)},
		{MessageId: "empty", ContentEncoding: "gzip"},
	} {
		s.send("", "q", m)
	}
	ids, unread := s.search("body?.customer == 4707")
	assert.Equal(t, []string{"largest", "marked"}, ids)
	assert.Equal(t, map[string]uint64{"too_large": 3, "corrupt": 2, "unknown_encoding": 1, "not_json": 2, "expression_failed": 1}, unread.Reasons)
	assert.EqualValues(t, 9, unread.Count, "a message counts once, however many events it has")
	cut := s.content("cut")
	assert.Equal(t, []any{"corrupt", []byte(nil)}, []any{cut.Unread, cut.Unpacked})
	assert.Contains(t, unread.Messages, cut.Message)

	for _, c := range []struct {
		where, want string
		unread      uint64
	}{
		{`text contains "4707"`, "xml marked list", 4},
		{`not (text contains "4707")`, "power other empty", 4},
		{`content_encoding == "" && (body == nil ? text contains "4708" : false)`, "", 0},
		{`message_id == "xml" && text contains "4707" && body?.customer == 4707`, "", 1},
		{`message_id == "cut"`, "cut", 0},
	} {
		ids, unread := s.search(`type != "large" && (` + c.where + ")")
		assert.Equal(t, c.want, strings.Join(ids, " "), c.where)
		assert.Equal(t, c.unread, unread.Count, c.where)
	}
}

func TestEveryQueryReportsWhatItCouldNotRead(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("q", nil)
	for _, body := range []string{"x", "1", "y", "z"} {
		s.send("", "q", amqp.Publishing{ContentEncoding: "gzip", Body: []byte(body)})
		s.get("q", true)
	}
	s.flush()
	var last replay.Progress
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	onNote := func() {}
	h := replay.FromEngine(s.node, nil, replay.Options{Progress: func(p replay.Progress) {
		if last = p; p.Note != "" {
			onNote()
		}
	}})
	f := replay.Filter{Where: "body == 1"}
	check := func(err error) {
		t.Helper()
		require.NoError(t, err)
		require.NotNil(t, last.Unread)
		assert.EqualValues(t, 3, last.Unread.Count)
		assert.Contains(t, last.Note, "3 bodies could not be read (3 not valid compressed data): #")
		last = replay.Progress{}
	}
	check(h.Events(ctx, f, func(replay.Event) error {
		assert.EqualValues(t, 1, last.Unread.Count, "the count up to this event")
		return nil
	}))
	check(h.Deliveries(ctx, f, func(replay.Delivery) error { return nil }))
	_, err := h.Top(ctx, f, replay.Ranking{Limit: 1})
	check(err)
	_, err = h.Consumers(ctx, f)
	check(err)
	onNote = cancel
	require.ErrorIs(t, h.Follow(ctx, f, func(replay.Event) error { return nil }), context.Canceled)
	check(nil)
}

func TestNumbersBeyond64BitsStayApart(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.declare("q", nil)
	for _, id := range []string{"9223372036854775807", "9223372036854775808", "9223372036854775809"} {
		s.send("", "q", amqp.Publishing{MessageId: id, Body: []byte(`{"id":` + id + "}")})
	}
	ids, _ := s.search("body.id == 9223372036854775807")
	assert.Equal(t, []string{"9223372036854775807"}, ids)
	ids, _ = s.search(`body.id == "9223372036854775809"`)
	assert.Equal(t, []string{"9223372036854775809"}, ids)
}
