package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestEachDownloadOfPasswordHashesIsLogged(t *testing.T) {
	b := start(t)
	root, ann := b.enrol("root", "administrator", "/", ""), b.enrol("ann", "management", "/", "history,payloads")
	b.web(guest).change(http.MethodPut, "users/idle", `{"password_hash":"`+quickHash+`","tags":""}`)
	for _, path := range []string{"definitions", "users", "users/ann", "users/without-permissions", "users?columns=name,password_hash"} {
		require.Contains(t, root.get(path), quickHash[:8], path)
	}
	root.run("definitions", "export")
	b.MustRun("definitions", "export")
	for _, path := range []string{"definitions/%2F", "users?columns=name,tags&sort=password_hash", "whoami"} {
		require.NotContains(t, root.get(path), "password_hash", path)
	}
	b.MustRun("definitions", "export", "--vhost", "/")

	const all = "password hashes"
	reads := root.items("events?type=read")
	require.Equal(t, []any{all, all, all + ": user ann", all, all, all, all}, fields(reads, "text"))
	assert.Equal(t, []any{"root", "root", "root", "root", "root", "root"}, fields(reads, "operator")[:6])
	assert.NotContains(t, []any{nil, "unknown"}, reads[6]["operator"])
	assert.Empty(t, ann.items("events?type=read"))
}

func TestALocalReadIsLoggedAndSelectsNoMessage(t *testing.T) {
	b := start(t)
	b.withCard()
	since := fmt.Sprint(b.State().Record + 1)
	b.MustRun("show", "--message-id", "paid")
	for _, command := range []string{"log", "deliveries", "top", "consumers"} {
		b.MustRun(command, "--where", "size > 1")
	}
	b.MustRun("replay", "--where", "size > 2", "--to", "jobs")
	b.MustRun("erase", "--where", "size > 3")
	b.MustRun("backup", "--to", t.TempDir())
	reads := b.web(guest).items("events?type=read")
	assert.Equal(t, []any{nil, "size > 1", "size > 1", "size > 1", "size > 1", "size > 2", "a search for an erasure", "a backup"}, fields(reads, "text"))
	assert.Equal(t, "paid", reads[0]["message_id"])

	assert.Contains(t, b.MustRun("erase", "--since", since, "--json"), `"selected":0`)
	assert.Contains(t, b.MustRun("replay", "--since", since, "--to", "jobs", "--json"), `"selected":0`)
	assert.Contains(t, b.MustRun("erase", "--since", since, "--type", "read", "--json"), `"selected":1`)
}

func TestALocalReadOnAFollowerIsLoggedByTheLeaderIfThereIsOne(t *testing.T) {
	c := startCluster(t)
	c.AwaitStable()
	follower := c.Follower()
	b := through(t, follower)
	b.withCard()
	c.AwaitStable()
	require.Contains(t, b.MustRun("show", "--message-id", "paid"), cardNumber)
	b.MustRun("log", "--where", byCard)
	c.RequireAgreement()
	reads := b.web(guest).items("events?type=read")
	require.Equal(t, []any{nil, byCard}, fields(reads, "text"))
	assert.NotEqual(t, "unknown", reads[0]["operator"])

	for _, n := range c.Nodes {
		if n != follower {
			n.Kill()
		}
	}
	harness.Await(t, "the loss of the leader", func() bool { return !follower.Ready() })
	require.Contains(t, b.MustRun("show", "--message-id", "paid"), cardNumber)
	harness.Await(t, "the node's report of the read", func() bool {
		return strings.Contains(b.Stderr(), "payloads were read while there was no leader")
	})
}
