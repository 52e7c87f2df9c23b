package test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// reached is the end of the log in the output of backup, restore, head or verify.
type reached struct{ Record, Records uint64 }

func reachOf(t *testing.T, b *harness.Broker, args ...string) reached {
	t.Helper()
	return harness.DecodeLines[reached](t, b.MustRun(append(args, "--json")...))[0]
}

func TestAnyNodeIsBackedUpAndABackupGrowsIntoACluster(t *testing.T) {
	c, place := startCluster(t), t.TempDir()
	leader, follower := c.AwaitStable(), c.Follower()
	ch := through(t, leader).channel()
	ch.queue("jobs", nil)

	// The last block of each of these backups has records, and no later header to say that they were committed.
	for i, n := range c.Nodes {
		ch.fill("jobs", string(rune('a'+i)))
		c.AwaitStable()
		end := reachOf(t, n.Broker, "backup", "--to", place).Record
		require.Equal(t, end, reachOf(t, n.Broker, "verify", "--backup", place).Records)
	}

	follower.Kill()
	ch.fill("jobs", "d")
	leader.MustRun("backup", "--to", place)
	requireFailure(t, follower.Run("backup", "--to", place), "once this node has caught up")
	follower.Wipe()
	c.Launch()
	follower.MustRun("backup", "--to", place)

	continuous := follower.Spawn("", "backup", "--to", place, "--every", "100ms")
	standby := leader.Spawn("", "backup", "--to", place, "--every", "100ms")
	for _, next := range []*harness.Node{follower, leader} {
		c.AwaitStable().MustRun("cluster", "handover", next.Address)
	}
	through(t, c.AwaitStable()).channel().fill("jobs", "e")
	for _, n := range []*harness.Node{follower, leader} {
		c.AwaitStable()
		harness.Await(t, "no lag on "+n.Address, func() bool { return through(t, n).metrics()["spoor_backup_lag_records"] == 0 })
	}
	for _, p := range []*harness.Process{continuous, standby} {
		p.Signal(syscall.SIGTERM)
		require.Zero(t, p.Wait().Status, p.Stderr())
	}
	for _, n := range c.Nodes {
		n.Kill()
	}

	grown := harness.NewCluster(t, 3)
	first := grown.Nodes[1]
	first.MustRun("restore", "--from", place)
	require.NoFileExists(t, filepath.Join(first.Dir, "log", "vote"))
	first.Start()
	through(t, first).channel().fill("jobs", "alone")
	requireFailure(t, first.Run("backup", "--to", place), "new timeline")
	first.Stop()
	grown.Launch()
	grown.AwaitStable().Kill()
	through(t, grown.AwaitStable()).channel().requireHolds("jobs", "a b c d e alone")
}

func TestCommandsOnAStoppedNode(t *testing.T) {
	c, key := startCluster(t), filepath.Join(t.TempDir(), "key")
	n := c.Follower()
	n.MustRun("head", "keygen", key)
	ch := through(t, c.AwaitStable()).channel()
	ch.queue("jobs", nil)
	ch.send("", "nowhere", noisy("first", 64<<10))
	ch.fill("jobs", "a", "b")
	c.AwaitStable()
	head := n.MustRun("head", "--key", key)
	require.NoError(t, os.WriteFile(key+".head", []byte(head), 0o600))
	// As after a crash that follows a checkpoint: only the index shows that the last block was committed.
	n.Stop()
	require.NoError(t, os.Remove(filepath.Join(n.Dir, "log", "clean-stop")))
	for _, other := range c.Running() {
		other.Kill()
	}

	end, events := reachOf(t, n.Broker, "verify").Records, n.Log()
	require.Equal(t, end, n.State().Record)
	require.Equal(t, end, events[len(events)-1].Record)
	require.Equal(t, end, reachOf(t, n.Broker, "head", "--key", key).Record)
	place := t.TempDir()
	require.Equal(t, end, reachOf(t, n.Broker, "backup", "--to", place).Record)
	require.Equal(t, end, reachOf(t, harness.New(t), "restore", "--from", place).Record)

	stopped := through(t, n)
	before := stopped.files("log")
	for input, args := range map[string][]string{
		"secret":                    {"user", "add", "ann", "--password-stdin"},
		`{"vhosts":[{"name":"v"}]}`: {"definitions", "import", "-"},
		"1":                         {"erase", "--message-id", "first", "--execute"},
		"2":                         {"replay", "--all", "--to", "jobs", "--execute"},
		"3":                         {"hold", "place", "case"},
	} {
		requireFailure(t, n.Spawn(input, args...).Wait(), "belongs to a cluster", "start the node")
	}
	require.Equal(t, before, stopped.files("log"))
	stopped.deleteIndex()
	n.MustRun("verify", "--head", key+".head", "--public-key", key+".pub")

	rewrite(t, stopped.segments()[0], flipMiddle)
	require.Contains(t, n.Run("verify").Stdout, "empty the data directory")
	requireFailure(t, n.Run("verify", "--repair", "--from", place), "empty it and start the node")
	requireFailure(t, n.Run("verify", "--salvage", "--execute"), "empty it and start the node", "delete log/vote")

	require.NoError(t, os.Remove(filepath.Join(n.Dir, "log", "vote")))
	n.MustRun("verify", "--salvage", "--execute")
	n.Start()
	stopped.channel().requireHolds("jobs", "a b")
}
