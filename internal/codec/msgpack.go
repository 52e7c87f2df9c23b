package codec

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/tinylib/msgp/msgp"
)

// MessagePack for C# compresses a whole body into one of these extension types.
const (
	extensionLZ4Blocks = 98
	extensionLZ4       = 99
)

// DecodeMessagePack decodes a body of one value. An extension other than a timestamp becomes {"@ext": TYPE, "data": BYTES}.
func DecodeMessagePack(body []byte, contentType string) (Decoded, error) {
	return decodeWhole(body, msgpackReader{envelope: strings.Contains(strings.ToLower(contentType), "masstransit")}.value)
}

type msgpackReader struct {
	// envelope means that the body is MassTransit's, whose field Message has the bytes of another MessagePack value.
	envelope bool
}

func (r msgpackReader) value(w *writer, b []byte, depth int) (rest []byte, err error) {
	if err := w.check(depth); err != nil {
		return nil, err
	}
	if len(b) == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	switch msgp.NextType(b) {
	case msgp.MapType:
		return r.object(w, b, depth)
	case msgp.ArrayType:
		return r.array(w, b, depth)
	case msgp.NilType:
		w.raw("null")
		return msgp.ReadNilBytes(b)
	case msgp.BoolType:
		return scalar(b, msgp.ReadBoolBytes, w.bool)
	case msgp.IntType:
		return scalar(b, msgp.ReadInt64Bytes, w.int)
	case msgp.UintType:
		return scalar(b, msgp.ReadUint64Bytes, w.uint)
	case msgp.Float32Type:
		return scalar(b, msgp.ReadFloat32Bytes, func(f float32) { w.float(float64(f), 32) })
	case msgp.Float64Type:
		return scalar(b, msgp.ReadFloat64Bytes, func(f float64) { w.float(f, 64) })
	case msgp.StrType:
		return scalar(b, msgp.ReadStringZC, func(s []byte) { w.text(string(s)) })
	case msgp.BinType:
		return scalar(b, msgp.ReadBytesZC, w.bytes)
	case msgp.InvalidType:
		return nil, fmt.Errorf("no value begins with the byte %#x", b[0])
	}
	return r.extension(w, b, depth)
}

func scalar[T any](b []byte, read func([]byte) (T, []byte, error), write func(T)) ([]byte, error) {
	v, rest, err := read(b)
	write(v)
	return rest, err
}

func (r msgpackReader) array(w *writer, b []byte, depth int) ([]byte, error) {
	n, b, err := msgp.ReadArrayHeaderBytes(b)
	for w.raw("["); err == nil && n > 0; n-- {
		w.comma()
		b, err = r.value(w, b, depth+1)
	}
	w.raw("]")
	return b, err
}

func (r msgpackReader) object(w *writer, b []byte, depth int) ([]byte, error) {
	n, b, err := msgp.ReadMapHeaderBytes(b)
	for w.raw("{"); err == nil && n > 0; n-- {
		if b, err = w.key(b, depth+1, r.value); err != nil {
			break
		}
		if r.envelope && depth == 0 && bytes.HasSuffix(w.out, []byte(`"Message":`)) && msgp.NextType(b) == msgp.BinType {
			b, err = r.embedded(w, b)
		} else {
			b, err = r.value(w, b, depth+1)
		}
	}
	w.raw("}")
	return b, err
}

func (r msgpackReader) embedded(w *writer, b []byte) ([]byte, error) {
	inner, rest, err := msgp.ReadBytesZC(b)
	if err != nil {
		return nil, err
	}
	if inner, err = r.value(w, inner, 1); err == nil && len(inner) > 0 {
		err = errTrailing(inner)
	}
	return rest, err
}

func (msgpackReader) extension(w *writer, b []byte, depth int) ([]byte, error) {
	if t, rest, err := msgp.ReadTimeBytes(b); err == nil {
		w.time(t)
		return rest, nil
	}
	rest, err := msgp.Skip(b)
	if err != nil {
		return nil, err
	}
	// The type follows the first byte, and the 1, 2 or 4 bytes of length that ext 8, 16 and 32 have.
	const ext8, ext32 = 0xc7, 0xc9
	typeAt := 1
	if b[0] <= ext32 {
		typeAt += 1 << (b[0] - ext8)
	}
	kind := int8(b[typeAt])
	if depth <= 2 && (kind == extensionLZ4 || kind == extensionLZ4Blocks) {
		return nil, fmt.Errorf("MessagePack's LZ4 compression is %w", ErrUnsupported)
	}
	w.raw(`{"@ext":`)
	w.int(int64(kind))
	w.name("data")
	w.bytes(b[typeAt+1 : len(b)-len(rest)])
	w.raw("}")
	return rest, nil
}
