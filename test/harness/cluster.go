package harness

import (
	"encoding/json"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Cluster is a few nodes on loopback. When the test ends, each must stop cleanly and pass spoor verify.
type Cluster struct {
	Nodes []*Node

	t     testing.TB
	certs string
	flags []string
}

// Node is a broker with an address in a cluster.
type Node struct {
	*Broker
	Address string
	cluster *Cluster
}

// StartCluster starts nodes with the given flags, and returns once all are voters.
func StartCluster(t testing.TB, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := NewCluster(t, nodes, flags...)
	c.Launch()
	return c
}

// NewCluster is [StartCluster] without the start.
func NewCluster(t testing.TB, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, certs: t.TempDir(), flags: flags}
	require.Zero(t, Spawn(t, "", "cluster", "certify", "--dir", c.certs, "127.0.0.1").Wait().Status)
	for range nodes {
		c.AddNode()
	}
	return c
}

// AddNode appends a node to Nodes. It neither starts the node nor adds it to the membership.
func (c *Cluster) AddNode() *Node {
	n := &Node{Broker: New(c.t), Address: loopback(ReservePorts(c.t, 0)), cluster: c}
	c.Nodes = append(c.Nodes, n)
	return n
}

// Launch starts the nodes that are not running, and returns once all are voters.
func (c *Cluster) Launch() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if !n.running {
			n.Launch()
		}
	}
	c.AwaitStable()
}

// Flags returns the flags of spoor serve for this node.
func (n *Node) Flags() []string {
	c, peers := n.cluster, []string{}
	for _, peer := range c.Nodes {
		peers = append(peers, peer.Address)
	}
	// A busy machine must not cause elections.
	return slices.Concat([]string{"--cluster-timeout", "5s"}, c.flags, []string{
		"--cluster", n.Address, "--cluster-peers", strings.Join(peers, ","), "--cluster-ca", filepath.Join(c.certs, "ca.pem"),
		"--cluster-cert", filepath.Join(c.certs, "127.0.0.1.pem"), "--cluster-key", filepath.Join(c.certs, "127.0.0.1.key"),
	})
}

var startingLine = regexp.MustCompile(`msg=starting amqp=(\S+) http=(\S+)\s`)

// Launch starts the node, and returns once it listens. It may have no majority.
func (n *Node) Launch(flags ...string) {
	n.t.Helper()
	n.start(startingLine, append(n.Flags(), flags...))
}

// Wipe empties a stopped node's data directory.
func (n *Node) Wipe() {
	n.t.Helper()
	require.NoError(n.t, os.RemoveAll(n.Dir))
}

// Ready reports whether /health/ready succeeds.
func (n *Node) Ready() bool {
	response, err := http.Get("http://" + n.HTTP + "/health/ready")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// ClusterStatus is the output of spoor cluster status.
type ClusterStatus struct {
	Leader string
	Term   uint64
	Format int
	Nodes  []NodeStatus
}

// NodeStatus is one node in a [ClusterStatus].
type NodeStatus struct {
	Address, Role string
	Voter         bool
	Record, Lag   uint64
}

// Status runs spoor cluster status. It returns the zero value if the command fails.
func (n *Node) Status() (s ClusterStatus) {
	_ = json.Unmarshal([]byte(n.Run("cluster", "status", "--json").Stdout), &s)
	return s
}

// Running returns the nodes that have been started and not stopped.
func (c *Cluster) Running() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.running })
}

// AwaitStable waits until each running node is ready, is a voter and has every committed record. It
// returns the leader.
func (c *Cluster) AwaitStable() (leader *Node) {
	c.t.Helper()
	Await(c.t, "the cluster to be stable", func() bool {
		running := c.Running()
		for _, n := range running {
			require.False(c.t, n.process.Exited(), "%s has ended", n.Address)
			if !n.Ready() {
				return false
			}
		}
		leader = nil
		status := running[0].Status()
		for _, n := range running {
			i := slices.IndexFunc(status.Nodes, func(s NodeStatus) bool { return s.Address == n.Address })
			if i < 0 || !status.Nodes[i].Voter || status.Nodes[i].Lag > 0 || status.Nodes[i].Role != "leader" && status.Nodes[i].Role != "follower" {
				return false
			}
			if n.Address == status.Leader {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// Follower returns a running node that does not lead.
func (c *Cluster) Follower() *Node {
	c.t.Helper()
	leader, running := c.AwaitStable(), c.Running()
	return running[slices.IndexFunc(running, func(n *Node) bool { return n != leader })]
}

// RequireAgreement waits until the running nodes have the same state after the same record, and returns it.
func (c *Cluster) RequireAgreement() (state State) {
	c.t.Helper()
	Await(c.t, "the nodes to reach the same record", func() bool {
		c.AwaitStable()
		running := c.Running()
		state = running[0].State()
		for _, n := range running[1:] {
			other := n.State()
			if other.Record != state.Record {
				return false
			}
			require.Equal(c.t, state, other)
		}
		return true
	})
	return state
}

// ReservePorts returns a port, and reserves port+offset for each offset (from -10,000 to 100) until the
// test ends. The ports are below the ephemeral range, where another socket could take a stopped node's
// port.
func ReservePorts(t testing.TB, offsets ...int) int {
	t.Helper()
	for {
		port := 20000 + rand.IntN(10000)
		if !slices.ContainsFunc(offsets, func(offset int) bool { return !reserve(t, loopback(port+offset)) }) {
			return port
		}
	}
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func reserve(t testing.TB, address string) bool {
	// Binding the same port for UDP reserves it against other tests, and leaves the TCP port free.
	token, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { token.Close() })
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}
