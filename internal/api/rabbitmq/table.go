package rabbitmq

import (
	"encoding/json"
	"fmt"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// A table reads and writes itself as the arguments in a file of definitions do.
type table field.Table

// UnmarshalJSON takes [] for an empty table, as RabbitMQ does.
func (t *table) UnmarshalJSON(text []byte) error {
	var fields object
	if err := decodeJSON(text, &fields); err != nil && string(text) != "[]" {
		return err
	}
	converted, err := definitions.Table(fields)
	*t = table(converted)
	return err
}

func (t table) MarshalJSON() ([]byte, error) { return json.Marshal(definitions.Object(field.Table(t))) }

// showArguments reads what the broker wrote, under the log's checksums.
func showArguments(a record.Arguments) table {
	t, _ := field.ParseTable([]byte(a))
	return table(t)
}

// short is a string that AMQP can carry as a name or a property.
type short string

func (s *short) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*string)(s))
	if len(*s) > maxName {
		return fmt.Errorf("%.20q... has %d bytes, and the limit is %d", *s, len(*s), maxName)
	}
	return err
}
