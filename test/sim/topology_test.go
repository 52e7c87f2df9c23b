package sim

import (
	"slices"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// A kind is how every client declares the queue of that name. Times are in
// milliseconds, and 0 is none.
type kind struct {
	name                             string
	quorum, stream                   bool
	transient, exclusive, autoDelete bool
	priorities, length, deliveries   int
	ttl, expires                     int64
	// refuses means that it refuses publishes when it is full.
	refuses, retries bool
	// parks means that it parks a message after more than defaultDeliveries.
	parks bool
	// deadLetters go to the exchange "dead" or, with deadLetterKey, to that queue at least once.
	deadLetters   bool
	deadLetterKey string
	// unique deduplicates by header while the first copy is queued, and window by message id.
	unique, window bool
	more           field.Table
}

const defaultDeliveries = 20

// The first two are in every run.
var kinds = []kind{
	{name: "plain"},
	{name: "letters"},
	{name: "letters-too", quorum: true, deliveries: 20},
	{name: "ranked", priorities: 3, deadLetters: true},
	{name: "quorum", quorum: true, deliveries: 1, deadLetters: true},
	{name: "parking", quorum: true, parks: true},
	{name: "brief", ttl: 50, deadLetters: true},
	{name: "short", length: 3, priorities: 2, deadLetters: true},
	{name: "full", length: 4, refuses: true, more: field.Table{{Name: "x-overflow", Value: "reject-publish"}}},
	{name: "spilling", length: 2, refuses: true, deadLetters: true, more: field.Table{{Name: "x-overflow", Value: "reject-publish-dlx"}}},
	{name: "retrying", retries: true, deliveries: 3, deadLetters: true},
	{name: "careful", quorum: true, deliveries: 20, ttl: 100, deadLetters: true, deadLetterKey: "full", more: field.Table{
		{Name: "x-overflow", Value: "reject-publish"}, {Name: "x-dead-letter-strategy", Value: "at-least-once"},
	}},
	{name: "unique", unique: true},
	{name: "window", window: true},
	{name: "stream", stream: true, more: field.Table{{Name: "x-max-length-bytes", Value: int64(3000)}}},
	{name: "single", more: field.Table{{Name: "x-single-active-consumer", Value: true}, {Name: "x-consumer-timeout", Value: int64(500)}}},
	{name: "scratch", transient: true},
	{name: "private", exclusive: true},
	{name: "fleeting", autoDelete: true, expires: 2000, deadLetters: true},
}

// The exchanges for which routesByKey is true route by the key, "a" or "b". The others route to all bindings.
var exchanges = []wire.ExchangeDeclare{
	{Exchange: "dead", Type: "fanout", Durable: true},
	{Exchange: "fan", Type: "fanout", Durable: true},
	{Exchange: "direct", Type: "direct", Durable: true},
	{Exchange: "topic", Type: "topic", Durable: true, Arguments: field.Table{{Name: "alternate-exchange", Value: "direct"}}},
	{Exchange: "headers", Type: "headers", Durable: true},
	{Exchange: "later", Type: "x-delayed-message", Durable: true, Arguments: field.Table{{Name: "x-delayed-type", Value: "fanout"}}},
	{Exchange: "once", Type: "x-message-deduplication", Durable: true, Arguments: field.Table{{Name: "x-cache-size", Value: int64(3)}}},
}

func routesByKey(exchange string) bool {
	return exchange == "direct" || exchange == "topic" || exchange == "headers"
}

func binding(queue, exchange, key string) wire.QueueBind {
	b := wire.QueueBind{Queue: queue, Exchange: exchange, RoutingKey: key}
	switch exchange {
	case "topic":
		b.RoutingKey += ".#"
	case "headers":
		b.Arguments = field.Table{{Name: "key", Value: key}}
	}
	return b
}

func kindOf(name string) *kind {
	return &kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })]
}

func (k *kind) declaration() *wire.QueueDeclare {
	arguments := slices.Clone(k.more)
	add := func(wanted bool, name string, value any) {
		if wanted {
			arguments = arguments.With(name, value)
		}
	}
	add(k.quorum, "x-queue-type", "quorum")
	add(k.stream, "x-queue-type", "stream")
	add(k.priorities > 0, "x-max-priority", int64(k.priorities))
	add(k.length > 0, "x-max-length", int64(k.length))
	add(k.deliveries > 0, "x-delivery-limit", int64(k.deliveries))
	add(k.ttl > 0, "x-message-ttl", k.ttl)
	add(k.expires > 0, "x-expires", k.expires)
	add(k.retries, "x-delayed-retry-type", "all")
	add(k.retries, "x-delayed-retry-min", int64(20))
	add(k.deadLetters, "x-dead-letter-exchange", k.deadLetterExchange())
	add(k.deadLetterKey != "", "x-dead-letter-routing-key", k.deadLetterKey)
	add(k.unique, "x-message-deduplication", true)
	add(k.window, "x-deduplication-window", int64(500))
	return &wire.QueueDeclare{Queue: k.name, Durable: !k.transient, Exclusive: k.exclusive, AutoDelete: k.autoDelete, Arguments: arguments}
}

func (k *kind) deadLetterExchange() string {
	if k.deadLetterKey != "" {
		return ""
	}
	return "dead"
}

func (k *kind) level(priority uint8) uint8 {
	if k.quorum && priority > 4 {
		return 1
	}
	return min(priority, uint8(k.priorities))
}

// chooseTopology leaves most kinds out of a run, so that the rest get deep into their states.
func (w *world) chooseTopology() {
	for i := range kinds {
		k := &kinds[i]
		if i >= 2 && !w.chance(30) {
			continue
		}
		w.queues = append(w.queues, k)
		for _, x := range exchanges {
			// Only the two "letters" queues take dead letters, so there is no dead-letter cycle.
			if forLetters := i == 1 || i == 2; forLetters == (x.Exchange == "dead") && (forLetters || w.chance(45)) {
				w.bindings = append(w.bindings, binding(k.name, x.Exchange, pick(w.rng, "a", "b")))
			}
		}
	}
}

func (w *world) declareAll(ch *channel) {
	for i := range exchanges {
		ch.addRequest(&exchanges[i])
	}
	ch.addRequest(&wire.ExchangeBind{Source: "headers", Destination: "direct", RoutingKey: "a", Arguments: field.Table{{Name: "key", Value: "a"}}})
	for _, k := range w.queues {
		if !k.exclusive {
			w.declare(ch, k)
		}
	}
}

func (w *world) declare(ch *channel, k *kind) {
	ch.addRequest(k.declaration())
	for i := range w.bindings {
		if w.bindings[i].Queue == k.name {
			ch.addRequest(&w.bindings[i])
		}
	}
}
