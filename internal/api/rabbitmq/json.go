package rabbitmq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

type object = map[string]any

// decodeJSON keeps numbers exact.
func decodeJSON(text []byte, v any) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(v); err != nil {
		return err
	}
	if d.InputOffset() < int64(len(text)) {
		return errors.New("more follows the value")
	}
	return nil
}

// A lenientBool is a boolean that may also be sent as a string, as scripts do.
type lenientBool bool

func (f *lenientBool) UnmarshalJSON(text []byte) error {
	return json.Unmarshal(bytes.Trim(text, `"`), (*bool)(f))
}

// A table is a field table with the JSON form that arguments have in a definitions file.
type table field.Table

// UnmarshalJSON takes [] for an empty table, as RabbitMQ does.
func (t *table) UnmarshalJSON(text []byte) error {
	var fields object
	if err := decodeJSON(text, &fields); err != nil && string(text) != "[]" {
		return err
	}
	converted, err := field.TableFromJSON(fields)
	*t = table(converted)
	return err
}

func (t table) MarshalJSON() ([]byte, error) {
	return json.Marshal(field.Table(t).ToJSON(field.MarkFloats))
}

// showArguments ignores errors, since the broker wrote the table and the log's checksums cover it.
func showArguments(a record.Arguments) table {
	t, _ := field.ParseTable([]byte(a))
	return table(t)
}

// shortString is a string that AMQP can carry as a name or a property.
type shortString string

func (s *shortString) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*string)(s))
	if len(*s) > httpport.MaxNameSize {
		return fmt.Errorf("%.20q... has %d bytes, and the limit is %d", *s, len(*s), httpport.MaxNameSize)
	}
	return err
}

// orNull returns nil for a zero value.
func orNull[T comparable](v T) any {
	if v == *new(T) {
		return nil
	}
	return v
}

// orEmpty returns a slice that is encoded as [] and not as null if it is empty.
func orEmpty(all []string) []string { return append([]string{}, all...) }
