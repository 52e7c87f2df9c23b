package engine

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestDeadLettersThatSeveralReadersSupplyKeepTheirOrder(t *testing.T) {
	t.Parallel()
	const messages = 3 * maxReaders * readerShare
	dir := t.TempDir()
	n := startEngine(t, dir)
	ch := n.channel()
	_, err := ch.QueueDeclare("source", true, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs"})
	n.check(err)
	for i := range messages {
		n.check(ch.Publish("", "source", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(i))}))
	}
	n.check(ch.Flow(true))
	n.check(n.Close())

	// After a restart no payload is among the recent ones.
	n = startEngine(t, dir)
	ch = n.channel()
	deliveries, err := ch.Consume("source", "", false, false, false, false, nil)
	n.check(err)
	for range messages {
		receive(t, deliveries)
	}
	n.check(ch.Nack(messages, true, false))
	deliveries, err = ch.Consume("jobs", "", true, false, false, false, nil)
	n.check(err)
	for i := range messages {
		require.Equal(t, strconv.Itoa(i), string(receive(t, deliveries).Body))
	}
}

func TestReadersOutnumberCoresOnlyWhileTheyWaitForTheDisk(t *testing.T) {
	t.Parallel()
	const many = 2 * maxReaders * readerShare
	require.Equal(t, 2, readerCount(many, 2, false))
	require.Equal(t, maxReaders, readerCount(many, 2, true))
	require.Equal(t, maxReaders, readerCount(many, 64, false))
	require.Equal(t, 1, readerCount(readerShare-1, 64, true))
}
