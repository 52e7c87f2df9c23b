//go:build differential

package differential

import (
	"slices"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// themes keep a sequence on one subject for long enough to reach its corner cases.
var themes = []struct {
	name  string
	write func(*generator)
}{
	{"declarations", (*generator).declarations},
	{"lifetimes", (*generator).lifetimes},
	{"routing", (*generator).routing},
	{"consumers", func(g *generator) { g.consuming(false) }},
	{"quorum-consumers", func(g *generator) { g.consuming(true) }},
	{"dead-letter-chains", (*generator).deadLetterChains},
	{"dead-letter-routes", (*generator).deadLetterRoutes},
	{"policies", (*generator).policies},
}

var exchangeTypes = []string{"direct", "fanout", "topic", "headers"}

// declarations tries good and bad declares, and requests that must be refused.
func (g *generator) declarations() {
	g.queues, g.exchanges = names("q", 3), names("x", 2)
	g.mix(40,
		action{10, g.declareAnyQueue},
		action{4, g.declareAnyExchange},
		action{3, g.redeclare},
		action{4, g.deleteSomething},
		action{8, g.misbehave},
		action{1, g.breakConnection},
	)
}

func (g *generator) declareAnyQueue() {
	m := &wire.QueueDeclare{Queue: g.queue(), Passive: g.oneIn(10), Durable: !g.oneIn(4), Exclusive: g.oneIn(10), AutoDelete: g.oneIn(10)}
	good := table(
		"x-message-ttl", oneOf[any](g, int32(3600000), int64(3600000), int64(315360000000)),
		"x-expires", oneOf[any](g, int32(3600000), uint32(7200000)),
		"x-max-length", g.integer(g.IntN(3)),
		"x-max-length-bytes", g.integer(100),
		"x-overflow", oneOf(g, "drop-head", "reject-publish"),
		"x-dead-letter-exchange", placeholder+oneOf(g, "nowhere", "elsewhere"),
		"x-single-active-consumer", g.oneIn(2),
		"x-consumer-timeout", oneOf[any](g, int32(3600000), int32(7200000)),
		"x-unknown", g.integer(g.IntN(2)),
	)
	bad := table(
		"x-message-ttl", oneOf[any](g, int8(-1), "1000", 1.5, int64(315360000001)),
		"x-expires", oneOf[any](g, int8(0), int8(-1), "1000"),
		"x-max-length", oneOf[any](g, int8(-1), "1", true),
		"x-max-length-bytes", oneOf[any](g, int8(-1), "1"),
		"x-overflow", oneOf[any](g, "spill", int8(1)),
		"x-dead-letter-exchange", int8(1),
		"x-dead-letter-routing-key", oneOf[any](g, "key", int8(1)),
		"x-single-active-consumer", "yes",
		"x-queue-type", oneOf[any](g, "heap", int8(1)),
	)
	if g.oneIn(5) {
		m.Arguments = table("x-queue-type", "quorum")
		good = append(good, table("x-delivery-limit", g.integer(2), "x-quorum-initial-group-size", g.integer(1))...)
		bad = append(bad, table("x-delivery-limit", "2")...)
	} else {
		good = append(good, table("x-queue-type", "classic", "x-max-priority", g.integer(g.IntN(3)), "x-queue-mode", "lazy",
			"x-queue-version", g.integer(2), "x-delivery-limit", g.integer(2))...)
		bad = append(bad, table("x-max-priority", oneOf[any](g, int16(256), int8(-1), "5"))...)
	}
	// A declare has at most one mistake, since brokers may differ in which of two they report.
	plain := m.Durable && !m.Exclusive && !m.AutoDelete
	if plain && g.oneIn(4) {
		wrong := oneOf(g, bad...)
		m.Arguments = m.Arguments.With(wrong.Name, wrong.Value)
	} else if !g.oneIn(3) {
		m.Arguments = append(m.Arguments, oneOf(g, good...))
	}
	g.add(m)
}

func (g *generator) declareAnyExchange() {
	m := &wire.ExchangeDeclare{
		Exchange: g.exchange(), Type: oneOf(g, exchangeTypes...),
		Passive: g.oneIn(8), Durable: !g.oneIn(4), AutoDelete: g.oneIn(8), Internal: g.oneIn(8),
	}
	switch g.IntN(12) {
	case 0:
		m.Type = "sieve"
	case 1:
		m.Exchange = oneOf(g, "", "amq.new", "amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match")
	case 2, 3:
		m.Arguments = table("alternate-exchange", oneOf[any](g, placeholder+"nowhere", placeholder+"elsewhere", int8(1)))
	case 4:
		m.Arguments = table("x-unknown", g.integer(1))
	}
	g.add(m)
}

// redeclare repeats an earlier declare, on any channel.
func (g *generator) redeclare() {
	var earlier []wire.Method
	for _, op := range g.sequence {
		if strings.HasSuffix(wire.MethodName(op.method), ".declare") {
			earlier = append(earlier, op.method)
		}
	}
	if len(earlier) > 0 {
		g.add(oneOf(g, earlier...))
	}
}

func (g *generator) deleteSomething() {
	g.add(oneOf[wire.Method](g,
		&wire.QueueDelete{Queue: g.queue(), IfUnused: g.oneIn(3), IfEmpty: g.oneIn(3)},
		&wire.ExchangeDelete{Exchange: g.exchange(), IfUnused: g.oneIn(2)},
	))
}

// misbehave sends a method that causes, or may cause, a channel error.
func (g *generator) misbehave() {
	const replyTo = "amq.rabbitmq.reply-to"
	missing := placeholder + "missing"
	switch g.IntN(8) {
	case 0:
		g.publish(oneOf(g, missing, g.exchange()), "key")
	case 1:
		op := g.publish("", g.queue())
		switch g.IntN(4) {
		case 0:
			op.setExpiration(oneOf(g, "", "abc", "-1", "1.5", " 1", "315360000001", "315360000000"))
		case 1:
			op.setHeader(oneOf(g, "CC", "BCC"), oneOf[any](g, "key", int8(1), []any{int8(1)}))
		case 2:
			op.properties.Present |= field.HasUserID
			op.properties.UserID = oneOf(g, "", "somebody", "guest")
		case 3:
			op.properties.Present |= field.HasReplyTo
			op.properties.ReplyTo = replyTo
		}
	case 2:
		g.add(oneOf[wire.Method](g, &wire.TxSelect{}, &wire.ConfirmSelect{}, &wire.TxCommit{}, &wire.TxRollback{}))
	default:
		g.add(oneOf[wire.Method](g,
			&wire.QueueDeclare{Queue: "amq.mine"},
			&wire.QueueDeclare{Passive: true},
			&wire.QueueDeclare{Queue: replyTo},
			&wire.ExchangeDelete{Exchange: oneOf(g, "", "amq.direct", "amq.new")},
			&wire.QueueBind{Queue: g.queue(), Exchange: oneOf(g, "", missing, g.exchange())},
			&wire.QueueBind{Queue: g.queue(), Exchange: g.exchange(), Arguments: table("x-match", oneOf[any](g, "some", int8(1)))},
			&wire.QueueUnbind{Queue: g.queue(), Exchange: oneOf(g, "", missing, g.exchange())},
			&wire.ExchangeBind{Destination: oneOf(g, "", missing, g.exchange()), Source: g.exchange()},
			&wire.ExchangeUnbind{Destination: g.exchange(), Source: oneOf(g, "", missing, g.exchange())},
			&wire.QueuePurge{Queue: oneOf(g, "", missing)},
			&wire.BasicGet{Queue: oneOf(g, "", missing, replyTo)},
			&wire.BasicConsume{Queue: missing},
			&wire.BasicConsume{Queue: replyTo, NoAck: !g.oneIn(4)},
			&wire.BasicConsume{Queue: g.queue(), Arguments: table("x-priority", "high")},
			&wire.BasicCancel{ConsumerTag: "unknown"},
		))
	}
}

// breakConnection causes a connection error. It picks the connection with a single channel, since RabbitMQ
// closes a connection's channels in no set order.
func (g *generator) breakConnection() {
	if g.oneIn(5) {
		op := g.publish("", g.queue())
		op.channel, op.method.(*wire.BasicPublish).Immediate = loneChannel, true
		return
	}
	twice := &wire.BasicConsume{Queue: g.queue(), ConsumerTag: "twice"}
	for _, m := range oneOf(g,
		[]wire.Method{twice, twice},
		[]wire.Method{&wire.BasicRecover{}},
		[]wire.Method{&wire.BasicQos{PrefetchSize: 1}},
		[]wire.Method{&wire.ChannelFlow{}},
		[]wire.Method{&wire.ChannelOpen{}},
	) {
		g.on(loneChannel, m)
	}
}

// lifetimes declares exclusive, auto-delete and server-named objects, and removes the consumers, bindings
// and connections that keep them alive.
func (g *generator) lifetimes() {
	g.queues, g.exchanges = names("q", 3), names("x", 3)
	for _, name := range g.queues {
		g.add(&wire.QueueDeclare{Queue: name, Durable: g.oneIn(2), Exclusive: g.oneIn(3), AutoDelete: g.oneIn(2)})
	}
	for _, name := range g.exchanges {
		g.add(&wire.ExchangeDeclare{Exchange: name, Type: oneOf(g, "direct", "fanout"), AutoDelete: !g.oneIn(3)})
	}
	key := func() string { return oneOf(g, "a", "") }
	g.mix(40,
		action{8, g.redeclare},
		action{8, func() { g.bind(key(), nil) }},
		action{4, g.unbind},
		action{2, g.deleteSomething},
		action{5, func() { g.publish(g.exchange(), key()) }},
		action{2, func() { g.enqueue(g.queue()) }},
		action{3, func() { g.add(&wire.ExchangeDeclare{Exchange: g.exchange(), Passive: true}) }},
		action{4, g.consume}, action{3, g.cancel}, action{2, g.get}, action{2, g.settle}, action{1, g.purge}, action{3, g.requeueAll},
		action{1, func() {
			id := g.channel()
			g.on(id, &wire.QueueDeclare{Exclusive: true, AutoDelete: g.oneIn(2)})
			g.on(id, &wire.QueueBind{Exchange: g.exchange(), RoutingKey: key()})
			g.on(id, oneOf[wire.Method](g, &wire.BasicConsume{}, &wire.BasicGet{}, &wire.QueueDelete{}))
		}},
	)
	for _, name := range g.exchanges {
		g.add(&wire.ExchangeDeclare{Exchange: name, Passive: true})
	}
}

func (g *generator) bind(key string, arguments field.Table) {
	var m wire.Method = &wire.QueueBind{Queue: g.queue(), Exchange: g.exchange(), RoutingKey: key, Arguments: arguments}
	if g.oneIn(4) {
		m = &wire.ExchangeBind{Destination: g.exchange(), Source: g.exchange(), RoutingKey: key, Arguments: arguments}
	}
	g.bindings = append(g.bindings, m)
	g.add(m)
}

// unbind undoes an earlier binding, with its arguments in another order or, at times, left out.
func (g *generator) unbind() {
	if len(g.bindings) == 0 {
		return
	}
	varied := func(arguments field.Table) field.Table {
		arguments = slices.Clone(arguments)
		slices.Reverse(arguments)
		return oneOf(g, arguments, arguments, arguments, nil)
	}
	switch m := oneOf(g, g.bindings...).(type) {
	case *wire.QueueBind:
		g.add(&wire.QueueUnbind{Queue: m.Queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey, Arguments: varied(m.Arguments)})
	case *wire.ExchangeBind:
		g.add(&wire.ExchangeUnbind{Destination: m.Destination, Source: m.Source, RoutingKey: m.RoutingKey, Arguments: varied(m.Arguments)})
	}
}

// routing sends messages through a random graph of exchanges.
func (g *generator) routing() {
	g.queues, g.exchanges = names("q", 3), names("x", 3)
	for _, name := range g.queues {
		m := &wire.QueueDeclare{Queue: name, Durable: true}
		if g.oneIn(10) {
			m.Arguments = table("x-max-length", g.integer(2), "x-overflow", "reject-publish")
		}
		g.add(m)
	}
	for _, name := range g.exchanges {
		m := &wire.ExchangeDeclare{Exchange: name, Type: oneOf(g, "direct", "fanout", "topic", "topic", "headers", "headers"), Internal: g.oneIn(20)}
		if g.oneIn(3) {
			m.Arguments = table("alternate-exchange", g.exchange())
		}
		g.add(m)
	}
	commit := g.modes()
	bind := func() { g.bind(g.words("a", "b", "*", "*", "#", "#", "", "a*"), g.headerPattern()) }
	g.mix(6, action{1, bind})
	g.mix(35, action{8, bind}, action{3, g.unbind}, action{1, g.get}, action{1, g.redeclare}, commit, action{25, func() {
		exchange, key := g.exchange(), func() string { return g.words("a", "a", "b", "b", "", "A") }
		if g.oneIn(8) {
			exchange, key = "", func() string { return oneOf(g, g.queue(), g.queue(), "a") }
		}
		op := g.publish(exchange, key())
		for _, f := range g.headers() {
			op.setHeader(f.Name, f.Value)
		}
		g.copyTo(op, key)
	}})
}

func (g *generator) copyTo(op *operation, key func() string) {
	for _, header := range []string{"CC", "BCC"} {
		if g.oneIn(5) {
			op.setHeader(header, []any{key(), key()}[:g.IntN(3)])
		}
	}
}

func (g *generator) words(vocabulary ...string) string {
	words := make([]string, oneOf(g, 0, 1, 1, 1, 2, 2, 3))
	for i := range words {
		words[i] = oneOf(g, vocabulary...)
	}
	return strings.Join(words, ".")
}

func (g *generator) headers() (t field.Table) {
	for _, name := range []string{"h", "i", "x-j"} {
		if g.oneIn(2) {
			t = t.With(name, oneOf[any](g, g.integer(1), g.integer(1), "1", []byte("1"), 1.0, true, nil))
		}
	}
	return t
}

func (g *generator) headerPattern() field.Table {
	if g.oneIn(3) {
		return g.headers()
	}
	return g.headers().With("x-match", oneOf(g, "all", "any", "all-with-x", "any-with-x"))
}

// declareWorkQueue declares a queue with random limits, on top of the given arguments.
func (g *generator) declareWorkQueue(name string, quorum bool, arguments field.Table) {
	switch {
	case quorum:
		arguments = arguments.With("x-queue-type", "quorum")
		if g.oneIn(2) {
			arguments = arguments.With("x-delivery-limit", g.integer(g.IntN(3)))
		}
	case g.oneIn(3):
		arguments = arguments.With("x-max-priority", g.integer(1+g.IntN(3)))
	}
	if g.oneIn(8) {
		arguments = arguments.With("x-single-active-consumer", true)
	}
	if g.oneIn(10) {
		arguments = arguments.With("x-message-ttl", oneOf[any](g, int8(0), int32(3600000)))
	}
	plain := arguments
	if g.oneIn(3) {
		arguments = append(slices.Clone(arguments), oneOf(g, table("x-max-length", g.integer(g.IntN(4))), table("x-max-length-bytes", g.integer(20)))...)
		if g.oneIn(2) {
			arguments = arguments.With("x-overflow", oneOf(g, "drop-head", "reject-publish", "reject-publish-dlx"))
		}
	}
	// An excluded declare would leave the sequence without its queue.
	for _, candidate := range []field.Table{arguments, plain, plain.Without("x-single-active-consumer")} {
		op := operation{method: &wire.QueueDeclare{Queue: name, Durable: true, Arguments: candidate}}
		g.sequence = append(g.sequence, op)
		if (&client{}).excluded(op) == "" {
			return
		}
	}
}

// work mixes publishing with every way to take and settle a message.
func (g *generator) work(publish func(), more ...action) {
	commit := g.modes()
	g.mix(3, action{1, publish})
	g.mix(45, append(more, commit,
		action{26, publish}, action{8, g.consume}, action{2, g.cancel}, action{10, g.get}, action{28, g.settle}, action{4, g.requeueAll}, action{1, g.purge},
	)...)
}

func (g *generator) consuming(quorum bool) {
	g.queues = names("q", oneOf(g, 1, 1, 2))
	for _, name := range g.queues {
		g.declareWorkQueue(name, quorum, nil)
	}
	g.work(func() { g.enqueue(g.queue()) }, action{4, g.qos}, action{1, func() {
		if g.oneIn(2) {
			g.add(&wire.QueueDelete{Queue: g.queue(), IfUnused: g.oneIn(2), IfEmpty: g.oneIn(2)})
			g.redeclare()
		}
	}})
}

// deadLetterChains lets each queue dead-letter into one other, or itself, which makes chains and cycles.
// A quorum queue only starts or ends a chain (the difference quorum-dead-letter-count).
func (g *generator) deadLetterChains() {
	g.queues = names("q", 2+g.IntN(2))
	targets, rest := g.queues, g.queues[1:]
	into := func() field.Table {
		return table("x-dead-letter-exchange", "", "x-dead-letter-routing-key", oneOf(g, targets...))
	}
	switch g.IntN(4) {
	case 0:
		targets = rest
		g.declareWorkQueue(g.queues[0], true, into())
	case 1:
		g.declareWorkQueue(g.queues[0], true, nil)
	default:
		rest = g.queues
	}
	for _, name := range rest {
		g.declareWorkQueue(name, false, into())
	}
	g.work(func() { g.enqueue(g.queue()) })
}

// deadLetterRoutes lets one queue dead-letter through an exchange into two others.
func (g *generator) deadLetterRoutes() {
	g.queues, g.exchanges = names("q", 3), names("x", 2)
	source, sinks := g.queues[0], g.queues[1:]
	entrance, exit := g.exchanges[0], g.exchanges[1]
	key := func() string { return oneOf(g, "a", "b", "c") }
	arguments := table("x-dead-letter-exchange", exit)
	if g.oneIn(3) {
		arguments = arguments.With("x-dead-letter-routing-key", key())
	}
	g.declareWorkQueue(source, g.oneIn(4), arguments)
	g.add(&wire.ExchangeDeclare{Exchange: entrance, Type: "fanout"})
	g.add(&wire.ExchangeDeclare{Exchange: exit, Type: oneOf(g, exchangeTypes...), Internal: g.oneIn(2)})
	g.add(&wire.QueueBind{Queue: source, Exchange: entrance})
	for _, name := range sinks {
		g.add(&wire.QueueDeclare{Queue: name, Durable: true})
		g.add(&wire.QueueBind{Queue: name, Exchange: exit, RoutingKey: key(),
			Arguments: table("x-match", "all-with-x", "x-first-death-reason", oneOf(g, "rejected", "rejected", "maxlen", "expired"))})
	}
	g.queues = g.queues[:1]
	g.work(func() {
		op := g.publish(entrance, key())
		g.copyTo(op, key)
		if g.oneIn(5) {
			op.setExpiration("3600000")
		}
	})
	g.queues = append(g.queues, sinks...)
}
