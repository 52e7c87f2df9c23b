//go:build differential

package differential

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"reflect"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// placeholder starts every name that a sequence creates. It is as long as a run's prefix.
const placeholder = "@@@@@@@@"

// channelID names one of a sequence's channels: 0 and 1 share a connection, and 2 has its own.
type channelID int

const (
	channelCount           = 3
	loneChannel  channelID = 2
)

func (c channelID) connection() int { return int(c) / 2 }
func (c channelID) number() uint16  { return uint16(c)%2 + 1 }

// operation is one method from a client. It is valid after any other operations, so that a sequence can be
// shrunk: a closed channel or connection is reopened, and a delivery is identified by its position among
// the channel's unacked deliveries.
type operation struct {
	channel channelID
	method  wire.Method
	// unackedIndex, unless 0, replaces the tag of an ack, nack or reject with the tag of that unacked
	// delivery, counting from 1 and wrapping around. settledBefore means the delivery that was settled
	// last.
	unackedIndex int
	properties   field.Properties
	size         int
	// policy, if set, is sent over HTTP, and the method is not sent.
	policy *policyChange
	// position is its index in the sequence as generated.
	position int
}

const settledBefore = -1

func (o operation) String() string {
	if o.policy != nil {
		return o.policy.String()
	}
	text := fmt.Sprintf("ch%d %s", o.channel, describe(o.method))
	if _, ok := o.method.(*wire.BasicPublish); ok {
		text += describeContent(o.properties, o.body())
	}
	if o.unackedIndex != 0 {
		text += fmt.Sprintf(" held=%d", o.unackedIndex)
	}
	return text
}

func (o operation) body() []byte {
	return bytes.Repeat([]byte(o.properties.MessageID+"."), o.size)[:o.size]
}

// keys returns a publish's CC or BCC.
func (o operation) keys(header string) []any {
	value, _ := o.properties.Headers.Get(header)
	keys, _ := value.([]any)
	return keys
}

func (o operation) closes() bool { return strings.HasSuffix(wire.MethodName(o.method), ".close") }

// settlement describes an ack, nack or reject.
func (o operation) settlement() (multiple, requeue, ok bool) {
	switch m := o.method.(type) {
	case *wire.BasicAck:
		return m.Multiple, false, true
	case *wire.BasicNack:
		return m.Multiple, m.Requeue, true
	case *wire.BasicReject:
		return false, m.Requeue, true
	}
	return false, false, false
}

// withTag returns a settlement's method for the given delivery.
func (o operation) withTag(tag uint64) wire.Method {
	switch m := o.method.(type) {
	case *wire.BasicAck:
		return &wire.BasicAck{DeliveryTag: tag, Multiple: m.Multiple}
	case *wire.BasicNack:
		return &wire.BasicNack{DeliveryTag: tag, Multiple: m.Multiple, Requeue: m.Requeue}
	default:
		return &wire.BasicReject{DeliveryTag: tag, Requeue: m.(*wire.BasicReject).Requeue}
	}
}

func describe(m wire.Method) string {
	return wire.MethodName(m) + describeFields(reflect.ValueOf(m).Elem())
}

func describeContent(p field.Properties, body []byte) string {
	return fmt.Sprintf("%s body=%d:%x", describeFields(reflect.ValueOf(p)), len(body), crc32.ChecksumIEEE(body))
}

// describeFields lists the fields of a struct that are not zero.
func describeFields(v reflect.Value) string {
	var text strings.Builder
	for f, value := range v.Fields() {
		if value.IsZero() {
			continue
		}
		if table, ok := value.Interface().(field.Table); ok {
			fmt.Fprintf(&text, " %s=%s", f.Name, describeValue(table))
		} else if value.CanUint() && f.Name != "Present" {
			fmt.Fprintf(&text, " %s=%d", f.Name, value.Uint())
		} else {
			fmt.Fprintf(&text, " %s=%#v", f.Name, value.Interface())
		}
	}
	return strings.ReplaceAll(text.String(), placeholder, "")
}

// describeValue spells out a field value with its type.
func describeValue(value any) string {
	var parts []string
	switch v := value.(type) {
	case field.Table:
		for _, f := range v {
			parts = append(parts, f.Name+":"+describeValue(f.Value))
		}
		return "{" + strings.Join(parts, " ") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, describeValue(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case string:
		return fmt.Sprintf("%q", v)
	}
	return fmt.Sprintf("%T(%v)", value, value)
}
