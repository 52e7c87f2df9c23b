package test

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// A shownCluster has three nodes by their roles, and at first a client of the follower with one of two messages unacked.
type shownCluster struct {
	*harness.Cluster
	leader, follower, third, lost *harness.Node
	secured                       *securedBroker
}

func nameOf(n *harness.Node) string { return "spoor@" + n.Address }

// Each part goes on from where the last left off.
func TestClusterAPIThroughAFollower(t *testing.T) {
	s := &securedBroker{t: t, authority: issue(t, "authority", nil), files: t.TempDir()}
	own := issue(t, "node", s.authority)
	c := &shownCluster{secured: s, Cluster: startCluster(t, "--amqps", "127.0.0.1:0",
		"--tls-cert", s.saveCertificate("cert.pem", own), "--tls-key", s.saveKey(own), "--tls-client-ca", s.saveCertificate("ca.pem", s.authority))}
	c.leader, c.follower = c.AwaitStable(), c.Follower()
	for _, n := range c.Nodes {
		if n != c.leader && n != c.follower {
			c.third = n
		}
	}
	b := through(t, c.follower)
	b.enrol("watcher", "monitoring", "/", "")
	b.web(guest).change(http.MethodPut, "users/probe", `{"password_hash":"`+quickHash+`","tags":"monitoring"}`)
	b.enrol("reader", "management", "/", "history,payloads")
	ch := b.channel()
	ch.queue("jobs", amqp.Table{"x-queue-type": "quorum"})
	ch.fill("jobs", "a", "b")
	ch.take("jobs", "a")
	c.AwaitStable()

	c.checkNodes(t)
	c.checkMetrics(t)
	c.checkLogins(t)
	c.checkCertificateLogin(t)
	c.checkFailover(t)
	c.checkWithoutMajority(t)
	c.checkRefusalsOfAFollower(t)
}

func (c *shownCluster) checkNodes(t *testing.T) {
	all, w := []string{nameOf(c.leader), nameOf(c.follower), nameOf(c.third)}, through(t, c.follower).web(guest)
	api := w.hole()
	nodes, err := api.ListNodes()
	require.NoError(t, err)
	var names []string
	pids := map[rabbithole.OsPid]bool{}
	for _, n := range nodes {
		names, pids[n.OsPid] = append(names, n.Name), true
		assert.True(t, n.IsRunning && n.MemUsed > 0 && n.DiskFree > 0 && n.FdUsed > 0, "%+v", n)
	}
	assert.ElementsMatch(t, all, names)
	assert.Len(t, pids, 3, "each node's figures are its own")
	assert.Equal(t, "leader", w.decode(w.get("nodes/" + all[0]))["role"])
	w.expect(http.StatusNotFound, http.MethodGet, "nodes/spoor@nowhere", "")

	clusterNames := map[string]bool{}
	for _, n := range c.Nodes {
		there := through(t, n).web(guest)
		overview, err := there.hole().Overview()
		require.NoError(t, err)
		assert.Equal(t, nameOf(n), overview.Node)
		assert.Equal(t, 2, overview.QueueTotals.Messages)
		name := there.decode(there.get("cluster-name"))["name"].(string)
		clusterNames[name] = true
		assert.Contains(t, there.metrics(), `rabbitmq_identity_info{rabbitmq_cluster="`+name+`",rabbitmq_endpoint="aggregated",rabbitmq_node="`+nameOf(n)+`"}`)

		_, port, _ := net.SplitHostPort(n.AMQP)
		want := map[bool]int{true: http.StatusOK, false: http.StatusServiceUnavailable}[n == c.follower]
		w.expect(want, http.MethodGet, "health/checks/port-listener/"+port, "")
		w.expect(want, http.MethodHead, "health/checks/port-listener/"+port, "")
		for _, check := range []string{"node-is-quorum-critical", "ready-to-serve-clients", "reached-target-cluster-size", "protocol-listener/clustering"} {
			there.get("health/checks/" + check)
		}
		assert.Contains(t, there.expect(http.StatusServiceUnavailable, http.MethodGet, "health/checks/certificate-expiration/500/years", ""),
			`"node":"`+nameOf(n)+`","port":`+n.Address[strings.LastIndex(n.Address, ":")+1:]+`,"protocol":"clustering"`)
	}
	assert.Len(t, clusterNames, 1)

	q, err := api.GetQueue("/", "jobs")
	require.NoError(t, err)
	assert.Equal(t, all[0], q.Leader)
	assert.ElementsMatch(t, all, q.Members)
	assert.ElementsMatch(t, all, q.Online)
	connections, err := api.ListConnections()
	require.NoError(t, err)
	require.Len(t, connections, 1)
	assert.Equal(t, all[1], connections[0].Node)
	w.expect(http.StatusBadRequest, http.MethodDelete, "queues/%2F/jobs?if-empty=true;", "")

	assert.Regexp(t, regexp.QuoteMeta(c.leader.Address)+` +leader`, w.web(login{"watcher", "secret", ""}).run("cluster", "status"))
	assert.Contains(t, w.web(login{"reader", "secret", ""}).spawn("cluster", "status").Wait().Stderr, "Not monitoring user")
}

