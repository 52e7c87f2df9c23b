package test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// notificationRoom is the buffer for confirms, returns and deliveries. No
// scenario leaves more than this unread, so none stalls its library.
const notificationRoom = 1024

type connection struct {
	*libraryConnection
	t        *testing.T
	socket   net.Conn
	channels int
}

// socket connects to the broker's AMQP port.
func (b *broker) socket() net.Conn {
	b.t.Helper()
	socket, err := net.DialTimeout("tcp", b.AMQP, harness.Timeout)
	require.NoError(b.t, err)
	// The libraries wait for a reply without limit; this turns a hang into an error.
	watchdog := time.AfterFunc(4*harness.Timeout, func() { socket.Close() })
	b.t.Cleanup(func() {
		watchdog.Stop()
		socket.Close()
	})
	return socket
}

func (b *broker) tryConnect(as login) (*connection, error) {
	b.t.Helper()
	socket := b.socket()
	conn, err := b.library.open(socket, as)
	return &connection{libraryConnection: conn, t: b.t, socket: socket}, err
}

func (b *broker) connect(as login) *connection {
	b.t.Helper()
	conn, err := b.tryConnect(as)
	require.NoError(b.t, err)
	return conn
}

func (c *connection) close() {
	c.t.Helper()
	require.NoError(c.t, c.Close())
}

// die drops the socket without a close handshake, as a killed client does.
func (c *connection) die() {
	c.t.Helper()
	require.NoError(c.t, c.socket.Close())
}

func (c *connection) requireForcedClose() {
	c.t.Helper()
	requireReply(c.t, harness.Receive(c.t, "connection.close", c.closed), 320, "CONNECTION_FORCED - ")
}

// channel adds the scenarios' verbs, in lower case, to a library's channel.
// They fail the test on any error.
type channel struct {
	libraryChannel
	t       *testing.T
	conn    *connection
	number  int
	closed  chan *amqp.Error
	returns chan amqp.Return
	// confirms is nil until the first send selects confirm mode.
	confirms chan amqp.Confirmation
}

// channel opens a channel on a new connection as guest.
func (b *broker) channel() *channel {
	b.t.Helper()
	return b.connect(guest).channel()
}

func (c *connection) channel() *channel {
	c.t.Helper()
	ch, err := c.openChannel()
	require.NoError(c.t, err)
	c.channels++ // both libraries number their channels from 1
	return &channel{
		libraryChannel: ch, t: c.t, conn: c, number: c.channels,
		closed:  ch.NotifyClose(make(chan *amqp.Error, 1)),
		returns: ch.NotifyReturn(make(chan amqp.Return, notificationRoom)),
	}
}

func (ch *channel) must(err error) {
	ch.t.Helper()
	require.NoError(ch.t, err)
}

// sync makes a round trip. Once it returns, all that was sent on the channel is durable.
func (ch *channel) sync() {
	ch.t.Helper()
	ch.must(ch.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil))
}

func (ch *channel) requireClosedWith406(text string) {
	ch.t.Helper()
	requireReply(ch.t, harness.Receive(ch.t, "channel.close", ch.closed), 406, text)
}

func requireReply(t *testing.T, err error, code int, text string) {
	t.Helper()
	reply := replyOf(err)
	require.NotNil(t, reply, "want reply %d, got error %v", code, err)
	require.Equal(t, code, reply.Code, reply.Reason)
	require.Contains(t, reply.Reason, text)
}

// queue declares a durable queue.
func (ch *channel) queue(name string, args amqp.Table) {
	ch.t.Helper()
	ch.must(ch.tryQueue(name, args))
}

func (ch *channel) tryQueue(name string, args amqp.Table) error {
	return errorOf(ch.QueueDeclare(name, true, false, false, false, args))
}

// exchange declares a durable exchange.
func (ch *channel) exchange(name, kind string, args amqp.Table) {
	ch.t.Helper()
	ch.must(ch.tryExchange(name, kind, args))
}

func (ch *channel) tryExchange(name, kind string, args amqp.Table) error {
	return ch.ExchangeDeclare(name, kind, true, false, false, false, args)
}

// boundQueue declares a durable queue and binds it.
func (ch *channel) boundQueue(name, exchange, key string, bindArgs amqp.Table) {
	ch.t.Helper()
	ch.queue(name, nil)
	ch.must(ch.QueueBind(name, key, exchange, false, bindArgs))
}

// hasQueue and hasExchange declare passively on a separate channel, since a 404 closes it.
func (c *connection) hasQueue(name string) bool {
	c.t.Helper()
	return c.found(errorOf(c.channel().QueueDeclarePassive(name, false, false, false, false, nil)))
}

func (c *connection) hasExchange(name string) bool {
	c.t.Helper()
	return c.found(c.channel().ExchangeDeclarePassive(name, "direct", false, false, false, false, nil))
}

func (c *connection) found(err error) bool {
	c.t.Helper()
	if err != nil {
		requireReply(c.t, err, amqp.NotFound, "NOT_FOUND")
	}
	return err == nil
}

func (ch *channel) inspect(queue string) amqp.Queue {
	ch.t.Helper()
	q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	ch.must(err)
	return q
}

func (ch *channel) requireReady(queue string, n int) {
	ch.t.Helper()
	require.Equal(ch.t, n, ch.inspect(queue).Messages, "ready in %s", queue)
}

