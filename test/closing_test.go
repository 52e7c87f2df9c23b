package test

import (
	"crypto/tls"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

var (
	closeFrame   = wire.AppendMethod(nil, 0, &wire.ConnectionClose{Code: wire.ReplySuccess})
	closeOkFrame = wire.AppendMethod(nil, 0, &wire.ConnectionCloseOk{})
)

// requireStillOpen shows that the broker has kept the socket after a close: it answers another.
func (c *raw) requireStillOpen() {
	c.t.Helper()
	c.write(closeFrame)
	expect[*wire.ConnectionCloseOk](c)
}

func (c *raw) closeWrite() {
	c.t.Helper()
	require.NoError(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

// checkCloseHandshakes ends connections in each way, and expects what RabbitMQ does.
func checkCloseHandshakes(t *testing.T, dial func() net.Conn) {
	connect := func(t *testing.T, heartbeat uint16) *raw {
		socket := dial()
		t.Cleanup(func() { socket.Close() })
		c, tune := &raw{Conn: socket, t: t, frames: wire.NewReader(socket)}, usualTuning()
		tune.Heartbeat = heartbeat
		c.greet(plain(guest))
		c.open("/", tune)
		expect[*wire.ConnectionOpenOk](c)
		c.send(1, &wire.ChannelOpen{})
		expect[*wire.ChannelOpenOk](c)
		return c
	}
	t.Run("the client closes the socket after close-ok", func(t *testing.T) {
		c := connect(t, 0)
		c.write(closeFrame)
		expect[*wire.ConnectionCloseOk](c)
		c.write(publishFrames("late", true, field.Properties{}, nil))
		c.requireStillOpen()
		c.closeWrite()
		require.Empty(t, c.awaitEnd())
	})
	t.Run("or the broker does after a heartbeat interval", func(t *testing.T) {
		c := connect(t, 1)
		began := now()
		c.write(closeFrame)
		expect[*wire.ConnectionCloseOk](c)
		// A heartbeat timeout would end the connection too.
		for _, err := c.frames.Next(); err == nil; _, err = c.frames.Next() {
			_, _ = c.Write(wire.AppendHeartbeat(nil))
		}
		began.requireElapsed(t, 1000)
		began.requireWithinTimeout(t)
	})
	t.Run("a half-closed socket gets its close-ok", func(t *testing.T) {
		c := connect(t, 0)
		c.write(closeFrame)
		c.closeWrite()
		expect[*wire.ConnectionCloseOk](c)
		require.Empty(t, c.awaitEnd())
	})
	for name, mistake := range map[string][]byte{
		"an unopened channel": wire.AppendMethod(nil, 7, &wire.BasicQos{}),
		"a stray body":        frame(wire.FrameBody, 1, []byte("x")),
	} {
		t.Run("closes cross after "+name, func(t *testing.T) {
			c := connect(t, 0)
			c.write(slices.Concat(mistake, publishFrames("late", true, field.Properties{}, noise(1<<20))))
			expect[*wire.ConnectionClose](c)
			c.write(slices.Concat(closeFrame, closeOkFrame))
			expect[*wire.ConnectionCloseOk](c)
			require.Empty(t, c.awaitEnd())
		})
		t.Run("the broker still awaits its own close-ok after "+name, func(t *testing.T) {
			c := connect(t, 0)
			c.write(mistake)
			expect[*wire.ConnectionClose](c)
			c.write(closeFrame)
			expect[*wire.ConnectionCloseOk](c)
			c.requireStillOpen()
			c.write(closeOkFrame)
			require.Empty(t, c.awaitEnd())
		})
	}
}

func dialer(t *testing.T, address string) func() net.Conn {
	return func() net.Conn {
		socket, err := net.Dial("tcp", address)
		require.NoError(t, err)
		return socket
	}
}

func TestCloseHandshakes(t *testing.T) { checkCloseHandshakes(t, dialer(t, start(t).AMQP)) }

func TestCloseHandshakesOverTLS(t *testing.T) {
	b := startSecured(t)
	config := b.client(nil)
	config.ServerName = "127.0.0.1"
	checkCloseHandshakes(t, func() net.Conn { return tls.Client(dialer(t, b.amqps)(), config) })
}

func TestConnectionsEndAlikeThroughAFollower(t *testing.T) {
	cluster := startCluster(t)
	leader, follower := cluster.AwaitStable(), cluster.Follower()
	checkCloseHandshakes(t, dialer(t, follower.AMQP))

	stays, leaves := through(t, leader).channel(), through(t, follower).channel()
	leaves.queue("jobs", nil)
	leaves.fill("jobs", "a")
	leaves.take("jobs", "a")
	follower.Stop()
	leaves.conn.requireForcedClose()
	stays.requireHolds("jobs", "a*")
}

// A consumer that was busy writes its ack before it reads why it was closed.
func TestABusyClientLearnsWhyItWasClosed(t *testing.T) {
	c := start(t).rawChannel()
	c.send(7, &wire.BasicQos{})
	require.EqualValues(t, wire.ChannelError, expect[*wire.ConnectionClose](c).Code)
	require.NoError(t, c.SetReadDeadline(time.Now().Add(3500*time.Millisecond)))
	require.ErrorIs(t, errorOf(c.frames.Next()), os.ErrDeadlineExceeded)
	c.send(1, &wire.BasicAck{DeliveryTag: 1})
	c.write(closeOkFrame)
	require.Empty(t, c.awaitEnd())
}

// Clients send tune-ok and open together, so more follows the frame that is refused.
func TestARefusedHandshakeWaitsForItsCloseOk(t *testing.T) {
	c := start(t).rawSocket()
	c.greet(plain(guest))
	c.open("/", wire.ConnectionTuneOk{FrameMax: 100})
	require.EqualValues(t, wire.NotAllowed, expect[*wire.ConnectionClose](c).Code)
	c.requireStillOpen()
	c.write(closeOkFrame)
	require.Empty(t, c.awaitEnd())
}

func TestSilenceMayLastThreeHeartbeatIntervals(t *testing.T) {
	b, tune := start(t), usualTuning()
	tune.Heartbeat = 2
	silent := now()
	b.rawChannelWith(plain(guest), tune).awaitEnd()
	silent.requireElapsed(t, 6000)
	require.Eventually(t, func() bool { return len(b.Log("--type", "connection-close")) == 1 }, harness.Timeout, 50*time.Millisecond)
	require.Contains(t, b.MustRun("log", "--type", "connection-close"), "missed its heartbeats for 6s")
}

func TestRefusedClientsDoNotKeepTheBrokerAtItsLimit(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-connections", "1"), t: t}
	// A client that is refused neither answers nor closes its socket.
	try := func() (c *raw, admitted bool) {
		c = b.rawSocket()
		c.greet(plain(guest))
		c.open("/", usualTuning())
		_, admitted = c.method().(*wire.ConnectionOpenOk)
		return c, admitted
	}
	first, admitted := try()
	require.True(t, admitted)
	_, admitted = try()
	require.False(t, admitted)
	require.NoError(t, first.Close())
	harness.Await(t, "room for a connection", func() bool { _, admitted := try(); return admitted })
}
