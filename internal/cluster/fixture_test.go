package cluster_test

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/server"
	"github.com/spoormq/spoor/test/harness"
)

const (
	// waitLimit bounds every wait. Only a failing test reaches it.
	waitLimit = time.Minute
	pollEvery = 10 * time.Millisecond
	queueName = "jobs"
)

// A testCluster is whole servers in this process, on loopback. The tests use
// only what an operator and a client can: the admin socket and the AMQP port.
type testCluster struct {
	t       *testing.T
	certDir string
	nodes   []*testNode
}

type testNode struct {
	c                             *testCluster
	address, amqpAddress, dataDir string

	cancel context.CancelFunc
	// ended gets the server's result. It is nil unless the node has been started.
	ended chan error
	// diskFailed fails every file operation of the log.
	diskFailed atomic.Bool
}

// startCluster returns once three nodes are voters and have the durable queue queueName.
func startCluster(t *testing.T) *testCluster {
	t.Parallel()
	c := &testCluster{t: t, certDir: t.TempDir()}
	_, err := cluster.Certify(c.certDir, []string{"127.0.0.1"})
	require.NoError(t, err)
	founders := []*testNode{c.newNode(), c.newNode(), c.newNode()}
	for _, n := range founders {
		n.start()
	}
	_, err = c.awaitLeader(founders...).connect().QueueDeclare(queueName, true, false, false, false, nil)
	require.NoError(t, err)
	return c
}

func (c *testCluster) newNode() *testNode {
	port := harness.ReservePorts(c.t, 0, 1)
	loopback := func(offset int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port+offset)) }
	n := &testNode{c: c, address: loopback(0), amqpAddress: loopback(1), dataDir: c.t.TempDir()}
	c.nodes = append(c.nodes, n)
	c.t.Cleanup(func() {
		if n.ended != nil {
			n.cancel()
			_ = n.awaitExit()
		}
	})
	return n
}

func (n *testNode) start() {
	c := n.c
	config := server.Config{
		DataDir: n.dataDir, AMQP: n.amqpAddress, Version: "test",
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)).With("node", n.address),
		Cluster: server.Cluster{
			Address: n.address, Peers: addressesOf(c.nodes[:3]),
			Cert: filepath.Join(c.certDir, "127.0.0.1.pem"), Key: filepath.Join(c.certDir, "127.0.0.1.key"), CA: filepath.Join(c.certDir, "ca.pem"),
		},
	}
	n.diskFailed.Store(false)
	config.Log.Intercept = func(string, string) error {
		if n.diskFailed.Load() {
			return syscall.EIO
		}
		return nil
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	ended := make(chan error, 1)
	n.cancel, n.ended = cancel, ended
	go func() { ended <- server.Run(ctx, config) }()
}

// stop stops the node cleanly.
func (n *testNode) stop() {
	n.cancel()
	require.NoError(n.c.t, n.awaitExit())
}

// awaitExit returns the server's result.
func (n *testNode) awaitExit() error {
	err := receive(n.c.t, n.ended)
	n.ended = nil
	return err
}

func (n *testNode) status() (*cluster.Status, error) {
	return api.ClusterStatus(n.c.t.Context(), n.dataDir, api.Options{})
}

// change runs `spoor cluster VERB` on this node.
func (n *testNode) change(verb string, target *testNode) error {
	change := api.ClusterChange{Verb: api.ClusterVerb(verb), Node: target.address, Operator: "test"}
	return api.ChangeCluster(n.c.t.Context(), n.dataDir, api.Options{LockTimeout: waitLimit}, change)
}

// awaitLeader waits until the given nodes are voters that have caught up with one of them, and returns that leader.
func (c *testCluster) awaitLeader(nodes ...*testNode) (leader *testNode) {
	c.t.Helper()
	addresses := addressesOf(nodes)
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		var leaders []string
		for _, n := range nodes {
			status, err := n.status()
			require.NoError(t, err)
			ready := slices.DeleteFunc(slices.Clone(status.Nodes), func(s cluster.NodeStatus) bool {
				return !slices.Contains(addresses, s.Address) || !s.Voter || s.Lag > 0 || s.Vitals == nil
			})
			require.Len(t, ready, len(nodes), "%+v", status)
			leaders = append(leaders, status.Leader)
		}
		require.Len(t, slices.Compact(leaders), 1)
		require.Contains(t, addresses, leaders[0])
		leader = nodes[slices.Index(addresses, leaders[0])]
	}, waitLimit, pollEvery)
	return leader
}

// roles waits for the three founders, and returns the leader first.
func (c *testCluster) roles() (leader, follower, other *testNode) {
	leader = c.awaitLeader(c.nodes[:3]...)
	rest := slices.DeleteFunc(slices.Clone(c.nodes[:3]), func(n *testNode) bool { return n == leader })
	return leader, rest[0], rest[1]
}

// handOver asks, through any node, for a new leader, and waits until every node follows it.
func (c *testCluster) handOver(through, to *testNode) {
	c.t.Helper()
	require.NoError(c.t, through.change("handover", to))
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		status, err := through.status()
		require.NoError(t, err)
		require.Equal(t, to.address, status.Leader)
	}, waitLimit, pollEvery)
	require.Same(c.t, to, c.awaitLeader(c.nodes...))
}

// members returns the addresses that this node lists as its cluster's.
func (n *testNode) members() (addresses []string) {
	status, err := n.status()
	require.NoError(n.c.t, err)
	for _, s := range status.Nodes {
		addresses = append(addresses, s.Address)
	}
	return addresses
}

func addressesOf(nodes []*testNode) (addresses []string) {
	for _, n := range nodes {
		addresses = append(addresses, n.address)
	}
	return addresses
}

// A testClient is a channel in confirm mode, on a connection of its own.
type testClient struct {
	*amqp091.Channel
	t      *testing.T
	closed chan *amqp091.Error
}

// connect retries, since a node refuses clients while no leader serves.
func (n *testNode) connect() *testClient {
	t := n.c.t
	var conn *amqp091.Connection
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var err error
		conn, err = amqp091.Dial("amqp://guest:guest@" + n.amqpAddress)
		require.NoError(t, err)
	}, waitLimit, pollEvery)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	return &testClient{channel, t, conn.NotifyClose(make(chan *amqp091.Error, 1))}
}

// send publishes a persistent message, and reports whether it was confirmed.
func (c *testClient) send(body string) bool {
	ctx, cancel := context.WithTimeout(c.t.Context(), waitLimit)
	defer cancel()
	confirm, err := c.PublishWithDeferredConfirmWithContext(ctx, "", queueName, false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte(body)})
	require.NoError(c.t, err)
	confirmed, err := confirm.WaitContext(ctx)
	require.NoError(c.t, err)
	return confirmed
}

func (c *testClient) publish(bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		require.True(c.t, c.send(body), "%s was not confirmed", body)
	}
}

// get takes the next message and leaves it unacked.
func (c *testClient) get() amqp091.Delivery {
	d, ok, err := c.Get(queueName, false)
	require.NoError(c.t, err)
	require.True(c.t, ok)
	return d
}

// drain empties the queue and returns the bodies, with a star after those that were redelivered.
func (c *testClient) drain() (bodies []string) {
	for {
		d, ok, err := c.Get(queueName, true)
		require.NoError(c.t, err)
		if !ok {
			return bodies
		}
		if d.Redelivered {
			d.Body = append(d.Body, '*')
		}
		bodies = append(bodies, string(d.Body))
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitLimit):
		require.FailNow(t, "nothing arrived")
	}
	return value
}
