package record

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzDecodeLinksAgreesWithDecode(f *testing.F) {
	route := Route{Targets: []Target{{Queue: 3, Deadline: 9}}, Exchanges: []ExchangeOutcome{{Exchange: 2, Due: 7}}}
	for flags := range 8 {
		p := &Publish{Channel: 300, Exchange: "x", RoutingKey: "k", MessageID: "id", CorrelationID: "c", Expiration: "5", Size: 999, Route: route}
		p.Job, p.CopyOf, p.Holding = Number(flags&1*5), Number(flags&1*600), Number(flags&2*700)
		p.Trace = TraceParent{TraceID{15: byte(flags & 4)}, SpanID{0: byte(flags & 4)}}
		f.Add(Encode(p))
	}
	f.Add(Encode(&Ack{}))
	f.Fuzz(func(t *testing.T, body []byte) {
		var links Links
		ok := new(Decoder).DecodeLinks(body, &links)
		r, err := Decode(body)
		p, isPublish := r.(*Publish)
		if err == nil {
			require.Equal(t, isPublish, ok)
		}
		if isPublish {
			var trace TraceID
			copy(trace[:], links.TraceID)
			require.Equal(t, []any{p.MessageID, p.CorrelationID, p.Trace.ID, p.CopyOf, p.Holding},
				[]any{string(links.MessageID), string(links.CorrelationID), trace, links.CopyOf, links.Holding})
		}
	})
}

func FuzzParseTraceParent(f *testing.F) {
	const ids = "-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	for _, header := range []string{
		"00" + ids, "01" + ids + "-more", "00" + ids + "-more", "01" + ids + "x", "ff" + ids, "0g" + ids, "00" + strings.ToUpper(ids), "00" + ids[:52], "",
		"00-" + strings.Repeat("0", 32) + ids[33:], "00" + ids[:34] + strings.Repeat("0", 16) + "-01",
	} {
		f.Add(header)
	}
	grammar := regexp.MustCompile(`(?s)^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)
	f.Fuzz(func(t *testing.T, header string) {
		want, m := " ", grammar.FindStringSubmatch(header)
		if m != nil && m[1] != "ff" && (m[1] != "00" || m[4] == "") && strings.Trim(m[2], "0") != "" && strings.Trim(m[3], "0") != "" {
			want = m[2] + " " + m[3]
		}
		parsed := ParseTraceParent(header)
		require.Equal(t, want, fmt.Sprintf("%s %s", parsed.ID, parsed.Span))
		require.Equal(t, parsed, ParseTraceParent([]byte(header)))
	})
}
