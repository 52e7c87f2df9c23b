package test

import (
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// loseLeaderAndTear kills a cluster's nodes, changes the end of one follower's log, and starts the followers again.
func loseLeaderAndTear(t *testing.T, tear func(segment []byte) []byte) (c *harness.Cluster, leader, torn, other *harness.Node) {
	nodes := startCluster(t)
	ch := through(t, nodes.AwaitStable()).channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a")
	nodes.RequireAgreement()
	leader = nodes.AwaitStable()
	for _, n := range nodes.Running() {
		if n != leader {
			torn, other = n, torn
			n.Kill()
		}
	}
	leader.Kill()
	segments, err := filepath.Glob(filepath.Join(torn.Dir, "log", "0*"))
	require.NoError(t, err)
	rewrite(t, segments[len(segments)-1], tear)
	torn.Launch()
	other.Launch()
	return nodes, leader, torn, other
}

func TestTornWriteOnOneSurvivorDoesNotDelayTheElection(t *testing.T) {
	_, _, torn, _ := loseLeaderAndTear(t, func(segment []byte) []byte { return append(segment, segment[:100]...) })
	harness.Await(t, "a leader", torn.Ready)
	require.Contains(t, torn.Stderr(), "cut a torn tail")
	through(t, torn).channel().requireHolds("jobs", "a")
}

func TestTornTailThatPreventsAnElectionIsReportedWithItsFix(t *testing.T) {
	c, leader, torn, other := loseLeaderAndTear(t, func(segment []byte) []byte { return append(segment, make([]byte, 4096)...) })
	cause, remedy := torn.Address+" cut a torn tail", "start "+leader.Address+" with its data or, if that is lost for good, use spoor cluster detach"
	for _, n := range []*harness.Node{torn, other} {
		harness.Await(t, "the cause in the log", func() bool { return strings.Contains(n.Stderr(), cause) })
		response, err := http.Get("http://" + n.HTTP + "/health/ready")
		require.NoError(t, err)
		health, _ := io.ReadAll(response.Body)
		response.Body.Close()
		require.Equal(t, http.StatusServiceUnavailable, response.StatusCode)

		text := n.Run("cluster", "status")
		require.Equal(t, 1, text.Status)
		require.Regexp(t, torn.Address+" .*withholds its vote", text.Stdout)
		var status struct{ Problem string }
		require.NoError(t, json.Unmarshal([]byte(n.Run("cluster", "status", "--json").Stdout), &status))
		for _, said := range []string{n.Stderr(), string(health), text.Stderr, status.Problem} {
			require.Contains(t, said, cause)
			require.Contains(t, said, remedy)
		}
	}

	c.Launch()
	through(t, torn).channel().requireHolds("jobs", "a")
	require.NotContains(t, other.MustRun("cluster", "status"), "torn")
}