func (c *shownCluster) checkMetrics(t *testing.T) {
	peer := `{peer="` + c.follower.Address + `"}`
	harness.Await(t, "the follower to have no lag", func() bool {
		lag, known := through(t, c.leader).metrics()["spoor_cluster_peer_lag_records"+peer]
		return known && lag == 0
	})
	sums := map[string]float64{}
	for _, n := range c.Nodes {
		for series, value := range through(t, n).metrics() {
			sums[series] += value
		}
	}
	assert.Subset(t, sums, map[string]float64{
		`spoor_cluster_role{role="leader"}`: 1, `spoor_cluster_role{role="follower"}`: 2, `spoor_cluster_role{role="learner"}`: 0,
		"spoor_cluster_has_leader": 3, "spoor_cluster_voters": 9, "spoor_cluster_members": 9, "spoor_cluster_peer_up" + peer: 1,
		"spoor_cluster_term": 3 * float64(c.leader.Status().Term), `spoor_events_total{type="publish"}`: 2,
		`spoor_messages{state="ready"}`: 1, "rabbitmq_queue_messages_unacked": 1, "rabbitmq_queues": 1, "rabbitmq_connections": 1,
	})
}

func (c *shownCluster) checkLogins(t *testing.T) {
	b := through(t, c.follower)
	reader := b.web(login{"reader", "secret", ""})
	require.Len(t, reader.items("contents?message_id=a"), 1)
	require.Len(t, reader.items("events?type=publish&where=true"), 2)
	reads := through(t, c.leader).web(guest).items("events?type=read")
	require.Len(t, reads, 2, "the leader has logged each read")
	assert.Equal(t, "reader", reads[0]["operator"])

	for _, n := range []*harness.Node{c.follower, c.leader} {
		w := through(t, n).web(guest)
		for _, path := range []string{"overview", "history/state"} {
			w.expect(http.StatusUnauthorized, http.MethodGet, path, "", "X-Forwarded-For", "192.0.2.1")
			w.expect(http.StatusUnauthorized, http.MethodGet, path, "", "Host", "mq.example")
		}
		// Headers that are meant for use between nodes are ignored when a client sends them.
		theirs := []string{"Spoor-Way", "socket", "Spoor-Client", "192.0.2.1:1", "Spoor-Node", "other:1"}
		w.web(login{}).expect(http.StatusUnauthorized, http.MethodGet, "definitions", "", theirs...)
		assert.Equal(t, nameOf(n), w.decode(w.expect(http.StatusOK, http.MethodGet, "overview", "", theirs...))["node"])
	}
}

func (c *shownCluster) checkCertificateLogin(t *testing.T) {
	s := c.secured
	s.Broker, s.amqps = c.follower.Broker, regexp.MustCompile(`amqps=(\S+)`).FindStringSubmatch(c.follower.Stderr())[1]
	s.addPasswordless("ann")
	conn, err := s.dial(issue(t, "ann", s.authority), &amqp.ExternalAuth{})
	require.NoError(t, err)
	w := through(t, c.follower).web(guest)
	assert.JSONEq(t, `[{"auth_mechanism":"EXTERNAL","ssl":true,"node":"`+nameOf(c.follower)+`","name":"`+conn.LocalAddr().String()+" -> "+s.amqps+`"}]`,
		w.get("connections/username/ann?columns=auth_mechanism,ssl,node,name"))
	_, err = s.dial(issue(t, "ann", issue(t, "authority", nil)), &amqp.ExternalAuth{})
	require.Error(t, err, "with a certificate of another authority")
}

