package codec

import (
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/uuid"
)

// The major types that contain other values, and the bytes that RFC 8949 gives a meaning.
const (
	cborArray = 4
	cborMap   = 5
	cborTag   = 6

	cborIndefinite = 31
	cborFloat32    = 0xfa
	cborBreak      = 0xff
)

// The tags that change how their content is written. Any other is left out.
const (
	tagTimeText        = 0
	tagTimeNumber      = 1
	tagBignum          = 2
	tagNegativeBignum  = 3
	tagDecimal         = 4
	tagStringReference = 25
	tagSharedReference = 29
	tagUUID            = 37
)

// maxBignumBits bounds the conversion to decimal, whose time grows faster than the number's size.
const maxBignumBits = 8192

// cborMode needs no limit on counts: it allocates nothing until it has found that all the declared items are there.
var cborMode, _ = cbor.DecOptions{ // the options are valid
	MaxNestedLevels: MaxDepth + 1, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	UTF8: cbor.UTF8DecodeInvalid, BigIntDec: cbor.BigIntDecodePointer,
}.DecMode()

// DecodeCBOR decodes a body of one value. Decimal fractions become numbers, and UUIDs their usual text.
func DecodeCBOR(body []byte) (Decoded, error) {
	switch err := cborMode.Wellformed(body); err.(type) { //nolint:errorlint // the library does not wrap it
	case nil:
		return decodeWhole(body, cborValue)
	case *cbor.MaxNestedLevelError:
		return Decoded{}, errTooDeep
	default:
		return Decoded{}, err
	}
}

// cborValue must be given well-formed CBOR. It walks arrays and maps itself, since a Go map would lose the order of the keys, and
// cannot have every key.
func cborValue(w *writer, b []byte, depth int) (rest []byte, err error) {
	if err := w.check(depth); err != nil {
		return nil, err
	}
	major, indefinite := b[0]>>5, b[0]&31 == cborIndefinite
	if major < cborArray || major > cborTag {
		return cborScalar(w, b)
	}
	n, rest := cborHead(b)
	if major == cborTag {
		return cborTagged(w, n, b, rest, depth)
	}
	brackets := [...]string{cborArray: "[]", cborMap: "{}"}[major]
	for w.raw(brackets[:1]); indefinite && rest[0] != cborBreak || !indefinite && n > 0; n-- {
		if major == cborArray {
			w.comma()
		} else if rest, err = w.key(rest, depth+1, cborValue); err != nil {
			return nil, err
		}
		if rest, err = cborValue(w, rest, depth+1); err != nil {
			return nil, err
		}
	}
	if w.raw(brackets[1:]); indefinite {
		rest = rest[1:]
	}
	return rest, nil
}

// cborHead returns the count or the tag number that an item begins with.
func cborHead(b []byte) (n uint64, rest []byte) {
	const oneByte = 24
	info := b[0] & 31
	if info < oneByte || info == cborIndefinite {
		return uint64(info), b[1:]
	}
	end := 1 + 1<<(info-oneByte)
	for _, c := range b[1:end] {
		n = n<<8 | uint64(c)
	}
	return n, b[end:]
}

func cborTagged(w *writer, tag uint64, item, content []byte, depth int) ([]byte, error) {
	switch tag {
	case tagTimeText, tagTimeNumber, tagBignum, tagNegativeBignum:
		return cborScalar(w, item)
	case tagStringReference, tagSharedReference:
		return nil, fmt.Errorf("CBOR's references to earlier values (tag %d) are %w", tag, ErrUnsupported)
	case tagDecimal:
		var d struct {
			_        struct{} `cbor:",toarray"`
			Exponent int64
			Mantissa big.Int
		}
		rest, err := cborMode.UnmarshalFirst(content, &d)
		if err == nil {
			err = w.bignum(&d.Mantissa)
		}
		if d.Exponent != 0 {
			w.raw("e")
			w.int(d.Exponent)
		}
		return rest, err
	case tagUUID:
		const sixteenBytes = 0x50
		if content[0] == sixteenBytes {
			w.text(uuid.UUID(content[1:17]).String())
			return content[17:], nil
		}
	}
	return cborValue(w, content, depth+1)
}

func cborScalar(w *writer, b []byte) ([]byte, error) {
	var v any
	rest, err := cborMode.UnmarshalFirst(b, &v)
	if err != nil {
		return nil, err
	}
	switch v := v.(type) {
	case bool:
		w.bool(v)
	case uint64:
		w.uint(v)
	case int64:
		w.int(v)
	case *big.Int:
		err = w.bignum(v)
	case float64:
		if b[0] == cborFloat32 {
			w.float(v, 32)
		} else {
			w.float(v, 64)
		}
	case string:
		w.text(v)
	case []byte:
		w.bytes(v)
	case time.Time:
		// A time in seconds with a fraction is no more exact than this.
		if n, _ := cborHead(b); n == tagTimeNumber {
			v = v.Round(time.Microsecond)
		}
		w.time(v)
	case cbor.SimpleValue:
		w.text(fmt.Sprintf("simple(%d)", v))
	default:
		w.raw("null")
	}
	return rest, err
}

func (w *writer) bignum(n *big.Int) error {
	if n.BitLen() > maxBignumBits {
		return fmt.Errorf("%w: an integer of over %d bits", ErrTooLarge, maxBignumBits)
	}
	w.out = n.Append(w.out, 10)
	return nil
}
