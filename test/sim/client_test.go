package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// A connection is a client. It records what it sends and receives, for the checker.
type connection struct {
	world   *world
	name    string
	node    *engine.Engine
	peer    *broker.Connection
	session session.Session
	// channels has every channel that it ever opened. No id is used twice.
	channels []*channel
	owed     int
	closed   bool

	mu    sync.Mutex
	inbox []event.Event
}

type mode int

const (
	plain mode = iota
	confirming
	transactional
)

type channel struct {
	connection *connection
	id         uint16
	mode       mode
	// closing means that the client will send no more, and closed that it will receive no more.
	closing, closed bool

	// batch has not been sent yet, and requests have not been answered.
	batch    []command.Command
	requests []*request
	// asked has the purges and deletes that the client has sent.
	asked map[string]bool

	unconfirmed []*publish
	confirmed   uint64
	transaction *transaction

	// autoAck has all its consumers by tag, and consumers the tags that it has not cancelled.
	autoAck    map[string]bool
	consumers  []string
	deliveries map[uint64]*delivery
	unacked    []*delivery
	// acks are those sent outside transactions.
	acks []*delivery
	// recovering counts the unanswered basic.recovers, which requeue whatever arrives meanwhile.
	recovering int

	// lastLogged is for the checker: the id of the channel's latest publish in the log.
	lastLogged int
}

type request struct {
	method wire.Method
	// at is its index in its batch.
	at int
	// handled is the broker's last record when it had handled the request.
	handled record.Number
	// acks counts the acks that were sent before it.
	acks        int
	transaction *transaction
}

type publish struct {
	id         int
	method     wire.BasicPublish
	properties field.Properties
	body       []byte
	// These repeat what the properties say. Times are in milliseconds, with 0 for none.
	ttl, delay int64
	duplicate  string
	// imported means that it is published with another broker's x-death header.
	imported bool
	// editOf is the message that it is an edited copy of, if it is one.
	editOf *publish

	channel     *channel
	transaction *transaction
	// after is the broker's last record when it was sent, and acks as in request.
	after     record.Number
	acks      int
	confirmed bool
	// toErase means that an operator has asked for its erasure.
	toErase bool

	// What the checker has found in the log.
	logged, rolledBack, refused bool
}

type outcome int

const (
	undecided outcome = iota
	acked
	requeued
	discarded
)

type delivery struct {
	channel              *channel
	tag                  uint64
	message              *publish
	redelivered, autoAck bool

	outcome     outcome
	transaction *transaction
	// answered means that a reply has come after its ack.
	answered bool

	// What the checker has found in the log.
	logged, outcomeLogged bool
}

type transaction struct {
	channel               *channel
	publishes             []*publish
	settlements           []*delivery
	commitSent, committed bool
}

func (p *publish) String() string   { return fmt.Sprint("m", p.id) }
func (ch *channel) String() string  { return fmt.Sprint(ch.connection.name, "/", ch.id) }
func (d *delivery) String() string  { return fmt.Sprintf("%v (%v tag %d)", d.message, d.channel, d.tag) }
func (p *publish) persistent() bool { return p.properties.DeliveryMode == 2 }

func (w *world) connect() *connection {
	c := &connection{world: w, node: w.node, name: fmt.Sprint("c", len(w.checker.clients)+1)}
	c.session.Options = session.Options{ChannelMax: 2047, CancelNotify: true}
	w.checker.clients[c.name] = c
	w.connections = append(w.connections, c)
	w.report.trace("%s connects", c.name)
	w.step(func(b *broker.Broker) {
		c.peer = b.Connect(broker.Client{
			ConnectionOpen: record.ConnectionOpen{VHost: "/", User: "guest", Name: c.name},
			Credential:     b.Credential("guest"), Outbox: c,
		})
	})
	return c
}

func (c *connection) openChannel(m mode) *channel {
	ch := &channel{
		connection: c, id: uint16(len(c.channels) + 1), mode: m,
		asked: map[string]bool{}, autoAck: map[string]bool{}, deliveries: map[uint64]*delivery{},
	}
	c.channels = append(c.channels, ch)
	ch.addRequest(&wire.ChannelOpen{})
	switch m {
	case confirming:
		ch.addRequest(&wire.ConfirmSelect{})
	case transactional:
		ch.addRequest(&wire.TxSelect{})
		ch.transaction = &transaction{channel: ch}
	}
	return ch
}

// addMethod adds a method that has no reply to the batch. addRequest adds one that has a reply.
func (ch *channel) addMethod(m wire.Method) {
	ch.connection.world.report.trace("%v -> %T %+[2]v", ch, m)
	ch.batch = ch.connection.session.Translate(ch.batch, session.Request{Channel: ch.id, Method: m})
}

