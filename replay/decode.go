package replay

import (
	"errors"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/internal/record/field"
)

// A readBody is a body as a person reads it: unpacked, and decoded if it is in a binary format.
type readBody struct {
	// unpacked is the body itself if it cannot be unpacked, and unpackFailure is then the reason.
	unpacked      []byte
	unpackFailure string
	// format is "" for JSON, text and unknown formats. Otherwise either Decoded or decodeErr is set.
	format codec.Format
	codec.Decoded
	decodeErr error
}

// read is the one way to a body's meaning, for expressions, searches and [History.Contents].
func (c *schemaCache) read(vhost string, m *message.Content, p *field.Properties) (b readBody) {
	b.unpacked, b.unpackFailure = unpack(m.Body, p)
	// No real body in these formats begins as JSON does, so that is JSON whatever its content type says.
	if b.unpackFailure != "" || len(b.unpacked) > 1 && (b.unpacked[0] == '{' || b.unpacked[0] == '[') {
		return b
	}
	format, untyped := codec.FormatOf(p.ContentType)
	switch {
	case format == codec.Protobuf, untyped && codec.MayBeProtobuf(b.unpacked):
		c.decodeProtobuf(&b, vhost, untyped, codec.Envelope{ContentType: p.ContentType, Type: p.Type, Exchange: m.Exchange, RoutingKey: m.RoutingKey})
	case len(b.unpacked) == 0:
	case format == codec.MessagePack:
		b.format = format
		b.Decoded, b.decodeErr = codec.DecodeMessagePack(b.unpacked, p.ContentType)
	case format == codec.CBOR:
		b.format = format
		b.Decoded, b.decodeErr = codec.DecodeCBOR(b.unpacked)
	}
	return b
}

func (c *schemaCache) decodeProtobuf(b *readBody, vhost string, untyped bool, e codec.Envelope) {
	isProtobuf := true
	switch registry, err := c.registry(vhost); {
	case err != nil:
		b.decodeErr = err
	case untyped:
		b.Decoded, isProtobuf, b.decodeErr = registry.DecodeUntyped(b.unpacked, e)
	default:
		b.Decoded, b.decodeErr = registry.Decode(b.unpacked, e)
	}
	if isProtobuf {
		b.format = codec.Protobuf
	}
}

// text returns the JSON of a decoded body, and any other as it is unpacked.
func (b *readBody) text() []byte {
	if b.JSON != nil {
		return b.JSON
	}
	return b.unpacked
}

// failure returns why the body could not be unpacked or decoded, or "".
func (b *readBody) failure() string {
	switch err := b.decodeErr; {
	case err == nil:
		return b.unpackFailure
	case errors.Is(err, codec.ErrNoSchema):
		return UnreadNoSchema
	case errors.Is(err, codec.ErrTooLarge):
		return UnreadTooLarge
	case errors.Is(err, codec.ErrUnsupported):
		return UnreadUnknownEncoding
	}
	return UnreadMalformed
}
