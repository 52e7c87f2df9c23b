package cluster_test

import (
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/cluster"
)

func TestThreeNodesFoundAClusterAndAFourthJoins(t *testing.T) {
	c := startCluster(t)
	leader, follower, _ := c.roles()
	require.Equal(t, slices.Min(addressesOf(c.nodes)), leader.address, "the lowest address founds the cluster")
	require.ElementsMatch(t, addressesOf(c.nodes), follower.members())
	leader.connect().publish("a")

	fourth := c.newNode()
	require.NoError(t, follower.change("add", fourth))
	fourth.start()
	c.awaitLeader(c.nodes...)
	require.ElementsMatch(t, addressesOf(c.nodes), fourth.members())

	c.handOver(follower, fourth)
	require.Equal(t, []string{"a"}, fourth.connect().drain())
}

func TestClientsPublishAndConsumeThroughFollowers(t *testing.T) {
	leader, follower, other := startCluster(t).roles()
	consumer := other.connect()
	require.NoError(t, consumer.Qos(1, 0, false))
	deliveries, err := consumer.Consume(queueName, "", false, false, false, false, nil)
	require.NoError(t, err)

	follower.connect().publish("a", "b", "c")
	first := receive(t, deliveries)
	require.Equal(t, "a", string(first.Body))
	require.NoError(t, first.Ack(false))
	require.Equal(t, "b", string(receive(t, deliveries).Body))
	require.Equal(t, []string{"c"}, leader.connect().drain())
}

func TestFailoverKeepsConfirmedMessagesAndRequeuesUnackedOnes(t *testing.T) {
	c := startCluster(t)
	leader, follower, other := c.roles()
	client := follower.connect()
	client.publish("acked", "unacked")
	require.NoError(t, client.get().Ack(false))
	client.get()
	// This confirm also shows that the ack and the delivery before it are committed.
	client.publish("ready")

	// A leader whose disk fails stops without a handover.
	leader.diskFailed.Store(true)
	_, err := client.QueueDeclare("uncommitted", true, false, false, false, nil)
	require.Error(t, err)
	require.ErrorIs(t, leader.awaitExit(), syscall.EIO)
	require.NotNil(t, receive(t, client.closed))

	c.awaitLeader(follower, other)
	client = other.connect()
	client.publish("later")
	require.Equal(t, []string{"unacked*", "ready", "later"}, client.drain())

	client.publish("while it was down")
	leader.start()
	c.roles()
	c.handOver(other, leader)
	require.Equal(t, []string{"while it was down"}, leader.connect().drain())
}

func TestALeaderWithoutAMajorityConfirmsNothing(t *testing.T) {
	c := startCluster(t)
	leader, follower, other := c.roles()
	client := leader.connect()
	follower.stop()
	client.publish("confirmed")
	other.stop()
	require.False(t, client.send("unconfirmed"))
	require.NotNil(t, receive(t, client.closed))

	// The unconfirmed message may or may not be committed now.
	follower.start()
	c.awaitLeader(leader, follower)
	client = leader.connect()
	require.Equal(t, "confirmed", string(client.get().Body))
	client.publish("later")
}

func TestHandOverAndBackAgain(t *testing.T) {
	c := startCluster(t)
	first, second, other := c.roles()
	direct, relayed := first.connect(), other.connect()
	direct.publish("a", "b")
	direct.get()
	_, err := direct.QueueDeclare("exclusive", false, false, true, false, nil)
	require.NoError(t, err)

	c.handOver(other, second)
	require.Equal(t, amqp091.ConnectionForced, receive(t, direct.closed).Code)
	require.Equal(t, amqp091.ConnectionForced, receive(t, relayed.closed).Code)
	first.connect().publish("c")

	c.handOver(second, first)
	client := second.connect()
	client.publish("d")
	require.Equal(t, []string{"a*", "b", "c", "d"}, client.drain())
	_, err = client.QueueDeclarePassive("exclusive", false, false, true, false, nil)
	require.ErrorContains(t, err, "NOT_FOUND")
}

func TestARestartedFollowerCatchesUp(t *testing.T) {
	c := startCluster(t)
	leader, follower, _ := c.roles()
	direct, relayed := leader.connect(), follower.connect()
	relayed.publish("a")
	follower.stop()
	require.Equal(t, amqp091.ConnectionForced, receive(t, relayed.closed).Code)
	direct.publish("b")

	follower.start()
	c.roles()
	c.handOver(leader, follower)
	require.Equal(t, []string{"a", "b"}, follower.connect().drain())
}

func TestAllNodesRestart(t *testing.T) {
	c := startCluster(t)
	leader, follower, other := c.roles()
	leader.connect().publish("a")
	leader.stop()
	c.awaitLeader(follower, other).connect().publish("b")
	follower.stop()
	other.stop()

	for _, n := range c.nodes {
		n.start()
	}
	c.roles()
	require.Equal(t, []string{"a", "b"}, leader.connect().drain())
}

func TestANodeWithAnEmptiedDiskCopiesTheLog(t *testing.T) {
	c := startCluster(t)
	leader, follower, _ := c.roles()
	leader.connect().publish("a")
	follower.stop()
	require.NoError(t, os.RemoveAll(follower.dataDir))

	follower.start()
	c.roles()
	c.handOver(leader, follower)
	require.Equal(t, []string{"a"}, follower.connect().drain())
}

func TestARemovedNodeStops(t *testing.T) {
	c := startCluster(t)
	leader, follower, other := c.roles()
	require.ErrorContains(t, follower.change("remove", leader), "is the leader")
	require.NoError(t, follower.change("remove", other))
	require.ErrorIs(t, other.awaitExit(), cluster.ErrRemoved)
	require.ElementsMatch(t, []string{leader.address, follower.address}, leader.members())
	require.ErrorContains(t, leader.change("remove", follower), "two voters")
	follower.connect().publish("a")
}

// A pausedSocket reads nothing while its lock is held.
type pausedSocket struct {
	net.Conn
	paused *sync.Mutex
}

func (s pausedSocket) Read(b []byte) (int, error) {
	s.paused.Lock()
	defer s.paused.Unlock()
	return s.Conn.Read(b)
}

// A relayed client reaches the leader over TLS, which cannot continue after a write has timed out.
func TestARelayedConsumerMayPauseForSeconds(t *testing.T) {
	const messages = 40
	leader, follower, _ := startCluster(t).roles()
	publisher := leader.connect()
	publisher.publish(slices.Repeat([]string{strings.Repeat("x", 1<<20)}, messages)...)

	var paused sync.Mutex
	conn, err := amqp091.DialConfig("amqp://guest:guest@"+follower.amqpAddress, amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		socket, err := net.Dial(network, address)
		return &pausedSocket{Conn: socket, paused: &paused}, err
	}})
	require.NoError(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	require.NoError(t, err)
	deliveries, err := channel.Consume(queueName, "", true, false, false, false, nil)
	require.NoError(t, err)
	paused.Lock()
	time.Sleep(4 * time.Second)
	paused.Unlock()
	for range messages {
		require.Len(t, receive(t, deliveries).Body, 1<<20)
	}
}
