// Command retry posts each message to URL. The broker retries failures, and finally dead-letters them.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A message waits 0.5 s, 1 s and 1.5 s between its four deliveries, and then goes to webhooks.dead.
var arguments = amqp.Table{
	"x-delayed-retry-type":      "all",
	"x-delayed-retry-min":       500,
	"x-delivery-limit":          3,
	"x-dead-letter-exchange":    "",
	"x-dead-letter-routing-key": "webhooks.dead",
}

// Following a redirect could drop the body, and still end in success.
var client = http.Client{
	Timeout:       10 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: retry URL")
	}
	log.Fatal(consume(os.Args[1]))
}

func consume(target string) error {
	conn, err := amqp.Dial(cmp.Or(os.Getenv("SPOOR_URL"), "amqp://guest:guest@127.0.0.1:5672/"))
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare("webhooks.dead", true, false, false, false, nil); err != nil {
		return err
	}
	if _, err := ch.QueueDeclare("webhooks", true, false, false, false, arguments); err != nil {
		return err
	}
	// If this process dies, each unacked message uses up a delivery, so prefetch only one.
	if err := ch.Qos(1, 0, false); err != nil {
		return err
	}
	const autoAck = false
	deliveries, err := ch.Consume("webhooks", "", autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if err := handle(target, d); err != nil {
			return err
		}
	}
	return errors.New("the connection or the queue is gone")
}

func handle(target string, d amqp.Delivery) error {
	status, err := post(target, d)
	if err != nil {
		log.Print(err)
	}
	switch {
	case err != nil, status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		fmt.Println("failed", d.MessageId)
		return d.Reject(true) // requeue, to try again later
	case status >= 300:
		fmt.Println("refused", d.MessageId)
		return d.Reject(false) // dead-letter it now, since trying again cannot help
	}
	fmt.Println("posted", d.MessageId)
	return d.Ack(false)
}

func post(target string, d amqp.Delivery) (status int, _ error) {
	request, err := http.NewRequest(http.MethodPost, target, bytes.NewReader(d.Body))
	if err != nil {
		return 0, err
	}
	// A post that timed out may have arrived, so the receiver needs the id to detect a duplicate.
	request.Header.Set("Idempotency-Key", url.QueryEscape(d.MessageId))
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	return response.StatusCode, nil
}
