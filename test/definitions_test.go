package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const shopDefinitions = "../internal/api/definitions/testdata/shop.json"

func TestImportedDefinitionsWorkAndOutliveACrash(t *testing.T) {
	b := start(t)
	require.Contains(t, b.MustRun("definitions", "import", shopDefinitions), "queues 3, bindings 4")
	b.MustRunWithInput("slow-secret", "user", "add", "bob", "--password-stdin")
	b.MustRun("user", "grant", "bob", "--vhost", "shop")
	exported := b.MustRun("definitions", "export")
	b.Kill()
	require.Equal(t, exported, b.MustRun("definitions", "export"))

	// The copy is made in a directory that no broker runs on.
	other := &broker{Broker: harness.New(t), t: t, library: b.library}
	refused := other.Spawn(strings.Replace(exported, `"headers"`, `"x-random"`, 1), "definitions", "import", "-").Wait()
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "unknown exchange type 'x-random'")
	require.NoDirExists(t, other.Dir)
	path := filepath.Join(t.TempDir(), "export.json")
	require.NoError(t, os.WriteFile(path, []byte(exported), 0o600))
	other.MustRun("definitions", "import", path)
	before := other.State()
	require.Contains(t, other.MustRun("definitions", "import", path), "Nothing to change")
	require.Equal(t, before, other.State())

	other.Start()
	other.connect(login{user: "bob", password: "slow-secret", vhost: "shop"}).close()
	_, err := other.tryConnect(login{user: "zoë", password: "none", vhost: "shop"})
	require.Error(t, err)
	ch := other.connect(login{user: "ann", password: "ann-secret", vhost: "shop"}).channel()
	ch.send("sales", "sold.a", message("a"))
	ch.send("sales", "sold.b", messageWith("b", amqp.Table{"boxes": 3}))
	ch.send("sales", "sold.c", message("c"))
	ch.requireHolds("packing", "b c")
	ch.requireHolds("invoices", "b")
}
