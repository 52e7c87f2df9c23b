//go:build partition && linux

package partition

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/bench/crash"
	"github.com/spoormq/spoor/test/harness"
)

// A cluster is nodes in the network, and their load.
type cluster struct {
	*harness.Cluster
	t       *testing.T
	network network
	load    *load
	certs   string
	// logs has what each node said before its latest start.
	logs []string
}

// startCluster returns once the queues are declared.
func startCluster(t *testing.T, nodes int, flags ...string) *cluster {
	c := &cluster{
		Cluster: harness.NewCluster(t, nodes, append([]string{"--cluster-timeout", "1s"}, flags...)...),
		t:       t, network: network(os.Getenv(networkVariable)), certs: t.TempDir(), logs: make([]string, nodes),
	}
	var hosts []string
	for i, n := range c.Nodes {
		n.Address, n.Wrapper = hostIP(i)+":"+clusterPort, []string{"ip", "netns", "exec", c.network.host(i)}
		hosts = append(hosts, hostIP(i))
		require.NoError(t, c.network.mend(i))
	}
	require.Zero(t, harness.Spawn(t, "", append([]string{"cluster", "certify", "--dir", c.certs}, hosts...)...).Wait().Status)
	// The first node founds the cluster with this log.
	first := c.Nodes[0]
	first.Start()
	first.MustRunWithInput(password, "user", "add", user, "--tag", "monitoring", "--password-stdin")
	first.MustRun("user", "grant", user)
	first.Stop()
	for i := range c.Nodes {
		c.launch(i)
	}
	c.retry("declaring the queues", func() error { return connect(t.Context(), first.AMQP, declare) })
	return c
}

// startLoad returns once every client is being served.
func (c *cluster) startLoad() harness.ClusterStatus {
	var addresses []string
	for _, n := range c.Nodes {
		addresses = append(addresses, n.AMQP)
	}
	c.load = newLoad(c.t, addresses)
	return c.awaitWhole()
}

// listening is the flags that give a node the same ports at each start.
func listening(i int) []string {
	return []string{"--amqp", hostIP(i) + ":5672", "--http", hostIP(i) + ":15672"}
}

func (c *cluster) launch(i int) {
	own := filepath.Join(c.certs, hostIP(i))
	c.Nodes[i].Launch(append(listening(i), "--cluster-ca", filepath.Join(c.certs, "ca.pem"), "--cluster-cert", own+".pem", "--cluster-key", own+".key")...)
}

// revive starts the nodes that have ended.
func (c *cluster) revive() {
	for i, n := range c.Nodes {
		if !slices.Contains(c.Running(), n) {
			c.logs[i] += n.Stderr()
			c.launch(i)
		}
	}
}

// retry is for what an election may interrupt, as a busy machine can cause one at any time.
func (c *cluster) retry(what string, try func() error) {
	c.t.Helper()
	var err error
	defer func() {
		if err != nil {
			c.t.Log(err)
		}
	}()
	harness.Await(c.t, what, func() bool { err = try(); return err == nil })
}

// awaitWhole waits until each client has been served in this phase, and each node votes and has caught up.
func (c *cluster) awaitWhole() (status harness.ClusterStatus) {
	c.t.Helper()
	c.retry("every client to be served", func() error {
		if waiting := c.load.unserved(); len(waiting) > 0 {
			return fmt.Errorf("these are not: %v", waiting)
		}
		return nil
	})
	var goal uint64
	c.retry("every node to vote and catch up", func() error {
		status = c.Nodes[0].Status()
		for _, n := range status.Nodes {
			if goal == 0 && n.Address == status.Leader {
				goal = n.Record
			}
		}
		if goal == 0 || status.Leader == "" || len(status.Nodes) != len(c.Nodes) || slices.ContainsFunc(status.Nodes, func(n harness.NodeStatus) bool {
			return !n.Voter || n.Record < goal || n.Role != "leader" && n.Role != "follower"
		}) {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	return status
}

// A verdict is a pass if it is zero.
type verdict struct {
	crash.Verdict
	// Unbacked counts confirms from a side without a majority.
	Unbacked int
}

// judge ends the load, and reads the queues through a node.
func (c *cluster) judge(through *harness.Node) (v verdict, confirmed int) {
	c.load.stop()
	for queue, name := range queues {
		c.retry("the messages of "+name, func() error {
			if err := noConnections(through); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(c.t.Context(), harness.Timeout)
			defer cancel()
			return connect(ctx, through.AMQP, func(ch *amqp.Channel) error {
				all, err := readAll(ch, queue)
				for _, d := range all {
					c.load.Remaining(queue, d.Body, d.Redelivered)
				}
				return err
			})
		})
	}
	v.Verdict, confirmed = c.load.Verdict()
	v.Unbacked = c.load.unbacked
	return v, confirmed
}

// noConnections fails while the leader has a client, which may yet change a queue.
func noConnections(n *harness.Node) error {
	client := http.Client{Timeout: 5 * time.Second}
	response, err := client.Get(fmt.Sprintf("http://%s:%s@%s/api/connections", user, password, n.HTTP))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var open []struct{ Name string }
	if err := json.NewDecoder(response.Body).Decode(&open); err != nil || len(open) > 0 {
		return fmt.Errorf("%s, and these connections are open: %v", response.Status, open)
	}
	return nil
}

// requireOneLog waits until the nodes have the same digest, and verify finds the same chain on each.
func (c *cluster) requireOneLog() {
	c.RequireAgreement()
	c.retry("the same chain on each node", func() error {
		var chains []string
		for _, n := range c.Nodes {
			var found struct{ Chain string }
			require.NoError(c.t, json.Unmarshal([]byte(n.MustRun("verify", "--json")), &found))
			require.NotEmpty(c.t, found.Chain)
			chains = append(chains, found.Chain)
		}
		if len(slices.Compact(slices.Clone(chains))) > 1 {
			return fmt.Errorf("they have %v", chains)
		}
		return nil
	})
}

var alarmingLine = regexp.MustCompile(`(?m)^.*(level=ERROR|panic).*$`)

// readLogs fails the test for an error in any, and returns them all.
func (c *cluster) readLogs() (all string) {
	for i, n := range c.Nodes {
		log := c.logs[i] + n.Stderr()
		if all += log; *logsFlag != "" {
			require.NoError(c.t, os.WriteFile(filepath.Join(*logsFlag, strings.ReplaceAll(c.t.Name(), "/", "-")+"-"+hostIP(i)), []byte(log), 0o600))
		}
		for _, line := range alarmingLine.FindAllString(log, 5) {
			c.t.Errorf("%s has logged: %s", n.Address, line)
		}
	}
	return all
}
