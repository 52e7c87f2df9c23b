package message

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

const delayHeader = "x-delay"

// Delay returns the x-delay header in milliseconds, or 0 if it asks for none.
func (m *Message) Delay() int64 {
	ms, _ := m.Millis(delayHeader)
	return ms
}

// Millis returns a header's value as a positive duration in milliseconds, at most MaxTTL. Clients in untyped languages send such
// numbers as floats or text.
func (m *Message) Millis(header string) (int64, bool) {
	v, _ := m.Properties.Headers.Get(header)
	var ms float64
	switch v := v.(type) {
	case string:
		ms, _ = strconv.ParseFloat(v, 64)
	case float32:
		ms = float64(v)
	case float64:
		ms = v
	default:
		n, _ := field.Integer(v)
		ms = float64(n)
	}
	if ms >= 1 {
		return int64(min(ms, MaxTTL)), true
	}
	return 0, false
}

// traceParent reads the W3C traceparent header, which some clients send as bytes.
func traceParent(headers field.Table) record.TraceParent {
	switch v, _ := headers.Get("traceparent"); v := v.(type) {
	case string:
		return record.ParseTraceParent(v)
	case []byte:
		return record.ParseTraceParent(v)
	}
	return record.TraceParent{}
}

// The headers whose values are hashed into a record.Key.
const (
	DeduplicationHeader = "x-deduplication-header"
	StreamFilterHeader  = "x-stream-filter-value"
)

// HeaderKey returns the key of a header's value, or zero without one.
func (m *Message) HeaderKey(header string) record.Key {
	if v, _ := m.Properties.Headers.Get(header); v != nil {
		return KeyOf(v)
	}
	return record.Key{}
}

// IDKey returns the key of the message-id, or zero without one.
func (m *Message) IDKey() record.Key {
	if m.Properties.MessageID == "" {
		return record.Key{}
	}
	return keyOfText(m.Properties.MessageID)
}

// KeyOf returns the key of a field value.
func KeyOf(v any) record.Key {
	if text, ok := v.(string); ok {
		return keyOfText(text)
	}
	return keyOfCanonical([]byte(Canonical(v)))
}

// keyOfText is KeyOf for the usual type of value. It writes Canonical's result itself, to allocate nothing.
func keyOfText(text string) record.Key {
	const emptyNameAndTag = "\x00S"
	b := binary.BigEndian.AppendUint32(make([]byte, 0, 128), uint32(len(emptyNameAndTag)+4+len(text)))
	b = binary.BigEndian.AppendUint32(append(b, emptyNameAndTag...), uint32(len(text)))
	return keyOfCanonical(append(b, text...))
}

func keyOfCanonical(b []byte) record.Key {
	sum := sha256.Sum256(b)
	return record.Key(sum[:len(record.Key{})])
}

// Canonical returns a string that is equal for equivalent field values: integers of any width, a string and its bytes, tables in
// any order.
func Canonical(v any) string {
	return string(field.AppendTable(nil, field.Table{{Value: widen(v)}}))
}

func widen(v any) any {
	switch v := v.(type) {
	case []byte:
		return string(v)
	case float32:
		return float64(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = widen(item)
		}
		return items
	case field.Table:
		fields := v.Sorted()
		for i := range fields {
			fields[i].Value = widen(fields[i].Value)
		}
		return fields
	}
	if n, ok := field.Integer(v); ok {
		return n
	}
	return v
}

// CheckHeaders refuses NaN and the infinities, at any depth, as RabbitMQ does. Clients
// count on that: pika 1.3 loses its connection to such a message each time it is delivered.
func (m *Message) CheckHeaders() error {
	if i := slices.IndexFunc(m.Properties.Headers, fieldNotFinite); i >= 0 {
		return fmt.Errorf("invalid message: header '%s' holds NaN or an infinity", m.Properties.Headers[i].Name)
	}
	return nil
}

func fieldNotFinite(f field.Field) bool { return notFinite(f.Value) }

func notFinite(v any) bool {
	switch v := v.(type) {
	case float32:
		return notFinite(float64(v))
	case float64:
		return math.IsNaN(v) || math.IsInf(v, 0)
	case field.Table:
		return slices.ContainsFunc(v, fieldNotFinite)
	case []any:
		return slices.ContainsFunc(v, notFinite)
	}
	return false
}

// valueSize is the memory of a parsed value, though its encoding may be a single byte.
const valueSize = 48

func tableSize(t field.Table) (size int) {
	for _, f := range t {
		size += len(f.Name) + fieldSize(f.Value)
	}
	return size
}

func fieldSize(v any) int {
	size := valueSize
	switch v := v.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case field.Table:
		size += tableSize(v)
	case []any:
		for _, item := range v {
			size += fieldSize(item)
		}
	}
	return size
}
