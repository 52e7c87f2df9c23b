package test

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// churn writes the given number of MiB to the log, and leaves no message behind.
func (ch *channel) churn(mebibytes int) {
	ch.t.Helper()
	body := make([]byte, 1<<20)
	_, _ = rand.Read(body)
	for range mebibytes {
		ch.send("", "nowhere", amqp.Publishing{Body: body})
	}
}

// holdsBytes skips a file that is deleted during the scan.
func holdsBytes(dir string, text []byte) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		found = found || bytes.Contains(data, text)
		return nil
	})
	return found
}

func TestAnErasureReachesEveryNode(t *testing.T) {
	c := startCluster(t)
	secret := []byte(rand.Text())
	ch := through(t, c.AwaitStable()).channel()
	ch.send("", "nowhere", amqp.Publishing{MessageId: "secret", Body: secret})
	c.RequireAgreement()
	absent := c.Follower()
	absent.Kill()
	require.True(t, holdsBytes(absent.Dir, secret))

	// This is what a crash leaves just after a copy has replaced a log.
	require.NoError(t, os.CopyFS(filepath.Join(absent.Dir, "copying", "log.replaced"), os.DirFS(filepath.Join(absent.Dir, "log"))))

	erase := []string{"erase", "--message-id", "secret", "--execute"}
	requireFailure(t, c.Follower().Run(erase...), "not yet erased on "+absent.Address+";")
	for _, n := range c.Running() {
		require.False(t, holdsBytes(n.Dir, secret))
	}

	// A hold does not undo an erasure that came before it, and a new leader still has its duties.
	c.AwaitStable().MustRun("hold", "place", "case")
	c.Launch()
	c.AwaitStable().MustRun("cluster", "handover", absent.Address)
	harness.Await(t, "the erasure on the absent node", func() bool { return !holdsBytes(absent.Dir, secret) })
	c.AwaitStable().MustRun("hold", "release", "case")
	c.Follower().MustRun(erase...)

	// The leader dies as soon as it has begun to erase from its own files.
	leader := c.AwaitStable()
	ch = through(t, leader).channel()
	ch.send("", "nowhere", amqp.Publishing{MessageId: "secret", Body: secret})
	ch.churn(3)
	c.AwaitStable()
	command := leader.Spawn("", erase...)
	harness.Await(t, "the second list", func() bool {
		lists, _ := os.ReadDir(filepath.Join(leader.Dir, "log", "erasures"))
		return len(lists) > 1
	})
	leader.Kill()
	command.Wait()
	c.Launch()
	for _, n := range c.Nodes {
		harness.Await(t, "the erasure on "+n.Address, func() bool { return !holdsBytes(n.Dir, secret) })
	}
}

func TestAnAbsentNodeCatchesUp(t *testing.T) {
	c := startCluster(t, "--max-size", "128MiB")
	ch := through(t, c.AwaitStable()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "old")

	absent := c.Follower()
	absent.Kill()
	ch.churn(40)
	harness.Await(t, "the archive", func() bool {
		files, _ := filepath.Glob(filepath.Join(c.AwaitStable().Dir, "log", "archive", "0*"))
		return len(files) > 0
	})
	c.Launch()
	c.RequireAgreement()
	require.NotContains(t, absent.Stderr(), "copying", "blocks come from the leader's archive")

	absent.Stop()
	follower := c.Follower()
	ch.churn(130)
	harness.Await(t, "retention on a follower", func() bool {
		_, err := os.Stat(filepath.Join(follower.Dir, "log", "horizon"))
		return err == nil
	})
	c.Launch()
	c.RequireAgreement()
	require.True(t, strings.Contains(absent.Stderr(), "copying"), "history no longer reaches back")
	require.NotContains(t, absent.Stderr(), "rebuilding the index")

	c.AwaitStable().MustRun("cluster", "handover", absent.Address)
	through(t, absent).channel().requireHolds("jobs", "old")
}

func TestNodeRepairsACorruptedBlock(t *testing.T) {
	c := startCluster(t)
	ch := through(t, c.AwaitStable()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	c.RequireAgreement()

	n := c.Follower()
	n.Kill()
	segments, err := filepath.Glob(filepath.Join(n.Dir, "log", "0*"))
	require.NoError(t, err)
	rewrite(t, segments[len(segments)-1], func(s []byte) []byte { return s[:len(s)-1] })
	require.NoError(t, os.RemoveAll(filepath.Join(n.Dir, "index")))

	c.Launch()
	require.Contains(t, n.Stderr(), "cut a torn tail")
	through(t, n).channel().fill("jobs", "b")
	c.RequireAgreement()
	require.Len(t, n.Log("--type", "publish"), 2)
}
