package definitions

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// dropRepeatedFields returns valid JSON without the fields that repeat a name in their object.
// RabbitMQ takes the first of them, and encoding/json would take the last.
func dropRepeatedFields(text []byte, found *findings) []byte {
	s := repeatScanner{Decoder: json.NewDecoder(bytes.NewReader(text)), kept: bytes.Clone(text), found: found, line: 1}
	s.UseNumber()
	s.value()
	return s.kept
}

// A repeatScanner reads JSON that is known to be valid, so it meets no errors, and its depth is bounded.
type repeatScanner struct {
	*json.Decoder
	kept  []byte
	found *findings
	// line is the line number at the offset counted.
	line    int
	counted int64
}

func (s *repeatScanner) value() {
	switch token, _ := s.Token(); token {
	case json.Delim('['):
		for s.More() {
			s.value()
		}
	case json.Delim('{'):
		s.fields()
	default:
		return
	}
	_, _ = s.Token()
}

func (s *repeatScanner) fields() {
	for seen := map[json.Token]bool{}; s.More(); {
		// A field that is not the first begins with its comma.
		start := s.InputOffset()
		name, _ := s.Token()
		if !seen[name] {
			seen[name] = true
			s.value()
			continue
		}
		s.found.note(fmt.Sprintf("the field %q is repeated, and only its first value counts", name), fmt.Sprint("line ", s.lineNumber()))
		_ = s.Decode(new(json.RawMessage))
		s.lineNumber()
		for i := start; i < s.InputOffset(); i++ {
			s.kept[i] = ' '
		}
	}
}

// lineNumber returns the line that the scanner has reached.
func (s *repeatScanner) lineNumber() int {
	s.line += bytes.Count(s.kept[s.counted:s.InputOffset()], []byte("\n"))
	s.counted = s.InputOffset()
	return s.line
}
