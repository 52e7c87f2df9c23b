package broker

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record/field"
)

// none stands for a number that was not given.
const none = -1

// An argumentReader reads the arguments of a declaration, a consumer or a policy, and keeps the first error.
type argumentReader struct {
	table field.Table
	// of names their owner, for error texts.
	of string
	// inPolicy means that the arguments are a policy's keys. RabbitMQ allows other ranges for some of those.
	inPolicy bool
	err      *status.Error
	// requested has the names that were read.
	requested []string
}

func (a *argumentReader) get(name string) (any, bool) {
	a.requested = append(a.requested, name)
	return a.table.Get(name)
}

func (a *argumentReader) refuse(name, format string, args ...any) {
	if a.err == nil {
		a.err = status.Errorf(status.Invalid, "invalid arg '%s' for %s: %s", name, a.of, fmt.Sprintf(format, args...))
	}
}

// integer returns an argument from lowest to highest, or absent.
func (a *argumentReader) integer(name string, lowest, highest, absent int64) int64 {
	v, given := a.get(name)
	if !given {
		return absent
	}
	n, ok := field.Integer(v)
	if !ok {
		a.refuse(name, "it must be an integer, not of type '%s'", field.TypeName(v))
		return absent
	}
	return a.inRange(name, n, lowest, highest)
}

func (a *argumentReader) inRange(name string, n, lowest, highest int64) int64 {
	if n < lowest {
		a.refuse(name, "it must be at least %d, not %d", lowest, n)
	} else if n > highest {
		a.refuse(name, "it must be at most %d, not %d", highest, n)
	}
	return n
}

// integerOrText is integer for the deduplication plugin's arguments, which may also
// be text. It returns 0 if the argument is absent.
func (a *argumentReader) integerOrText(name string, lowest, highest int64) int64 {
	v, _ := a.table.Get(name)
	if text, ok := v.(string); ok {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return a.inRange(name, n, lowest, highest)
		}
	}
	return a.integer(name, lowest, highest, 0)
}

// name returns an argument that is a name or a routing key.
func (a *argumentReader) name(name string) (string, bool) {
	v, given := a.get(name)
	text, ok := v.(string)
	if given && !ok {
		a.refuse(name, "it must be a string, not of type '%s'", field.TypeName(v))
	} else if len(text) > 255 {
		a.refuse(name, "it must be at most 255 bytes, not %d", len(text))
	}
	return text, ok
}

// oneOf returns which of the choices an argument is: the first if it is absent.
func (a *argumentReader) oneOf(name string, choices ...string) int {
	text, given := a.name(name)
	i := slices.Index(choices, text)
	if given && i < 0 {
		a.refuse(name, "it must be one of %s, not '%s'", strings.Join(choices, ", "), text)
	}
	return max(i, 0)
}

func (a *argumentReader) boolean(name string) bool {
	v, given := a.get(name)
	b, ok := v.(bool)
	if given && !ok {
		a.refuse(name, "it must be a boolean, not of type '%s'", field.TypeName(v))
	}
	return b
}

// wholeNumber converts a value of any type to an integer, if it unambiguously is one.
func wholeNumber(v any) (int64, bool) {
	var f float64
	switch v := v.(type) {
	case field.Timestamp:
		return int64(v), true
	case string, []byte:
		n, err := strconv.ParseInt(fmt.Sprintf("%s", v), 10, 64)
		return n, err == nil
	case field.Decimal:
		f = float64(v.Value) / math.Pow10(int(v.Scale))
	case float32:
		f = float64(v)
	case float64:
		f = v
	default:
		return field.Integer(v)
	}
	return int64(f), f == math.Trunc(f) && math.Abs(f) < math.MaxInt64
}

// normalizeNumbers rewrites the numeric arguments that RabbitMQ accepts in any field type. It drops a void value, and
// converts a whole number to an integer. They are stored so, and readers of the log find one form.
func normalizeNumbers(t field.Table) field.Table {
	for _, unchecked := range []struct {
		name    string
		highest int64
	}{{"x-delivery-limit", math.MaxInt64}, {"x-consumer-timeout", message.MaxTTL}, {"x-stream-filter-size-bytes", math.MaxInt64}} {
		v, given := t.Get(unchecked.name)
		_, isInteger := field.Integer(v)
		if n, whole := wholeNumber(v); whole && (!isInteger || n > unchecked.highest) {
			t = t.With(unchecked.name, min(n, unchecked.highest))
		} else if given && v == nil {
			t = t.Without(unchecked.name)
		}
	}
	return t
}

func errInequivalent(of, name, received, current string) *status.Error {
	return status.Errorf(status.Invalid, "inequivalent arg '%s' for %s: received %s but current is %s", name, of, received, current)
}

// sameSetting checks one setting of a redeclaration.
func sameSetting[T comparable](of, name string, received, current T) *status.Error {
	if received == current {
		return nil
	}
	return errInequivalent(of, name, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

// sameArguments checks the named arguments of a redeclaration.
func sameArguments(of string, names []string, received, current field.Table) *status.Error {
	for _, name := range names {
		r, isReceived := received.Get(name)
		c, isCurrent := current.Get(name)
		show := func(v any, present bool) string {
			switch {
			case !present:
				return "none"
			case isReceived && isCurrent:
				return fmt.Sprintf("'%v'", v)
			}
			return fmt.Sprintf("the value '%v' of type '%s'", v, field.TypeName(v))
		}
		if message.Canonical(r) != message.Canonical(c) {
			return errInequivalent(of, name, show(r, isReceived), show(c, isCurrent))
		}
	}
	return nil
}
