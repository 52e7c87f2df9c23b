package sim

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// workload is the topology of a run, and the clients of the current lifetime.
type workload struct {
	queues      []*kind
	bindings    []wire.QueueBind
	connections []*connection
	// discarding is the discard that an operator has under way.
	discarding broker.Discarding
	// lastCopy is the last record of the latest step of a replay.
	lastCopy record.Number
}

// serve runs the given number of actions, with a disk whose speed varies from lifetime to lifetime.
func (w *world) serve(actions int) {
	ch := w.connect().openChannel(confirming)
	w.declareAll(ch)
	ch.send()
	speed := pick(w.rng, 40, 70, 90)
	for ; actions > 0 && w.serving(); actions-- {
		w.act()
		if w.lockstep {
			if w.drain(); w.tuning.IntN(40) == 0 {
				w.begin("a checkpoint", w.node.Checkpoint)
			}
			continue
		}
		w.advanceWhile(math.MaxInt, func() bool { return w.chance(speed) })
	}
}

func (w *world) act() {
	w.connections = slices.DeleteFunc(w.connections, func(c *connection) bool { return c.closed })
	switch n := w.rng.IntN(200); {
	case n < 5:
		w.actOnDamage()
	case n < 17, n < 80 && w.plant == splitDiscard:
		w.operate()
	case n < 25:
		w.undo()
	case n < 150:
		ch := w.someChannel()
		for range 1 + w.rng.IntN(3) {
			if !ch.closing {
				w.command(ch)
			}
		}
		ch.send()
	case n < 168:
		w.sleep(pick[time.Duration](w.rng, 1, 7, 30, 120) * time.Millisecond)
	case n < 171:
		// An idle log drops its cached payloads.
		w.drain()
		w.sleep(1100 * time.Millisecond)
		w.drain()
	case n < 180:
		w.supply()
	case n < 190:
		w.replay()
	case n < 194 && len(w.connections) > 0:
		w.disconnect(pick(w.rng, w.connections...))
	case n < 195:
		w.setClock("while running")
	case n < 196 && w.chance(20):
		w.startSecondBroker()
	case !w.lockstep:
		w.startBackgroundWork()
	}
	w.returnCredit()
}

func (w *world) returnCredit() {
	for _, c := range w.connections {
		if c.owed >= event.CreditWindow/4 && !c.closed {
			w.node.Credit(c.peer, c.owed)
			c.owed = 0
			w.quiesce()
		}
	}
}

func (w *world) someChannel() *channel {
	if len(w.connections) == 0 || len(w.connections) < 3 && w.chance(10) {
		w.connect()
	}
	c := pick(w.rng, w.connections...)
	open := slices.DeleteFunc(slices.Clone(c.channels), func(ch *channel) bool { return ch.closing })
	if len(open) == 0 || len(open) < 3 && w.chance(15) {
		return c.openChannel(pick(w.rng, plain, confirming, confirming, transactional, transactional))
	}
	return pick(w.rng, open...)
}

func (w *world) disconnect(c *connection) {
	if w.chance(30) {
		w.report.trace("%s -> connection.close", c.name)
		for _, ch := range c.channels {
			ch.closing = true
		}
		c.submit(c.session.Translate(nil, session.Request{Method: &wire.ConnectionClose{}}), func(int) {})
	} else {
		w.report.event("connections lost")
		c.closed = true
		w.node.Disconnected(c.peer, "the simulation has cut it")
	}
	w.quiesce()
}

func (w *world) command(ch *channel) {
	k := pick(w.rng, w.queues...)
	switch n := w.rng.IntN(200); {
	case n < 60 && len(ch.unacked) > 0:
		ch.settle(w.rng.IntN(len(ch.unacked)), w.chance(35), pick(w.rng, acked, acked, acked, requeued, requeued, discarded))
	case n < 100 && ch.mode == transactional && w.chance(45):
		w.endTransaction(ch)
	case n < 130:
		count := pick(w.rng, 1, 1, 1, 2, 4)
		if w.rng.IntN(1500) == 0 {
			// More than a page of the index.
			count = 300
		}
		for range count {
			ch.publish(w.newMessage())
		}
	case n < 155 && k.parks && ch.mode != transactional && w.chance(50):
		// The first message is poison.
		for range defaultDeliveries + 1 {
			ch.addRequest(&wire.BasicGet{Queue: k.name})
			ch.recoverAll()
		}
	case n < 155 && !k.stream:
		ch.addRequest(&wire.BasicGet{Queue: k.name, NoAck: w.chance(15)})
	case n < 175 && k.stream:
		ch.addRequest(&wire.BasicQos{PrefetchCount: 4})
		ch.consume(k.name, false, field.Table{{Name: "x-stream-offset", Value: pick(w.rng, "first", "last", "next")}})
	case n < 172:
		ch.addRequest(&wire.BasicQos{PrefetchCount: pick[uint16](w.rng, 0, 1, 3, 3), Global: w.chance(20)})
		ch.consume(k.name, w.chance(10), nil)
	case n < 178 && len(ch.consumers) > 0:
		ch.addRequest(&wire.BasicCancel{ConsumerTag: ch.consumers[0]})
		ch.consumers = ch.consumers[1:]
	case n < 181 && ch.mode != transactional:
		ch.recoverAll()
	case n < 191:
		w.declare(ch, k)
	case n < 194:
		ch.closing = true
		ch.addRequest(&wire.ChannelClose{})
	case n < 196 && !k.stream:
		ch.asked["purge "+k.name] = true
		ch.addRequest(&wire.QueuePurge{Queue: k.name})
	case n < 198:
		ch.asked["delete "+k.name] = true
		ch.addRequest(&wire.QueueDelete{Queue: k.name})
	case n < 199:
		b := pick(w.rng, w.bindings...)
		ch.addRequest(&wire.QueueUnbind{Queue: b.Queue, Exchange: b.Exchange, RoutingKey: b.RoutingKey, Arguments: b.Arguments})
	case w.chance(50):
		x := pick(w.rng, exchanges...)
		ch.asked["delete "+x.Exchange] = true
		ch.addRequest(&wire.ExchangeDelete{Exchange: x.Exchange})
		ch.addRequest(&x)
	}
}

