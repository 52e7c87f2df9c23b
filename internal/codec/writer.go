package codec

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A writer builds the JSON text of one body.
type writer struct {
	out []byte
	// keyAt is where the latest key begins in out, plus one.
	keyAt int
}

// A readValue writes the value that b begins with, and returns what follows it.
type readValue func(w *writer, b []byte, depth int) (rest []byte, err error)

// check must be called before each value.
func (w *writer) check(depth int) error {
	switch {
	case depth > MaxDepth:
		return errTooDeep
	case len(w.out) > MaxSize:
		return errTooLong
	}
	return nil
}

func (w *writer) raw(s string) { w.out = append(w.out, s...) }

// comma begins an item of an array or an object.
func (w *writer) comma() {
	if last := w.out[len(w.out)-1]; last != '[' && last != '{' {
		w.raw(",")
	}
}

// name begins a member of an object.
func (w *writer) name(name string) {
	w.comma()
	w.text(name)
	w.raw(":")
}

// key begins a member of an object, with a key of any type.
func (w *writer) key(b []byte, depth int, value readValue) (rest []byte, err error) {
	w.comma()
	start := len(w.out)
	w.keyAt = start + 1
	if rest, err = value(w, b, depth); err != nil {
		return nil, err
	}
	if w.out[start] != '"' {
		text := string(w.out[start:])
		w.out = w.out[:start]
		w.text(text)
	}
	w.raw(":")
	w.keyAt = 0
	return rest, w.check(depth)
}

// text replaces invalid UTF-8 with U+FFFD, as the parser of JSON bodies does.
func (w *writer) text(s string) { w.out, _ = jsontext.AppendQuote(w.out, s) }

func (w *writer) bytes(b []byte) {
	if w.keyAt == len(w.out)+1 && utf8.Valid(b) {
		w.text(string(b))
		return
	}
	w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), b), '"')
}

func (w *writer) bool(b bool)      { w.out = strconv.AppendBool(w.out, b) }
func (w *writer) int(n int64)      { w.out = strconv.AppendInt(w.out, n, 10) }
func (w *writer) uint(n uint64)    { w.out = strconv.AppendUint(w.out, n, 10) }
func (w *writer) time(t time.Time) { w.text(t.UTC().Format(time.RFC3339Nano)) }

// float writes the shortest number that is the same at that precision, so that a 32-bit 19.99 equals an expression's 19.99.
func (w *writer) float(f float64, bits int) {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		w.text("NaN")
	case math.IsInf(f, 1):
		w.text("Infinity")
	case math.IsInf(f, -1):
		w.text("-Infinity")
	// Without an exponent, a large one would be read as an exact integer.
	case size >= 1<<53, size > 0 && size < 1e-6:
		w.out = strconv.AppendFloat(w.out, f, 'e', -1, bits)
	default:
		w.out = strconv.AppendFloat(w.out, f, 'f', -1, bits)
	}
}
