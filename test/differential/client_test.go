//go:build differential

package differential

import (
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/amqp/wire"
)

// client plays a sequence to one broker, and records the responses.
type client struct {
	broker      amqp.URI
	management  string
	prefix      string
	connections [2]*connection
	channels    [channelCount]channel
	queues      map[string]*queue
	exchanges   map[string]bool
	policies    []policyChange
	seen        observation
	aliases     aliases
	arrivals    int

	// awaited counts the replies still to come on each open channel; a closed one has no entry.
	awaited map[address]int
	probes  map[address]*queue
	current operation
}

// address is a channel on the wire.
type address struct {
	connection int
	number     uint16
}

func (c channelID) address() address { return address{c.connection(), c.number()} }

func newClient(broker amqp.URI, prefix string) *client {
	return &client{
		broker: broker, prefix: prefix, queues: map[string]*queue{}, exchanges: map[string]bool{},
		aliases: aliases{}, awaited: map[address]int{}, probes: map[address]*queue{},
	}
}

// play sends an operation and waits until the broker has dealt with it.
func (c *client) play(op operation) error {
	c.seen, c.current = observation{}, op
	if op.policy != nil {
		return c.changePolicy(*op.policy)
	}
	at, ch := op.channel.address(), &c.channels[op.channel]
	if err := c.open(at); err != nil {
		return err
	}
	conn := c.connections[at.connection]
	switch m := op.method.(type) {
	case *wire.ConnectionClose:
		c.awaited[at]++
		conn.send(0, m)
	case *wire.BasicPublish:
		conn.send(at.number, m)
		conn.sendContent(at.number, &op.properties, op.body())
		if ch.confirming {
			c.awaited[at]++
		} else if ch.transacted {
			ch.unsent = append(ch.unsent, op)
		}
		c.request(at, barrier)
	case *wire.BasicAck, *wire.BasicNack, *wire.BasicReject:
		conn.send(at.number, ch.settle(op))
		c.request(at, barrier)
	case *wire.BasicRecover:
		markRequeued(ch.unacked)
		ch.unacked = nil
		c.request(at, m)
	default:
		c.request(at, m)
	}
	return c.wait()
}

// barrier is a method with no effect, whose reply shows that the broker has handled all earlier methods on
// its channel.
var barrier = &wire.ChannelFlow{Active: true}

// observe inspects every queue, and then collects whatever has been sent to any channel.
func (c *client) observe() error {
	for _, q := range c.queues {
		if err := c.open(q.probe); err != nil {
			return err
		}
	}
	for _, q := range c.queues {
		c.request(q.probe, &wire.QueueDeclare{Queue: q.name, Passive: true})
	}
	if err := c.wait(); err != nil {
		return err
	}
	for id := range channelID(channelCount) {
		if len(c.channels[id].consumers) > 0 {
			c.request(id.address(), barrier)
		}
	}
	return c.wait()
}

func (c *client) open(at address) (err error) {
	if _, ok := c.awaited[at]; ok {
		return nil
	}
	if c.connections[at.connection] == nil {
		if c.connections[at.connection], err = dial(c.broker, c.prefix); err != nil {
			return err
		}
	}
	c.request(at, &wire.ChannelOpen{})
	return c.wait()
}

func (c *client) request(at address, m wire.Method) {
	c.awaited[at]++
	c.connections[at.connection].send(at.number, m)
}

