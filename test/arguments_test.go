package test

import (
	"fmt"
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// with returns a table that has the arguments of both.
func with(base, more amqp.Table) amqp.Table {
	args := amqp.Table{}
	maps.Copy(args, base)
	maps.Copy(args, more)
	return args
}

// badValues returns a mistake for each bad value of one argument. The reply must name the argument.
func badValues(argument string, others amqp.Table, use func(amqp.Table) func(*channel) error, values ...any) []mistake {
	var mistakes []mistake
	for _, value := range values {
		name := fmt.Sprintf("%s=%T:%v", argument, value, value)
		mistakes = append(mistakes, mistake{name, use(with(others, amqp.Table{argument: value})), 406, argument})
	}
	return mistakes
}

func TestBadQueueArguments(t *testing.T) {
	b := start(t)
	declare := func(args amqp.Table) func(*channel) error { return declaring("jobs", args) }
	const tooLong = int64(315_360_000_001)
	retry := amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 100}
	for _, c := range []struct {
		argument string
		others   amqp.Table
		values   []any
	}{
		{"x-message-ttl", nil, []any{"1000", -1, 1.5, true, tooLong}},
		{"x-expires", nil, []any{"1000", 0, -1, tooLong}},
		{"x-max-length", nil, []any{"10", -1}},
		{"x-max-length-bytes", nil, []any{"10", -1}},
		{"x-overflow", nil, []any{"drop-tail", 1}},
		{"x-max-priority", nil, []any{"10", -1, 256}},
		{"x-dead-letter-exchange", nil, []any{1}},
		{"x-dead-letter-routing-key", nil, []any{"without an exchange"}},
		{"x-dead-letter-routing-key", amqp.Table{"x-dead-letter-exchange": ""}, []any{1}},
		{"x-single-active-consumer", nil, []any{"yes"}},
		{"x-queue-type", nil, []any{"other", 1}},
		{"x-delivery-limit", quorum(nil), []any{"many", 2.5, true}},
		{"x-consumer-timeout", nil, []any{"long", -1}},
		{"x-delayed-retry-type", retry, []any{"sometimes", 1}},
		{"x-delayed-retry-min", retry, []any{"100", -1}},
		{"x-delayed-retry-max", retry, []any{"100", -1}},
		{"x-message-deduplication", nil, []any{"maybe", 1.5}},
		{"x-deduplication-window", nil, []any{"1000", -1}},
	} {
		b.requireRefusals(guest, badValues(c.argument, c.others, declare, c.values...))
	}
	b.requireRefusals(guest, []mistake{
		{"the text's form", declare(amqp.Table{"x-message-ttl": -1}), 406, "invalid arg 'x-message-ttl' for Q(jobs): "},
		{"retry without a minimum", declare(amqp.Table{"x-delayed-retry-type": "all"}), 406, "x-delayed-retry-min"},
		{"non-durable quorum", declaringFlags("jobs", false, false, false, quorum(nil)), 406, "invalid property 'non-durable' for Q(jobs)"},
		{"auto-delete quorum", declaringFlags("jobs", true, true, false, quorum(nil)), 406, "invalid property 'auto-delete' for Q(jobs)"},
		{"exclusive quorum", declaringFlags("jobs", true, false, true, quorum(nil)), 406, "invalid property 'exclusive-owner' for Q(jobs)"},
	})
	require.False(t, b.connect(guest).hasQueue("jobs"), "a refused declare leaves nothing")
}

func TestBadExchangeArguments(t *testing.T) {
	b := start(t)
	declare := func(kind string) func(amqp.Table) func(*channel) error {
		return func(args amqp.Table) func(*channel) error { return declaringExchange("orders", kind, args) }
	}
	delayed, deduplicating, hashing := declare("x-delayed-message"), declare("x-message-deduplication"), declare("x-consistent-hash")
	for _, mistakes := range [][]mistake{
		badValues("alternate-exchange", nil, declare("direct"), 1),
		badValues("x-delayed-type", nil, delayed, "other", "x-delayed-message", 1),
		badValues("x-cache-size", nil, deduplicating, "many", 0, -1),
		badValues("x-cache-ttl", amqp.Table{"x-cache-size": 10}, deduplicating, "long", -1),
		badValues("hash-header", nil, hashing, 1),
		badValues("hash-property", nil, hashing, "colour", 1),
		{
			{"no delayed type", delayed(nil), 406, "x-delayed-type"},
			{"no cache size", deduplicating(nil), 406, "x-cache-size"},
			{"two hash sources", hashing(amqp.Table{"hash-header": "h", "hash-property": "message_id"}), 406, "hash-header"},
		},
	} {
		b.requireRefusals(guest, mistakes)
	}
	require.False(t, b.connect(guest).hasExchange("orders"), "a refused declare leaves nothing")
}

func TestBadBindingAndConsumerArguments(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	bind := func(args amqp.Table) func(*channel) error { return binding("jobs", "", "amq.headers", args) }
	consume := func(args amqp.Table) func(*channel) error { return consuming("jobs", args) }
	b.requireRefusals(guest, badValues("x-match", nil, bind, "some", 1))
	b.requireRefusals(guest, badValues("x-priority", nil, consume, "high"))
	ch.exchange("ring", "x-consistent-hash", nil)
	b.requireRefusals(guest, []mistake{
		{"weight not a number", binding("jobs", "heavy", "ring", nil), 406, "heavy"},
		{"weight zero", binding("jobs", "0", "ring", nil), 406, ""},
	})
}

func TestIntegerArgumentsTakeEveryWidth(t *testing.T) {
	ch := start(t).channel()
	for _, one := range []any{int8(1), uint8(1), int16(1), uint16(1), int32(1), uint32(1), int64(1)} {
		name := fmt.Sprintf("%T", one)
		ch.queue(name, amqp.Table{"x-max-length": one})
		ch.fill(name, "a", "b")
		ch.requireHolds(name, "b")
	}
}
