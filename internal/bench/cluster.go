package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// clusterNodes is the size of the clusters that are compared.
const clusterNodes = 3

// longestFailover is when a cluster is taken to have none.
const longestFailover = 2 * time.Minute

// ClusterLauncher starts a cluster of our own, whose first node leads.
type ClusterLauncher struct {
	// Nodes returns their launchers. dir is for files that they share, and is removed afterwards.
	Nodes func(dir string) ([]*Launcher, error)
	Dir   string
	// Formed, if set, fails until a node with the given data directory has all the others as voters.
	Formed func(ctx context.Context, data string) error
}

// Nodes returns copies of the launcher on ports of their own, whose commands edit changes.
func (l *Launcher) Nodes(edit func(command []string, port int) []string) (nodes []*Launcher) {
	for i := range clusterNodes {
		node := *l
		node.Port += 2 * i
		node.Command = func(dir string, port int) []string { return edit(l.Command(dir, port), port) }
		nodes = append(nodes, &node)
	}
	return nodes
}

// PeerCluster has RabbitMQ's nodes find each other through a further file of settings.
func PeerCluster(single *Launcher, nodeName string) *ClusterLauncher {
	return &ClusterLauncher{Dir: single.Dir, Nodes: func(dir string) ([]*Launcher, error) {
		path, err := filepath.Abs(filepath.Join(dir, "cluster.conf"))
		nodes := single.Nodes(func(command []string, _ int) []string {
			return append([]string{"env", "RABBITMQ_CONFIG_FILES=" + path}, command...)
		})
		settings := "cluster_formation.peer_discovery_backend = classic_config\n"
		for i, node := range nodes {
			settings += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, strings.ReplaceAll(nodeName, "PORT", strconv.Itoa(node.Port)))
		}
		return nodes, errors.Join(err, os.WriteFile(path, []byte(settings), 0o600))
	}}
}

// launchedCluster is a cluster that runs.
type launchedCluster struct {
	dir   string
	nodes []*process
}

// launch returns once each node lets a client in. The caller must discard the cluster, also after an error.
func (l *ClusterLauncher) launch(ctx context.Context) (c *launchedCluster, err error) {
	c = &launchedCluster{}
	if c.dir, err = os.MkdirTemp(l.Dir, "spoor-bench-"); err != nil {
		return c, err
	}
	launchers, err := l.Nodes(c.dir)
	for i := 0; i < len(launchers) && err == nil; i++ {
		var dir string
		if dir, err = os.MkdirTemp(c.dir, "node-"); err == nil {
			c.nodes = append(c.nodes, launchers[i].in(dir))
			err = c.nodes[i].start()
		}
	}
	for _, p := range c.nodes {
		if err == nil {
			err = p.awaitLogin(ctx)
		}
	}
	if err == nil && l.Formed != nil {
		err = c.nodes[0].retry(ctx, func(ctx context.Context) error { return l.Formed(ctx, c.nodes[0].data) })
	}
	return c, err
}

func (c *launchedCluster) discard() error {
	for _, p := range c.nodes {
		p.kill()
	}
	return os.RemoveAll(c.dir)
}

// run loads one node, and counts the CPU of all.
func (c *launchedCluster) run(ctx context.Context, node int, w Workload) (Result, error) {
	target := c.nodes[node].target()
	target.launched = nil // one node's metrics would tell only a part
	for i, p := range c.nodes {
		if i != node {
			target.otherPIDs = append(target.otherPIDs, p.cmd.Process.Pid)
		}
	}
	r, err := Run(ctx, target, w)
	return r, cmp.Or(err, r.Verdict.Err())
}

func (c *launchedCluster) warmUp(ctx context.Context, node int, w Workload) error {
	w.Duration = warmUpFor(w)
	_, err := c.run(ctx, node, w)
	return err
}

// failOver ends the first node, and returns the time until the second confirms a
// message, for a queue that the first declared. A peer that has not replicated it fails.
func (c *launchedCluster) failOver(ctx context.Context, end func(*process) error) (time.Duration, error) {
	const queue = "spoor-bench-failover"
	if err := confirmOne(ctx, c.nodes[0].target(), &wire.QueueDeclare{Queue: queue, Durable: true, Arguments: queueArguments("quorum")}); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestFailover, errors.New("no confirm came after the leader's end"))
	defer cancel()
	began := time.Now()
	if err := end(c.nodes[0]); err != nil {
		return 0, err
	}
	err := c.nodes[1].retry(ctx, func(ctx context.Context) error {
		return confirmOne(ctx, c.nodes[1].target(), &wire.QueueDeclare{Queue: queue, Passive: true})
	})
	return time.Since(began), err
}

