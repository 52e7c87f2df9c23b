package field

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// MaxNesting is how deep tables and arrays may lie in one another when parsed. The
// outermost table counts as 1.
const MaxNesting = 64

// ErrNesting means that MaxNesting was exceeded.
var ErrNesting = fmt.Errorf("tables and arrays are nested more than %d deep", MaxNesting)

// ParseTable decodes exactly one table with its length prefix. The result does not
// alias b, and is nil for an empty table. Its strings share one allocation.
func ParseTable(b []byte) (Table, error) {
	c := Decoder(b)
	return finishTable(c.takeSharedTable(), &c)
}

// ParseFields is ParseTable for a table with no length prefix, as in AMQPLAIN.
func ParseFields(b []byte) (Table, error) {
	c := Decoder(b)
	return finishTable(c.takeFields(1, ""), &c)
}

func finishTable(t Table, c *Codec) (Table, error) {
	if err := c.Finish(); err != nil {
		return nil, fmt.Errorf("field table: %w", err)
	}
	return t, nil
}

// enter narrows c to the content of the table or array that comes next, and
// returns the bytes after it for leave.
func (c *Codec) enter(depth int) (rest []byte) {
	if depth > MaxNesting {
		c.fail(ErrNesting)
	}
	content := c.takeLong()
	rest, c.buf = c.buf, content
	return rest
}

func (c *Codec) leave(rest []byte) {
	if c.err == nil {
		c.buf = rest
	}
}

// sharedText is a copy of a table's bytes, from which its strings are cut so that they need no allocation of their own. Any one of
// them then keeps the whole copy in memory. If it is empty, each string is copied.
type sharedText string

// of returns a part of the table as a string. The part's capacity must end where the table does.
func (s sharedText) of(part []byte) string {
	if s == "" || len(part) == 0 {
		return string(part)
	}
	return string(s[len(s)-cap(part):][:len(part)])
}

// takeSharedTable takes an outermost table whose strings share one allocation.
func (c *Codec) takeSharedTable() Table {
	rest := c.enter(1)
	c.buf = slices.Clip(c.buf)
	t := c.takeFields(1, sharedText(c.buf))
	c.leave(rest)
	return t
}

func (c *Codec) takeTable(depth int) Table { return c.takeInnerTable(depth, "") }

func (c *Codec) takeInnerTable(depth int, text sharedText) Table {
	rest := c.enter(depth)
	t := c.takeFields(depth, text)
	c.leave(rest)
	return t
}

func (c *Codec) takeFields(depth int, text sharedText) Table {
	t := slices.Grow(Table(nil), countFields(c.buf))
	for len(c.buf) > 0 {
		name := text.of(c.takeShort())
		t = append(t, Field{name, c.takeValue(depth, text)})
	}
	return t
}

func (c *Codec) takeArray(depth int, text sharedText) []any {
	rest := c.enter(depth)
	items := []any{}
	for len(c.buf) > 0 {
		items = append(items, c.takeValue(depth, text))
	}
	c.leave(rest)
	return items
}

// takeValue follows RabbitMQ's tags, which differ from the specification's: 's' is
// a 16-bit integer, 'l' is signed, and there is no 'U'.
func (c *Codec) takeValue(depth int, text sharedText) any {
	switch tag := byte(c.takeUint(1)); tag {
	case 't':
		return c.takeUint(1) != 0
	case 'b':
		return int8(c.takeUint(1))
	case 's':
		return int16(c.takeUint(2))
	case 'I':
		return int32(c.takeUint(4))
	case 'l', 'L':
		return int64(c.takeUint(8))
	case 'B':
		return uint8(c.takeUint(1))
	case 'u':
		return uint16(c.takeUint(2))
	case 'i':
		return uint32(c.takeUint(4))
	case 'f':
		return math.Float32frombits(uint32(c.takeUint(4)))
	case 'd':
		return math.Float64frombits(c.takeUint(8))
	case 'D':
		return Decimal{Scale: uint8(c.takeUint(1)), Value: int32(c.takeUint(4))}
	case 'S':
		return text.of(c.takeLong())
	case 'x':
		return append([]byte{}, c.takeLong()...)
	case 'T':
		return Timestamp(c.takeUint(8))
	case 'A':
		return c.takeArray(depth+1, text)
	case 'F':
		return c.takeInnerTable(depth+1, text)
	case 'V':
		return nil
	default:
		c.fail(fmt.Errorf("unknown field type %q", tag))
		return nil
	}
}

// AppendTable appends t with its length prefix. It panics on a value of a type that
// Field does not list (int is one), which no parser produces.
func AppendTable(dst []byte, t Table) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	for _, f := range t {
		dst = appendValue(appendShortString(dst, f.Name), f.Value)
	}
	return fillLength(dst, start)
}

func appendArray(dst []byte, items []any) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0)
	for _, item := range items {
		dst = appendValue(dst, item)
	}
	return fillLength(dst, start)
}

// fillLength sets the four bytes at start to the number of bytes after them.
func fillLength(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func appendValue(dst []byte, v any) []byte {
	be := binary.BigEndian
	switch v := v.(type) {
	case bool:
		if v {
			return append(dst, 't', 1)
		}
		return append(dst, 't', 0)
	case int8:
		return append(dst, 'b', byte(v))
	case int16:
		return be.AppendUint16(append(dst, 's'), uint16(v))
	case int32:
		return be.AppendUint32(append(dst, 'I'), uint32(v))
	case int64:
		return be.AppendUint64(append(dst, 'l'), uint64(v))
	case uint8:
		return append(dst, 'B', v)
	case uint16:
		return be.AppendUint16(append(dst, 'u'), v)
	case uint32:
		return be.AppendUint32(append(dst, 'i'), v)
	case float32:
		return be.AppendUint32(append(dst, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(dst, 'd'), math.Float64bits(v))
	case Decimal:
		return be.AppendUint32(append(dst, 'D', v.Scale), uint32(v.Value))
	case string:
		return appendLongString(append(dst, 'S'), v)
	case []byte:
		return appendLongString(append(dst, 'x'), v)
	case Timestamp:
		return be.AppendUint64(append(dst, 'T'), uint64(v))
	case []any:
		return appendArray(append(dst, 'A'), v)
	case Table:
		return AppendTable(append(dst, 'F'), v)
	case nil:
		return append(dst, 'V')
	}
	panic(fmt.Sprintf("field: a field table cannot hold a %T", v))
}
