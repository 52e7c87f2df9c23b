package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/test/harness"
)

func TestACutOffNodeRefusesHistoryOverHTTP(t *testing.T) {
	c := startCluster(t)
	leader, follower := c.AwaitStable(), c.Follower()
	third := c.Nodes[slices.IndexFunc(c.Nodes, func(n *harness.Node) bool { return n != leader && n != follower })]
	ann := through(t, follower).enrol("ann", "monitoring", "/", "history")
	c.AwaitStable()
	// Until its first confirmation, the follower would forward the query.
	harness.Await(t, "a confirmation", func() bool { return !strings.Contains(follower.Run("log").Stderr, "cut off") })
	following := ann.spawn("log", "--follow")
	harness.Await(t, "the first events", func() bool { return following.Stdout() != "" })

	third.Kill()
	leader.Signal(syscall.SIGSTOP)
	ended := following.Wait()
	assert.Equal(t, 1, ended.Status)
	assert.Contains(t, ended.Stderr, "no leader has confirmed this node's log in the last 10s")
	ann.get("health/checks/local-alarms")
	assert.Contains(t, ann.spawn("cluster", "status").Wait().Stdout, "unreachable")
	assert.Contains(t, ann.metrics(), "spoor_cluster_has_leader")
	local := follower.Run("log", "--user", "ann")
	assert.Contains(t, local.Stdout, "user-add")
	assert.Contains(t, local.Stderr, "cut off")

	// One node still believes that it is the leader, and the other has had no contact since it started.
	follower.Kill()
	leader.Signal(syscall.SIGCONT)
	through(t, leader).web(ann.as).expect(http.StatusServiceUnavailable, http.MethodGet, "history/events", "")
	leader.Kill()
	follower.Launch()
	ann = through(t, follower).web(ann.as)
	harness.Await(t, "the recovery", func() bool { status, _ := ann.try(http.MethodGet, "whoami", ""); return status == http.StatusOK })
	assert.Contains(t, ann.expect(http.StatusServiceUnavailable, http.MethodGet, "history/events", ""), "cannot reach a majority")

	c.Launch()
	assert.NotEmpty(t, ann.items("events"))
}

// A peerCaller calls a cluster's port with a node's certificate.
type peerCaller struct {
	t      *testing.T
	config *tls.Config
}

func (p peerCaller) dial(n *harness.Node, protocol string, note any) net.Conn {
	config := p.config.Clone()
	config.NextProtos = []string{protocol}
	conn, err := tls.Dial("tcp", n.Address, config)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	require.NoError(p.t, conn.SetDeadline(time.Now().Add(harness.Timeout)))
	text, err := json.Marshal(note)
	require.NoError(p.t, err)
	_, err = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	require.NoError(p.t, err)
	return conn
}

