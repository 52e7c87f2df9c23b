package test

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

func frame(kind byte, channel uint16, payload []byte) []byte {
	f := binary.BigEndian.AppendUint16([]byte{kind}, channel)
	f = binary.BigEndian.AppendUint32(f, uint32(len(payload)))
	return append(append(f, payload...), 0xce)
}

// headerFrame announces a body. Without properties, it has an empty flags word.
func headerFrame(channel uint16, bodySize uint64, properties ...byte) []byte {
	if properties == nil {
		properties = []byte{0, 0}
	}
	return frame(wire.FrameHeader, channel, append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, bodySize), properties...))
}

func nestedTable(depth int) field.Table {
	table := field.Table{}
	for range depth - 1 {
		table = field.Table{{Name: "t", Value: table}}
	}
	return table
}

// A bystander is a well-behaved client that keeps a message unacked while others misbehave.
type bystander struct {
	*channel
	worker consumer
}

func (b *broker) bystander() bystander {
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.queue("bystander", nil)
	s := bystander{ch, ch.consume("bystander", "bystander", nil)}
	s.requireServed()
	return s
}

func (s bystander) requireServed() {
	s.t.Helper()
	s.fill("bystander", "ping")
	s.worker.expect("ping")
}

func TestMalformedInputCostsOnlyItsConnection(t *testing.T) {
	b := start(t)
	others := b.bystander()
	method := func(channel uint16, m wire.Method) []byte { return wire.AppendMethod(nil, channel, m) }
	publish := method(1, &wire.BasicPublish{RoutingKey: "jobs"})
	qos := method(1, &wire.BasicQos{})
	// A queue.declare up to its arguments.
	declare := []byte{0, 50, 0, 10, 0, 0, 1, 'q', 0}
	headers := func(table []byte) []byte {
		return slices.Concat(publish, headerFrame(1, 0, append([]byte{0x20, 0}, table...)...))
	}
	unreadable := []uint16{wire.FrameError, wire.SyntaxError}

	for name, c := range map[string]struct {
		bytes []byte
		codes []uint16
	}{
		"garbage":                   {bytes.Repeat([]byte("garbage!"), 8), []uint16{501}},
		"second protocol header":    {slices.Concat([]byte(wire.ProtocolHeader), qos), []uint16{501}},
		"bad end byte":              {append(qos[:len(qos)-1:len(qos)-1], 0), []uint16{501}},
		"unknown frame type":        {frame(9, 1, nil), []uint16{501}},
		"frame one byte too large":  {slices.Concat(publish, headerFrame(1, frameMax+1), frame(wire.FrameBody, 1, make([]byte, frameMax+1))), []uint16{501}},
		"frame that claims 4 GiB":   {[]byte{1, 0, 1, 0xff, 0xff, 0xff, 0xff, 0}, []uint16{501}},
		"heartbeat on a channel":    {frame(wire.FrameHeartbeat, 1, nil), []uint16{501, 505}},
		"queue name not UTF-8":      {method(1, &wire.QueueDeclare{Queue: "\xff"}), []uint16{501}},
		"empty method":              {frame(wire.FrameMethod, 1, nil), unreadable},
		"short method":              {frame(wire.FrameMethod, 1, declare[:7]), unreadable},
		"unknown method":            {frame(wire.FrameMethod, 1, []byte{0, 99, 0, 99}), []uint16{501, 503, 540}},
		"table longer than frame":   {frame(wire.FrameMethod, 1, slices.Concat(declare, []byte{0x7f, 0xff, 0xff, 0xff})), unreadable},
		"unknown field type":        {frame(wire.FrameMethod, 1, slices.Concat(declare, []byte{0, 0, 0, 5, 1, 'k', 'U', 0, 1})), unreadable},
		"deep arguments":            {method(1, &wire.QueueDeclare{Queue: "q", Arguments: nestedTable(15_000)}), unreadable},
		"deep headers":              {headers(field.AppendTable(nil, nestedTable(field.MaxNesting+1))), unreadable},
		"headers longer than frame": {headers([]byte{0, 0, 1, 0}), unreadable},
		"header without a publish":  {headerFrame(1, 0), []uint16{505}},
		"body without a publish":    {frame(wire.FrameBody, 1, []byte("x")), []uint16{505}},
		"body without a header":     {slices.Concat(publish, frame(wire.FrameBody, 1, []byte("x"))), []uint16{505}},
		"method inside content":     {slices.Concat(publish, headerFrame(1, 1), qos), []uint16{505}},
		"body longer than said":     {slices.Concat(publish, headerFrame(1, 1), frame(wire.FrameBody, 1, []byte("xx"))), []uint16{501, 505}},
		"channel opened twice":      {method(1, &wire.ChannelOpen{}), []uint16{504}},
		"unopened channel":          {method(7, &wire.BasicQos{}), []uint16{504}},
		"close-ok, unopened":        {method(7, &wire.ChannelCloseOk{}), []uint16{504}},
		"channel method on 0":       {method(0, &wire.BasicQos{}), []uint16{503, 504}},
		"second connection.open":    {method(0, &wire.ConnectionOpen{VHost: "/"}), []uint16{503, 504}},
		"the broker's own method":   {method(1, &wire.BasicGetEmpty{}), []uint16{503, 540}},
	} {
		t.Run(name, func(t *testing.T) {
			client := b.in(t).rawChannel()
			_, _ = client.Write(c.bytes) // the broker may close before the last byte
			closing := expect[*wire.ConnectionClose](client)
			require.Contains(t, c.codes, closing.Code, closing.Text)
		})
		others.requireServed()
	}
	others.requireHolds("jobs", "")
}

