package replay

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record/field"
)

func TestANewBodyIsPackedAsTheOriginalWas(t *testing.T) {
	const old, text = `{"total":"12,50"}`, `{"total":"é"}`
	layered := func(body string, formats ...string) []byte {
		packed := []byte(body)
		for _, format := range formats {
			var err error
			packed, err = compress(packed, format)
			require.NoError(t, err)
		}
		return packed
	}
	for name, c := range map[string]struct {
		original, replacement, want []byte
		contentType, encoding       string
		refusal                     string
	}{
		"plain":             {original: layered(old), want: layered(text)},
		"gzip":              {original: layered(old, "gzip"), encoding: "gzip", want: layered(text, "gzip")},
		"undeclared zstd":   {original: layered(old, "zstd"), want: layered(text, "zstd")},
		"zlib called gzip":  {original: layered(old, "zlib"), encoding: "gzip", want: layered(text, "zlib")},
		"raw deflate":       {original: layered(old, "deflate"), encoding: "deflate", want: layered(text, "deflate")},
		"two layers":        {original: layered(old, "zlib", "gzip"), encoding: "deflate, gzip", want: layered(text, "zlib", "gzip")},
		"only called gzip":  {original: layered(old), encoding: "gzip", want: layered(text)},
		"packed already":    {original: layered(old, "gzip"), encoding: "gzip", replacement: layered(text, "gzip"), want: layered(text, "gzip")},
		"Latin-1":           {original: layered(old), contentType: "text/plain; charset=iso-8859-1", want: []byte("{\"total\":\"\xe9\"}")},
		"UTF-16 with a BOM": {original: []byte("\xfe\xff\x00a"), encoding: "utf-16", replacement: []byte("b"), want: []byte("\xfe\xff\x00b")},
		"only called that":  {original: layered(old), encoding: "utf-16", want: layered(text)},
		"binary":            {original: []byte{0x81, 0xff}, replacement: []byte{0x82, 0xfe}, want: []byte{0x82, 0xfe}},
		"only called CBOR":  {original: layered(old), contentType: "application/cbor", want: layered(text)},
		"JSON for msgpack":  {original: []byte{0x81, 0xa1, 'a', 1}, contentType: "application/msgpack", refusal: "says MessagePack"},
		"not in Latin-1":    {original: layered(old), encoding: "iso-8859-1", replacement: []byte("日"), refusal: "lacks"},
		"unknown encoding":  {original: []byte{0x8b, 0xff}, encoding: "br", refusal: "cannot be unpacked"},
		"saved with a BOM":  {original: layered(old), replacement: []byte("\ufeff" + text), want: layered(text)},
		"saved as UTF-16":   {original: layered(old, "gzip"), replacement: []byte("\xff\xfe[\x00]\x00"), want: layered("[]", "gzip")},
		"both have a BOM":   {original: []byte("\ufeffa"), replacement: []byte("\ufeffb"), want: []byte("\ufeffb")},
		"saved as Latin-1":  {original: layered(old), contentType: "application/json", replacement: []byte("\"\xe9\""), refusal: "save the file as UTF-8"},
		"a slip in JSON":    {original: layered(old), contentType: "application/json", replacement: []byte("{\n\"a\": 1,\n}"), refusal: "line 3: invalid character"},
		"an empty file":     {original: layered(old), contentType: "application/json", replacement: []byte{}, refusal: "unexpected end"},
		"cut short":         {original: layered(old, "gzip")[:12], encoding: "gzip", refusal: "cannot be unpacked"},
	} {
		if c.replacement == nil {
			c.replacement = []byte(text)
		}
		got, _, err := Repack(c.replacement, c.original, &field.Properties{ContentType: c.contentType, ContentEncoding: c.encoding})
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal, name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, c.want, got, name)
	}
}