func (ch *channel) addRequest(m wire.Method) *request {
	ch.addMethod(m)
	r := &request{method: m, at: len(ch.batch) - 1, acks: len(ch.acks)}
	ch.requests = append(ch.requests, r)
	return r
}

// send hands the batch to the broker.
func (ch *channel) send() {
	w, batch := ch.connection.world, ch.batch
	if ch.batch = nil; len(batch) == 0 || !w.serving() {
		return
	}
	ch.connection.submit(batch, func(taken int) {
		last := w.lastRecord()
		for _, r := range ch.requests {
			if r.at < taken {
				r.handled = cmp.Or(r.handled, last)
			}
		}
	})
}

func (ch *channel) publish(p *publish) {
	w := ch.connection.world
	p.channel, p.after, p.acks = ch, w.lastRecord(), len(ch.acks)
	w.report.trace("%v -> publish %v to %q key %q, %d bytes", ch, p, p.method.Exchange, p.method.RoutingKey, len(p.body))
	ch.batch = ch.connection.session.Translate(ch.batch, session.Request{Channel: ch.id, Method: &p.method, Message: p.encode()})
	switch ch.mode {
	case confirming:
		ch.unconfirmed = append(ch.unconfirmed, p)
	case transactional:
		p.transaction = ch.transaction
		ch.transaction.publishes = append(ch.transaction.publishes, p)
	}
}

func (p *publish) encode() *message.Message {
	to := message.Envelope{Exchange: p.method.Exchange, RoutingKey: p.method.RoutingKey, Mandatory: p.method.Mandatory}
	m, err := message.Begin(to, field.AppendProperties(nil, &p.properties), len(p.body), message.Salt{byte(p.id), byte(p.id >> 8)}, "")
	if err != nil {
		panic(err)
	}
	m.Append(p.body)
	m.Seal()
	return m
}

// settle acks, nacks or rejects ch.unacked[i] and, if multiple, the deliveries before it.
func (ch *channel) settle(i int, multiple bool, v outcome) {
	tag, from := ch.unacked[i].tag, i
	if multiple {
		from = 0
	}
	for _, d := range ch.unacked[from : i+1] {
		if d.outcome, d.transaction = v, ch.transaction; ch.mode == transactional {
			ch.transaction.settlements = append(ch.transaction.settlements, d)
		} else if v == acked {
			ch.acks = append(ch.acks, d)
		}
	}
	ch.unacked = slices.Delete(ch.unacked, from, i+1)
	switch {
	case v == acked:
		ch.addMethod(&wire.BasicAck{DeliveryTag: tag, Multiple: multiple})
	case multiple || tag%2 == 0:
		ch.addMethod(&wire.BasicNack{DeliveryTag: tag, Multiple: multiple, Requeue: v == requeued})
	default:
		ch.addMethod(&wire.BasicReject{DeliveryTag: tag, Requeue: v == requeued})
	}
}

func (ch *channel) commit() {
	tx, j := ch.transaction, ch.connection.world.checker
	tx.commitSent, ch.transaction = true, &transaction{channel: ch}
	ch.addRequest(&wire.TxCommit{}).transaction = tx
	j.transactions = append(j.transactions, tx)
}

func (ch *channel) rollBack() {
	for _, d := range ch.transaction.settlements {
		d.outcome, d.transaction = undecided, nil
	}
	ch.unacked = append(ch.unacked, ch.transaction.settlements...)
	slices.SortFunc(ch.unacked, func(a, b *delivery) int { return cmp.Compare(a.tag, b.tag) })
	ch.transaction = &transaction{channel: ch}
	ch.addRequest(&wire.TxRollback{})
}

func (ch *channel) recoverAll() {
	ch.unacked = nil
	ch.recovering++
	ch.addRequest(&wire.BasicRecover{Requeue: true})
}

func (ch *channel) consume(queue string, autoAck bool, arguments field.Table) {
	tag := fmt.Sprint(queue, "-", len(ch.autoAck))
	ch.autoAck[tag], ch.consumers = autoAck, append(ch.consumers, tag)
	ch.addRequest(&wire.BasicConsume{Queue: queue, ConsumerTag: tag, NoAck: autoAck, Arguments: arguments})
}

// Post implements event.Outbox.
func (c *connection) Post(effects []event.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox = append(c.inbox, effects...)
}

// read processes what the gate has released to the client.
func (c *connection) read() {
	inbox := c.inbox
	c.inbox = nil
	for i := 0; i < len(inbox) && !c.closed; i++ {
		switch number, method := c.session.Reply(&inbox[i], &message.Content{}); method.(type) {
		case nil, *wire.ConnectionOpenOk:
		case *wire.ConnectionClose, *wire.ConnectionCloseOk:
			c.world.report.trace("%s <- %T %+[2]v", c.name, method)
			c.closed = true
		default:
			c.channels[number-1].handleEvent(&inbox[i], method)
		}
	}
}

