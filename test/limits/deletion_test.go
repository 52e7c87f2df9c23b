//go:build limits

package limits

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

var _ = define("ConnectionWithExclusiveQueuesEnds", func(r *rig, s scale) {
	queues := s.of(20_000)
	r.Start()
	c := r.client()
	require.NoError(r.t, c.each(queues, func(i int) []byte {
		return append(on(1, &wire.QueueDeclare{Queue: queueName(i), Exclusive: true, NoWait: true}), numbered("", queueName(i), 0)...)
	}))
	require.EqualValues(r.t, queues+1, r.metric("spoor_queues"))
	require.NoError(r.t, exchange[*wire.ConnectionCloseOk](c, on(0, &wire.ConnectionClose{})))
	require.EqualValues(r.t, 1, r.metric("spoor_queues"), "the bystander's")
	r.client(&wire.QueueDeclare{Queue: queueName(queues - 1)})
})

// bindAll declares the durable exchange x and a number of queues, and divides bindings among them.
func (r *rig) bindAll(c *client, queues, bindings int) {
	r.t.Helper()
	require.NoError(r.t, c.do(on(1, &wire.ExchangeDeclare{Exchange: "x", Type: "direct", Durable: true})))
	require.NoError(r.t, c.each(queues, func(i int) []byte { return on(1, &wire.QueueDeclare{Queue: queueName(i), Durable: true, NoWait: true}) }))
	require.NoError(r.t, c.each(bindings, func(i int) []byte {
		return on(1, &wire.QueueBind{Queue: queueName(i % queues), Exchange: "x", RoutingKey: strconv.Itoa(i), NoWait: true})
	}))
}

// get asks the HTTP API as guest, and decodes the answer unless into is nil.
func get(b *harness.Broker, path string, into any) error {
	response, err := (&http.Client{Timeout: harness.Timeout}).Get("http://guest:guest@" + b.HTTP + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		if bytes.Contains(text, []byte("large responses")) {
			// A 503 means that the request should be retried.
			time.Sleep(200 * time.Millisecond)
			return get(b, path, into)
		}
		return fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	if into == nil {
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	return json.NewDecoder(response.Body).Decode(into)
}

// requireNoBindings requires that no binding outlasts its deletion, or comes back with a restart.
func (r *rig) requireNoBindings() {
	r.t.Helper()
	r.Crash()
	var bindings []struct{ Source string }
	require.NoError(r.t, get(r.Broker, "/api/bindings", &bindings))
	for _, b := range bindings {
		require.Empty(r.t, b.Source)
	}
}

var _ = define("DeleteQueueWithManyBindings", func(r *rig, s scale) {
	r.Start()
	c := r.client()
	r.bindAll(c, 1, s.of(100_000))
	require.NoError(r.t, c.do(on(1, &wire.QueueDelete{Queue: queueName(0)}, &wire.ExchangeDelete{Exchange: "x", IfUnused: true})))
	r.requireNoBindings()
})

var _ = define("DeleteExchangeWithManyBindings", func(r *rig, s scale) {
	r.Start()
	c := r.client()
	r.bindAll(c, s.of(1000), s.of(100_000))
	require.NoError(r.t, c.do(on(1, &wire.ExchangeDelete{Exchange: "x"}, &wire.ExchangeDeclare{Exchange: "x", Type: "direct"}), numbered("x", "0", 0)))
	r.awaitReady(queueName(0), 0)
	r.requireNoBindings()
})

var _ = define("DeleteVHostWithManyBindings", func(r *rig, s scale) {
	r.Start()
	r.MustRun("vhost", "add", "tenant")
	r.MustRun("user", "grant", "guest", "--vhost", "tenant")
	c, err := r.socket()
	require.NoError(r.t, err)
	require.NoError(r.t, c.greet("guest", "guest", nil))
	require.NoError(r.t, exchange[*wire.ChannelOpenOk](c, on(0, &wire.ConnectionTuneOk{}, &wire.ConnectionOpen{VHost: "tenant"}), on(1, &wire.ChannelOpen{})))
	r.bindAll(c, s.of(5000), s.of(100_000))
	r.MustRun("vhost", "delete", "tenant")
	r.requireRefused(c.do(), wire.ConnectionForced, "vhost 'tenant' is deleted")
	r.requireNoBindings()
	require.EqualValues(r.t, 1, r.metric("spoor_queues"), "the bystander's")
})