func (c *shownCluster) checkFailover(t *testing.T) {
	const changes = "spoor_cluster_leader_changes_total"
	lost, term, before := c.leader, c.leader.Status().Term, through(t, c.follower).metrics()[changes]
	lost.Kill()
	next := c.AwaitStable()
	w := through(t, c.Follower()).web(guest)
	harness.Await(t, "the new leader to serve", func() bool { status, _ := w.try(http.MethodGet, "overview", ""); return status == http.StatusOK })
	c.AwaitStable()
	assert.Greater(t, through(t, c.follower).metrics()[changes], before)
	assert.Subset(t, through(t, next).metrics(), map[string]float64{`spoor_cluster_peer_up{peer="` + lost.Address + `"}`: 0, `spoor_messages{state="ready"}`: 2})

	node, err := w.hole().GetNode(nameOf(lost))
	require.NoError(t, err)
	assert.False(t, node.IsRunning)
	q, err := w.hole().GetQueue("/", "jobs")
	require.NoError(t, err)
	assert.Equal(t, nameOf(next), q.Leader)
	assert.Len(t, q.Members, 3)
	assert.ElementsMatch(t, []string{nameOf(c.follower), nameOf(c.third)}, q.Online)
	assert.Regexp(t, `"queues":\[\{"name":"jobs".*1 of its 3 voters`, w.expect(http.StatusServiceUnavailable, http.MethodGet, "health/checks/node-is-quorum-critical", ""))
	assert.Contains(t, w.expect(http.StatusServiceUnavailable, http.MethodGet, "health/checks/reached-target-cluster-size", ""), "2 of 3 nodes")
	w.expect(http.StatusServiceUnavailable, http.MethodGet, "healthchecks/node/"+nameOf(lost), "")
	w.get("health/checks/quorum-queues-without-elected-leaders/all-vhosts")

	p, nextTerm := w.items("postmortem")[0], next.Status().Term
	assert.Subset(t, p, map[string]any{"failover": true, "node": lost.Address, "term": float64(term)})
	assert.Subset(t, p["recovery"], map[string]any{"node": next.Address, "term": float64(nextTerm)})
	file := filepath.Join(t.TempDir(), "failover.html")
	w.run("postmortem", "--html", file)
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, text := range []string{w.run("postmortem"), string(page)} {
		assert.Regexp(t, `(?s)This was a failover.*`+lost.Address+` had led for .* in term `+strconv.FormatUint(term, 10)+
			`,.*`+next.Address+` took over in term `+strconv.FormatUint(nextTerm, 10)+`, .* after that record`, text)
		assert.NotRegexp(t, `torn|restart|was back|crashed|the crash`, strings.ToLower(text))
	}
	assert.Contains(t, lost.MustRun("postmortem"), "The other nodes may have continued")
	c.leader, c.follower, c.lost = next, c.Follower(), lost
}

func (c *shownCluster) checkWithoutMajority(t *testing.T) {
	c.leader.Kill()
	harness.Await(t, "the loss of the majority", func() bool { return !c.follower.Ready() })
	w := through(t, c.follower).web(guest)
	assert.Subset(t, w.metrics(), map[string]float64{"spoor_cluster_has_leader": 0})
	assert.Equal(t, 2, strings.Count(w.get("nodes"), `"running":false`))
	for _, check := range []string{"is-in-service", "ready-to-serve-clients", "quorum-queues-without-elected-leaders/vhost/%2F/pattern/%5Ejo"} {
		assert.Contains(t, w.expect(http.StatusServiceUnavailable, http.MethodGet, "health/checks/"+check, ""), "cannot reach a majority")
	}
	w.get("health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/other")
	assert.Contains(t, w.web(login{"probe", "secret", ""}).expect(http.StatusServiceUnavailable, http.MethodGet,
		"health/checks/quorum-queues-without-elected-leaders/all-vhosts", ""), `"queues":[]`, "to a user who sees no queue")
	w.get("health/checks/local-alarms")
	status := w.spawn("cluster", "status").Wait()
	assert.Equal(t, 1, status.Status)
	assert.Equal(t, 2, strings.Count(status.Stdout, "unreachable"))
	assert.Contains(t, w.expect(http.StatusServiceUnavailable, http.MethodGet, "history/contents?message_id=a", ""), "cannot reach a majority",
		"a read that cannot be logged is not made")
}

func (c *shownCluster) checkRefusalsOfAFollower(t *testing.T) {
	// This node has the shortest log, so it cannot be elected.
	c.lost.Launch("--metrics-access", "login")
	leader, b := c.AwaitStable(), through(t, c.lost)
	status, _ := b.web(login{}).request(http.MethodGet, "/metrics", "")
	assert.Equal(t, http.StatusUnauthorized, status, "the leader's metrics are not given in place of its own")

	b.web(login{"reader", "wrong", ""}).expect(http.StatusUnauthorized, http.MethodGet, "history/state", "")
	// A leader that stops logs the failures that it has been summing up.
	leader.Stop()
	failures := harness.DecodeLines[struct{ Count int }](t, leader.MustRun("log", "--json", "--type", "login-failures"))
	assert.Equal(t, []struct{ Count int }{{1}}, failures)
}
