package bench

import (
	"bytes"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/notify"
)

const toyFrameMax = 16 << 10

// toyBroker is a broker with no storage, in which faults can be planted. It hands each
// message straight to its queue's consumer.
type toyBroker struct {
	// tamper returns what to deliver in place of the nth message, counted from 1.
	tamper func(n int, m toyMessage) []toyMessage
	// answer returns what to send for the publish with this tag, in place of its ack.
	answer func(tag uint64) []wire.Method
	// left is the count that deleting a queue reports.
	left uint32

	mu        sync.Mutex // guards the connections too
	queues    map[string]*toyQueue
	exchanges map[string][]string
	published int
	commits   int
}

type toyMessage struct {
	queue            string
	properties, body []byte
}

type toyQueue struct {
	consumer *toyConnection
	tag      string
}

type toyConnection struct {
	wake       chan struct{}
	out        []byte
	confirming bool
	published  uint64
	delivered  uint64
}

func (b *toyBroker) start(t testing.TB) Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b.queues, b.exchanges = map[string]*toyQueue{}, map[string][]string{}
	var running sync.WaitGroup
	running.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			running.Go(func() { b.serve(socket) })
		}
	})
	t.Cleanup(func() { listener.Close(); running.Wait() })
	return Target{URL: "amqp://" + listener.Addr().String(), Patience: time.Minute}
}

// names lists the queues and exchanges that exist.
func (b *toyBroker) names() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(b.queues)), maps.Keys(b.exchanges))
}

func (b *toyBroker) serve(socket net.Conn) {
	defer socket.Close()
	if _, err := io.ReadFull(socket, make([]byte, len(wire.ProtocolHeader))); err != nil {
		return
	}
	_, _ = socket.Write(wire.AppendMethod(wire.AppendHeartbeat(nil), 0, &wire.ConnectionStart{Minor: 9, Mechanisms: "PLAIN"}))

	c, done := &toyConnection{wake: make(chan struct{}, 1)}, make(chan struct{})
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
	var content toyMessage
	for {
		m, err := toyRead(frames, &content)
		if err != nil {
			return
		}
		b.mu.Lock()
		b.handle(c, m, content)
		b.mu.Unlock()
	}
}

func toyRead(frames *wire.Reader, content *toyMessage) (wire.Method, error) {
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
	content.properties, content.body = append(content.properties[:0], properties...), content.body[:0]
	for err == nil && uint64(len(content.body)) < size {
		f, err = frames.Next()
		content.body = append(content.body, f.Payload...)
	}
	return m, err
}

func (c *toyConnection) send(methods ...wire.Method) {
	for _, m := range methods {
		c.out = wire.AppendMethod(c.out, channelID, m)
	}
	notify.Signal(c.wake)
}

func (b *toyBroker) handle(c *toyConnection, m wire.Method, content toyMessage) {
	switch m := m.(type) {
	case *wire.ConnectionStartOk:
		if m.Response == "\x00guest\x00guest" {
			c.send(&wire.ConnectionTune{FrameMax: toyFrameMax})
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
		b.queues[m.Queue] = &toyQueue{}
		c.send(&wire.QueueDeclareOk{})
	case *wire.QueueBind:
		b.exchanges[m.Exchange] = append(b.exchanges[m.Exchange], m.Queue)
		c.send(&wire.QueueBindOk{})
	case *wire.QueueDelete:
		delete(b.queues, m.Queue)
		c.send(&wire.QueueDeleteOk{Messages: b.left})
	case *wire.BasicQos:
		c.send(&wire.BasicQosOk{})
	case *wire.BasicConsume:
		*b.queues[m.Queue] = toyQueue{c, m.ConsumerTag}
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

func (b *toyBroker) publish(c *toyConnection, m *wire.BasicPublish, content toyMessage) {
	queues := b.exchanges[m.Exchange]
	if m.Exchange == "" {
		queues = []string{m.RoutingKey}
	}
	for _, queue := range queues {
		b.published++
		messages := []toyMessage{{queue, content.properties, content.body}}
		if b.tamper != nil {
			messages = b.tamper(b.published, toyMessage{queue, bytes.Clone(content.properties), bytes.Clone(content.body)})
		}
		for _, m := range messages {
			if q := b.queues[m.queue]; q != nil {
				q.consumer.delivered++
				q.consumer.send(&wire.BasicDeliver{ConsumerTag: q.tag, DeliveryTag: q.consumer.delivered})
				q.consumer.out = wire.AppendContent(q.consumer.out, channelID, toyFrameMax, m.properties, m.body)
			}
		}
	}
	c.published++
	if b.answer != nil {
		c.send(b.answer(c.published)...)
	} else if c.confirming {
		c.send(&wire.BasicAck{DeliveryTag: c.published})
	}
}
