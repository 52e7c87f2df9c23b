package replay

import (
	"bytes"
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
)

func FuzzUnpack(f *testing.F) {
	for _, body := range [][]byte{gzipMagic, zstdMagic, bzip2Magic, {0x78, 0x9c, 3, 0, 0, 0, 0, 1}, {0xfe, 0xff, 0, '1'}} {
		f.Add(body, "gzip, UTF-16", "text/plain; charset=latin1")
	}
	f.Fuzz(func(t *testing.T, body []byte, encoding, contentType string) {
		before := bytes.Clone(body)
		text, reason := unpack(body, &field.Properties{ContentEncoding: encoding, ContentType: contentType})
		// The log's cache shares the body's bytes.
		if !bytes.Equal(body, before) || reason != "" && !bytes.Equal(text, body) {
			t.Fatalf("%q became %q, and unpacked to %q (%s)", before, body, text, reason)
		}
	})
}