func (ch *channel) handleEvent(e *event.Event, method wire.Method) {
	w := ch.connection.world
	if ch.closed || e.Message != 0 && ch.parkIfDamaged(e) {
		return
	}
	if !event.Is[event.Delivery](e) {
		w.report.trace("%v <- %T %+[2]v", ch, method)
	}
	switch m := method.(type) {
	case *wire.BasicDeliver:
		ch.connection.owed += e.Cost()
		ch.receive(e, uint64(e.Tag), ch.autoAck[e.Consumer])
	case *wire.BasicGetOk:
		ch.receive(e, m.DeliveryTag, ch.takeReply().method.(*wire.BasicGet).NoAck)
	case *wire.BasicReturn:
		w.report.totals["messages returned"]++
		ch.readContent(e)
	case *wire.BasicAck:
		ch.confirm(m.DeliveryTag, true)
	case *wire.BasicNack:
		ch.confirm(m.DeliveryTag, false)
	case *wire.BasicCancel:
	case *wire.ChannelClose:
		ch.closing, ch.closed = true, true
	case *wire.TxCommitOk:
		if tx := ch.takeReply().transaction; tx != nil {
			tx.committed = true
			w.report.totals["transactions committed"]++
		}
	case *wire.BasicRecoverOk:
		ch.recovering--
		ch.takeReply()
	default:
		ch.takeReply()
	}
}

// takeReply matches a reply with the oldest request, and returns that request.
func (ch *channel) takeReply() *request {
	r, j := ch.requests[0], ch.connection.world.checker
	ch.requests = ch.requests[1:]
	j.seen = max(j.seen, r.handled)
	ch.noteReplyAfter(r.acks)
	return r
}

// noteReplyAfter notes a reply to something that was sent after the given number of acks.
func (ch *channel) noteReplyAfter(acks int) {
	for i := acks - 1; i >= 0 && !ch.acks[i].answered; i-- {
		ch.acks[i].answered = true
	}
}

func (ch *channel) confirm(upTo uint64, accepted bool) {
	for ; ch.confirmed < upTo; ch.confirmed++ {
		p := ch.unconfirmed[0]
		ch.unconfirmed, p.confirmed = ch.unconfirmed[1:], accepted
		ch.noteReplyAfter(p.acks)
		if accepted {
			w := ch.connection.world
			w.checker.seen = max(w.checker.seen, p.after+1)
			w.report.totals["messages confirmed"]++
		}
	}
}

func (ch *channel) receive(e *event.Event, tag uint64, autoAck bool) {
	w := ch.connection.world
	d := &delivery{channel: ch, tag: tag, message: ch.readContent(e), redelivered: e.Redelivered, autoAck: autoAck}
	if d.message == nil {
		return
	}
	if w.plant == lostRedeliveredFlag && d.message.id <= w.checker.audited {
		d.redelivered = false
	}
	w.report.trace("%v <- deliver %v tag %d, redelivered=%v", ch, d.message, tag, d.redelivered)
	w.report.totals["messages received"]++
	ch.deliveries[tag], w.checker.deliveries = d, append(w.checker.deliveries, d)
	if !autoAck && ch.recovering == 0 {
		ch.unacked = append(ch.unacked, d)
	}
}

// readContent reads a message as a front end would, and compares it with what was published. If the broker cannot read it,
// readContent ends the connection and returns nil.
func (ch *channel) readContent(e *event.Event) *publish {
	w := ch.connection.world
	changes := message.Changes{Delayed: e.Delayed, DeliveryCount: e.DeliveryCount, Stream: e.Stream, Offset: e.Offset}
	payload, err := w.node.Payload(e.Message)
	if err == nil && e.Overlay != 0 {
		changes.Overlay, err = w.node.Payload(e.Overlay)
	}
	if err != nil {
		if w.serving() && w.task == nil {
			violate(6, "the broker cannot read message %d, and carries on: %v", e.Message, err)
		}
		ch.connection.closed = true
		return nil
	}
	var content message.Content
	check(content.Render(payload, changes))
	got := must(field.ParseProperties(content.Properties))
	p := w.checker.published(got.CorrelationID)

	// The broker adds headers that begin with x-, and sends a dead letter on with no expiration.
	want := p.properties
	_, died := got.Headers.Get("x-last-death-queue")
	if died {
		want.Present, want.Expiration = want.Present&^field.HasExpiration, ""
	}
	got.Headers, want.Headers = got.Headers[:2], want.Headers[:2]
	if !bytes.Equal(content.Body, p.body) || !bytes.Equal(field.AppendProperties(nil, &got), field.AppendProperties(nil, &want)) ||
		!died && (content.Exchange != p.method.Exchange || content.RoutingKey != p.method.RoutingKey) {
		violate(1, "%v has been altered: it arrives by %q key %q with %+v and %d bytes", p, content.Exchange, content.RoutingKey, got, len(content.Body))
	}
	return p
}
