package test

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// startCluster makes the test parallel and gives it three nodes.
func startCluster(t *testing.T, flags ...string) *harness.Cluster {
	t.Helper()
	t.Parallel()
	return harness.StartCluster(t, 3, flags...)
}

func through(t *testing.T, n *harness.Node) *broker {
	return &broker{Broker: n.Broker, t: t, library: amqp091Library}
}

func TestClientsOfAnyNodeShareOneBroker(t *testing.T) {
	c := startCluster(t)
	for i, n := range c.Nodes {
		ch := through(t, n).channel()
		ch.queue("jobs", nil)
		ch.fill("jobs", string(rune('a'+i)))

		addresses := harness.DecodeLines[struct{ Address string }](t, c.AwaitStable().MustRun("log", "--json", "--type", "connection-open"))
		require.Equal(t, ch.conn.socket.LocalAddr().String(), addresses[i].Address, "the log has the client's own address")
	}
	through(t, c.Follower()).channel().requireHolds("jobs", "a b c")
	c.RequireAgreement()
	require.Len(t, c.Follower().Log("--message-id", "b"), 4, "a follower tells a message's story")

	c.Follower().MustRunWithInput("secret", "user", "add", "ann", "--password-stdin")
	require.Contains(t, c.AwaitStable().MustRun("user", "list"), "ann", "a follower passes a change on")
}