func (ch *channel) awaitReady(queue string, n int) {
	ch.t.Helper()
	harness.Await(ch.t, fmt.Sprintf("%d ready in %s", n, queue), func() bool { return ch.inspect(queue).Messages == n })
}

// message is a persistent message whose id and body are both id.
func message(id string) amqp.Publishing {
	return amqp.Publishing{MessageId: id, Body: []byte(id), DeliveryMode: amqp.Persistent}
}

func messageWith(id string, headers amqp.Table) amqp.Publishing {
	m := message(id)
	m.Headers = headers
	return m
}

// numbered returns the ids prefix1 to prefixN.
func numbered(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint(prefix, i+1)
	}
	return ids
}

func (ch *channel) selectConfirms() {
	ch.t.Helper()
	if ch.confirms == nil {
		ch.confirms = ch.NotifyPublish(make(chan amqp.Confirmation, notificationRoom))
		ch.must(ch.Confirm(false))
	}
}

// offer publishes in confirm mode, and reports whether the broker acked.
func (ch *channel) offer(exchange, key string, mandatory bool, m amqp.Publishing) bool {
	ch.t.Helper()
	ch.selectConfirms()
	ch.must(ch.Publish(exchange, key, mandatory, false, m))
	return ch.nextConfirm()
}

func (ch *channel) nextConfirm() bool {
	ch.t.Helper()
	select {
	case confirm, ok := <-ch.confirms:
		if !ok {
			ch.t.Fatalf("the channel closed before its confirm: %v", <-ch.closed)
		}
		return confirm.Ack
	case <-time.After(harness.Timeout):
		ch.t.Fatal("no confirm came")
		return false
	}
}

// send publishes and waits for the ack.
func (ch *channel) send(exchange, key string, m amqp.Publishing) {
	ch.t.Helper()
	require.True(ch.t, ch.offer(exchange, key, false, m), "%s was nacked", m.MessageId)
}

// fill publishes a message for each id to a queue, and waits for the acks.
func (ch *channel) fill(queue string, ids ...string) {
	ch.t.Helper()
	ch.selectConfirms()
	for window := range slices.Chunk(ids, notificationRoom) {
		ch.post(queue, window...)
		for _, id := range window {
			require.True(ch.t, ch.nextConfirm(), "%s was nacked", id)
		}
	}
}

// post publishes a message for each id to a queue, and waits for nothing.
func (ch *channel) post(queue string, ids ...string) {
	ch.t.Helper()
	for _, id := range ids {
		ch.must(ch.Publish("", queue, false, false, message(id)))
	}
}

// label is a delivery's message id, with a star if it is flagged redelivered.
func label(d amqp.Delivery) string { return starred(d.MessageId, d.Redelivered) }

func starred(id string, redelivered bool) string {
	if redelivered {
		return id + "*"
	}
	return id
}

// take gets the next message, once there is one, and leaves it unacked.
func (ch *channel) take(queue, wantLabel string) amqp.Delivery {
	ch.t.Helper()
	var d amqp.Delivery
	harness.Await(ch.t, wantLabel+" in "+queue, func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, false)
		ch.must(err)
		return ok
	})
	require.Equal(ch.t, wantLabel, label(d), "next in %s", queue)
	return d
}

// drain empties a queue, and returns the labels of its messages.
func (ch *channel) drain(queue string) string {
	ch.t.Helper()
	var labels []string
	for {
		d, ok, err := ch.Get(queue, true)
		ch.must(err)
		if !ok {
			return strings.Join(labels, " ")
		}
		labels = append(labels, label(d))
	}
}

// requireHolds empties a queue, which must contain exactly these labels, such as "a* b".
func (ch *channel) requireHolds(queue, labels string) {
	ch.t.Helper()
	require.Equal(ch.t, labels, ch.drain(queue), "contents of %s", queue)
}

// awaitHolds is requireHolds for messages that are still on their way.
func (ch *channel) awaitHolds(queue, labels string) {
	ch.t.Helper()
	ch.awaitReady(queue, len(strings.Fields(labels)))
	ch.requireHolds(queue, labels)
}

func (ch *channel) prefetch(count int) {
	ch.t.Helper()
	ch.must(ch.Qos(count, 0, false))
}

type consumer struct {
	t          *testing.T
	deliveries <-chan amqp.Delivery
}

// consume starts a consumer with manual acks.
func (ch *channel) consume(queue, tag string, args amqp.Table) consumer {
	ch.t.Helper()
	return ch.started(ch.Consume(queue, tag, false, false, false, false, args))
}

func (ch *channel) consumeAutoAck(queue, tag string) consumer {
	ch.t.Helper()
	return ch.started(ch.Consume(queue, tag, true, false, false, false, nil))
}

func (ch *channel) started(deliveries <-chan amqp.Delivery, err error) consumer {
	ch.t.Helper()
	ch.must(err)
	return consumer{ch.t, deliveries}
}

func (c consumer) next() amqp.Delivery {
	c.t.Helper()
	return harness.Receive(c.t, "a delivery", c.deliveries)
}

// expect receives deliveries with exactly these labels, and returns the last.
func (c consumer) expect(labels string) amqp.Delivery {
	c.t.Helper()
	var d amqp.Delivery
	for want := range strings.FieldsSeq(labels) {
		d = harness.Receive(c.t, "the delivery of "+want, c.deliveries)
		require.Equal(c.t, want, label(d), "expecting %s", labels)
	}
	return d
}

func errorOf[T any](_ T, err error) error { return err }
