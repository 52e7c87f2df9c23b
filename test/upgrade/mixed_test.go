//go:build upgrade

package upgrade

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const search = `body?.card == "4111"`

// waitsForTheFormat has the bodies, by path, that an old node would ignore or apply otherwise.
var waitsForTheFormat = map[string]string{
	"policies/%2F/ahead":          `{"pattern":"^(?=unused)","definition":{"max-length":1}}`,
	"policies/%2F/typed":          `{"pattern":"^unused","definition":{"delivery-limit":1}}`,
	"policies/%2F/locator":        `{"pattern":"^unused","apply-to":"classic_queues","definition":{"queue-master-locator":"random"}}`,
	"policies/%2F/long":           `{"pattern":"^unused","definition":{"message-ttl":999999999999999}}`,
	"operator-policies/%2F/typed": `{"pattern":"^unused","definition":{"delivery-limit":1}}`,
	"permissions/%2F/guest":       `{"configure":"^(?!unused)","write":".*","read":".*"}`,
	"topic-permissions/%2F/guest": `{"exchange":"amq.topic","write":"^(?!unused)","read":".*"}`,
}

// useWhatIsNew asks a new leader for each thing that it would write in a new way, if all nodes could read that.
func useWhatIsNew(t *testing.T, leader *harness.Node) {
	t.Helper()
	b := leader.Broker
	require.Equal(t, 25, failDeliveries(t, b, 25), "a message that cannot be parked yet stays in its queue")
	b.MustRun("queue", "unpark", "poisoned")
	requirePolicyHolds(t, b)
	useCommands(t, leader)

	for path, body := range waitsForTheFormat {
		status, answer := try(t, b, http.MethodPut, path, body)
		require.Equal(t, http.StatusBadRequest, status, path)
		require.Contains(t, answer, "until every node", path)
	}
	_, answer := try(t, b, http.MethodPost, "vhosts/%2F/deletion/protection", "")
	require.Contains(t, answer, "until every node")
	call(t, b, http.MethodPut, "queues/%2F/lenient",
		`{"durable":true,"arguments":{"x-queue-type":"undefined","x-delivery-limit":5.0,"x-quorum-target-group-size":3}}`)
	b.MustRun("retention", "apply", "--execute")

	// The second removal is the first whose record would list an earlier one.
	for range 2 {
		invited := fmt.Sprint("127.0.0.1:", harness.ReservePorts(t, 0))
		b.MustRun("cluster", "add", invited)
		b.MustRun("cluster", "remove", invited)
	}
}

// useCommands runs, on a node of either version and role, commands that the leader carries out or logs.
func useCommands(t *testing.T, n *harness.Node) {
	t.Helper()
	b, queue := n.Broker, "scratch-"+rand.Text()
	call(t, b, http.MethodPut, "queues/%2F/"+queue, `{"durable":true}`)
	publish(t, b, queue, queue)
	call(t, b, http.MethodDelete, "queues/%2F/"+queue+"/contents", "")
	b.MustRun("replay", "--queue", queue, "--type", "purge", "--where", search, "--to", queue, "--execute")
	harness.Await(t, "the copy", func() bool { return queueOf(b, queue).Ready == 1 })

	require.Contains(t, b.MustRun("show", "--message-id", queue), "4111")
	require.Contains(t, b.MustRun("log", "--where", search, "--queue", queue), queue)
	server := "http://guest:guest@" + b.HTTP
	remote := harness.Spawn(t, "", "log", "--where", search, "--queue", queue, "--server", server).Wait()
	require.Contains(t, remote.Stdout, queue, remote.Stderr)
	call(t, b, http.MethodGet, "definitions", "")
	b.MustRun("definitions", "export")
	backup := t.TempDir()
	b.MustRun("backup", "--to", backup)
	b.MustRun("verify", "--backup", backup)

	call(t, b, http.MethodDelete, "queues/%2F/"+queue, "")
	require.Contains(t, b.MustRun("erase", "--queue", queue, "--where", search, "--execute"), "Erased 2 payloads")
}