func TestInputAtTheLimitsIsAccepted(t *testing.T) {
	b := start(t)
	others := b.bystander()
	c := b.rawChannel()
	c.send(1, &wire.BasicPublish{RoutingKey: "jobs"})
	c.write(slices.Concat(headerFrame(1, frameMax), frame(wire.FrameBody, 1, noise(frameMax))))
	c.write(publishFrames("jobs", false, field.Properties{Present: field.HasHeaders, Headers: nestedTable(field.MaxNesting)}, nil))
	c.send(1, &wire.QueueDeclare{Queue: "deep", Durable: true, Arguments: nestedTable(field.MaxNesting)})
	expect[*wire.QueueDeclareOk](c)
	others.awaitReady("jobs", 2)
	b.Restart()
	require.True(t, b.connect(guest).hasQueue("deep"))
}

func TestClaimedBodySizeIsRefusedBeforeItArrives(t *testing.T) {
	b := start(t)
	for _, size := range []uint64{maxBodySize + 1, 1 << 40, 1<<64 - 1} {
		c := b.rawChannel()
		c.send(1, &wire.BasicPublish{})
		c.write(headerFrame(1, size))
		require.EqualValues(t, 406, expect[*wire.ChannelClose](c).Code)
	}
}

func TestHalfSentPublishLeavesNothing(t *testing.T) {
	b := start(t)
	others := b.bystander()
	whole := publishFrames("jobs", false, persistent, []byte("body"))
	var stalled []*raw
	for cut := 1; cut < len(whole); cut++ {
		c := b.rawChannel()
		c.write(whole[:cut])
		stalled = append(stalled, c)
	}
	others.requireServed()
	for _, c := range stalled {
		require.NoError(t, c.Conn.(*net.TCPConn).CloseWrite())
		c.awaitEnd()
	}
	others.requireHolds("jobs", "")
}

func TestSilentSocketIsDropped(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the handshake timeout")
	}
	b := start(t)
	silent, halfway := b.rawSocket(), b.rawSocket()
	halfway.write([]byte(wire.ProtocolHeader))
	others := b.bystander()
	silent.awaitEnd()
	halfway.awaitEnd()
	others.requireServed()
}

// Valid sessions with a few bytes changed get further than noise does.
func TestCorruptedSessionsHarmNobodyElse(t *testing.T) {
	b := start(t)
	others := b.bystander()
	var session []byte
	for _, m := range []wire.Method{
		&wire.QueueDeclare{Queue: "scratch", Arguments: field.Table{{Name: "x-max-length", Value: int32(5)}, {Name: "x-dead-letter-exchange", Value: "amq.topic"}}},
		&wire.QueueBind{Queue: "scratch", Exchange: "amq.topic", RoutingKey: "a.#"},
		&wire.BasicConsume{Queue: "scratch", ConsumerTag: "c"},
		&wire.TxSelect{},
	} {
		session = wire.AppendMethod(session, 1, m)
	}
	session = append(session, publishFrames("scratch", true, field.Properties{
		Present: field.HasHeaders | field.HasExpiration, Headers: field.Table{{Name: "CC", Value: []any{"a.b"}}}, Expiration: "10",
	}, []byte("body"))...)
	for _, m := range []wire.Method{&wire.TxCommit{}, &wire.BasicNack{Multiple: true}, &wire.TxCommit{}, &wire.QueueDelete{Queue: "scratch"}} {
		session = wire.AppendMethod(session, 1, m)
	}

	random := seeded(t)
	for range 200 {
		corrupted := slices.Clone(session)
		for range 1 + random.IntN(3) {
			corrupted[random.IntN(len(corrupted))] = byte(random.Uint32())
		}
		c := b.rawChannel()
		c.write(corrupted)
		_ = c.Conn.(*net.TCPConn).CloseWrite() // the broker may have closed first
		c.awaitEnd()
	}
	others.requireServed()
}

func TestClientThatNeverReadsBlocksOnlyItself(t *testing.T) {
	b := start(t)
	others := b.bystander()
	deaf := b.rawChannel()
	require.NoError(t, deaf.Conn.(*net.TCPConn).SetReadBuffer(4096))
	deaf.send(1, &wire.BasicConsume{Queue: "jobs", NoAck: true})
	expect[*wire.BasicConsumeOk](deaf)

	// No prefetch limits it, yet the backlog must stay in the queue.
	const count = 192
	bulky := amqp.Publishing{Body: make([]byte, 256<<10)}
	for range count {
		others.send("", "jobs", bulky)
	}
	others.requireServed()
	require.Greater(t, others.inspect("jobs").Messages, count/4)
	reader := b.channel()
	reader.prefetch(1)
	require.Len(t, reader.consume("jobs", "reader", nil).next().Body, len(bulky.Body))

	b.Stop() // nor does it hold up a stop
}

func TestClientThatSendsButNeverReadsGetsBackpressure(t *testing.T) {
	b := start(t)
	others := b.bystander()
	deaf := b.rawChannel()
	require.NoError(t, deaf.Conn.(*net.TCPConn).SetReadBuffer(4096))
	// The sockets' buffers take some megabytes of requests and replies, far less than the 128 MiB that the client tries to send.
	name := strings.Repeat("q", 236)
	others.queue(name, nil)
	questions := bytes.Repeat(wire.AppendMethod(nil, 1, &wire.QueueDeclare{Queue: name, Passive: true}), 512)
	var err error
	for sent := 0; err == nil; sent++ {
		require.Less(t, sent, 1024, "the broker took everything")
		require.NoError(t, deaf.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err = deaf.Write(questions)
	}
	others.requireServed()
}
