// Package codec decodes message bodies in MessagePack, CBOR and Protobuf to JSON text, which is what users see and search.
//
// Invariant: a body is untrusted. Whatever lengths it declares, decoding it takes memory and time in proportion to its own size and
// the JSON's, which are at most [MaxSize], and recurses at most [MaxDepth] levels. The libraries' own conversions to JSON do not
// promise that, so this package walks the containers and leaves the scalars to them.
//
// What JSON lacks is written in the same way for all formats:
//
//	bytes               a string in base64
//	a time              a string in RFC 3339, in UTC
//	NaN, infinities     the strings "NaN", "Infinity" and "-Infinity"
//	any integer         a number with all its digits
//	a key of any type   a string with its JSON text; bytes that are UTF-8 count as text
package codec

import (
	"errors"
	"fmt"
	"strings"
)

// The limits on one body.
const (
	// MaxSize is in bytes, and applies to both the body and its JSON.
	MaxSize = 16 << 20
	// MaxDepth is how deeply its values may be nested.
	MaxDepth = 100
)

// An error from decoding matches one of these, or else the body is malformed.
var (
	ErrTooLarge    = errors.New("too large to decode")
	ErrUnsupported = errors.New("not supported")
	ErrNoSchema    = errors.New("no schema")
)

var (
	errTooDeep = fmt.Errorf("%w: nested over %d levels deep", ErrTooLarge, MaxDepth)
	errTooLong = fmt.Errorf("%w: over %d MiB", ErrTooLarge, MaxSize>>20)
)

// A Format is a way to serialize a body.
type Format string

// The formats that this package decodes.
const (
	MessagePack Format = "msgpack"
	CBOR        Format = "cbor"
	Protobuf    Format = "protobuf"
)

// Title returns the format's proper name.
func (f Format) Title() string {
	return map[Format]string{MessagePack: "MessagePack", CBOR: "CBOR", Protobuf: "Protobuf"}[f]
}

// FormatOf returns the format that a content type names, or "". untyped means that the content type says nothing about the body.
func FormatOf(contentType string) (f Format, untyped bool) {
	mediaType, _, _ := strings.Cut(contentType, ";")
	name := strings.ToLower(strings.TrimSpace(mediaType))
	// A suffix decides, as in application/vnd.masstransit+msgpack and application/protobuf+json.
	name = name[max(strings.LastIndexByte(name, '/'), strings.LastIndexByte(name, '+'))+1:]
	switch strings.TrimPrefix(strings.TrimPrefix(name, "x-"), "vnd.") {
	case "msgpack", "messagepack":
		return MessagePack, false
	case "cbor":
		return CBOR, false
	case "protobuf", "proto", "google.protobuf", "google-protobuf", "protobuffer", "protocol-buffers":
		return Protobuf, false
	// Spring's default is application/octet-stream, and kombu's for raw bytes is application/data.
	case "", "octet-stream", "binary", "data":
		return "", true
	}
	return "", false
}

// A Decoded is a body as JSON.
type Decoded struct {
	JSON []byte
	// Type is the full name of a Protobuf message's type.
	Type string
	// Partial means that a Protobuf message has fields that its schema lacks, which JSON leaves out.
	Partial bool
}

// decodeWhole decodes a body that must be exactly one value.
func decodeWhole(body []byte, value readValue) (Decoded, error) {
	if len(body) > MaxSize {
		return Decoded{}, errTooLong
	}
	w := &writer{out: make([]byte, 0, min(2*len(body), MaxSize))}
	rest, err := value(w, body, 0)
	switch {
	case err != nil:
		return Decoded{}, err
	case len(rest) > 0:
		return Decoded{}, errTrailing(rest)
	}
	return Decoded{JSON: w.out}, w.check(0)
}

func errTrailing(rest []byte) error {
	return fmt.Errorf("its value is followed by %d more bytes", len(rest))
}
