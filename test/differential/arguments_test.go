//go:build differential

package differential

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// inEveryType returns a valid value in each field type that can represent it, and some values at the edges
// of ranges.
func inEveryType(good any) []any {
	n, isNumber := good.(int)
	if !isNumber {
		n = 1
	}
	text := fmt.Sprint(good)
	all := []any{
		true, int8(n), int16(n), int32(n), int64(n), uint8(n), uint16(n), uint32(n), float32(n), float64(n), field.Decimal{Scale: 1, Value: 10 * int32(n)},
		field.Timestamp(n), text, []byte(text), []any{text}, table("a", text), nil, "nonsense",
	}
	if isNumber {
		return append(all, int64(0), int64(-1), int64(256), int64(1e12), 1.5)
	}
	return append(all, "", "undefined", "0s")
}

// These are all the arguments that RabbitMQ knows, each with a good value.
var (
	queueArguments = table(
		"x-expires", 100, "x-message-ttl", 100, "x-max-length", 2, "x-max-length-bytes", 2, "x-overflow", "reject-publish", "x-max-priority", 2,
		"x-dead-letter-exchange", "x", "x-dead-letter-routing-key", "k", "x-dead-letter-strategy", "at-most-once", "x-delivery-limit", 5,
		"x-single-active-consumer", true, "x-consumer-timeout", 100, "x-max-age", "1D", "x-queue-mode", "lazy", "x-queue-version", 2,
		"x-max-in-memory-length", 2, "x-max-in-memory-bytes", 2, "x-quorum-initial-group-size", 1, "x-quorum-target-group-size", 1,
		"x-initial-cluster-size", 1, "x-stream-max-segment-size-bytes", 100, "x-stream-filter-size-bytes", 32,
		"x-queue-leader-locator", "balanced", "x-queue-master-locator", "min-masters", "x-ha-policy", "all", "x-queue-type", "classic",
	)
	consumerArguments = table(
		"x-priority", 2, "x-consumer-timeout", 100, "x-cancel-on-ha-failover", true,
		"x-stream-offset", "first", "x-stream-filter", "a", "x-stream-match-unfiltered", true,
	)
	exchangeArguments = table("alternate-exchange", "x", "hash-header", "h", "hash-property", "message_id")
	bindingArguments  = table("x-match", "any", "x-other", "a")
)

// An argumentCase is one value for one argument.
type argumentCase struct {
	// target is what the argument is given to, and kind the type of the queue or the exchange.
	target, kind string
	field.Field
}

// difference reports whether docs/compatibility.md lists a difference for the case, and if so whether
// Spoor accepts it.
func (c argumentCase) difference() (takes, differs bool) {
	text := fmt.Sprintf("%s", c.Value)
	var number, positive bool
	switch v := c.Value.(type) {
	case bool, []any, field.Table:
	case int64:
		number, positive = true, v > 0
	default:
		number = v != 1.5 && text != "nonsense"
		positive = number
	}
	switch c.kind + " " + c.Name {
	case "classic x-delivery-limit", "quorum x-delivery-limit": // delivery-limit, checked-arguments
		return number, true
	case "stream x-delivery-limit": // plain-numbers
		return true, c.Value == nil
	case "stream x-stream-filter-size-bytes": // plain-numbers
		_, isInteger := c.Value.(int64)
		return true, number && !isInteger
	case "quorum x-max-priority": // quorum-priority
		n, isInteger := field.Integer(c.Value)
		return true, isInteger && n >= 0 && n <= 255
	case "stream x-stream-offset": // plain-numbers
		return true, c.Value == "0s"
	case "stream x-stream-filter": // checked-arguments
		return false, !slices.Contains([]string{"void", "longstr", "binary", "array"}, field.TypeName(c.Value))
	case "stream x-stream-match-unfiltered": // checked-arguments
		return false, c.Value != true && c.Value != nil
	}
	return positive, c.Name == "x-consumer-timeout" // checked-arguments
}

func TestSameArgumentsAreAcceptedAsByRabbitMQ(t *testing.T) {
	b := findBrokers(t)
	exchanges := append(slices.Clone(exchangeTypes), "x-consistent-hash")
	for _, group := range []struct {
		place     string
		kinds     []string
		arguments field.Table
	}{
		{"queue", queueTypes, queueArguments}, {"consumer", queueTypes, consumerArguments},
		{"exchange", exchanges, exchangeArguments}, {"binding", exchanges, bindingArguments},
	} {
		for _, kind := range group.kinds {
			t.Run(group.place+"/"+kind, func(t *testing.T) {
				cases := map[string]argumentCase{}
				for _, argument := range group.arguments {
					for _, v := range inEveryType(argument.Value) {
						cases[argument.Name+" "+describeValue(v)] = argumentCase{group.place, kind, field.Field{Name: argument.Name, Value: v}}
					}
				}
				spoor, rabbit := both(t, b, func(c *client) map[string]bool {
					taken := map[string]bool{}
					for _, name := range slices.Sorted(maps.Keys(cases)) {
						taken[name] = c.accepts(t, cases[name])
					}
					return taken
				})
				for name, one := range cases {
					if takes, differs := one.difference(); differs {
						rabbit[name] = takes
					}
				}
				requireSame(t, spoor, rabbit)
			})
		}
	}
}

// accepts reports whether the broker accepts a case. A refusal is a 406, or the 541 of a RabbitMQ that fails on the value.
func (c *client) accepts(t *testing.T, one argumentCase) bool {
	const name = placeholder + "it"
	arguments := field.Table{one.Field}
	queue := &wire.QueueDeclare{Queue: name, Durable: true}
	exchange := &wire.ExchangeDeclare{Exchange: name, Type: one.kind}
	var before []wire.Method
	var tried, undo wire.Method
	switch one.target {
	case "queue":
		queue.Arguments = table("x-queue-type", one.kind)
		if one.Name == "x-dead-letter-routing-key" {
			queue.Arguments = queue.Arguments.With("x-dead-letter-exchange", "")
		}
		queue.Arguments = queue.Arguments.With(one.Name, one.Value)
		tried, undo = queue, &wire.QueueDelete{Queue: name}
	case "consumer":
		queue.Arguments = table("x-queue-type", one.kind)
		if one.Name == "x-stream-match-unfiltered" && one.kind == "stream" {
			arguments = arguments.With("x-stream-filter", "a")
		}
		before = []wire.Method{queue, &wire.BasicQos{PrefetchCount: 1}}
		tried, undo = &wire.BasicConsume{Queue: name, ConsumerTag: "c", Arguments: arguments}, &wire.BasicCancel{ConsumerTag: "c"}
	case "exchange":
		exchange.Arguments = arguments
		tried, undo = exchange, &wire.ExchangeDelete{Exchange: name}
	case "binding":
		before = []wire.Method{queue, exchange}
		tried = &wire.QueueBind{Queue: name, Exchange: name, RoutingKey: "1", Arguments: arguments}
		undo = &wire.QueueUnbind{Queue: name, Exchange: name, RoutingKey: "1", Arguments: arguments}
	}
	for _, m := range before {
		require.Empty(t, c.mustPlay(t, m))
	}
	if refusal := c.mustPlay(t, tried); refusal != "" {
		require.Regexp(t, "Code=(406|541)", refusal)
		return false
	}
	require.Empty(t, c.mustPlay(t, undo), "%v", one)
	return true
}
