package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestAWaitingNodeGuardsItsDataDirectory(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 2)
	// If neither node had a log, the other node would bootstrap the cluster.
	waiting := slices.MaxFunc(c.Nodes, func(a, b *harness.Node) int { return strings.Compare(a.Address, b.Address) })
	other := c.Nodes[1-slices.Index(c.Nodes, waiting)]
	waiting.Launch()
	harness.Await(t, "the node to wait", func() bool { return strings.Contains(waiting.Stderr(), "waiting to join") })

	requireFailure(t, waiting.Serve(other.Flags()...).Wait(), "another node is running on "+waiting.Dir)

	waiting.MustRun("vhost", "add", "early")
	c.Launch()
	require.Contains(t, other.MustRun("vhost", "list"), "early", "no copy has replaced a log that was made meanwhile")
}

func TestClusterCAMustDifferFromClientCA(t *testing.T) {
	t.Parallel()
	n := harness.NewCluster(t, 2).Nodes[0]
	flags := n.Flags()
	value := func(flag string) string { return flags[slices.Index(flags, flag)+1] }
	requireFailure(t, n.Serve(append(flags, "--amqps", "127.0.0.1:0", "--tls-cert", value("--cluster-cert"),
		"--tls-key", value("--cluster-key"), "--tls-client-ca", value("--cluster-ca"))...).Wait(), "would be trusted as nodes")
}
