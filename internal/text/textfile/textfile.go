// Package textfile decodes hand-edited text files to UTF-8.
package textfile

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode takes UTF-8, with or without a byte-order mark, and UTF-16 with one.
// It guesses no other encoding, since a wrong guess would change names.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8", number)
		}
	}
	return text, nil
}
