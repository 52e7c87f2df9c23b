//go:build differential

package differential

import (
	"fmt"
	"math/rand/v2"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// generator draws operations. It never looks at a broker, so a seed always gives the same sequence.
type generator struct {
	*rand.Rand
	queues, exchanges []string
	sequence          []operation
	consumers         []operation
	bindings          []wire.Method
	messages          int
}

// generate returns a seed's theme and sequence. The sequence ends by emptying every queue, so that
// what is left in them is compared too.
func generate(seed uint64) (string, []operation) {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	theme := themes[seed%uint64(len(themes))]
	theme.write(g)
	for id := range channelID(channelCount) {
		g.on(id, &wire.ChannelClose{Code: wire.ReplySuccess})
	}
	for i, name := range g.queues {
		g.on(0, &wire.BasicConsume{Queue: name, ConsumerTag: fmt.Sprint("drain", i), NoAck: true})
	}
	for i := range g.sequence {
		g.sequence[i].position = i
	}
	return theme.name, g.sequence
}

// action is a way to extend the sequence, with its relative frequency.
type action struct {
	weight int
	make   func()
}

// mix adds n random actions.
func (g *generator) mix(n int, actions ...action) {
	var urn []func()
	for _, m := range actions {
		for range m.weight {
			urn = append(urn, m.make)
		}
	}
	for range n {
		oneOf(g, urn...)()
	}
}

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) channel() channelID { return oneOf[channelID](g, 0, 0, 0, 1, 2, 2) }
func (g *generator) queue() string      { return oneOf(g, g.queues...) }
func (g *generator) exchange() string   { return oneOf(g, g.exchanges...) }

func (g *generator) on(id channelID, m wire.Method) {
	g.sequence = append(g.sequence, operation{channel: id, method: m})
}

func (g *generator) add(m wire.Method) { g.on(g.channel(), m) }

func names(stem string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(placeholder, stem, i)
	}
	return all
}

// table builds a table from names and values in turn.
func table(pairs ...any) field.Table {
	t := field.Table{}
	for i := 0; i < len(pairs); i += 2 {
		t = append(t, field.Field{Name: pairs[i].(string), Value: pairs[i+1]})
	}
	return t
}

// integer returns n, which is below 128, in any width.
func (g *generator) integer(n int) any {
	return oneOf[any](g, int8(n), int16(n), int32(n), int64(n), uint8(n), uint16(n), uint32(n))
}

// publish adds a message with an id of its own, and returns it for further changes.
func (g *generator) publish(exchange, key string) *operation {
	g.messages++
	p := field.Properties{Present: field.HasMessageID, MessageID: fmt.Sprint("m", g.messages)}
	if g.oneIn(2) {
		p.Present |= field.HasDeliveryMode
		p.DeliveryMode = oneOf[uint8](g, 1, 2, 2)
	}
	if g.oneIn(10) {
		p.Present |= field.HasContentType | field.HasContentEncoding | field.HasCorrelationID | field.HasReplyTo |
			field.HasTimestamp | field.HasType | field.HasAppID | field.HasHeaders
		p.ContentType, p.CorrelationID, p.ReplyTo, p.Timestamp, p.Type, p.AppID = "text/plain", "c", "r", 1e9, "t", "süß"
		p.Headers = oneOf(g, table(), table("z", g.integer(1), "b", []byte{0, 255}, "f", 1.5, "g", float32(2), "t", true, "v", nil,
			"d", field.Decimal{Scale: 2, Value: 125}, "w", field.Timestamp(5), "n", table("a", []any{"x", int32(-1), table()})))
	}
	size := oneOf(g, 0, 4, 4, 4, 10, 10, 10, 25)
	if g.oneIn(40) {
		size = 3 * frameMax
	}
	g.sequence = append(g.sequence, operation{
		channel: g.channel(), properties: p, size: size,
		method: &wire.BasicPublish{Exchange: exchange, RoutingKey: key, Mandatory: g.oneIn(2)},
	})
	return &g.sequence[len(g.sequence)-1]
}

