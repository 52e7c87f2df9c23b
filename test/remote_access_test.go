package test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// runWithInput is run for a command that reads its input, or may fail.
func (w webUser) runWithInput(stdin string, args ...string) harness.Result {
	w.t.Helper()
	return harness.Spawn(w.t, stdin, append(args, "--server", "http://"+w.as.user+":"+w.as.password+"@"+w.HTTP)...).Wait()
}

func TestSetupCommandsWorkOverHTTPAsOnADirectory(t *testing.T) {
	remote := start(t)
	local := &broker{Broker: harness.Start(t), t: t, library: remote.library}
	local.enrol("root", "administrator", "/", "")
	root := remote.enrol("root", "administrator", "/", "")
	const queue = `{"queues":[{"name":"<q>","durable":true}]}`
	longList := `{"exchanges":[` + strings.Repeat(`{"vhost":"/","name":"x","type":"x-unheard-of"},`, 120) + `{}]}`
	shop, err := os.ReadFile(shopDefinitions)
	require.NoError(t, err)

	for _, step := range []struct {
		status         int
		command, stdin string
	}{
		{0, "vhost add a/b?&%", ""}, {1, "vhost add a/b?&%", ""}, {0, "vhost add spare --json", ""},
		{0, "user add bob --tag monitoring,management --password-stdin", "first"}, {1, "user add bob --password-stdin", "other"},
		{0, "user password bob --password-stdin", "se&cond +%"}, {1, "user password nobody --password-stdin", "x"},
		{1, "user allow bob history", ""}, {1, "user grant bob --read (", ""},
		{0, "user grant bob --configure= --read ^a+", ""}, {0, "user allow bob history,replay", ""}, {0, "user tag bob management", ""},
		{0, "user grant bob --vhost spare", ""}, {0, "user list", ""}, {0, "user revoke bob --vhost spare", ""}, {0, "vhost delete spare", ""},
		{0, "vhost add shop", ""},
		{0, "definitions import - --dry-run", string(shop)}, {0, "definitions import - --json", string(shop)}, {0, "definitions import -", string(shop)},
		{0, "definitions import - --vhost a/b?&%", queue}, {1, "definitions import - --vhost none", queue},
		{1, "definitions import -", longList}, {1, "definitions import -", ""},
		{0, "definitions export --vhost a/b?&%", ""}, {0, "definitions export --vhost shop --json", ""}, {1, "definitions export --vhost none", ""},
		{0, "user delete ann", ""}, {1, "user delete ann", ""}, {0, "user list --json", ""}, {0, "vhost list", ""}, {0, "vhost list --json", ""},
	} {
		args := strings.Fields(step.command)
		want := local.Spawn(step.stdin, args...).Wait()
		require.Equal(t, step.status, want.Status, "%s: %s", step.command, want.Stderr)
		want.Stderr = strings.Replace(want.Stderr, "Data directory: "+local.Dir+"\n", "", 1)
		assert.Equal(t, want, root.runWithInput(step.stdin, args...), step.command)
	}

	assert.Equal(t, remote.MustRun("definitions", "export"), root.run("definitions", "export"))
	remote.connect(login{"bob", "se&cond +%", "/"}).close()
	changes := remote.web(guest).items("events?type=user-delete&type=revoke&user=root")
	assert.Equal(t, []any{"root"}, slices.Compact(fields(changes, "operator")))
}

func TestOnlyAnAdministratorSetsUpAServer(t *testing.T) {
	b := start(t)
	ann := b.enrol("ann", "policymaker,monitoring", "/", "history,payloads,replay,erase")
	before := b.MustRun("definitions", "export")
	for _, command := range []string{"user list", "user tag ann administrator", "vhost list", "vhost add hers", "definitions export", "definitions import -"} {
		r := ann.runWithInput(`{"vhosts":[{"name":"hers"}]}`, strings.Fields(command)...)
		assert.Equal(t, 1, r.Status, command)
		assert.Contains(t, r.Stderr, "Not administrator user", command)
		assert.Empty(t, r.Stdout, command)
	}
	assert.Equal(t, before, b.MustRun("definitions", "export"))
}

func TestAnAdministratorCanUseTheVirtualHostThatTheirImportAdds(t *testing.T) {
	b := start(t)
	b.enrol("root", "administrator", "/", "").change(http.MethodPost, "definitions", `{"vhosts":[{"name":"shop"}]}`)
	b.connect(login{"root", "secret", "shop"}).channel().queue("jobs", nil)
	_, err := b.tryConnect(login{"guest", "guest", "shop"})
	require.Error(t, err)
}
