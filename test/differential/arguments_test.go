//go:build differential

package differential

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/wire"
)

// inEveryType returns a good value in each field type, as far as it goes, and some at the edges of ranges.
func inEveryType(good any) []any {
	n, isNumber := good.(int)
	if !isNumber {
		n = 1
	}
	text := fmt.Sprint(good)
	all := []any{
		true, int8(n), int16(n), int32(n), int64(n), uint8(n), uint16(n), uint32(n), float32(n), float64(n), wire.Decimal{Scale: 1, Value: 10 * int32(n)},
		wire.Timestamp(n), text, []byte(text), []any{text}, table("a", text), nil, "nonsense",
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
	// place is what takes the argument, and kind the type of the queue or the exchange.
	place, kind string
	wire.Field
}

// differs reports whether docs/compatibility.md gives the case as a difference.
func (c argumentCase) differs() bool {
	return false
}

func TestArgumentsAreTakenAsByRabbitMQ(t *testing.T) {
	b := findBrokers(t)
	exchanges := append(slices.Clone(exchangeTypes), "x-consistent-hash")
	for _, group := range []struct {
		place     string
		kinds     []string
		arguments wire.Table
	}{
		{"queue", queueTypes, queueArguments}, {"consumer", queueTypes, consumerArguments},
		{"exchange", exchanges, exchangeArguments}, {"binding", exchanges, bindingArguments},
	} {
		for _, kind := range group.kinds {
			t.Run(group.place+"/"+kind, func(t *testing.T) {
				spoor, rabbit := both(t, b, func(c *client) map[string]string {
					answers := map[string]string{}
					for _, argument := range group.arguments {
						for _, v := range inEveryType(argument.Value) {
							if one := (argumentCase{group.place, kind, wire.Field{Name: argument.Name, Value: v}}); !one.differs() {
								answers[one.Name+" "+describeValue(v)] = c.offer(t, one)
							}
						}
					}
					return answers
				})
				requireSame(t, spoor, rabbit)
			})
		}
	}
}

// offer returns the broker's refusal, or "taken".
func (c *client) offer(t *testing.T, one argumentCase) string {
	const name = placeholder + "it"
	arguments := wire.Table{one.Field}
	queue := &wire.QueueDeclare{Queue: name, Durable: true}
	exchange := &wire.ExchangeDeclare{Exchange: name, Type: one.kind}
	var before []wire.Method
	var tried, undo wire.Method
	switch one.place {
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
		return refusal
	}
	require.Empty(t, c.mustPlay(t, undo), "%v", one)
	return "taken"
}
