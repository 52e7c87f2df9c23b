package promises

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A client is guest's connection. Whatever it does must succeed.
type client struct {
	*amqp.Connection
	t *testing.T
}

func connect(t *testing.T, address string) *client {
	t.Helper()
	conn, err := amqp.DialConfig("amqp://guest:guest@"+address+"/", amqp.Config{Properties: amqp.Table{"product": "shop", "connection_name": "till"}})
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &client{conn, t}
}

func (c *client) must(err error) {
	c.t.Helper()
	require.NoError(c.t, err)
}

// channel is in confirm mode.
func (c *client) channel() *amqp.Channel {
	c.t.Helper()
	ch, err := c.Channel()
	c.must(err)
	c.must(ch.Confirm(false))
	return ch
}

func (c *client) declare(ch *amqp.Channel, queue string) {
	c.t.Helper()
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	c.must(err)
}

// message returns a persistent message.
func message(id string) amqp.Publishing {
	return amqp.Publishing{MessageId: id, DeliveryMode: amqp.Persistent, Body: []byte("the body of " + id)}
}

// publish is mandatory, and waits for the confirm.
func (c *client) publish(ch *amqp.Channel, exchange, key string, m amqp.Publishing) {
	c.t.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, true, false, m)
	c.must(err)
	require.True(c.t, confirm.Wait(), "%s was refused", m.MessageId)
}

func (c *client) consume(ch *amqp.Channel, queue string, arguments amqp.Table) <-chan amqp.Delivery {
	c.t.Helper()
	c.must(ch.Qos(10, 0, false))
	deliveries, err := ch.Consume(queue, queue+"-worker", false, false, false, false, arguments)
	c.must(err)
	return deliveries
}

func (c *client) get(ch *amqp.Channel, queue string) amqp.Delivery {
	c.t.Helper()
	d, ok, err := ch.Get(queue, false)
	c.must(err)
	require.True(c.t, ok, "%s is empty", queue)
	return d
}

// park requeues a quorum queue's only message until it reaches its delivery limit.
func (c *client) park(ch *amqp.Channel, queue string, deliveries int) {
	c.t.Helper()
	for range deliveries {
		c.must(c.get(ch, queue).Nack(false, true))
	}
	c.awaitReady(ch, queue, 0)
}

// awaitReady waits until a queue has so many Ready messages.
func (c *client) awaitReady(ch *amqp.Channel, queue string, messages int) {
	c.t.Helper()
	harness.Await(c.t, "messages in "+queue, func() bool {
		q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		c.must(err)
		return q.Messages == messages
	})
}
