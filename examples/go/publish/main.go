// Command publish sends COUNT orders, and resends the unconfirmed ones after a failure.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	batchSize = 100
	attempts  = 10
	// window must outlast all the attempts: within it, the queue drops a second message with the same id.
	window = time.Hour
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: publish COUNT")
	}
	count, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	// An id comes from the order and not from the attempt, so a resent order has the same one.
	var pending []string
	for n := range count {
		pending = append(pending, fmt.Sprintf("order-%d", n+1))
	}
	for attempt := 1; ; attempt++ {
		if pending, err = send(pending); err == nil {
			break
		}
		log.Printf("%d unconfirmed: %v", len(pending), err)
		if attempt == attempts {
			log.Fatal("giving up")
		}
		time.Sleep(time.Second)
	}
	fmt.Println("confirmed", count)
}

// send publishes over one connection, and returns the ids that are still unconfirmed.
func send(ids []string) ([]string, error) {
	conn, err := amqp.Dial(cmp.Or(os.Getenv("SPOOR_URL"), "amqp://guest:guest@127.0.0.1:5672/"))
	if err != nil {
		return ids, err
	}
	// A broker that blocks publishers does not answer a close either.
	defer func() { _ = conn.CloseDeadline(time.Now().Add(5 * time.Second)) }()
	ch, err := conn.Channel()
	if err != nil {
		return ids, err
	}
	if _, err := ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-deduplication-window": window.Milliseconds()}); err != nil {
		return ids, err
	}
	if err := ch.Confirm(false); err != nil {
		return ids, err
	}
	returned := ch.NotifyReturn(make(chan amqp.Return, batchSize))
	for len(ids) > 0 {
		batch := ids[:min(batchSize, len(ids))]
		if err := sendBatch(ch, batch); err != nil {
			return ids, err
		}
		// An unroutable message is confirmed too, after its return.
		if len(returned) > 0 {
			return ids, errors.New("no queue took a message")
		}
		ids = ids[len(batch):]
	}
	return nil, nil
}

// sendBatch publishes all before it waits, so that the messages share a sync of the disk.
func sendBatch(ch *amqp.Channel, ids []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var confirms []*amqp.DeferredConfirmation
	for _, id := range ids {
		const mandatory = true
		message := amqp.Publishing{MessageId: id, DeliveryMode: amqp.Persistent, Body: []byte("details of " + id)}
		confirm, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", "orders", mandatory, false, message)
		if err != nil {
			return err
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			return cmp.Or(err, errors.New("a message was refused, or the connection was lost"))
		}
	}
	return nil
}
