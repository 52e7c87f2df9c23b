// Package fakebroker is an AMQP broker with no storage, into which the tests of bench inject faults.
package fakebroker

import (
	"bytes"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/internal/notify"
)

const frameMax = 16 << 10

// A Broker hands each message straight to its queue's consumer.
type Broker struct {
	// Tamper returns what to deliver in place of the nth message, counted from 1.
	Tamper func(n int, m Message) []Message
	// Answer returns what to send for the publish with this tag, in place of its ack.
	Answer func(tag uint64) []wire.Method
	// Left is the count that deleting a queue reports.
	Left uint32

	mu        sync.Mutex // guards the connections too
	queues    map[string]*queue
	exchanges map[string][]string
	published int
	commits   int
}

// A Message is one copy of a published message.
type Message struct {
	Queue            string
	Properties, Body []byte
}

type queue struct {
	consumer *connection
	tag      string
}

type connection struct {
	wake       chan struct{}
	out        []byte
	confirming bool
	published  uint64
	delivered  uint64
}

// Start serves until the test ends, and returns the URL.
func (b *Broker) Start(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b.queues, b.exchanges = map[string]*queue{}, map[string][]string{}
	var running sync.WaitGroup
	running.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			running.Go(func() { b.serve(socket) })
		}
	})
	t.Cleanup(func() { listener.Close(); running.Wait() })
	return "amqp://" + listener.Addr().String()
}

// Counts returns how many copies of messages have been routed, and how many transactions committed.
func (b *Broker) Counts() (published, commits int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.published, b.commits
}

// Names lists the queues and exchanges that exist.
func (b *Broker) Names() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(b.queues)), maps.Keys(b.exchanges))
}

func (b *Broker) serve(socket net.Conn) {
	defer socket.Close()
	if _, err := io.ReadFull(socket, make([]byte, len(wire.ProtocolHeader))); err != nil {
		return
	}
	_, _ = socket.Write(wire.AppendMethod(wire.AppendHeartbeat(nil), 0, &wire.ConnectionStart{Minor: 9, Mechanisms: "PLAIN"}))

	c, done := &connection{wake: make(chan struct{}, 1)}, make(chan struct{})
	var writer sync.WaitGroup
	defer writer.Wait()
	defer close(done)
	writer.Go(func() {
		for out := []byte(nil); ; {
			select {
			case <-c.wake:
			case <-done:
				return
			}
			b.mu.Lock()
			out, c.out = c.out, out[:0]
			b.mu.Unlock()
			_, _ = socket.Write(out)
		}
	})

	frames := wire.NewReader(socket)
	var content Message
	for {
		m, err := readMethod(frames, &content)
		if err != nil {
			return
		}
		b.mu.Lock()
		b.handle(c, m, content)
		b.mu.Unlock()
	}
}

func readMethod(frames *wire.Reader, content *Message) (wire.Method, error) {
	f, err := frames.Next()
	if err != nil {
		return nil, err
	}
	m, err := wire.ParseMethod(f.Payload)
	if _, ok := m.(*wire.BasicPublish); !ok {
		return m, err
	}
	if f, err = frames.Next(); err != nil {
		return nil, err
	}
	size, properties, err := wire.ParseContentHeader(f.Payload)
	content.Properties, content.Body = append(content.Properties[:0], properties...), content.Body[:0]
	for err == nil && uint64(len(content.Body)) < size {
		f, err = frames.Next()
		content.Body = append(content.Body, f.Payload...)
	}
	return m, err
}

func (c *connection) send(methods ...wire.Method) {
	for _, m := range methods {
		c.out = wire.AppendMethod(c.out, client.Channel, m)
	}
	notify.Signal(c.wake)
}

func (b *Broker) handle(c *connection, m wire.Method, content Message) {
	switch m := m.(type) {
	case *wire.ConnectionStartOk:
		if m.Response == "\x00guest\x00guest" {
			c.send(&wire.ConnectionTune{FrameMax: frameMax})
		} else {
			c.send((*wire.ConnectionClose)(wire.Errorf(wire.AccessRefused, "wrong login")))
		}
	case *wire.ConnectionOpen:
		c.send(&wire.ConnectionOpenOk{})
	case *wire.ConnectionClose:
		c.send(&wire.ConnectionCloseOk{})
	case *wire.ChannelOpen:
		c.send(&wire.ChannelOpenOk{})
	case *wire.ExchangeDeclare:
		b.exchanges[m.Exchange] = nil
		c.send(&wire.ExchangeDeclareOk{})
	case *wire.ExchangeDelete:
		delete(b.exchanges, m.Exchange)
		c.send(&wire.ExchangeDeleteOk{})
	case *wire.QueueDeclare:
		b.queues[m.Queue] = &queue{}
		c.send(&wire.QueueDeclareOk{})
	case *wire.QueueBind:
		b.exchanges[m.Exchange] = append(b.exchanges[m.Exchange], m.Queue)
		c.send(&wire.QueueBindOk{})
	case *wire.QueueDelete:
		delete(b.queues, m.Queue)
		c.send(&wire.QueueDeleteOk{Messages: b.Left})
	case *wire.BasicQos:
		c.send(&wire.BasicQosOk{})
	case *wire.BasicConsume:
		*b.queues[m.Queue] = queue{c, m.ConsumerTag}
		c.send(&wire.BasicConsumeOk{})
	case *wire.BasicCancel:
		c.send(&wire.BasicCancelOk{})
	case *wire.ConfirmSelect:
		c.confirming = true
		c.send(&wire.ConfirmSelectOk{})
	case *wire.TxSelect:
		c.send(&wire.TxSelectOk{})
	case *wire.TxCommit:
		b.commits++
		c.send(&wire.TxCommitOk{})
	case *wire.BasicPublish:
		b.publish(c, m, content)
	}
}

func (b *Broker) publish(c *connection, m *wire.BasicPublish, content Message) {
	queues := b.exchanges[m.Exchange]
	if m.Exchange == "" {
		queues = []string{m.RoutingKey}
	}
	for _, name := range queues {
		b.published++
		messages := []Message{{name, content.Properties, content.Body}}
		if b.Tamper != nil {
			messages = b.Tamper(b.published, Message{name, bytes.Clone(content.Properties), bytes.Clone(content.Body)})
		}
		for _, m := range messages {
			if q := b.queues[m.Queue]; q != nil {
				q.consumer.delivered++
				q.consumer.send(&wire.BasicDeliver{ConsumerTag: q.tag, DeliveryTag: q.consumer.delivered})
				q.consumer.out = wire.AppendContent(q.consumer.out, client.Channel, frameMax, m.Properties, m.Body)
			}
		}
	}
	c.published++
	if b.Answer != nil {
		c.send(b.Answer(c.published)...)
	} else if c.confirming {
		c.send(&wire.BasicAck{DeliveryTag: c.published})
	}
}
