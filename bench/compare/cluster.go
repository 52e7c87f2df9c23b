package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/record/field"
)

// clusterNodes is the size of the clusters that are compared.
const clusterNodes = 3

// clusterPortOffset is how far a Spoor node's cluster port is above its AMQP port.
const clusterPortOffset = 10000

// longestFailover is how long to wait for a failover before giving up.
const longestFailover = 2 * time.Minute

// A ClusterLauncher starts a cluster whose first node is the leader.
type ClusterLauncher struct {
	// Nodes returns a launcher for each node. dir is for files that the nodes share, and is removed
	// afterwards.
	Nodes func(dir string) ([]*process.Launcher, error)
	Dir   string
	// Formed, if set, fails until a node with the given data directory has all the others as voters.
	Formed func(ctx context.Context, data string) error
}

// copyForNodes returns a launcher for each node, on every second port. edit changes a node's command line.
func copyForNodes(single *process.Launcher, edit func(command []string, port int) []string) (nodes []*process.Launcher) {
	for i := range clusterNodes {
		node := *single
		node.Port += 2 * i
		node.Command = func(dir string, port int) []string { return edit(single.Command(dir, port), port) }
		nodes = append(nodes, &node)
	}
	return nodes
}

// SpoorCluster runs three of the single Spoor, with certificates from a new CA.
func SpoorCluster(single *process.Launcher) *ClusterLauncher {
	const host = "127.0.0.1"
	address := func(port int) string { return host + ":" + strconv.Itoa(port+clusterPortOffset) }
	return &ClusterLauncher{
		Dir: single.Dir,
		Nodes: func(dir string) (nodes []*process.Launcher, err error) {
			var peers []string
			nodes = copyForNodes(single, func(command []string, port int) []string {
				return append(command, "--cluster", address(port), "--cluster-peers", strings.Join(peers, ","),
					"--cluster-ca", filepath.Join(dir, "ca.pem"), "--cluster-cert", filepath.Join(dir, host+".pem"), "--cluster-key", filepath.Join(dir, host+".key"))
			})
			for _, node := range nodes {
				peers = append(peers, address(node.Port))
			}
			_, err = cluster.Certify(dir, []string{host})
			return nodes, err
		},
		Formed: func(ctx context.Context, data string) error {
			status, err := api.ClusterStatus(ctx, data, api.Options{})
			if err == nil && (status.Leader != status.Node || slices.ContainsFunc(status.Nodes, func(n cluster.NodeStatus) bool { return !n.Voter })) {
				err = errors.New("the first node does not lead three voters")
			}
			return err
		},
	}
}

// PeerCluster runs three of the single RabbitMQ, which find each other through an extra configuration
// file. nodeName is their Erlang name, with PORT for the AMQP port.
func PeerCluster(single *process.Launcher, nodeName string) *ClusterLauncher {
	return &ClusterLauncher{Dir: single.Dir, Nodes: func(dir string) ([]*process.Launcher, error) {
		path, err := filepath.Abs(filepath.Join(dir, "cluster.conf"))
		nodes := copyForNodes(single, func(command []string, _ int) []string {
			return append([]string{"env", "RABBITMQ_CONFIG_FILES=" + path, "PEER_CLUSTER_PORT=" + strconv.Itoa(single.Port)}, command...)
		})
		settings := "cluster_formation.peer_discovery_backend = classic_config\n"
		for i, node := range nodes {
			settings += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, strings.ReplaceAll(nodeName, "PORT", strconv.Itoa(node.Port)))
		}
		return nodes, errors.Join(err, os.WriteFile(path, []byte(settings), 0o600))
	}}
}

// launchedCluster is a running cluster.
type launchedCluster struct {
	dir   string
	nodes []*process.Broker
}

// launch starts the cluster, and warms it up with w at one node. The caller must call discard, also after
// an error.
func (l *ClusterLauncher) launch(ctx context.Context, node int, w bench.Workload) (c *launchedCluster, err error) {
	c = &launchedCluster{}
	if c.dir, err = os.MkdirTemp(l.Dir, "spoor-bench-"); err != nil {
		return c, err
	}
	launchers, err := l.Nodes(c.dir)
	for i := 0; i < len(launchers) && err == nil; i++ {
		var dir string
		if dir, err = os.MkdirTemp(c.dir, "node-"); err == nil {
			c.nodes = append(c.nodes, launchers[i].Prepare(dir))
			err = c.nodes[i].Start()
		}
	}
	for _, p := range c.nodes {
		if err == nil {
			err = p.AwaitLogin(ctx)
		}
	}
	if err == nil && l.Formed != nil {
		err = c.nodes[0].Retry(ctx, func(ctx context.Context) error { return l.Formed(ctx, c.nodes[0].DataDir) })
	}
	if err == nil {
		w.Duration = warmUpFor(w)
		_, err = c.run(ctx, node, w)
	}
	return c, err
}

func (c *launchedCluster) discard() error {
	for _, p := range c.nodes {
		p.Kill()
	}
	return os.RemoveAll(c.dir)
}

