package test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	shopSchema   = "../internal/codec/testdata/shop.pb"
	decodedOrder = `{"customer_id":4711,"email":"","status":"PAID",`
)

// withProtobufOrder leaves a shop.Order in the queue orders, under the message-id proto.
func (b *broker) withProtobufOrder() *channel {
	b.t.Helper()
	ch := b.channel()
	ch.queue("dead", nil)
	ch.queue("orders", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	m := message("proto")
	m.ContentType, m.Body = "application/x-protobuf", []byte{0x08, 0xe7, 0x24, 0x18, 0x01}
	ch.send("", "orders", m)
	return ch
}

func TestASchemaDecodesBodiesForShowAndErasure(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	ch := b.withProtobufOrder()
	ch.must(ch.take("orders", "proto").Reject(false))
	ch.awaitReady("dead", 1)
	assert.Regexp(t, `(?s)Failed +rejected in queue orders.*Added header +x-death = .*Not decoded +no schema`, b.MustRun("show", "--message-id", "proto"))
	b.MustRun("show", "--message-id", "proto", "--unpacked")
	assert.Equal(t, 1, b.Run("show", "--message-id", "proto", "--decoded").Status)
	ch.requireHolds("dead", "proto")
	erase := []string{"erase", "--where", "body?.customer_id == 4711", "--execute"}
	failed := b.Run(erase...)
	assert.Equal(t, 1, failed.Status)
	assert.Contains(t, failed.Stderr, "1 Protobuf with no schema")

	assert.Contains(t, b.Run("schema", "add", "../internal/codec/testdata/shop.proto").Stderr, ".proto source")
	assert.Contains(t, b.Run("schema", "add", shopSchema, "--exchange", "shop.Order").Stderr, "NAME=TYPE")
	assert.Contains(t, b.Run("schema", "add", shopSchema, "--vhost", "nowhere").Stderr, "nowhere")
	assert.Contains(t, b.MustRun("schema", "add", shopSchema), "Added schema shop")
	b.Stop()
	assert.Contains(t, b.MustRun("schema", "add", "shop", shopSchema, "--routing-key", "orders=shop.Order"), "Replaced schema shop")
	shown := b.MustRun("show", "--message-id", "proto", "--json")
	for _, want := range []string{`"decoded":` + decodedOrder, `"body_base64":"COckGAE="`, `"message_type":"shop.Order"`, `"cause":"rejected","source":"orders"`} {
		assert.Contains(t, shown, want)
	}
	assert.NotContains(t, shown, `"headers"`, "they are those that were published")
	assert.Contains(t, b.MustRun(append(erase, "--json")...), `"erased":1`)

	assert.Contains(t, b.MustRun("schema", "delete", "shop"), "only the plan")
	assert.Contains(t, b.MustRun("schema", "list"), "key orders = shop.Order")
	b.MustRun("schema", "delete", "shop", "--execute")
	assert.Empty(t, b.MustRun("schema", "list"))
	assert.Equal(t, 1, b.Run("schema", "delete", "shop", "--execute").Status)
}

func TestSchemasAreForPolicymakersOfTheirVirtualHost(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	b.MustRun("vhost", "add", "hidden")
	b.MustRun("schema", "add", "classified", shopSchema, "--vhost", "hidden")
	set, err := os.ReadFile(shopSchema)
	require.NoError(t, err)
	ann, bob := b.enrol("ann", "policymaker", "/", ""), b.enrol("bob", "management", "/", "")

	ann.expect(http.StatusOK, http.MethodPut, "schemas?vhost=%2F&name=shop&operator=eve", string(set), asForm...)
	bob.expect(http.StatusUnauthorized, http.MethodPut, "schemas?vhost=%2F&name=shop", string(set))
	bob.expect(http.StatusUnauthorized, http.MethodDelete, "schemas?vhost=%2F&name=shop", "")
	for _, vhost := range []string{"hidden", "missing"} {
		ann.expect(http.StatusForbidden, http.MethodGet, "schemas?vhost="+vhost, "")
		ann.expect(http.StatusForbidden, http.MethodPut, "schemas?name=classified&vhost="+vhost, string(set))
		ann.expect(http.StatusForbidden, http.MethodDelete, "schemas?name=classified&vhost="+vhost, "")
	}
	listed := bob.run("schema", "list")
	assert.Contains(t, listed, "shop.Money")
	assert.NotContains(t, listed, "classified")
	ann.run("schema", "delete", "shop", "--execute")
	changes := b.web(guest).items("events?vhost=%2F&type=parameter-set&type=parameter-clear")
	assert.Equal(t, []any{"ann", "ann"}, fields(changes, "operator"))
	assert.Contains(t, changes[0]["text"], "sha256", "an event has no descriptor set")
}

func TestASchemaOutlivesRetentionAndIsInBackups(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	b.MustRun("schema", "add", shopSchema, "--default-type", "shop.Order")
	b.withProtobufOrder()
	harness.Await(t, "retention", func() bool { return len(b.Log("--type", "parameter-set,publish")) == 0 })
	backup, restored := t.TempDir(), harness.New(t)
	b.MustRun("backup", "--to", backup)
	restored.Dir = filepath.Join(t.TempDir(), "restored")
	restored.MustRun("restore", "--from", backup)
	for _, on := range []*harness.Broker{b.Broker, restored} {
		assert.Contains(t, on.MustRun("show", "--message-id", "proto", "--decoded"), decodedOrder)
	}
}

func TestASchemaIsOnEveryNode(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	leader, follower := c.AwaitStable(), through(t, c.Follower())
	follower.MustRun("schema", "add", "old", shopSchema)
	follower.web(guest).run("schema", "add", shopSchema, "--default-type", "shop.Order")
	follower.MustRun("schema", "delete", "old", "--execute")
	follower.withProtobufOrder()
	leader.Kill()
	c.AwaitStable()
	for _, n := range c.Running() {
		assert.Contains(t, n.MustRun("show", "--message-id", "proto", "--decoded"), decodedOrder)
		assert.Len(t, harness.DecodeLines[struct{}](t, n.MustRun("schema", "list", "--json")), 1)
	}
}
