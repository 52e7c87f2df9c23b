package session

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record/field"
)

// The transcripts in internal/broker/testdata/amqp run a session with the broker. The
// tests here cover what they cannot: events that reach the session later than requests.

func connected(options Options) *Session {
	s := &Session{Options: options}
	s.Reply(&event.Event{Body: event.Connected{}}, nil)
	return s
}

// translate returns the command for a method on channel 1, which is zero if there is none.
func translate(s *Session, m wire.Method) command.Command {
	return append(s.Translate(nil, Request{Channel: 1, Method: m}), command.Command{})[0]
}

func failed(id command.ChannelID) *event.Event {
	return &event.Event{Channel: id, Body: event.Failed{Err: status.Errorf(status.NotFound, "no queue")}}
}

func TestALateFailureOfAChannelLeavesItsSuccessorOpen(t *testing.T) {
	s := connected(Options{ChannelMax: 1})
	first := translate(s, &wire.ChannelOpen{}).Channel
	require.Equal(t, first, translate(s, &wire.ChannelClose{}).Channel)
	second := translate(s, &wire.ChannelOpen{}).Channel
	require.NotEqual(t, first, second)

	number, method := s.Reply(failed(first), nil)
	require.EqualValues(t, 1, number)
	require.IsType(t, &wire.ChannelClose{}, method)
	require.Zero(t, translate(s, &wire.ChannelCloseOk{}))

	qos := translate(s, &wire.BasicQos{})
	require.IsType(t, &command.SetPrefetch{}, qos.Op)
	require.Equal(t, second, qos.Channel)
	require.Equal(t, second, translate(s, &wire.ChannelClose{}).Channel)
	require.Empty(t, s.channels)
	require.Empty(t, s.closing)
}

// The broker may have closed the channel already. It then ignores the abort, and the connection stays open.
func TestAProtocolErrorOnAChannelIsAddressedToThatChannel(t *testing.T) {
	s := connected(Options{ChannelMax: 1})
	id := translate(s, &wire.ChannelOpen{}).Channel
	for _, m := range []wire.Method{&wire.ChannelOpen{}, &wire.ChannelFlow{}, &wire.ChannelCloseOk{}, &wire.BasicRecover{}, &wire.QueueDeclareOk{}} {
		c := translate(s, m)
		require.Equal(t, id, c.Channel, wire.MethodName(m))
		require.True(t, c.Op.(*command.Abort).Connection, wire.MethodName(m))
	}
}

func TestChannelIDsDifferAcrossReuseAndAreNeverZero(t *testing.T) {
	s := connected(Options{ChannelMax: 1})
	var last command.ChannelID
	for range 1<<16 + 2 {
		c := translate(s, &wire.ChannelOpen{})
		if _, opens := c.Op.(*command.OpenChannel); !opens || c.Channel == 0 || c.Channel == last {
			t.Fatalf("after channel %#x came %+v", last, c)
		}
		last = translate(s, &wire.ChannelClose{}).Channel
	}
}

func TestTheClientGetsTheCodeAndTextThatHistoryShows(t *testing.T) {
	for kind := status.AccessRefused; kind <= status.Forced; kind++ {
		err := status.Errorf(kind, "%0300d", 1)
		code, text := err.Logged()
		require.Equal(t, &wire.Error{Code: code, Text: text}, replyError(err))
		require.Equal(t, err.EndsConnection(), replyError(err).ClosesConnection())
	}
}

func TestOnlyACeleryWorkersPrefetchAppliesToRunningConsumers(t *testing.T) {
	task := &message.Content{Properties: field.AppendProperties(nil, &field.Properties{
		Present: field.HasHeaders, Headers: field.Table{{Name: "task", Value: "add"}, {Name: "id", Value: "1"}},
	})}
	for product, worker := range map[string]bool{celeryProduct: true, "pika": false} {
		s := connected(Options{ChannelMax: 1, Product: product})
		id := translate(s, &wire.ChannelOpen{}).Channel
		require.False(t, translate(s, &wire.BasicQos{}).Op.(*command.SetPrefetch).Running)
		s.Reply(&event.Event{Channel: id, Body: event.Delivery{}}, task)
		require.Equal(t, worker, translate(s, &wire.BasicQos{}).Op.(*command.SetPrefetch).Running, product)
	}
}