func (w *world) endTransaction(ch *channel) {
	if w.chance(15) {
		ch.rollBack()
		return
	}
	if w.plant == splitTransaction {
		// The client asks for one commit, and the broker is made to take two blocks for it.
		ch.addRequest(&wire.TxCommit{})
		ch.send()
		w.drain()
	}
	ch.publish(w.newMessage())
	ch.commit()
}

func (w *world) newMessage() *publish {
	p := &publish{id: len(w.checker.publishes) + 1}
	w.checker.publishes = append(w.checker.publishes, p)
	w.report.totals["messages published"]++

	p.method = wire.BasicPublish{Exchange: pick(w.rng, "", "", "", "", "fan", "direct", "topic", "headers", "later", "once"), Mandatory: w.chance(20)}
	if p.method.RoutingKey = pick(w.rng, "a", "b"); p.method.Exchange == "" {
		p.method.RoutingKey = pick(w.rng, w.queues...).name
	}
	p.properties = field.Properties{
		Present: field.HasHeaders | field.HasDeliveryMode | field.HasPriority | field.HasCorrelationID | field.HasMessageID,
		Headers: field.Table{{Name: "key", Value: p.method.RoutingKey}, {Name: "note", Value: int64(w.rng.Uint32())}}, CorrelationID: strconv.Itoa(p.id),
		DeliveryMode: pick[uint8](w.rng, 1, 2, 2, 2, 2), Priority: pick[uint8](w.rng, 0, 0, 1, 2, 9),
		MessageID: strconv.Itoa(p.id - w.rng.IntN(2)*w.rng.IntN(6)),
	}
	if w.chance(10) {
		p.ttl = pick[int64](w.rng, 1, 40, 5000)
		p.properties.Present |= field.HasExpiration
		p.properties.Expiration = strconv.FormatInt(p.ttl, 10)
	}
	if p.method.Exchange == "later" && w.chance(80) {
		p.delay = pick[int64](w.rng, 1, 40, 1500)
		p.properties.Headers = p.properties.Headers.With("x-delay", p.delay)
	}
	if w.chance(50) {
		p.duplicate = strconv.Itoa(w.rng.IntN(5))
		p.properties.Headers = p.properties.Headers.With("x-deduplication-header", p.duplicate)
	}
	if p.imported = p.method.RoutingKey == "letters" && w.chance(50); p.imported {
		death := field.Table{{Name: "queue", Value: replayTarget}, {Name: "reason", Value: "rejected"}, {Name: "count", Value: int64(1)}}
		p.properties.Headers = p.properties.Headers.With("x-death", []any{death})
	}

	p.body = make([]byte, w.rng.IntN(pick(w.rng, 1, 30, 30, 200, 1000)))
	if w.rng.IntN(1000) == 0 {
		// More than a chunk of a block.
		p.body = make([]byte, 70_000)
	}
	// Half of the bodies compress well.
	period := pick(w.rng, 7, len(p.body))
	for i := range p.body {
		if p.body[i] = p.body[i%period]; i < period {
			p.body[i] = byte(w.rng.Uint32())
		}
	}
	return p
}

// emptyQueues has one client take all that the broker still has, or will have.
func (w *world) emptyQueues() {
	w.step(func(b *broker.Broker) { b.SetStepBudget(wholeSteps) })
	ch := w.connect().openChannel(plain)
	w.declareAll(ch)
	w.releaseAll()
	for _, k := range w.queues {
		if !k.stream && !k.exclusive {
			ch.consume(k.name, true, nil)
		}
	}
	ch.send()
	for range 5 {
		w.drain()
		w.returnCredit()
		w.sleep(900 * time.Millisecond)
		// Dead letters that wait for room ask for few payloads at a time.
		for range 8 {
			w.drain()
			w.supply()
		}
	}
}
