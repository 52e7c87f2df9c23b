package cluster_test

import (
	"os"
	"slices"
	"syscall"
	"testing"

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
