package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func loginsOf(n *harness.Node) []string {
	files, _ := filepath.Glob(filepath.Join(n.Dir, "replays", "*"))
	return files
}

func TestDeduplicationDelaysAndReplaysCarryOnAfterAFailover(t *testing.T) {
	c := startCluster(t)
	other := &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	there := other.channel()
	// Each of these replays is blocked halfway by a full queue.
	ids, half := numbered("m", 40), amqp.Table{"x-max-length": 20, "x-overflow": "reject-publish"}
	there.queue("abroad", half)
	leader := c.AwaitStable()
	ch := through(t, leader).channel()
	ch.queue("again", half)
	ch.queue("orders", nil)
	ch.fill("orders", ids...)
	ch.exchange("once", "x-message-deduplication", amqp.Table{"x-cache-size": 10})
	ch.boundQueue("unique", "once", "", nil)
	ch.send("once", "", keyed("a", "k1"))
	ch.delayingExchange("direct")
	ch.boundQueue("due", "later", "", nil)

	replay := []string{"replay", "--queue", "orders", "--type", "publish", "--execute", "--detach"}
	leader.MustRun(append(replay, "--name", "local", "--to", "again")...)
	leader.MustRunWithInput(other.URL(), append(replay, "--name", "remote", "--to", "abroad", "--to-url", "-")...)
	ch.awaitReady("again", 20)
	harness.Await(t, "the other broker's confirms", func() bool { return through(t, leader).replayJob("status", "remote").Sent == 20 })
	for _, n := range c.Nodes {
		harness.Await(t, "the login on "+n.Address, func() bool { return len(loginsOf(n)) == 1 })
	}
	ch.send("later", "", delayed("never", anHour))
	ch.send("later", "", delayed("soon", 500))

	leader.Kill()
	next := through(t, c.AwaitStable())
	ch = next.channel()
	ch.send("once", "", keyed("duplicate", "k1"))
	ch.send("once", "", keyed("b", "k2"))
	ch.requireHolds("unique", "a b")
	ch.awaitHolds("due", "soon")
	ch.consumeAutoAck("again", "worker").expect(strings.Join(ids, " "))
	require.Equal(t, 40, next.replayJob("wait", "local").Sent)
	require.Len(t, next.Log("--type", "publish", "--queue", "again"), 40)

	// Without a login on any node, the job waits for one.
	for _, n := range c.Running() {
		n.Stop()
		require.NoError(t, os.RemoveAll(filepath.Join(n.Dir, "replays")))
	}
	for _, n := range c.Nodes {
		if n != leader {
			n.Launch()
		}
	}
	next = through(t, c.AwaitStable())
	harness.Await(t, "the remedy", func() bool {
		return strings.Contains(next.replayJob("status", "remote").Text, "start the node that began this replay")
	})
	c.Launch()
	var arrived []string
	for worker := there.consumeAutoAck("abroad", "worker"); len(arrived) < len(ids); {
		arrived = append(arrived, worker.next().MessageId)
	}
	require.Equal(t, 40, next.replayJob("wait", "remote").Sent)
	require.Equal(t, slices.Sorted(slices.Values(ids)), slices.Sorted(slices.Values(arrived)))
	for _, n := range c.Nodes {
		harness.Await(t, "the login to go from "+n.Address, func() bool { return len(loginsOf(n)) == 0 })
	}
}
