//go:build differential

package differential

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

// encodedValues has each field type at its edges. They are bytes, since parsing would hide a tag.
// NaN and the infinities are left out: RabbitMQ closes their publisher's connection with 541.
var encodedValues = []string{
	"t\x00", "t\x01", "b\x01", "b\x80", "B\x01", "B\xff", "s\x00\x01", "s\x80\x00", "u\x00\x01", "u\xff\xff",
	"I\x00\x00\x00\x01", "I\x80\x00\x00\x00", "i\x00\x00\x00\x01", "i\xff\xff\xff\xff",
	"l\x00\x00\x00\x00\x00\x00\x00\x01", "l\x80\x00\x00\x00\x00\x00\x00\x00", "l\x00\x00\x01\x00\x00\x00\x00\x00",
	"L\x00\x00\x00\x00\x00\x00\x00\x01", "L\xff\xff\xff\xff\xff\xff\xff\xff", "L\x00\x00\x01\x00\x00\x00\x00\x00",
	"f\x3f\x80\x00\x00", "f\x3f\xc0\x00\x00", "f\x80\x00\x00\x00",
	"d\x3f\xf0\x00\x00\x00\x00\x00\x00", "d\x3f\xf8\x00\x00\x00\x00\x00\x00",
	"D\x00\x00\x00\x00\x01", "D\x02\xff\xff\xfe\xc6", "T\x00\x00\x00\x00\x00\x00\x00\x01", "T\xff\xff\xff\xff\xff\xff\xff\xff",
	"S" + sized(""), "S" + sized("L"), "S" + sized("1"), "S" + sized("\xff\x00"), "x" + sized(""), "x" + sized("L"),
	"A" + sized(""), "A" + sized("b\x01"), "A" + sized("I\x00\x00\x00\x01"), "F" + sized(""), "F" + sized("\x01kb\x01"), "V",
}

func sized(s string) string { return string(binary.BigEndian.AppendUint32(nil, uint32(len(s)))) + s }

func nestedValue(r *rand.Rand, depth int) string {
	if depth == 0 {
		return encodedValues[r.IntN(len(encodedValues))]
	}
	tag, content := "AF"[r.IntN(2)], ""
	for i := range 1 + r.IntN(3) {
		if tag == 'F' {
			content += "\x01" + "LKJ"[i:i+1]
		}
		content += nestedValue(r, r.IntN(depth))
	}
	return string(tag) + sized(content)
}

// TestFieldTypes compares the bytes in which a header leaves, by each way out of the broker.
func TestFieldTypes(t *testing.T) {
	values := slices.Clone(encodedValues)
	for _, v := range encodedValues {
		values = append(values, "A"+sized(v), "F"+sized("\x01k"+v))
	}
	r := rand.New(rand.NewPCG(*firstSeed, 0))
	for range 100 {
		values = append(values, nestedValue(r, 5))
	}
	compareAnswers(t, func(c *fieldClient) map[string]string {
		c.declare("dead", nil)
		c.declare("classic", field.Table{{Name: "x-dead-letter-exchange", Value: ""}, {Name: "x-dead-letter-routing-key", Value: placeholder + "dead"}})
		c.declare("quorum", field.Table{{Name: "x-queue-type", Value: "quorum"}})
		c.declare("stream", field.Table{{Name: "x-queue-type", Value: "stream"}})
		c.call(&wire.BasicQos{PrefetchCount: 1000})
		for _, queue := range []string{"dead", "quorum", "stream"} {
			c.call(&wire.BasicConsume{Queue: placeholder + queue})
		}
		answers := map[string]string{}
		for _, v := range values {
			for _, queue := range []string{"quorum", "stream", "nowhere"} {
				// RabbitMQ's streams leave out tables and arrays, turn bytes into text, and fail on a decimal.
				if queue == "stream" && strings.Contains("AFDx", v[:1]) {
					continue
				}
				c.publish("", placeholder+queue, v)
				_, answers[fmt.Sprintf("%q by %s", v, queue)] = c.nextHeader()
			}
			c.publish("", placeholder+"classic", v)
			c.send(1, &wire.BasicGet{Queue: placeholder + "classic"})
			got, value := c.nextHeader()
			answers[fmt.Sprintf("%q by get", v)] = value
			c.send(1, &wire.BasicReject{DeliveryTag: got.(*wire.BasicGetOk).DeliveryTag})
			_, answers[fmt.Sprintf("%q as a dead letter", v)] = c.nextHeader()
		}
		return answers
	})
}