func TestFailoverIsCrashRecovery(t *testing.T) {
	c := startCluster(t)
	leader := c.AwaitStable()
	ch := through(t, c.Follower()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b", "c", "d")
	ch.prefetch(2)
	worker := ch.consume("jobs", "worker", nil)
	ch.must(worker.expect("a").Ack(false))
	worker.expect("b c")
	before := c.RequireAgreement()

	leader.Kill()
	_ = harness.Receive(t, "the end of the connection", ch.closed)
	next := c.AwaitStable()
	crash := harness.DecodeLines[harness.State](t, c.Follower().MustRun("postmortem", "--json"))[0]
	require.Equal(t, before, crash, "the new leader began with exactly the committed state")
	through(t, next).channel().requireHolds("jobs", "b* c* d")

	c.Launch()
	c.RequireAgreement()
}

func TestNothingIsConfirmedWithoutAMajority(t *testing.T) {
	c := startCluster(t, "--cluster-timeout", "2s")
	leader := c.AwaitStable()
	ch := through(t, leader).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "kept")
	for _, n := range c.Nodes {
		if n != leader {
			n.Kill()
		}
	}

	ch.post("jobs", "orphan")
	requireReply(t, harness.Receive(t, "connection.close", ch.conn.closed), amqp.ConnectionForced, "CONNECTION_FORCED - the cluster's leader has lost its majority")
	_, confirmed := <-ch.confirms
	require.False(t, confirmed)
	response, err := http.Get("http://" + leader.HTTP + "/health/ready")
	require.NoError(t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	require.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
	require.Contains(t, string(text), "cannot reach a majority")
	raw := through(t, leader).socket()
	_, err = amqp091Library.open(raw, guest)
	require.Error(t, err)
	require.Equal(t, 1, leader.Run("cluster", "status").Status)
	require.Empty(t, leader.Log("--message-id", "orphan"), "history has only what is committed")

	// The other nodes continue without the old leader, so its last block must be replaced by theirs.
	leader.Kill()
	for _, n := range c.Nodes {
		if n != leader {
			n.Launch()
		}
	}
	through(t, c.AwaitStable()).channel().fill("jobs", "later")
	c.Launch()
	c.RequireAgreement()
	through(t, leader).channel().requireHolds("jobs", "kept later")
}

func TestAPausedLeaderIsReplaced(t *testing.T) {
	c := startCluster(t, "--cluster-timeout", "2s")
	leader, follower := c.AwaitStable(), c.Follower()
	ch := through(t, follower).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")

	leader.Signal(syscall.SIGSTOP)
	_ = harness.Receive(t, "the follower to drop its client", ch.closed)
	harness.Await(t, "another leader", func() bool { s := follower.Status(); return s.Leader != "" && s.Leader != leader.Address })
	through(t, follower).channel().fill("jobs", "b")
	leader.Signal(syscall.SIGCONT)
	c.RequireAgreement()
	through(t, leader).channel().requireHolds("jobs", "a b")
}

func TestRollingRestartIsNotACrash(t *testing.T) {
	c := startCluster(t)
	ch := through(t, c.Follower()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")

	heir := c.Follower()
	require.Equal(t, heir.Address+" is the leader.\n", c.AwaitStable().MustRun("cluster", "handover", heir.Address))
	ch.conn.requireForcedClose()
	require.Same(t, heir, c.AwaitStable())
	for range c.Nodes {
		c.AwaitStable().Stop()
		c.Launch()
	}
	require.Empty(t, c.AwaitStable().Log("--type", "recovery"))
	through(t, c.Follower()).channel().requireHolds("jobs", "a")
}

func TestASingleBrokerGrowsIntoAClusterAndBack(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 3)
	first := c.Nodes[2]
	first.Start()
	ch := through(t, first).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	first.Stop()

	c.Launch()
	through(t, c.Nodes[0]).channel().fill("jobs", "b")
	c.RequireAgreement()
	for _, n := range c.Nodes {
		n.Kill()
	}
	last := c.Nodes[0]
	require.Contains(t, last.Serve().Wait().Stderr, "belongs to a cluster", "a node cannot run alone by mistake")

	last.MustRun("cluster", "detach", "--execute")
	last.Start()
	through(t, last).channel().fill("jobs", "c")
	last.Stop()
	c.Nodes[1].Launch()
	require.Contains(t, last.Serve(last.Flags()...).Wait().Stderr, "has a log of its own")

	c.Nodes[1].Stop()
	c.Nodes[1].Wipe()
	c.Nodes[2].Wipe()
	c.Launch()
	through(t, c.Nodes[1]).channel().requireHolds("jobs", "a b c")
}

func TestNodesAreAddedAndRemoved(t *testing.T) {
	c := startCluster(t)
	ch := through(t, c.AwaitStable()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")

	wiped := c.Follower()
	wiped.Kill()
	wiped.Wipe()
	c.Launch()
	require.Len(t, wiped.Log("--message-id", "a"), 2)

	gone := c.Follower()
	fourth := c.AddNode()
	fourth.Launch()
	harness.Await(t, "the refusal", func() bool { return strings.Contains(fourth.Stderr(), "run spoor cluster add "+fourth.Address) })
	gone.MustRun("cluster", "add", fourth.Address)
	leader := c.AwaitStable()
	require.Contains(t, leader.Run("cluster", "remove", leader.Address).Stderr, "handover first")
	leader.MustRun("cluster", "remove", gone.Address)
	require.Contains(t, gone.Wait().Stderr, "has been removed")

	var standings []string
	for _, e := range fourth.Log("--type", "members")[5:] {
		standings = append(standings, e.Reason)
	}
	require.Equal(t, "replaced learner voter invited learner voter removed", strings.Join(standings, " "))
	leader.Kill()
	through(t, c.AwaitStable()).channel().requireHolds("jobs", "a")
}

func TestUntrustedNodesAreRejected(t *testing.T) {
	c := startCluster(t)
	other := harness.StartCluster(t, 2)
	stranger, absent := other.Nodes[0], c.Follower()
	for _, n := range other.Nodes {
		n.Stop()
	}
	absent.Stop()

	// This node's certificate is from another CA.
	impostor := harness.New(t).Serve(append(stranger.Flags(), "--cluster", absent.Address, "--cluster-peers", "")...)
	harness.Await(t, "the leader's complaint", func() bool {
		const complaint = "not from a CA in this node's cluster-ca"
		leader := c.AwaitStable()
		return strings.Contains(leader.Run("cluster", "status").Stdout, complaint) && strings.Contains(leader.Stderr(), complaint)
	})
	impostor.Signal(syscall.SIGTERM)
	require.Zero(t, impostor.Wait().Status)

	require.Contains(t, stranger.Serve(absent.Flags()...).Wait().Stderr, "is the data directory of the node "+stranger.Address)
}
