// Command consume keeps one receipt in DIR for each order, however often the order is delivered.
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// prefetch is the most orders that this consumer may have unacked.
const prefetch = 10

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: consume DIR")
	}
	log.Fatal(consume(os.Args[1]))
}

// consume returns only with a failure. The broker then requeues all that is unacked.
func consume(dir string) error {
	conn, err := amqp.Dial(cmp.Or(os.Getenv("SPOOR_URL"), "amqp://guest:guest@127.0.0.1:5672/"))
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-deduplication-window": time.Hour.Milliseconds()}); err != nil {
		return err
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	const autoAck = false
	deliveries, err := ch.Consume("orders", "", autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if err := handle(dir, d); err != nil {
			return err
		}
	}
	return errors.New("the connection or the queue is gone")
}

func handle(dir string, d amqp.Delivery) error {
	if d.MessageId == "" {
		fmt.Println("rejected an order without an id")
		return d.Reject(false)
	}
	// Deduplicate by id, not by d.Redelivered: a replayed copy comes without that flag.
	switch err := book(dir, d.MessageId, d.Body); {
	case err == nil:
		fmt.Println("booked", d.MessageId)
	case errors.Is(err, fs.ErrExist):
		fmt.Println("skipped", d.MessageId)
	default:
		return err
	}
	// The ack comes last. A crash before it repeats the delivery, which does no harm.
	return d.Ack(false)
}

// book does the work and remembers the id in one step, as an insert with a
// unique key would: the link makes a whole receipt, or fails with fs.ErrExist.
func book(dir, id string, body []byte) error {
	draft, err := os.CreateTemp(dir, ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(body)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// The hash makes a safe file name of any id.
	linkErr := os.Link(draft.Name(), filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(id)))))
	return cmp.Or(syncDir(dir), linkErr)
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
