package test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestJoiningLogsNoIndexWarning(t *testing.T) {
	c := startCluster(t)
	follower := c.Follower()
	for _, n := range c.Nodes {
		require.NotContains(t, n.Stderr(), "rebuilding the index")
	}

	follower.Stop()
	through(t, follower).deleteIndex()
	c.Launch()
	require.Contains(t, follower.Stderr(), "rebuilding the index", "one that has lost its index still says so")
}

// The timeout is longer than the harness waits for a process to end.
func TestLastNodeStopsWithoutWaiting(t *testing.T) {
	c := startCluster(t, "--cluster-timeout", "1m")
	leader := c.AwaitStable()
	ch := through(t, leader).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	followers := slices.DeleteFunc(c.Running(), func(n *harness.Node) bool { return n == leader })
	for _, n := range followers {
		n.Stop()
	}
	leader.Stop()

	// With one follower, only the old leader's longer log can win.
	leader.Launch("--cluster-timeout", "2s")
	followers[0].Launch("--cluster-timeout", "2s")
	require.Empty(t, c.AwaitStable().Log("--type", "recovery"), "its stop was on its disk")
	through(t, leader).channel().requireHolds("jobs", "a")
}
