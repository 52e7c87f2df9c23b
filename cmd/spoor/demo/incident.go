package demo

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	queue, deadQueue = "orders", "orders.dead"
	poison           = 3
	// These orders are in Swiss francs.
	firstInFrancs, lastInFrancs = 10, 13
	// workTime is how long a worker spends on an order.
	workTime = 15 * time.Millisecond
)

// stageIncident causes four failures, the last of which kills the broker.
func (s *demo) stageIncident() {
	s.println("An incident at a shop, staged with a real broker and real AMQP clients.\n")
	s.startBroker()
	password := rand.Text()
	s.output(password, "user add ann --password-stdin")
	s.output("", "user grant ann")
	shop := s.connect("guest", "guest", "shop")
	shop.declare(deadQueue, nil)
	shop.declare(queue, amqp.Table{
		"x-queue-type": "quorum", "x-delivery-limit": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": deadQueue,
	})
	shop.publishOrders(1, 3)

	first := s.connect("guest", "guest", "billing-1")
	// Two valid orders, and three deliveries of the poison message.
	first.consume("worker-1", 1, 5, process)
	first.disconnect()
	s.println("  1. Order %d is poison: worker-1 fails on it again and again.", poison)

	shop.publishOrders(4, 6)
	second := s.connect("guest", "guest", "billing-2")
	second.consume("worker-2", 2, 2, leaveUnacked)
	s.do(func() error { return second.socket.Close() })
	shop.awaitReady(3)
	s.println("  2. worker-2 dies with two orders unacked.")

	ann := s.connect("ann", password, "anns-laptop")
	s.do(func() error {
		_, err := ann.QueuePurge(queue, false)
		return err
	})
	ann.disconnect()
	s.println("  3. Somebody purges the queue.")

	shop.publishOrders(7, 9)
	s.connect("guest", "guest", "billing-3").consume("worker-3", 2, 2, leaveUnacked)
	s.stopBroker(os.Kill)
	s.println("  4. The broker is killed with SIGKILL.")
}

// stageRejections has a worker handle the six orders that are queued, and reject those in a currency that it does not know.
func (s *demo) stageRejections() {
	worker := s.connect("guest", "guest", "billing-4")
	s.connect("guest", "guest", "shop").publishOrders(firstInFrancs, lastInFrancs)
	worker.consume("worker-4", 1, 6+lastInFrancs-firstInFrancs+1, func(d *amqp.Delivery) error {
		if bytes.Contains(d.Body, []byte("CHF")) {
			return d.Reject(false)
		}
		return process(d)
	})
	worker.disconnect()
	s.println("\n  5. worker-4 takes over, and rejects all orders in Swiss francs.")
}

// runFixedWorker handles the orders in francs and the edited poison message.
func (s *demo) runFixedWorker() {
	worker := s.connect("guest", "guest", "billing-5")
	worker.consume("worker-5", 1, lastInFrancs-firstInFrancs+2, process)
	worker.disconnect()
}

// process acks an order that it can parse, and requeues any other.
func process(d *amqp.Delivery) error {
	var order struct{ Total float64 }
	if json.Unmarshal(d.Body, &order) != nil {
		return d.Nack(false, true)
	}
	return d.Ack(false)
}

func leaveUnacked(*amqp.Delivery) error { return nil }

// A client is an AMQP connection with one channel. Its calls fail when the broker ends.
type client struct {
	*amqp.Channel
	demo   *demo
	conn   *amqp.Connection
	socket net.Conn
}

func (s *demo) connect(user, password, name string) *client {
	c := &client{demo: s}
	s.do(func() (err error) {
		if c.socket, err = new(net.Dialer).DialContext(s.ctx, "tcp", s.broker.address); err != nil {
			return err
		}
		c.conn, err = amqp.Open(c.socket, amqp.Config{
			SASL: []amqp.Authentication{&amqp.PlainAuth{Username: user, Password: password}}, Vhost: "/", Locale: "en_US",
			Properties: amqp.Table{"connection_name": name},
		})
		if err == nil {
			c.Channel, err = c.conn.Channel()
		}
		return err
	})
	return c
}

func (c *client) disconnect() { c.demo.do(func() error { return c.conn.Close() }) }

func (c *client) declare(name string, arguments amqp.Table) {
	c.demo.do(func() error {
		_, err := c.QueueDeclare(name, true, false, false, false, arguments)
		return err
	})
}

// publishOrders publishes the orders first to last, and waits for each confirm.
func (c *client) publishOrders(first, last int) {
	c.demo.do(func() error { return c.Confirm(false) })
	for n := first; n <= last; n++ {
		total := fmt.Sprint(10*n + 9)
		if n == poison {
			total = `"12,50"`
		} else if n >= firstInFrancs {
			total += `,"currency":"CHF"`
		}
		c.demo.do(func() error {
			confirm, err := c.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{
				MessageId: fmt.Sprint("order-", n), ContentType: "application/json", DeliveryMode: amqp.Persistent,
				Body: fmt.Appendf(nil, `{"order":%d,"total":%s}`, n, total),
			})
			if err == nil && !confirm.Wait() {
				err = fmt.Errorf("order %d was not confirmed", n)
			}
			return err
		})
	}
}

// consume returns once it has handled count deliveries.
func (c *client) consume(tag string, prefetch, count int, handle func(*amqp.Delivery) error) {
	c.demo.do(func() error { return c.Qos(prefetch, 0, false) })
	c.demo.do(func() error {
		deliveries, err := c.Consume(queue, tag, false, false, false, false, nil)
		for i := 0; i < count && err == nil; i++ {
			d, open := <-deliveries
			if !open {
				return errors.New("the broker closed the connection")
			}
			time.Sleep(workTime)
			err = handle(&d)
		}
		return err
	})
}

func (c *client) awaitReady(count int) {
	c.demo.do(func() error {
		for ; ; time.Sleep(workTime) {
			if q, err := c.QueueDeclarePassive(queue, true, false, false, false, nil); err != nil || q.Messages == count {
				return err
			}
		}
	})
}
