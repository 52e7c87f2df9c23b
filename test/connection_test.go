package test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

func TestHandshake(t *testing.T) {
	c := start(t).rawSocket()
	offer := c.greet(plain(guest))
	require.Equal(t, [2]uint8{0, 9}, [2]uint8{offer.Major, offer.Minor})
	require.Equal(t, "en_US", offer.Locales)
	require.Subset(t, strings.Fields(offer.Mechanisms), []string{"PLAIN", "AMQPLAIN"})
	capabilities, _ := offer.Properties.Get("capabilities")
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		require.Contains(t, capabilities, field.Field{Name: name, Value: true})
	}
	require.Equal(t, &wire.ConnectionTune{ChannelMax: 2047, FrameMax: frameMax, Heartbeat: 60}, c.open("/", usualTuning()))
	expect[*wire.ConnectionOpenOk](c)
	c.send(0, &wire.ConnectionUpdateSecret{Secret: "guest", Reason: "refresh"})
	expect[*wire.ConnectionUpdateSecretOk](c)
	c.send(0, &wire.ConnectionClose{Code: 200})
	expect[*wire.ConnectionCloseOk](c)
	require.Contains(t, offer.Properties, field.Field{Name: "product", Value: "Spoor"})
}

func TestHandshakeNamesTheBrokerAsHTTPDoes(t *testing.T) {
	b := start(t)
	properties := b.rawSocket().greet(plain(guest)).Properties
	own := harness.DecodeLines[struct{ Version string }](t, b.MustRun("version", "--json"))[0].Version
	w := b.web(guest)
	require.Subset(t, properties, field.Table{
		{Name: "version", Value: "4.2.0"}, {Name: "product_version", Value: own}, {Name: "cluster_name", Value: w.decode(w.get("cluster-name"))["name"]},
	})
	w.change("PUT", "cluster-name", `{"name":"shop"}`)
	require.Contains(t, b.rawSocket().greet(plain(guest)).Properties, field.Field{Name: "cluster_name", Value: "shop"})
}

func TestProtocolHeaders(t *testing.T) {
	b := start(t)
	old := b.rawSocket()
	old.write([]byte("AMQP\x01\x01\x00\x09"))
	expect[*wire.ConnectionStart](old)
	for _, header := range []string{"AMQP\x00\x00\x09\x02", "GET / HT"} {
		c := b.rawSocket()
		c.write([]byte(header))
		require.Equal(t, wire.ProtocolHeader, string(c.awaitEnd()), "the answer to %q", header)
	}
}

func TestAMQPLAIN(t *testing.T) {
	b := start(t)
	hello := func(password string) wire.ConnectionStartOk {
		h := plain(guest)
		table := field.AppendTable(nil, field.Table{{Name: "LOGIN", Value: "guest"}, {Name: "PASSWORD", Value: password}})
		h.Mechanism, h.Response = "AMQPLAIN", string(table[4:])
		return h
	}
	b.rawChannelWith(hello("guest"), usualTuning())
	c := b.rawSocket()
	c.greet(hello("wrong"))
	c.requireClosed(403, "Login was refused using authentication mechanism AMQPLAIN")
}

func TestBadHandshakesGetNoConnection(t *testing.T) {
	b := start(t)
	var sockets []*raw
	for _, change := range []func(*wire.ConnectionStartOk){
		func(h *wire.ConnectionStartOk) { h.Mechanism = "UNKNOWN" },
		func(h *wire.ConnectionStartOk) { h.Response = "guest" },
		func(h *wire.ConnectionStartOk) { h.Mechanism, h.Response = "AMQPLAIN", "\x05LOGINS\xff\xff\xff\xff" },
		func(h *wire.ConnectionStartOk) { h.Properties, h.Response = nil, "\x00guest\x00wrong" },
	} {
		hello := plain(guest)
		change(&hello)
		c := b.rawSocket()
		c.greet(hello)
		sockets = append(sockets, c)
	}
	for _, tune := range []wire.ConnectionTuneOk{{ChannelMax: 1, FrameMax: 100}, {ChannelMax: 1, FrameMax: 1 << 30}} {
		c := b.rawSocket()
		c.greet(plain(guest))
		c.open("/", tune)
		sockets = append(sockets, c)
	}
	skipper := b.rawSocket()
	skipper.write(wire.AppendMethod([]byte(wire.ProtocolHeader), 0, &wire.ConnectionOpen{VHost: "/"}))
	expect[*wire.ConnectionStart](skipper)
	for _, c := range append(sockets, skipper) {
		c.requireEndedWithoutService()
	}
}

func TestHeartbeats(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	tune := usualTuning()
	tune.Heartbeat = 1
	c := b.rawChannelWith(plain(guest), tune)
	c.send(1, &wire.BasicGet{Queue: "jobs"})
	expect[*wire.BasicGetOk](c)
	c.content()

	// Heartbeats alone keep the connection open past the heartbeat timeout.
	for range 7 {
		require.EqualValues(t, wire.FrameHeartbeat, c.frame().Type)
		c.write(wire.AppendHeartbeat(nil))
	}
	ch.requireReady("jobs", 0)
	silent := now()
	c.send(1, &wire.BasicQos{})
	expect[*wire.BasicQosOk](c)

	c.awaitEnd()
	silent.requireElapsed(t, 2000)
	ch.awaitHolds("jobs", "a*")
}

func TestChannelClosing(t *testing.T) {
	c := start(t).rawChannel()
	c.send(1, &wire.BasicGet{Queue: "missing"})
	closing := expect[*wire.ChannelClose](c)
	require.Equal(t, [3]uint16{404, 60, 70}, [3]uint16{closing.Code, closing.Class, closing.Method})

	// Until close-ok the broker ignores all but a crossing close.
	c.send(1, &wire.QueueDeclare{Queue: "ignored", Durable: true})
	c.write(publishFrames("ignored", true, field.Properties{}, []byte("body")))
	c.send(1, &wire.ChannelClose{Code: 200})
	expect[*wire.ChannelCloseOk](c)
	c.send(1, &wire.ChannelCloseOk{})

	c.send(1, &wire.ChannelOpen{})
	expect[*wire.ChannelOpenOk](c)
	c.send(1, &wire.QueueDeclare{Queue: "ignored", Passive: true})
	require.EqualValues(t, 404, expect[*wire.ChannelClose](c).Code)
}

func TestChannelMaxBoundsHowManyAreOpen(t *testing.T) {
	c := start(t).rawChannelWith(plain(guest), wire.ConnectionTuneOk{ChannelMax: 2, FrameMax: frameMax})
	c.send(500, &wire.ChannelOpen{})
	expect[*wire.ChannelOpenOk](c)
	c.send(2, &wire.ChannelOpen{})
	c.requireClosed(530, "NOT_ALLOWED")
}

func TestCancelIsAnnouncedOnlyToClientsThatAskForIt(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	c := b.rawChannel()
	c.send(1, &wire.BasicConsume{Queue: "jobs"})
	require.Regexp(t, `^amq\.ctag-[\w-]{22}$`, expect[*wire.BasicConsumeOk](c).ConsumerTag)
	ch.must(deleting("jobs", false, false)(ch))
	c.send(1, &wire.BasicQos{})
	expect[*wire.BasicQosOk](c)
}
