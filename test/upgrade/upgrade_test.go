//go:build upgrade

package upgrade

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/test/harness"
)

func TestADirectoryAndItsBackupOpenWhole(t *testing.T) {
	t.Parallel()
	b, backup := harness.New(t), t.TempDir()
	b.Binary = oldRelease(t)
	b.Start()
	furnish(t, b)
	l := startLoad(t, []string{b.AMQP})
	l.awaitProgress()
	b.Kill()
	b.MustRun("backup", "--to", backup)
	crashed := b.State()
	at := []string{"state", "--json", "--at", fmt.Sprint(crashed.Record)}

	b.Binary = ""
	require.Equal(t, crashed, b.State())
	restored := harness.New(t)
	restored.MustRun("restore", "--from", backup)
	require.Equal(t, crashed, harness.DecodeLines[harness.State](t, restored.MustRun(at...))[0])
	restored.Start()
	requirePolicyHolds(t, restored)

	b.Start()
	l.requireNothingLost(b)
	require.Contains(t, b.MustRun("user", "list"), "history,payloads,replay,erase,edit,discard", "guest had every history permission")
	requirePolicyHolds(t, b)
	require.Equal(t, 21, failDeliveries(t, b, 30))
	require.Equal(t, 1, queueOf(b, "poisoned").Parked)
	b.MustRun("backup", "--to", backup)
	b.MustRun("verify", "--backup", backup)

	b.Stop()
	upgraded := b.State()
	b.Binary = oldRelease(t)
	refused := b.Serve().Wait()
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "newer version")
	b.Binary = ""
	require.Equal(t, upgraded, b.State(), "the old release has changed what it cannot read")
}

func TestAClusterUpgradesNodeByNodeUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 3)
	addresses, addressOf := []string{}, map[*harness.Node]string{}
	for _, n := range c.Nodes {
		addressOf[n] = fmt.Sprint("127.0.0.1:", harness.ReservePorts(t, 0))
		addresses, n.Binary = append(addresses, addressOf[n]), oldRelease(t)
		n.Launch("--amqp", addressOf[n])
	}
	last := c.AwaitStable()
	furnish(t, last.Broker)
	l := startLoad(t, addresses)
	l.awaitProgress()
	// Under load no node is ever without lag, so this waits for the clients instead.
	restart := func(n *harness.Node, binary string) {
		t.Helper()
		n.Stop()
		n.Binary = binary
		n.Launch("--amqp", addressOf[n])
		l.awaitProgress()
	}
	handOver := func(to *harness.Node) {
		t.Helper()
		harness.Await(t, "the handover", func() bool { return to.Run("cluster", "handover", to.Address).Status == 0 })
		l.awaitProgress()
	}

	undos := map[string][]string{}
	for i, n := range c.Nodes {
		if n == last {
			continue
		}
		restart(n, "")
		handOver(n)
		useWhatIsNew(t, n)
		letters := fmt.Sprint("letters-", i)
		undos[letters] = requestUndo(t, n.Broker, letters)
		useCommands(t, last)
		require.Equal(t, record.Format1, n.Status().Format)
		require.Contains(t, n.MustRun("cluster", "status"), "keeps the log at format 1")

		// The old node reads all of that again, and can still lead.
		restart(last, oldRelease(t))
		handOver(last)
		last.MustRun("verify")
		last.MustRun("log")
		requirePolicyHolds(t, last.Broker)
		useCommands(t, n)
	}

	// An upgraded node can go back, and an old one can begin anew from a new leader.
	upgraded := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *harness.Node) bool { return n == last })
	restart(upgraded[0], oldRelease(t))
	upgraded[0].MustRun("verify")
	restart(upgraded[0], "")
	handOver(upgraded[1])
	last.Stop()
	last.Wipe()
	last.Launch("--amqp", addressOf[last])
	harness.Await(t, "the old node to catch up", func() bool { return last.Run("show", "--message-id", "poison").Status == 0 && last.Ready() })
	l.awaitProgress()
	last.MustRun("verify")

	restart(last, "")
	for _, n := range c.Nodes {
		harness.Await(t, "the new format", func() bool { return n.Status().Format == record.NewestFormat })
	}
	l.awaitProgress()
	l.requireNothingLost(last.Broker)
	leader := c.AwaitStable()
	requirePolicyHolds(t, leader.Broker)
	require.Equal(t, 1, failDeliveries(t, leader.Broker, 30))
	require.Equal(t, 1, queueOf(leader.Broker, "poisoned").Parked)
	require.Len(t, leader.Log("--type", "format"), 1)
	for path, body := range waitsForTheFormat {
		call(t, leader.Broker, http.MethodPut, path, body)
	}
	for _, command := range repairsThatWait {
		leader.MustRun(strings.Fields(command)...)
	}
	for letters, undo := range undos {
		requireUndone(t, leader.Broker, letters, undo)
	}
	c.RequireAgreement()

	late := c.AddNode()
	leader.MustRun("cluster", "add", late.Address)
	late.Binary = oldRelease(t)
	late.Launch()
	harness.Await(t, "the old node to be refused", func() bool { return strings.Contains(late.Stderr(), "upgrade this node") })
	late.Stop()
	late.Binary = ""
	c.Launch()
	c.RequireAgreement()
}