// TestFieldTypesInHeadersBindings compares which values match each other.
func TestFieldTypesInHeadersBindings(t *testing.T) {
	compareAnswers(t, func(c *fieldClient) map[string]string {
		c.declare("matches", nil)
		answers := map[string]string{}
		for i, bound := range encodedValues {
			exchange := fmt.Sprint(placeholder, "headers", i)
			arguments, err := field.ParseFields([]byte("\x01a" + bound))
			require.NoError(t, err)
			c.call(&wire.ExchangeDeclare{Exchange: exchange, Type: "headers", AutoDelete: true})
			c.call(&wire.QueueBind{Queue: placeholder + "matches", Exchange: exchange, Arguments: arguments})
			for _, sent := range encodedValues {
				if matchesDifferently(bound, sent) {
					continue
				}
				c.publish(exchange, "", sent)
				c.send(1, &wire.BasicGet{Queue: placeholder + "matches", NoAck: true})
				got, _ := c.nextHeader()
				if _, returned := got.(*wire.BasicReturn); returned {
					c.call()
				}
				answers[fmt.Sprintf("%q to a binding of %q", sent, bound)] = wire.MethodName(got)
			}
		}
		return answers
	})
}

// matchesDifferently is the difference header-match-types.
func matchesDifferently(bound, sent string) bool {
	bothNested := strings.Contains("AF", bound[:1]) && strings.Contains("AF", sent[:1])
	return bound[0] == 'T' || bothNested && bound != sent
}

// compareAnswers plays a script to both brokers.
func compareAnswers(t *testing.T, play func(*fieldClient) map[string]string) {
	answersOf := func(broker amqp.URI) map[string]string {
		conn, err := dial(broker, fmt.Sprintf("%0*x", len(placeholder), rand.Uint64())[:len(placeholder)])
		require.NoError(t, err)
		defer conn.socket.Close()
		c := &fieldClient{connection: conn, t: t}
		c.call(&wire.ChannelOpen{})
		answers := play(c)
		for _, queue := range c.queues {
			c.send(1, &wire.QueueDelete{Queue: queue, NoWait: true})
		}
		require.NoError(t, c.flush())
		return answers
	}
	want := answersOf(locate(t, *rabbitURL, func() string { return startRabbitMQ(t) }))
	got := answersOf(locate(t, *spoorURL, func() string { return harness.Start(t).URL() }))
	for _, question := range slices.Sorted(maps.Keys(want)) {
		if got[question] != want[question] {
			t.Errorf("%s: Spoor has %q, RabbitMQ %q", question, got[question], want[question])
		}
	}
	assert.NotEmpty(t, want)
	t.Logf("compared %d answers", len(want))
}

// A fieldClient sends and receives the header "a" as bytes, on channel 1.
type fieldClient struct {
	*connection
	t      *testing.T
	queues []string
}

func (c *fieldClient) call(methods ...wire.Method) {
	c.send(1, methods...)
	got, err := c.receive()
	require.NoError(c.t, err)
	require.NotContains(c.t, wire.MethodName(got.method), "close", "%+v", got.method)
}

func (c *fieldClient) declare(queue string, arguments field.Table) {
	c.queues = append(c.queues, placeholder+queue)
	c.call(&wire.QueueDeclare{Queue: placeholder + queue, Durable: true, Arguments: arguments})
}

// endMark is a header that follows "a" whether or not the broker sorts them.
const endMark = "\x05b-endV"

func (c *fieldClient) publish(exchange, key, value string) {
	c.send(1, &wire.BasicPublish{Exchange: exchange, RoutingKey: key, Mandatory: true})
	c.unsent = wire.AppendContent(c.unsent, 1, frameMax, []byte("\x20\x00"+sized("\x01a"+value+endMark)), nil)
}

func (c *fieldClient) nextHeader() (wire.Method, string) {
	require.NoError(c.t, c.flush())
	frame, err := c.frame(wire.FrameMethod)
	require.NoError(c.t, err)
	method, err := wire.ParseMethod(frame.Payload)
	require.NoError(c.t, err)
	require.Contains(c.t, []string{"basic.deliver", "basic.get-ok", "basic.return"}, wire.MethodName(method), "%+v", method)
	frame, err = c.frame(wire.FrameHeader)
	require.NoError(c.t, err)
	_, rest, _ := strings.Cut(string(frame.Payload), "\x01a")
	value, _, _ := strings.Cut(rest, endMark)
	return method, value
}