// wait receives until no reply is outstanding.
func (c *client) wait() error {
	for i := range c.connections {
		for c.awaitsReply(i) {
			got, err := c.connections[i].receive()
			if err != nil {
				return err
			}
			if err := c.handle(address{i, got.channel}, got); err != nil {
				return err
			}
		}
		// RabbitMQ requeues a channel's unacked messages only when it gets the close-ok.
		if conn := c.connections[i]; conn != nil {
			if err := conn.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *client) awaitsReply(connection int) bool {
	for at, n := range c.awaited {
		if at.connection == connection && n > 0 {
			return true
		}
	}
	return false
}

func (c *client) handle(at address, got arrival) error {
	if at.number == 0 {
		return c.loseConnection(at.connection, got.method)
	}
	if _, open := c.awaited[at]; !open {
		return fmt.Errorf("%s on a closed channel", describe(got.method))
	}
	switch got.method.(type) {
	case *wire.ChannelOpenOk, *wire.ChannelFlowOk:
		c.awaited[at]--
		return nil
	case *wire.ChannelClose:
		c.connections[at.connection].send(at.number, &wire.ChannelCloseOk{})
		delete(c.awaited, at)
	case *wire.ChannelCloseOk:
		delete(c.awaited, at)
	case *wire.BasicDeliver, *wire.BasicReturn, *wire.BasicCancel:
	default:
		c.awaited[at]--
	}
	if q := c.probes[at]; q != nil {
		c.probed(q, got.method)
		return nil
	}
	return c.recordReply(channelID(2*at.connection+int(at.number)-1), got)
}

func (c *client) probed(q *queue, reply wire.Method) {
	if ok, exists := reply.(*wire.QueueDeclareOk); exists {
		q.ready = ok.Messages
		c.blankConsumerCount(ok)
	} else {
		delete(c.queues, q.name)
		for id := range c.channels {
			c.channels[id].outlivedQueue = len(c.channels[id].unsent) > 0
		}
	}
	c.seen["state of "+c.aliases.replace(strings.TrimPrefix(q.name, placeholder))] = []string{c.aliases.line(arrival{method: reply})}
}

func (c *client) loseConnection(i int, last wire.Method) error {
	c.seen.add(fmt.Sprint("reply on connection ", i), c.aliases.line(arrival{method: last}))
	conn := c.connections[i]
	defer conn.socket.Close()
	c.connections[i] = nil
	for at := range c.awaited {
		if at.connection == i {
			delete(c.awaited, at)
		}
	}
	for id := range channelID(channelCount) {
		if id.connection() == i {
			c.channels[id].close()
		}
	}
	if _, ok := last.(*wire.ConnectionClose); ok {
		conn.send(0, &wire.ConnectionCloseOk{})
	}
	return conn.flush()
}

// recordReply notes a method that arrived on one of the sequence's channels.
func (c *client) recordReply(id channelID, got arrival) error {
	ch := &c.channels[id]
	stream := fmt.Sprint("reply on ch", id)
	if ok, declared := got.method.(*wire.QueueDeclareOk); declared {
		c.blankConsumerCount(ok)
	}
	line := c.aliases.line(got)
	var err error
	switch m := got.method.(type) {
	case *wire.BasicDeliver:
		stream = c.consumerStream(id, m.ConsumerTag)
		from, ok := ch.consumers[m.ConsumerTag]
		if !ok {
			return fmt.Errorf("delivery to no consumer: %s", line)
		}
		err = c.recordDelivery(ch, got, m.DeliveryTag, m.Redelivered, m.ConsumerTag, from)
	case *wire.BasicGetOk:
		get := c.current.method.(*wire.BasicGet)
		err = c.recordDelivery(ch, got, m.DeliveryTag, m.Redelivered, "", consumer{queue: c.queueNamed(id, get.Queue), noAck: get.NoAck})
	case *wire.BasicConsumeOk:
		consume := c.current.method.(*wire.BasicConsume)
		if ch.consumers == nil {
			ch.consumers = map[string]consumer{}
		}
		ch.consumers[m.ConsumerTag] = consumer{c.queueNamed(id, consume.Queue), consume.NoAck, ch.prefetch}
	case *wire.BasicCancel:
		stream = c.consumerStream(id, m.ConsumerTag)
		delete(ch.consumers, m.ConsumerTag)
	case *wire.BasicCancelOk:
		delete(ch.consumers, m.ConsumerTag)
	case *wire.BasicQosOk:
		if qos := c.current.method.(*wire.BasicQos); qos.Global {
			ch.globalPrefetch = qos.PrefetchCount
		} else {
			ch.prefetch, ch.globalPrefetch = qos.PrefetchCount, 0
		}
	case *wire.ConfirmSelectOk:
		ch.confirming = true
	case *wire.TxSelectOk:
		ch.transacted = true
	case *wire.TxCommitOk:
		ch.commit()
	case *wire.TxRollbackOk:
		ch.rollBack()
	case *wire.QueueDeclareOk:
		ch.lastQueue = m.Queue
		c.declared(id, m.Queue)
	case *wire.QueuePurgeOk:
		if q := c.queueNamed(id, c.current.method.(*wire.QueuePurge).Queue); q != nil {
			q.returned = nil
		}
	case *wire.ExchangeDeclareOk:
		c.exchanges[c.current.method.(*wire.ExchangeDeclare).Exchange] = true
	case *wire.ChannelClose, *wire.ChannelCloseOk:
		ch.close()
	}
	c.seen.add(stream, line)
	return err
}

func (c *client) consumerStream(id channelID, tag string) string {
	return fmt.Sprintf("consumer %s on ch%d", c.aliases.replace(tag), id)
}

func (c *client) queueNamed(id channelID, name string) *queue {
	if name == "" {
		name = c.channels[id].lastQueue
	}
	return c.queues[name]
}

func (c *client) declared(id channelID, name string) {
	if c.queues[name] != nil || strings.HasPrefix(name, "amq.rabbitmq.") {
		return
	}
	declare := c.current.method.(*wire.QueueDeclare)
	q := &queue{
		name: name, arguments: declare.Arguments, exclusive: declare.Exclusive, positions: map[string]int{},
		probe: address{id.connection(), uint16(10 + len(c.probes))},
	}
	c.queues[name], c.probes[q.probe] = q, q
}

func (c *client) recordDelivery(ch *channel, got arrival, tag uint64, redelivered bool, consumerTag string, from consumer) error {
	if ch.lastTag++; tag != ch.lastTag {
		return fmt.Errorf("delivery tag %d in place of %d", tag, ch.lastTag)
	}
	d := delivery{
		tag: tag, identity: c.aliases.line(got), consumer: consumerTag, queue: from.queue,
		size: len(got.body), expired: got.properties.Expiration == "0",
	}
	if q, message := from.queue, got.properties.MessageID; q != nil {
		if c.arrivals++; !redelivered {
			q.positions[message] = c.arrivals
		}
		d.place = q.positions[message]
		q.returned = slices.DeleteFunc(q.returned, func(place int) bool { return place == d.place })
	}
	if from.noAck {
		ch.lastSettled = tag
	} else {
		ch.unacked = append(ch.unacked, d)
	}
	return nil
}

// cleanUp removes what the sequence created, and disconnects.
func (c *client) cleanUp() error {
	defer func() {
		for _, conn := range c.connections {
			if conn != nil {
				conn.socket.Close()
			}
		}
	}()
	var last []operation
	for _, q := range c.queues {
		last = append(last, operation{channel: channelID(2 * q.probe.connection), method: &wire.QueueDelete{Queue: q.name}})
	}
	for name := range c.exchanges {
		if strings.HasPrefix(name, placeholder) {
			last = append(last, operation{method: &wire.ExchangeDelete{Exchange: name}})
		}
	}
	for _, p := range c.policies {
		last = append(last, operation{policy: &policyChange{path: p.path}})
	}
	last = append(last, operation{method: goodbye}, operation{channel: loneChannel, method: goodbye})
	for _, op := range last {
		if err := c.play(op); err != nil {
			return err
		}
	}
	return nil
}

var goodbye = &wire.ConnectionClose{Code: wire.ReplySuccess}
