package replay

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/spoormq/spoor/internal/record/field"
)

// searchFunction looks for a text in a message as it was published: in its ids, its routing key, its headers and its body.
const searchFunction = "search"

// maxSearch is the longest text to search for, in bytes.
const maxSearch = 512

// AddSearch narrows f to the messages that have a text in their ids, their routing key, the names or values of their headers, or their
// body, in upper or lower case. It adds to Where.
func (f *Filter) AddSearch(text string) error {
	switch {
	case len(text) > maxSearch:
		return fmt.Errorf("the text to search for has %d bytes, and the limit is %d", len(text), maxSearch)
	case !utf8.ValidString(text):
		return errors.New("the text to search for is not UTF-8")
	}
	// An expression that is not whole by itself could close the parentheses around it.
	if err := f.Validate(); err != nil {
		return err
	}
	f.Where = both(f.Where, searchFunction+"("+strconv.Quote(text)+")")
	return nil
}

// both joins two valid expressions, either of which may be empty.
func both(first, second string) string {
	switch {
	case first == "" || second == "":
		return first + second
	case strings.Contains(first, "//"):
		first += "\n" // it may end in a comment
	}
	return "(" + first + ") && " + second
}

func (e *evaluator) search(args ...any) (any, error) {
	text, _ := args[0].(string)
	s := textSearch{wanted: []byte(strings.ToLower(text)), buffer: &e.folded}
	for _, c := range s.wanted {
		s.hasLetters, s.beyondASCII = s.hasLetters || 'a' <= c && c <= 'z', s.beyondASCII || c >= utf8.RuneSelf
		s.mayBeEscaped = s.mayBeEscaped || c < ' ' || c > '~' || strings.IndexByte(`"\/<>&'+=`+"`", c) >= 0
	}
	if err := e.budget.spend(1 + len(e.content.Properties)/bytesPerStep); err != nil {
		return nil, err
	}
	if p := &e.properties; s.inValue(p.MessageID) || s.inValue(p.CorrelationID) || s.inValue(e.content.RoutingKey) || s.inValue(p.Headers) {
		return true, nil
	}
	return e.bodyContains(s.inBody)
}

// A textSearch looks for wanted, which is in lower case.
type textSearch struct {
	wanted                  []byte
	hasLetters, beyondASCII bool
	// mayBeEscaped means that some writers of JSON escape one of its characters.
	mayBeEscaped bool
	buffer       *[]byte
}

// foldStep is how much of a text is turned to lower case at once.
const foldStep = 32 << 10

func (s *textSearch) in(text []byte) bool {
	switch {
	case len(text) < len(s.wanted):
		return false
	case s.beyondASCII:
		return bytes.Contains(bytes.ToLower(text), s.wanted)
	case !s.hasLetters:
		return bytes.Contains(text, s.wanted)
	}
	for at := 0; at < len(text); at += foldStep {
		lower := append((*s.buffer)[:0], text[at:min(at+foldStep+len(s.wanted), len(text))]...)
		for i, c := range lower {
			lower[i] = lowerASCII[c]
		}
		if *s.buffer = lower; bytes.Contains(lower, s.wanted) {
			return true
		}
	}
	return false
}

var lowerASCII = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(choose('A' <= c && c <= 'Z', c+'a'-'A', c))
	}
	return table
}()

// inValue searches the value of a header.
func (s *textSearch) inValue(v any) bool {
	switch v := v.(type) {
	case nil:
	case string:
		return s.in([]byte(v))
	case []byte:
		return s.in(v)
	case field.Table:
		for _, f := range v {
			if s.inValue(f.Name) || s.inValue(f.Value) {
				return true
			}
		}
	case []any:
		for _, item := range v {
			if s.inValue(item) {
				return true
			}
		}
	case field.Decimal:
		return s.inValue(headerOperand(v))
	case float64:
		return s.in(strconv.AppendFloat(nil, v, 'f', -1, 64))
	case float32:
		return s.in(strconv.AppendFloat(nil, float64(v), 'f', -1, 32))
	default:
		return s.in(fmt.Append(nil, v))
	}
	return false
}

// inBody also looks in the strings of a JSON body once their escapes are undone, so that it finds "Zoë" in "Zo\u00eb".
func (s *textSearch) inBody(body []byte) bool {
	if s.in(body) {
		return true
	}
	if !s.mayBeEscaped || bytes.IndexByte(body, '\\') < 0 {
		return false
	}
	for d := jsontext.NewDecoder(bytes.NewBuffer(bytes.TrimPrefix(body, utf8Mark)), lenient...); ; {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '"' && s.inValue(token.String()) {
			return err == nil
		}
	}
}