func (o *operation) setHeader(name string, value any) {
	o.properties.Present |= field.HasHeaders
	o.properties.Headers = o.properties.Headers.With(name, value)
}

func (o *operation) setExpiration(text string) {
	o.properties.Present |= field.HasExpiration
	o.properties.Expiration = text
}

// enqueue publishes straight to a queue. A message expires at once or never, so no test waits on a clock.
func (g *generator) enqueue(name string) {
	op := g.publish("", name)
	if g.oneIn(2) {
		op.properties.Present |= field.HasPriority
		op.properties.Priority = oneOf[uint8](g, 0, 1, 2, 3, 4, 200)
	}
	if g.oneIn(8) {
		op.setExpiration(oneOf(g, "0", "3600000"))
	}
}

func (g *generator) consume() {
	m := &wire.BasicConsume{Queue: g.queue(), ConsumerTag: fmt.Sprint("c", len(g.consumers)), NoAck: g.oneIn(8), Exclusive: g.oneIn(20)}
	if g.oneIn(5) {
		m.Arguments = table("x-priority", oneOf[any](g, int8(-1), int32(0), int64(5)))
	}
	op := operation{channel: g.channel(), method: m}
	if !g.oneIn(4) {
		g.on(op.channel, &wire.BasicQos{PrefetchCount: uint16(1 + g.IntN(3))})
	}
	g.sequence, g.consumers = append(g.sequence, op), append(g.consumers, op)
}

func (g *generator) cancel() {
	if len(g.consumers) > 0 {
		op := oneOf(g, g.consumers...)
		g.on(op.channel, &wire.BasicCancel{ConsumerTag: op.method.(*wire.BasicConsume).ConsumerTag})
	}
}

func (g *generator) get() { g.add(&wire.BasicGet{Queue: g.queue(), NoAck: g.oneIn(5)}) }

func (g *generator) purge() { g.add(&wire.QueuePurge{Queue: g.queue()}) }

func (g *generator) qos() {
	g.add(&wire.BasicQos{PrefetchCount: uint16(g.IntN(4)), Global: !g.oneIn(3)})
}

func (g *generator) settle() {
	multiple := g.oneIn(3)
	op := operation{channel: g.channel(), unackedIndex: 1 + g.IntN(6), method: oneOf[wire.Method](g,
		&wire.BasicAck{Multiple: multiple},
		&wire.BasicNack{Multiple: multiple, Requeue: g.oneIn(2)},
		&wire.BasicReject{Requeue: g.oneIn(2)},
	)}
	switch {
	case multiple && g.oneIn(4), g.oneIn(60):
		op.unackedIndex = 0
	case g.oneIn(60):
		op.unackedIndex = settledBefore
	}
	g.sequence = append(g.sequence, op)
}

// requeueAll requeues all of a channel's unacked messages.
func (g *generator) requeueAll() {
	if g.oneIn(4) {
		g.on(loneChannel, goodbye)
	} else {
		g.add(oneOf[wire.Method](g, &wire.BasicRecover{Requeue: true}, &wire.ChannelClose{Code: wire.ReplySuccess}))
	}
}

// modes puts channels in confirm or transaction mode, and returns the action that ends a transaction.
func (g *generator) modes() action {
	var transacted []channelID
	for id := range channelID(channelCount) {
		switch g.IntN(6) {
		case 0:
			g.on(id, &wire.TxSelect{})
			transacted = append(transacted, id)
		case 1, 2, 3:
			g.on(id, &wire.ConfirmSelect{})
		}
	}
	return action{5 * len(transacted), func() {
		g.on(oneOf(g, transacted...), oneOf[wire.Method](g, &wire.TxCommit{}, &wire.TxCommit{}, &wire.TxCommit{}, &wire.TxRollback{}))
	}}
}
