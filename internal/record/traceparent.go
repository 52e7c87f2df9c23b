package record

import "encoding/hex"

// TraceParent is what a W3C traceparent header identifies. Zero means none.
type TraceParent struct {
	ID TraceID
	// Span is the publisher's span, which the header calls parent-id.
	Span SpanID
}

// TraceID identifies a distributed trace. Zero means none.
type TraceID [16]byte

// SpanID identifies a span within a trace. Zero means none.
type SpanID [8]byte

// String returns the id in hexadecimal, or "" for none.
func (id TraceID) String() string { return hexUnlessZero(id[:], id == TraceID{}) }

// String returns the id in hexadecimal, or "" for none.
func (id SpanID) String() string { return hexUnlessZero(id[:], id == SpanID{}) }

func hexUnlessZero(id []byte, zero bool) string {
	if zero {
		return ""
	}
	return hex.EncodeToString(id)
}

// ParseTraceParent returns zero unless the header is valid: version-trace-span-flags in lower-case hexadecimal, which a version
// after 00 may follow with more fields. It allocates nothing, since it runs for each publish.
func ParseTraceParent[T string | []byte](header T) (t TraceParent) {
	const length = 55
	if len(header) < length || header[2] != '-' || header[35] != '-' || header[52] != '-' {
		return TraceParent{}
	}
	var version, flags [1]byte
	valid := fromHex(version[:], header) && fromHex(t.ID[:], header[3:]) && fromHex(t.Span[:], header[36:]) && fromHex(flags[:], header[53:])
	if !valid || version[0] == 0xff || len(header) > length && (version[0] == 0 || header[length] != '-') || t.ID == (TraceID{}) || t.Span == (SpanID{}) {
		return TraceParent{}
	}
	return t
}

// hexValues has the value of each lower-case hexadecimal digit, and 0xff for other bytes.
var hexValues = func() (values [256]byte) {
	for c := range values {
		values[c] = 0xff
	}
	for value, c := range "0123456789abcdef" {
		values[c] = byte(value)
	}
	return values
}()

// fromHex fills dst from the start of text, and reports whether that has only lower-case digits.
func fromHex[T string | []byte](dst []byte, text T) bool {
	var all byte
	for i := range dst {
		high, low := hexValues[text[2*i]], hexValues[text[2*i+1]]
		dst[i], all = high<<4|low, all|high|low
	}
	return all < 16
}