func (p peerCaller) get(n *harness.Node, path string, header http.Header) (int, []byte) {
	ctx, cancel := context.WithTimeout(p.t.Context(), harness.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+n.Address+path, nil)
	require.NoError(p.t, err)
	request.Header = header
	response, err := (&http.Transport{TLSClientConfig: p.config, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.StatusCode, body
}

// relayed returns the connection of a relayed client, or nil if the broker sends no greeting on it.
func (p peerCaller) relayed(n *harness.Node) net.Conn {
	conn := p.dial(n, "spoor-client/1", map[string]string{"Remote": "127.0.0.1:1", "Local": "127.0.0.1:2", "Node": n.Address, "Via": n.Address})
	_, _ = conn.Write([]byte("AMQP\x00\x00\x09\x01"))
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return nil
	}
	return conn
}

// stream opens a stream for Raft's messages, and returns the refusal, if any.
func (p peerCaller) stream(n *harness.Node, id uint64, address string) (net.Conn, string) {
	var report cluster.Report
	_, body := p.get(n, "/report", http.Header{})
	require.NoError(p.t, json.Unmarshal(body, &report))
	conn := p.dial(n, "spoor-raft/1", map[string]any{"Log": report.Log, "From": id, "To": report.ID, "Address": address, "Bulk": true})
	var refusal string
	require.NoError(p.t, binary.Read(conn, binary.BigEndian, new(uint32)))
	require.NoError(p.t, json.NewDecoder(conn).Decode(&refusal))
	return conn, refusal
}

func TestARemovedNodeIsRefusedByItsCertificate(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2)
	leader, follower, gone := c.AwaitStable(), c.Follower(), c.AddNode()
	gone.Address = strings.Replace(gone.Address, "127.0.0.1", "localhost", 1)
	certs := filepath.Dir(gone.Flags()[slices.Index(gone.Flags(), "--cluster-ca")+1])
	leader.MustRun("cluster", "certify", "--dir", certs, "localhost")
	cert, key := filepath.Join(certs, "localhost.pem"), filepath.Join(certs, "localhost.key")
	own, err := tls.LoadX509KeyPair(cert, key)
	require.NoError(t, err)
	authority, err := os.ReadFile(filepath.Join(certs, "ca.pem"))
	require.NoError(t, err)
	p := peerCaller{t, &tls.Config{Certificates: []tls.Certificate{own}, RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}}
	require.True(t, p.config.RootCAs.AppendCertsFromPEM(authority))
	join := func() {
		leader.MustRun("cluster", "add", gone.Address)
		gone.Launch("--cluster-cert", cert, "--cluster-key", key)
		c.AwaitStable()
	}
	forwarded := http.Header{"Spoor-Way": {"socket"}, "Spoor-Node": {follower.Address}}
	requireRefused := func(n *harness.Node) {
		for path, header := range map[string]http.Header{"/copy": {}, "/snapshots/1": {}, "/logins/1": {}, "/api/access": forwarded, "/report": forwarded} {
			status, _ := p.get(n, path, header)
			assert.Equal(t, http.StatusForbidden, status, path)
		}
		assert.Nil(t, p.relayed(n))
		for address, want := range map[string]string{gone.Address: "not that of a member", "localhost:1": "not that of a member", leader.Address: "claims to be"} {
			_, refusal := p.stream(n, 1, address)
			assert.Contains(t, refusal, want)
		}
	}

	join()
	status, _ := p.get(leader, "/api/access", forwarded)
	require.Equal(t, http.StatusOK, status)
	require.NotNil(t, p.relayed(leader))
	open, refusal := p.stream(leader, 1, gone.Address)
	require.Empty(t, refusal)

	gone.MustRun("cluster", "remove", gone.Address)
	_, err = io.Copy(io.Discard, open)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "what it had open is closed")
	require.Contains(t, gone.Wait().Stderr, "has been removed")
	c.AwaitStable()
	requireRefused(leader)
	requireRefused(follower)

	// A node remembers the removal through later changes, a restart, and the loss of all others.
	invited, unknown := c.AddNode().Address, c.AddNode().Address
	leader.MustRun("cluster", "add", invited)
	leader.MustRun("cluster", "remove", invited)
	c.AwaitStable()
	follower.Stop()
	leader.Stop()
	follower.Launch()
	harness.Await(t, "the recovery", func() bool { return follower.Status().Nodes != nil })
	harness.Await(t, "a node that may be new to be let in", func() bool {
		member := peerCaller{t, p.config.Clone()}
		own, err := tls.LoadX509KeyPair(filepath.Join(certs, "127.0.0.1.pem"), filepath.Join(certs, "127.0.0.1.key"))
		require.NoError(t, err)
		member.config.Certificates = []tls.Certificate{own}
		_, refusal := member.stream(follower, 1, unknown)
		return refusal == ""
	})
	requireRefused(follower)

	leader.Launch()
	c.AwaitStable()
	gone.Wipe()
	join()
	status, _ = p.get(follower, "/copy", http.Header{})
	assert.Equal(t, http.StatusOK, status)
}

func TestReturningNodeAcceptsALeaderAddedInItsAbsence(t *testing.T) {
	c := startCluster(t)
	away := c.Follower()
	away.Stop()
	leader, newcomer := c.AwaitStable(), c.AddNode()
	leader.MustRun("cluster", "add", newcomer.Address)
	newcomer.Launch()
	c.AwaitStable()
	leader.MustRun("cluster", "handover", newcomer.Address)
	harness.Await(t, "the handover", func() bool { return c.AwaitStable() == newcomer })
	newcomer.MustRun("cluster", "remove", leader.Address)
	leader.Kill()
	c.Follower().Kill()

	away.Launch()
	through(t, c.AwaitStable()).channel().queue("jobs", nil)
	c.RequireAgreement()
}
