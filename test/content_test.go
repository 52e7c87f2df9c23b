package test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

const maxBodySize = 16 << 20

// noise returns bytes that do not compress, the same for the same size.
func noise(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(body)
	return body
}

// published is the part of a delivery that its publisher chose.
func published(d amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func everyProperty() amqp.Publishing {
	return amqp.Publishing{
		Headers: amqp.Table{
			"bool": true, "byte": byte(7), "short": int16(-2), "int": int32(-3), "long": int64(1) << 60,
			"float": float32(1.5), "double": 2.25, "text": "grüß\x00", "bytes": []byte{0, 0xff}, "void": nil,
			"time": time.Unix(1_700_000_000, 0), "array": []any{"a", int32(1), amqp.Table{"deep": false}},
			"table": amqp.Table{"empty": amqp.Table{}},
		},
		ContentType: "application/json", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Priority: 200,
		CorrelationId: "request-1", ReplyTo: "answers", Expiration: "3600000", MessageId: "a",
		Timestamp: time.Unix(1_600_000_000, 0), Type: "order", UserId: "guest", AppId: "shop", Body: noise(300),
	}
}

func TestPropertiesArriveAsPublished(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		ch := b.channel()
		ch.queue("jobs", nil)
		ch.send("", "jobs", everyProperty())
		require.Equal(t, everyProperty(), published(ch.consume("jobs", "worker", nil).expect("a")))
		b.Crash()
		require.Equal(t, everyProperty(), published(b.channel().take("jobs", "a*")))
	})
}

func TestBodiesArriveAsPublished(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, b *broker) {
		// The sizes straddle a compression chunk and a frame.
		bodies := [][]byte{bytes.Repeat([]byte("compressible "), 30_000)}
		for _, size := range []int{0, 1, 65535, 65536, 65537, 131063, 131064, 131065, 1 << 20} {
			bodies = append(bodies, noise(size))
		}
		receiveAll := func(ch *channel) {
			worker := ch.consume("jobs", "worker", nil)
			for _, body := range bodies {
				require.True(t, bytes.Equal(body, worker.next().Body), "a body of %d bytes", len(body))
			}
		}
		ch := b.channel()
		ch.queue("jobs", nil)
		for _, body := range bodies {
			ch.send("", "jobs", amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		}
		receiveAll(ch)
		b.Crash()
		receiveAll(b.channel())
	})
}

func TestBodySizeLimit(t *testing.T) {
	b := start(t)
	body := noise(maxBodySize + 1)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", amqp.Publishing{MessageId: "largest", DeliveryMode: amqp.Persistent, Body: body[:maxBodySize]})
	_ = ch.Publish("", "jobs", false, false, amqp.Publishing{Body: body}) // the close may overtake the last frames
	ch.requireClosedWith406("message size 16777217 is larger than configured max size 16777216")
	ch.conn.channel().requireReady("jobs", 1)

	b.Crash()
	require.True(t, bytes.Equal(body[:maxBodySize], b.channel().take("jobs", "largest").Body))
}

func TestBodySizeLimitCanBeSet(t *testing.T) {
	b := start(t)
	b.Stop()
	b.Start("--max-message-size", "1KiB")
	ch := b.channel()
	ch.send("", "", amqp.Publishing{Body: noise(1024)})
	_ = ch.Publish("", "", false, false, amqp.Publishing{Body: noise(1025)}) // the close may overtake the body
	ch.requireClosedWith406("message size 1025 is larger than configured max size 1024")
}

func TestPropertyBytesAreKept(t *testing.T) {
	b := start(t)
	b.channel().queue("jobs", nil)
	// No library would send these: unsorted and repeated keys, and present but empty properties.
	odd := field.Properties{
		Present: field.HasContentType | field.HasHeaders | field.HasDeliveryMode | field.HasPriority | field.HasMessageID | field.HasClusterID,
		Headers: field.Table{
			{Name: "z", Value: int8(-1)}, {Name: "a", Value: uint16(1)}, {Name: "z", Value: uint32(2)},
			{Name: "", Value: field.Decimal{Scale: 2, Value: 314}}, {Name: "not UTF-8", Value: "\xff\xfe"},
		},
		DeliveryMode: amqp.Persistent, MessageID: "\xff", ClusterID: "cluster",
	}
	requireDelivered := func(c *raw, sent ...field.Properties) {
		for _, want := range sent {
			c.send(1, &wire.BasicGet{Queue: "jobs"})
			expect[*wire.BasicGetOk](c)
			got, _, _ := c.content()
			require.Equal(t, field.AppendProperties(nil, &want), got)
		}
	}
	c := b.rawChannel()
	sent := []field.Properties{odd, {}, {Present: field.HasHeaders | field.HasDeliveryMode, DeliveryMode: 7}}
	for _, properties := range sent {
		c.write(publishFrames("jobs", false, properties, nil))
	}
	requireDelivered(c, sent...)
	b.Crash()
	requireDelivered(b.rawChannel(), odd)
	require.Len(t, b.Log("--type", "publish"), len(sent))
}

func TestBodiesAreSplitToTheReceiversFrameMax(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", amqp.Publishing{Body: noise(100_000)})
	c := b.rawChannelWith(plain(guest), wire.ConnectionTuneOk{ChannelMax: 1, FrameMax: 8192})
	c.send(1, &wire.BasicGet{Queue: "jobs"})
	expect[*wire.BasicGetOk](c)
	_, body, largest := c.content()
	require.True(t, bytes.Equal(noise(100_000), body))
	require.Equal(t, 8192-8, largest)
}

func TestContentOfTwoChannelsMayInterleave(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	c := b.rawChannel()
	c.send(2, &wire.ChannelOpen{})
	expect[*wire.ChannelOpenOk](c)
	publish := &wire.BasicPublish{RoutingKey: "jobs"}
	stream := slices.Concat(
		wire.AppendMethod(nil, 1, publish), wire.AppendMethod(nil, 2, publish),
		headerFrame(2, 4), headerFrame(1, 4), frame(wire.FrameBody, 1, []byte("on")), wire.AppendHeartbeat(nil),
		frame(wire.FrameBody, 2, []byte("tw")), frame(wire.FrameBody, 1, []byte("e!")), frame(wire.FrameBody, 2, []byte("o!")),
	)
	for i := range stream { // and a frame may come a byte at a time
		c.write(stream[i : i+1])
	}
	worker := ch.consume("jobs", "worker", nil)
	require.ElementsMatch(t, []string{"one!", "two!"}, []string{string(worker.next().Body), string(worker.next().Body)})
}

// Together these consumers have more pending deliveries than the broker keeps in memory for sending.
func TestBusyConsumersOfLargeMessagesKeepTheirConnections(t *testing.T) {
	b := start(t)
	ch := b.channel()
	var workers []*raw
	for _, queue := range numbered("jobs", 6) {
		ch.boundQueue(queue, "amq.fanout", "", nil)
		worker := b.rawChannel()
		worker.send(1, &wire.BasicConsume{Queue: queue})
		expect[*wire.BasicConsumeOk](worker)
		workers = append(workers, worker)
	}
	sent := bytes.Repeat([]byte("0123456789a"), 15<<20/11)
	ch.send("amq.fanout", "", amqp.Publishing{Body: sent})
	for _, worker := range workers {
		expect[*wire.BasicDeliver](worker)
	}
	for _, worker := range workers {
		_, body, _ := worker.content()
		require.True(t, bytes.Equal(sent, body), "the body differs")
	}
}