func confirmOne(ctx context.Context, target Target, declare *wire.QueueDeclare) error {
	c, err := dial(ctx, target)
	if err != nil {
		return err
	}
	defer c.close()
	if _, err := call[*wire.QueueDeclareOk](c, declare); err != nil {
		return err
	}
	if _, err := call[*wire.ConfirmSelectOk](c, &wire.ConfirmSelect{}); err != nil {
		return err
	}
	frames := wire.AppendMethod(nil, channelID, &wire.BasicPublish{RoutingKey: declare.Queue, Mandatory: true})
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: persistent})
	_, err = exchange[*wire.BasicAck](c, wire.AppendContent(frames, channelID, c.frameMax, properties, []byte("x")))
	return err
}

// ClusterComparison runs a workload against two clusters in turn, on this one machine.
//
// A suspended cluster would hold an election on waking, so none is. Instead Spoor's
// is started for each turn, and does not run during the peer's.
type ClusterComparison struct {
	// Peer may be nil.
	Spoor, Peer *ClusterLauncher
	Rounds      int
	Progress    func(contender string, round int, r Result)
}

// ClusterResult is the outcome of a ClusterComparison.
type ClusterResult struct {
	Workload Workload `json:"workload"`
	// Standings are Spoor's with the load on its leader, then on a follower, then any peer's.
	Standings []Standing `json:"standings"`
	// These are the times from the leader's end to the next confirm: after SIGKILL, and after
	// SIGSTOP, which is to the others as if its machine had gone. The peer's is taken once.
	Killed     []time.Duration `json:"killed_ns"`
	Silenced   []time.Duration `json:"silenced_ns"`
	PeerKilled time.Duration   `json:"peer_killed_ns,omitzero"`
}

// Compare runs the rounds. A run that fails its verdict is an error.
func (c *ClusterComparison) Compare(ctx context.Context, w Workload) (result ClusterResult, err error) {
	w.QueueType, result.Workload = "quorum", w
	kill := func(p *process) error { p.kill(); return nil }
	var peer *launchedCluster
	names := []string{"Spoor", "through a follower"}
	if c.Peer != nil {
		peer, err = c.Peer.launch(ctx)
		defer func() { err = errors.Join(err, peer.discard()) }()
		if names = append(names, "peer quorum"); err == nil {
			err = peer.warmUp(ctx, 0, w)
		}
	}
	runs := make([][]Result, len(names))
	for round := 1; round <= c.Rounds && err == nil; round++ {
		for i := 0; i < len(names) && err == nil; i++ {
			var r Result
			switch i {
			case 0:
				r, err = c.spoorsTurn(ctx, 0, w, kill, &result.Killed)
			case 1:
				r, err = c.spoorsTurn(ctx, 1, w, (*process).suspend, &result.Silenced)
			default:
				r, err = peer.run(ctx, 0, w)
			}
			if err != nil {
				return result, fmt.Errorf("%s, %s: %w", w.Name, names[i], err)
			}
			c.Progress(names[i], round, r)
			runs[i] = append(runs[i], r)
		}
	}
	for i, name := range names {
		result.Standings = append(result.Standings, standing(name, runs[i]))
	}
	if peer != nil && err == nil {
		result.PeerKilled, err = peer.failOver(ctx, kill)
	}
	return result, err
}

// spoorsTurn ends the leader right after the load, while the followers have most to fold.
func (c *ClusterComparison) spoorsTurn(ctx context.Context, node int, w Workload, end func(*process) error, times *[]time.Duration) (r Result, err error) {
	cluster, err := c.Spoor.launch(ctx)
	defer func() { err = errors.Join(err, cluster.discard()) }()
	if err == nil {
		err = cluster.warmUp(ctx, node, w)
	}
	if err == nil {
		r, err = cluster.run(ctx, node, w)
	}
	if err != nil {
		return r, err
	}
	took, err := cluster.failOver(ctx, end)
	*times = append(*times, took)
	return r, err
}
