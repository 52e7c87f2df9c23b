package replay

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/text/textfile"
)

// Repack returns a replacement for a body in the form that the original's consumers expect: in its character set, and compressed as
// it was. A replacement that is in that form already is left alone. steps names what was done, in order. It is not a promised API.
func Repack(replacement, original []byte, p *field.Properties) (packed []byte, steps []string, err error) {
	k := packingOf(p)
	if len(replacement) == 0 {
		return replacement, nil, checkJSON(replacement, p.ContentType, k)
	}
	if isCompressed(replacement) {
		return replacement, nil, nil
	}
	inner, err := decompressAll(original, k.layers)
	if err != nil || k.unknown && !utf8.Valid(inner) {
		if !utf8.Valid(replacement) {
			return replacement, nil, nil
		}
		return nil, nil, errors.New("the original cannot be unpacked, so it is not known how to pack the new body")
	}
	// An editor or a shell on Windows may add a byte-order mark, or save UTF-16.
	if text, err := textfile.Decode(replacement); err == nil && !bytes.Equal(text, replacement) && isUTF8(inner) && !bytes.HasPrefix(inner, []byte("\ufeff")) {
		replacement, steps = text, append(steps, "as UTF-8 without a byte-order mark")
	}
	if err := checkJSON(replacement, p.ContentType, k); err != nil {
		return nil, nil, err
	}
	// A decoded body is shown as JSON, so that is what a user is likely to edit. Its consumers could not read it.
	if format, _ := codec.FormatOf(p.ContentType); format != "" && isJSONText(replacement) && !isJSONText(inner) {
		return nil, nil, fmt.Errorf("the new body is JSON, and the content type says %s; encode the body first, or change the content type", format.Title())
	}
	var layers []string
	for outer := original; !bytes.Equal(outer, inner) && err == nil; outer, err = decompress(outer) {
		layers = append(layers, compressionOf(outer))
	}
	if packed, err = inCharsetOf(replacement, inner, k); err != nil {
		return nil, nil, err
	}
	if !bytes.Equal(packed, replacement) {
		steps = append(steps, "converted to the original's character set")
	}
	for _, layer := range slices.Backward(layers) {
		if packed, err = compress(packed, layer); err != nil {
			return nil, nil, err
		}
		steps = append(steps, "compressed with "+layer)
	}
	return packed, steps, nil
}

// checkJSON catches a slip in a body whose content type names JSON. Bytes in a declared character set are not checked.
func checkJSON(body []byte, contentType string, k packing) error {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if !strings.HasSuffix(mediaType, "/json") && !strings.HasSuffix(mediaType, "+json") || !isUTF8(body) && k.charset != nil && k.charset != unicode.UTF8 {
		return nil
	}
	text, err := textfile.Decode(body)
	if err == nil {
		err = json.Unmarshal(text, new(json.RawMessage))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	}
	if err != nil {
		return fmt.Errorf("the content type says JSON, and the new body is not: %w", err)
	}
	return nil
}

func isUTF8(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

func isJSONText(body []byte) bool {
	body = bytes.TrimSpace(body)
	return len(body) > 1 && (body[0] == '{' || body[0] == '[') && json.Valid(body)
}

func isCompressed(body []byte) bool {
	if bytes.HasPrefix(body, gzipMagic) || bytes.HasPrefix(body, zstdMagic) {
		return true
	}
	_, err := decompress(body)
	return err == nil && !utf8.Valid(body)
}

// compressionOf names the format of a body that decompress accepts.
func compressionOf(packed []byte) string {
	switch {
	case bytes.HasPrefix(packed, zstdMagic):
		return "zstd"
	case bytes.HasPrefix(packed, gzipMagic):
		return "gzip"
	case bytes.HasPrefix(packed, bzip2Magic):
		return "bzip2"
	}
	if _, err := zlib.NewReader(bytes.NewReader(packed)); errors.Is(err, zlib.ErrHeader) {
		return "deflate"
	}
	return "zlib"
}

func compress(body []byte, format string) (_ []byte, err error) {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w = gzip.NewWriter(&packed)
	case "zlib":
		w = zlib.NewWriter(&packed)
	case "deflate":
		w, err = flate.NewWriter(&packed, flate.DefaultCompression)
	case "zstd":
		// A single segment states its size, without which some decoders refuse it.
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithSingleSegment(true))
		if err != nil {
			return nil, err
		}
		return encoder.EncodeAll(body, nil), nil
	default:
		err = fmt.Errorf("the original is compressed with %s, which Spoor can only read; compress the new body first", format)
	}
	if err != nil {
		return nil, err
	}
	_, err = w.Write(body)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}

// inCharsetOf converts UTF-8 text to the character set that the original declares, if the original really is in that.
func inCharsetOf(text, original []byte, k packing) ([]byte, error) {
	charset := k.charset
	switch {
	case charset == nil || charset == unicode.UTF8 || !isUTF8(text):
		return text, nil
	case bytes.HasPrefix(original, []byte{0xff, 0xfe}):
		charset = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(original, []byte{0xfe, 0xff}):
		charset = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case isUTF8(original):
		if same, err := charset.NewEncoder().Bytes(original); err != nil || !bytes.Equal(same, original) {
			return text, nil
		}
	}
	converted, err := charset.NewEncoder().Bytes(text)
	if err != nil {
		return nil, errors.New("the new body has a character that the original's character set lacks")
	}
	return converted, nil
}
