package replay

import (
	"bytes"
	"compress/bzip2"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/internal/record/field"
)

// A body may unpack to maxUnpacked bytes, and may have been compressed maxLayers times.
const (
	maxUnpacked = 16 << 20
	maxLayers   = 4
)

var (
	// compressions are the known names, without the prefixes "application/" and "x-".
	compressions = []string{"gzip", "deflate", "zlib", "zstd", "zstandard", "bz2", "bzip2"}
	// identities are the encodings that leave the bytes unchanged.
	identities = []string{"identity", "none", "binary", "7bit", "8bit", "utf8", "utf-8", "json", "text/plain", "octet-stream"}

	gzipMagic  = []byte{0x1f, 0x8b, 8}
	zstdMagic  = []byte{0x28, 0xb5, 0x2f, 0xfd}
	bzip2Magic = []byte("BZh")
	utf8Mark   = []byte("\ufeff")

	errTooLarge = errors.New("the body unpacks to too much")
)

// packing is the compression and character set that a message's properties declare.
type packing struct {
	// layers counts the compressions. Their order and their names cannot be trusted: Spring lists the outermost
	// first and HTTP last, Celery's gzip is zlib, and deflate is zlib to some and raw deflate to others.
	layers  int
	charset encoding.Encoding
	unknown bool
}

func packingOf(p *field.Properties) (k packing) {
	if strings.Contains(p.ContentType, ";") {
		if _, parameters, err := mime.ParseMediaType(p.ContentType); err == nil {
			k.charset, _ = htmlindex.Get(parameters["charset"])
		}
	}
	// Older Spring writes gzip:UTF-8.
	for name := range strings.FieldsFuncSeq(p.ContentEncoding, func(r rune) bool { return strings.ContainsRune(",:; \t", r) }) {
		k.add(name)
	}
	// Celery names its compression in a header, as a media type.
	for _, f := range p.Headers {
		if f.Name != "compression" {
			continue
		}
		name, _ := f.Value.(string)
		if raw, ok := f.Value.([]byte); ok {
			name = string(raw)
		}
		if strings.HasPrefix(name, "application/") || slices.Contains(compressions, name) {
			k.add(name)
		}
	}
	return k
}

func (k *packing) add(name string) {
	name = strings.ToLower(name)
	switch bare := strings.TrimPrefix(strings.TrimPrefix(name, "application/"), "x-"); {
	case slices.Contains(compressions, bare):
		k.layers++
	case !slices.Contains(identities, bare):
		if charset, err := htmlindex.Get(name); err == nil {
			k.charset = charset
		} else {
			k.unknown = true
		}
	}
}

// unpack returns a body as its consumer would read it: not compressed, and in UTF-8 if it names another
// character set. If that cannot be done, it returns the body as it is, and the reason.
func unpack(body []byte, p *field.Properties) (text []byte, reason string) {
	k := packingOf(p)
	text, err := decompressAll(body, k.layers)
	switch {
	case errors.Is(err, errTooLarge):
		return body, UnreadTooLarge
	case k.unknown && (err != nil || len(text) > 0 && !json.Valid(text)):
		return body, UnreadUnknownEncoding
	case err != nil:
		return body, UnreadCorrupt
	}
	// Valid UTF-8 is hardly ever meant as another character set, unless it has the zero bytes of UTF-16.
	if k.charset != nil && k.charset != unicode.UTF8 && !isUTF8(text) {
		if format, _ := codec.FormatOf(p.ContentType); format != "" {
			return text, ""
		}
		if text, _, err = transform.Bytes(unicode.BOMOverride(k.charset.NewDecoder()), text); err != nil {
			return body, UnreadCorrupt
		}
	}
	return text, ""
}

// decompressAll removes the compression layers that the properties declare, and any further gzip, zstd or zlib layers. A body that
// is already JSON has none, whatever the properties say.
func decompressAll(body []byte, layers int) ([]byte, error) {
	for done := 0; len(body) > 0; done++ {
		// No text begins like gzip or zstd. zlib begins with the letter x, so only its checksum can confirm it.
		certain := bytes.HasPrefix(body, gzipMagic) || bytes.HasPrefix(body, zstdMagic) || done < layers && !json.Valid(body)
		if !certain && !hasZlibHeader(body) {
			break
		}
		if done == maxLayers {
			return nil, errTooLarge
		}
		inner, err := decompress(body)
		switch {
		case err == nil:
			body = inner
		case certain || errors.Is(err, errTooLarge):
			return nil, err
		default:
			return body, nil
		}
	}
	return body, nil
}

// hasZlibHeader recognises the header for the usual window size, whose two bytes are a multiple of 31.
func hasZlibHeader(body []byte) bool {
	return len(body) > 1 && body[0] == 0x78 && binary.BigEndian.Uint16(body)%31 == 0
}

var zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked)) // the option is valid
	return d
})

// decompress removes one layer, in the format that its first bytes show.
func decompress(packed []byte) (body []byte, err error) {
	var reader io.Reader
	switch source := bytes.NewReader(packed); {
	case bytes.HasPrefix(packed, zstdMagic):
		body, err = zstdDecoder().DecodeAll(packed, nil)
		if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
			err = errTooLarge
		}
		return body, err
	case bytes.HasPrefix(packed, gzipMagic):
		reader, err = gzip.NewReader(source)
	case bytes.HasPrefix(packed, bzip2Magic):
		reader = bzip2.NewReader(source)
	default:
		if reader, err = zlib.NewReader(source); errors.Is(err, zlib.ErrHeader) {
			source.Reset(packed)
			reader, err = flate.NewReader(source), nil
		}
		// These two stop at the end of one stream, and what follows would go unsearched.
		defer func() {
			if err == nil && source.Len() > 0 {
				err = errors.New("there is more after the compressed stream")
			}
		}()
	}
	if err != nil {
		return nil, err
	}
	if body, err = io.ReadAll(io.LimitReader(reader, maxUnpacked+1)); len(body) > maxUnpacked {
		return nil, errTooLarge
	}
	return body, err
}