// run loads one node, and counts the CPU of all.
func (c *launchedCluster) run(ctx context.Context, node int, w bench.Workload) (bench.Result, error) {
	others := slices.Delete(slices.Clone(c.nodes), node, node+1)
	return runChecked(ctx, bench.LaunchedTarget(c.nodes[node], others...), w)
}

// failOver stops the first node with end, and returns the time until the second node confirms a message to
// a queue that the first declared. It fails on a peer that has not replicated that queue.
func (c *launchedCluster) failOver(ctx context.Context, end func(*process.Broker) error) (time.Duration, error) {
	const queue = "spoor-bench-failover"
	if err := confirmOne(ctx, c.nodes[0], &wire.QueueDeclare{Queue: queue, Durable: true, Arguments: client.QueueArguments("quorum")}); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestFailover, errors.New("no confirm came after the leader was stopped"))
	defer cancel()
	began := time.Now()
	if err := end(c.nodes[0]); err != nil {
		return 0, err
	}
	err := c.nodes[1].Retry(ctx, func(ctx context.Context) error {
		return confirmOne(ctx, c.nodes[1], &wire.QueueDeclare{Queue: queue, Passive: true})
	})
	return time.Since(began), err
}

func confirmOne(ctx context.Context, p *process.Broker, declare *wire.QueueDeclare) error {
	c, err := p.Dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Do(declare, &wire.ConfirmSelect{}); err != nil {
		return err
	}
	frames := wire.AppendMethod(nil, client.Channel, &wire.BasicPublish{RoutingKey: declare.Queue, Mandatory: true})
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: client.Persistent})
	_, err = client.RoundTrip[*wire.BasicAck](c, wire.AppendContent(frames, client.Channel, c.FrameMax, properties, []byte("x")))
	return err
}

// ClusterComparison runs a workload against two clusters in turn, on one machine.
//
// Neither is suspended between runs, since it would start an election on resuming. Instead Spoor's cluster
// is started for each run, and is not running during the peer's.
type ClusterComparison struct {
	// Peer may be nil.
	Spoor, Peer *ClusterLauncher
	Rounds      int
	Progress    func(contender string, round int, r bench.Result)
}

// ClusterResult is the outcome of a ClusterComparison.
type ClusterResult struct {
	Workload bench.Workload `json:"workload"`
	// Summaries are Spoor's with the load on its leader, then on a follower, then any peer's.
	Summaries []Summary `json:"standings"`
	// The times from stopping the leader to the next confirm: with SIGKILL, and with SIGSTOP, which looks
	// to the other nodes like a lost machine. The peer's is measured once.
	Killed     []time.Duration `json:"killed_ns"`
	Silenced   []time.Duration `json:"silenced_ns"`
	PeerKilled time.Duration   `json:"peer_killed_ns,omitzero"`
}

// Compare runs the rounds. A run that fails its verdict is an error.
func (c *ClusterComparison) Compare(ctx context.Context, w bench.Workload) (result ClusterResult, err error) {
	w.QueueType, result.Workload = "quorum", w
	kill := func(p *process.Broker) error { p.Kill(); return nil }
	type contender struct {
		name string
		run  func() (bench.Result, error)
		runs []bench.Result
	}
	contenders := []*contender{
		{name: "Spoor", run: func() (bench.Result, error) { return c.runSpoor(ctx, 0, w, kill, &result.Killed) }},
		{name: "through a follower", run: func() (bench.Result, error) {
			return c.runSpoor(ctx, 1, w, (*process.Broker).Suspend, &result.Silenced)
		}},
	}
	var peer *launchedCluster
	if c.Peer != nil {
		peer, err = c.Peer.launch(ctx, 0, w)
		defer func() { err = errors.Join(err, peer.discard()) }()
		if err != nil {
			return result, err
		}
		contenders = append(contenders, &contender{name: "peer quorum", run: func() (bench.Result, error) { return peer.run(ctx, 0, w) }})
	}
	for round := range c.Rounds {
		for _, next := range contenders {
			r, err := next.run()
			if err != nil {
				return result, fmt.Errorf("%s, %s: %w", w.Name, next.name, err)
			}
			c.Progress(next.name, round+1, r)
			next.runs = append(next.runs, r)
		}
	}
	for _, done := range contenders {
		result.Summaries = append(result.Summaries, summarize(done.name, done.runs))
	}
	if peer != nil {
		result.PeerKilled, err = peer.failOver(ctx, kill)
	}
	return result, err
}

// runSpoor stops the leader right after the load, when the followers have the most records left to apply.
func (c *ClusterComparison) runSpoor(ctx context.Context, node int, w bench.Workload, end func(*process.Broker) error, times *[]time.Duration) (r bench.Result, err error) {
	nodes, err := c.Spoor.launch(ctx, node, w)
	defer func() { err = errors.Join(err, nodes.discard()) }()
	if err == nil {
		r, err = nodes.run(ctx, node, w)
	}
	if err != nil {
		return r, err
	}
	took, err := nodes.failOver(ctx, end)
	*times = append(*times, took)
	return r, err
}
