package broker

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/session"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
)

// A pipeliningClient keeps to the protocol, but sends requests without waiting for replies. Its
// events reach the session late, and the session's methods reach it later still.
type pipeliningClient struct {
	client
	events   []event.Event
	replies  []reply
	channels map[uint16]*pipelinedChannel
}

type pipelinedChannel struct {
	// expected has the replies that are due, in order.
	expected  []string
	sentClose bool
}

func (c *pipeliningClient) Post(events []event.Event) { c.events = append(c.events, events...) }

// request sends a method, and expects its reply if it has one.
func (c *pipeliningClient) request(number uint16, r request, hasReply bool) {
	if ch := c.channels[number]; hasReply {
		ch.expected = append(ch.expected, wire.MethodName(r.Method)+"-ok")
	}
	r.Channel = number
	c.submit(c.translate(r))
}

func (c *pipeliningClient) sendRandom(rng *rand.Rand) {
	number, noWait := uint16(1+rng.IntN(c.session.ChannelMax)), rng.IntN(2) == 0
	queue := []string{"", "", "a", "b"}[rng.IntN(4)]
	switch ch, choice := c.channels[number], rng.IntN(12); {
	case ch == nil:
		c.channels[number] = &pipelinedChannel{}
		c.request(number, request{Method: &wire.ChannelOpen{}}, true)
	case ch.sentClose:
	case choice < 2:
		ch.sentClose = true
		c.request(number, request{Method: &wire.ChannelClose{}}, true)
	case choice < 6:
		c.request(number, request{Method: &wire.QueueDeclare{Queue: queue, Passive: choice == 2, AutoDelete: true, NoWait: noWait}}, !noWait)
	case choice < 8:
		c.request(number, request{Method: &wire.BasicConsume{Queue: queue, NoWait: noWait}}, !noWait)
	case choice < 9:
		c.request(number, request{Method: &wire.BasicAck{DeliveryTag: 1}}, false)
	default:
		_, l := parseLine("publish m key=a")
		c.request(number, c.rig.publishCommand("m", l), false)
	}
}

func (c *pipeliningClient) translateEvent() {
	number, method := c.session.Reply(&c.events[0], &message.Content{})
	if c.events = c.events[1:]; method != nil {
		c.replies = append(c.replies, reply{Channel: number, Method: method})
	}
}

func (c *pipeliningClient) readReply() {
	t, number, name := c.rig.t, c.replies[0].Channel, wire.MethodName(c.replies[0].Method)
	ch := c.channels[number]
	require.NotNil(t, ch, "%s %+v on channel %d, which is not open", name, c.replies[0].Method, number)
	switch c.replies = c.replies[1:]; name {
	case "basic.deliver":
	case "channel.close":
		c.request(number, request{Method: &wire.ChannelCloseOk{}}, false)
		// If the closes have crossed, the client's own is still answered.
		if ch.expected = []string{"channel.close-ok"}; !ch.sentClose {
			delete(c.channels, number)
		}
	default:
		require.NotEmpty(t, ch.expected, "%s on channel %d answers nothing", name, number)
		require.Equal(t, ch.expected[0], name)
		if ch.expected = ch.expected[1:]; name == "channel.close-ok" {
			delete(c.channels, number)
		}
	}
}

// However late the session and the client learn that the broker has closed a channel, each request is
// answered in order or lost with its channel, the connection stays open, and all three agree in the end.
func TestPipelinedRequestsSurviveLateChannelCloses(t *testing.T) {
	for range 10 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
			c := &pipeliningClient{channels: map[uint16]*pipelinedChannel{}}
			c.rig, c.session.Options = r, session.Options{ChannelMax: 3}
			r.step(func() {
				c.connection = r.broker.Connect(Client{
					ConnectionOpen: record.ConnectionOpen{VHost: "/", User: "guest"}, Credential: r.broker.Credential("guest"), Outbox: c,
				})
			})
			c.translateEvent()
			c.replies = nil

			for i := 0; i < 3000 || len(c.events)+len(c.replies) > 0; i++ {
				switch choice := rng.IntN(3); {
				case choice == 0 && i < 3000:
					c.sendRandom(rng)
				case choice == 1 && len(c.events) > 0:
					c.translateEvent()
				case choice == 2 && len(c.replies) > 0:
					c.readReply()
				}
			}
			require.Len(t, c.connection.channels, len(c.channels))
			for _, ch := range c.connection.channels {
				require.Equal(t, &pipelinedChannel{expected: []string{}}, c.channels[ch.label])
			}
		})
	}
}
