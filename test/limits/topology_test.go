//go:build limits

package limits

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

func TestTopology(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf("%0255d", i) }
	bind := func(exchange, key string, arguments field.Table) wire.Method {
		return &wire.QueueBind{Queue: "q", Exchange: exchange, RoutingKey: key, Arguments: arguments, NoWait: true}
	}
	fields := slices.Repeat(field.Table{{Name: "", Value: true}}, 40_000)
	for kind, define := range map[string]func(i int) wire.Method{
		"queues":    func(i int) wire.Method { return &wire.QueueDeclare{Queue: name(i), Exclusive: true, NoWait: true} },
		"exchanges": func(i int) wire.Method { return &wire.ExchangeDeclare{Exchange: name(i), Type: "topic", NoWait: true} },
		"bindings":  func(i int) wire.Method { return bind("amq.direct", name(i), nil) },
		"patterns":  func(i int) wire.Method { return bind("amq.topic", strconv.Itoa(i)+strings.Repeat(".", 248), nil) },
		"arguments": func(i int) wire.Method { return bind("amq.headers", strconv.Itoa(i), fields) },
	} {
		t.Run(kind, func(t *testing.T) {
			r := start(t)
			c := r.client(&wire.QueueDeclare{Queue: "q"})
			sent, err := c.untilRefused(func(i int) []byte { return on(1, define(i)) })
			r.requireRefused(err, wire.PreconditionFailed, "used up their 102 MiB")
			t.Logf("refused after about %d", sent)

			// What is there can still be used, and deleting makes room.
			c.Close()
			r.client(&wire.QueueDeclare{Queue: "q"}, &wire.BasicConsume{Queue: "q"}, &wire.QueueDelete{Queue: "q"}, &wire.QueueDeclare{Queue: "r"})
		})
	}
}

func TestConsumers(t *testing.T) {
	r := start(t)
	consume := on(1, &wire.BasicConsume{Queue: "q", NoWait: true})
	_, err := r.client(&wire.QueueDeclare{Queue: "q"}).untilRefused(func(int) []byte { return consume })
	r.requireRefused(err, wire.PreconditionFailed, "this connection's consumers have used up their 16 MiB")
	heavy := bytes.Repeat(on(1, &wire.BasicConsume{Queue: "q", NoWait: true, Arguments: voids(100 << 10)}), 5)
	r.requireRefused(r.crowd(2, 1, func(c *client) error { return c.do(heavy) }), wire.PreconditionFailed, "used up their 25 MiB")
	require.NoError(t, r.client().do(consume))
}

// Every pattern remains a candidate for the whole length of a key of a's.
func TestPathologicalPatterns(t *testing.T) {
	r := start(t)
	var binds []wire.Method
	for i := range 512 {
		prefix := strings.NewReplacer("0", "a.", "1", "*.").Replace(fmt.Sprintf("%09b", i))
		binds = append(binds, &wire.QueueBind{Queue: "q", Exchange: "amq.topic", RoutingKey: prefix + strings.Repeat("#.a.", 20) + "b"})
	}
	c := r.client(append([]wire.Method{&wire.QueueDeclare{Queue: "q"}}, binds...)...)
	require.NoError(t, c.do(bytes.Repeat(message("amq.topic", strings.Repeat("a.", 60), nil, 0), 30)))

	long := field.Table{{Name: "CC", Value: []any{strings.Repeat("a.", 60_000)}}}
	r.requireRefused(c.do(message("amq.topic", "", long, 0)), wire.PreconditionFailed, "takes too long")
}

func TestManyKeysToManyQueues(t *testing.T) {
	r := start(t)
	c := r.client(slices.Repeat([]wire.Method{
		&wire.QueueDeclare{NoWait: true},
		&wire.QueueBind{Exchange: "amq.direct", RoutingKey: "k", NoWait: true},
		&wire.QueueBind{Exchange: "amq.topic", RoutingKey: "#", NoWait: true},
	}, 2000)...)
	keys := field.Table{{Name: "CC", Value: slices.Repeat([]any{"k"}, 20_000)}}
	require.NoError(t, c.do(message("amq.direct", "", keys, 0), message("amq.topic", "", keys, 0)))
	require.NoError(t, c.do(bytes.Repeat(message("amq.direct", "k", nil, 0), 100)))
}
