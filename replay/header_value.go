package replay

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spoormq/spoor/internal/record/field"
)

// fingerprintFunction returns a short hash of any value, for one that is too long to write in an expression, or cannot be written.
const fingerprintFunction = "fingerprint"

const (
	// maxLiteral is the longest string, with its quotes, that a header's condition writes out.
	maxLiteral = 300
	// maxShownValue is how many bytes of a header's value a group shows.
	maxShownValue = 300
	// exactIntegers is the range in which an integer equals just one float.
	exactIntegers = 1 << 53
)

// A headerValue stands for the values of one header that an expression takes as equal.
type headerValue struct {
	// condition is an expression that is true for just these values. So it also tells one headerValue from another.
	condition string
	// shown is one of the values, as JSON.
	shown json.RawMessage
}

// headerOperand returns a header's value as an expression sees it.
func headerOperand(v any) any {
	return operand(field.Table{{Value: v}}.ToJSON(field.ShortestNumbers)[""])
}

// newHeaderValue takes nil for a missing header.
func newHeaderValue(name string, value any) *headerValue {
	v, header := wholeIfExact(headerOperand(value)), "headers["+strconv.Quote(name)+"]"
	var literal string
	switch v := v.(type) {
	case nil:
		literal = "nil"
	case bool:
		literal = strconv.FormatBool(v)
	case int:
		literal = choose(-exactIntegers < v && v < exactIntegers, strconv.Itoa(v), "")
	case string:
		if len(v) <= maxLiteral && utf8.ValidString(v) {
			literal = strconv.Quote(v)
		}
	}
	if literal == "" || len(literal) > maxLiteral {
		header, literal = fingerprintFunction+"("+header+")", strconv.Quote(fingerprint(v))
	}
	return &headerValue{condition: header + " == " + literal, shown: showValue(value)}
}

func showValue(value any) json.RawMessage {
	v := field.Table{{Value: value}}.ToJSON(field.ShortestNumbers)[""]
	shown, _ := json.Marshal(v) // ToJSON gives only what JSON can hold
	text, isText := v.(string)
	if !isText {
		text = string(shown)
	}
	if len(text) > maxShownValue {
		shown, _ = json.Marshal(strings.ToValidUTF8(text[:maxShownValue], "") + "…")
	}
	return shown
}

// wholeIfExact turns a float into the integer that it equals, if there is just one.
func wholeIfExact(v any) any {
	if f, ok := v.(float32); ok {
		v = float64(f)
	}
	if f, ok := v.(float64); ok && f == math.Trunc(f) && math.Abs(f) < exactIntegers {
		return int(f)
	}
	return v
}

func fingerprint(v any) string {
	h := sha256.New()
	hashValue(h, v)
	return hex.EncodeToString(h.Sum(nil)[:16])
}

func hashValue(h hash.Hash, v any) {
	switch v := wholeIfExact(v).(type) {
	case map[string]any:
		fmt.Fprintf(h, "map %d;", len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			hashValue(h, name)
			hashValue(h, v[name])
		}
	case []any:
		fmt.Fprintf(h, "list %d;", len(v))
		for _, item := range v {
			hashValue(h, item)
		}
	case string:
		fmt.Fprintf(h, "string %d;%s", len(v), v)
	case time.Time:
		fmt.Fprintf(h, "time %d;", v.Unix())
	default:
		fmt.Fprintf(h, "%T %[1]v;", v)
	}
}
