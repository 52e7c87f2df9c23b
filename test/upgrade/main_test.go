//go:build upgrade

// Package upgrade runs an earlier release beside this build: on one directory
// in turn, and as nodes of one cluster. make test-upgrade builds that release.
package upgrade

import (
	"flag"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

var from = flag.String("from", "", "the binary of the release to upgrade from")

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func oldRelease(t *testing.T) string {
	require.FileExists(t, *from, "run make test-upgrade")
	return *from
}

// call makes a request as guest, which must succeed.
func call(t *testing.T, b *harness.Broker, method, path, body string) {
	t.Helper()
	status, answer := try(t, b, method, path, body)
	require.Less(t, status, 300, "%s %s: %s", method, path, answer)
}

func try(t *testing.T, b *harness.Broker, method, path, body string) (status int, _ string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://guest:guest@"+b.HTTP+"/api/"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(answer)
}

// furnish stores what a migration must carry over, and a message for failDeliveries.
func furnish(t *testing.T, b *harness.Broker) {
	t.Helper()
	for _, queue := range []string{"work", "kept", "capped"} {
		call(t, b, http.MethodPut, "queues/%2F/"+queue, `{"durable":true}`)
	}
	call(t, b, http.MethodPut, "queues/%2F/poisoned", `{"durable":true,"arguments":{"x-queue-type":"quorum"}}`)
	// The release applies the first key to a classic queue, although the second is for quorum queues.
	call(t, b, http.MethodPut, "policies/%2F/cap", `{"pattern":"^capped$","definition":{"max-length":2,"dead-letter-strategy":"at-most-once"}}`)
	publish(t, b, "poisoned", "poison")
}

func publish(t *testing.T, b *harness.Broker, queue string, ids ...string) {
	t.Helper()
	for _, id := range ids {
		b.MustRun("publish", "--url", b.URL(), "--queue", queue, "--message-id", id, `{"card":"4111"}`)
	}
}

func queueOf(b *harness.Broker, name string) harness.Queue {
	for _, q := range b.State().Queues {
		if q.Name == name {
			return q
		}
	}
	return harness.Queue{}
}

func requirePolicyHolds(t *testing.T, b *harness.Broker) {
	t.Helper()
	publish(t, b, "capped", "a", "b", "c")
	require.Equal(t, 2, queueOf(b, "capped").Ready, "the stored policy has lost its effect")
}

// failDeliveries gives the poison back, so many times or until it stays away, and returns how often.
func failDeliveries(t *testing.T, b *harness.Broker, times int) int {
	t.Helper()
	conn, err := amqp.Dial(b.URL())
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	for i := range times {
		d, ok, err := ch.Get("poisoned", false)
		require.NoError(t, err)
		if !ok {
			return i
		}
		require.NoError(t, d.Nack(false, true))
	}
	return times
}
