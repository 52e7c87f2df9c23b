// Command replay prints a stream from OFFSET on, and then waits for more. Reading removes nothing.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: replay OFFSET")
	}
	offset, err := strconv.ParseInt(os.Args[1], 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(read(offset))
}

func read(offset int64) error {
	conn, err := amqp.Dial(cmp.Or(os.Getenv("SPOOR_URL"), "amqp://guest:guest@127.0.0.1:5672/"))
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare("orders.history", true, false, false, false, amqp.Table{"x-queue-type": "stream", "x-max-age": "7D"}); err != nil {
		return err
	}
	if err := ch.Qos(100, 0, false); err != nil {
		return err
	}
	const autoAck = false
	deliveries, err := ch.Consume("orders.history", "", autoAck, false, false, false, amqp.Table{"x-stream-offset": offset})
	if err != nil {
		return err
	}
	for d := range deliveries {
		// To resume later, store this offset with the result of the work, and ask for the one after it.
		fmt.Println(d.Headers["x-stream-offset"], d.MessageId)
		// On a stream, an ack only makes room for the next delivery.
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return errors.New("the connection or the stream is gone")
}
