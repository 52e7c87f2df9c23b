//go:build clients

// Package tools runs other people's tools against the management API. make test-tools installs them first.
package tools

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// installed returns the path that make has put in a variable.
func installed(t *testing.T, tool string) string {
	path := os.Getenv("SPOOR_TEST_" + tool)
	require.NotEmpty(t, path, "run make test-tools")
	return path
}

// startBusy returns a broker whose queue "busy" has two messages ready, and one that its consumer "worker" holds.
func startBusy(t *testing.T) (b *harness.Broker, httpPort string) {
	t.Parallel()
	b = harness.Start(t)
	c, err := amqp.Dial(b.URL())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	ch, err := c.Channel()
	require.NoError(t, err)
	_, err = ch.QueueDeclare("busy", true, false, false, false, nil)
	require.NoError(t, err)
	for range 3 {
		require.NoError(t, ch.Publish("", "busy", false, false, amqp.Publishing{Body: []byte("job")}))
	}
	require.NoError(t, ch.Qos(1, 0, false))
	deliveries, err := ch.Consume("busy", "worker", false, false, false, false, nil)
	require.NoError(t, err)
	harness.Receive(t, "a delivery", deliveries)
	_, httpPort, _ = net.SplitHostPort(b.HTTP)
	return b, httpPort
}

func TestAnsible(t *testing.T) {
	_, port := startBusy(t)
	bin := filepath.Join(installed(t, "ANSIBLE"), "bin")
	cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "ansible-playbook"), "--inventory", "localhost,", "playbook.yml",
		"--extra-vars", "api_port="+port, "--extra-vars", "ansible_python_interpreter="+filepath.Join(bin, "python"))
	cmd.Env = append(cmd.Environ(), "ANSIBLE_HOME="+t.TempDir(), "ANSIBLE_PIPELINING=true", "LC_ALL=C.UTF-8")
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
}

func TestTelegraf(t *testing.T) {
	b, _ := startBusy(t)
	output, err := exec.CommandContext(t.Context(), installed(t, "TELEGRAF"), "http://"+b.HTTP).CombinedOutput()
	require.NoError(t, err, "%s", output)
	measured := map[string]map[string]any{}
	for line := range strings.Lines(string(output)) {
		var m struct {
			Name   string
			Fields map[string]any
			Tags   map[string]string
		}
		require.NoError(t, json.Unmarshal([]byte(line), &m), line)
		measured[m.Name+m.Tags["exchange"]] = m.Fields
	}
	assert.Subset(t, measured["rabbitmq_overview"], map[string]any{
		"messages": 3.0, "messages_published": 3.0, "connections": 1.0, "consumers": 1.0, "amqp_listeners": 1.0,
	})
	assert.Subset(t, measured["rabbitmq_queue"], map[string]any{"messages_ready": 2.0, "messages_unack": 1.0, "message_bytes_ready": 6.0, "consumers": 1.0})
	assert.Subset(t, measured["rabbitmq_exchange"], map[string]any{"messages_publish_in": 3.0})
	node := measured["rabbitmq_node"]
	assert.Subset(t, node, map[string]any{"running": 1.0, "mem_alarm": 0.0, "disk_free_alarm": 0.0})
	for less, more := range map[string]string{"fd_used": "fd_total", "mem_used": "mem_limit", "mem_total": "mem_limit", "disk_free_limit": "disk_free"} {
		assert.Positive(t, node[less], less)
		assert.Less(t, node[less], node[more], less)
	}
}
