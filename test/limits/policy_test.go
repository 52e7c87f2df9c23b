//go:build limits

package limits

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

type jsonObject = map[string]any

// callAPI requires that a request to the HTTP API gets a status, and returns the answer.
func (r *rig) callAPI(method, path string, body any, status int) string {
	r.t.Helper()
	text, err := json.Marshal(body)
	require.NoError(r.t, err)
	request, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+r.HTTP+"/api/"+path, bytes.NewReader(text))
	require.NoError(r.t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	require.Equal(r.t, status, response.StatusCode, "%.500s", answer)
	return string(answer)
}

// mostQueues is as many as 512 MiB allow, with a binding each.
const mostQueues = 22_000

// requireDepth requires that the first, the last and a middle one of the numbered queues each have the given number of messages.
func (r *rig) requireDepth(queues, depth int) {
	r.t.Helper()
	c := r.client()
	defer c.Close()
	for _, i := range []int{0, queues / 2, queues - 1} {
		n, err := c.ready(queueName(i))
		require.NoError(r.t, err)
		require.Equal(r.t, depth, n, queueName(i))
	}
}

var _ = define("PolicyOverManyQueues", func(r *rig, s scale) {
	queues := s.of(26_000)
	r.Start()
	c := r.client()
	require.NoError(r.t, c.each(queues, func(i int) []byte {
		return append(on(1, &wire.QueueDeclare{Queue: queueName(i), Durable: true, NoWait: true}), bytes.Repeat(numbered("", queueName(i), 0), 4)...)
	}))
	set := func(definition jsonObject, status int) {
		r.callAPI("PUT", "policies/%2F/p", jsonObject{"pattern": `^(?!amq\.)q\d`, "definition": definition}, status)
	}
	set(jsonObject{"max-length": 2}, http.StatusCreated)
	r.requireDepth(queues, 2)
	set(jsonObject{"max-length": 1}, http.StatusNoContent)
	r.requireDepth(queues, 1)
	r.callAPI("DELETE", "policies/%2F/p", nil, http.StatusNoContent)
	require.NoError(r.t, c.each(queues, func(i int) []byte { return numbered("", queueName(i), 1) }))
	r.requireDepth(queues, 2)
	set(jsonObject{"expires": 1000}, http.StatusCreated)
	harness.Await(r.t, "the queues to expire", func() bool { return r.metric("spoor_queues") < 10 })
})

var _ = define("BacktrackingPatterns", func(r *rig, s scale) {
	const slow = `^(?!(a|aa)+\1$)`
	name := func(i int) string { return fmt.Sprint(strings.Repeat("a", 200), "!", i) }
	refused := func(frames func(i int) []byte, code uint16) {
		for i := range s.of(20) {
			r.requireRefused(r.client().do(frames(i)), code, "")
		}
	}
	declare := func(i int) []byte { return on(1, &wire.QueueDeclare{Queue: name(i)}) }
	policy := jsonObject{"pattern": slow + "a", "definition": jsonObject{"max-length": 1}}
	r.Start()
	r.callAPI("PUT", "policies/%2F/p", policy, http.StatusCreated)
	refused(declare, wire.PreconditionFailed)
	r.callAPI("DELETE", "policies/%2F/p", nil, http.StatusNoContent)

	r.client(&wire.QueueDeclare{Queue: name(-1)}, &wire.BasicConsume{Queue: name(-1)})
	for range s.of(20) {
		require.Contains(r.t, r.callAPI("PUT", "policies/%2F/p", policy, http.StatusBadRequest), "takes too long")
	}

	r.callAPI("PUT", "permissions/%2F/guest", jsonObject{"configure": slow, "write": slow, "read": slow}, http.StatusNoContent)
	refused(declare, wire.AccessRefused)
	r.callAPI("PUT", "topic-permissions/%2F/guest", jsonObject{"exchange": "amq.topic", "write": slow, "read": slow}, http.StatusCreated)
	refused(func(i int) []byte { return numbered("amq.topic", name(i), 0) }, wire.AccessRefused)
})

// importTopology imports queues with the given number of bindings each under a policy, twice, and requires all of it after a crash.
func importTopology(r *rig, queues, bindings int) {
	var declared, bound []jsonObject
	for i := range queues {
		declared = append(declared, jsonObject{"vhost": "/", "name": queueName(i), "durable": true})
		for j := range bindings {
			bound = append(bound, jsonObject{
				"vhost": "/", "source": "amq.direct", "destination": queueName(i), "destination_type": "queue", "routing_key": fmt.Sprint(i, ".", j),
			})
		}
	}
	file := jsonObject{"queues": declared, "bindings": bound, "policies": []jsonObject{
		{"vhost": "/", "name": "p", "pattern": `^(?!amq\.)q\d`, "definition": jsonObject{"max-length": 1}},
	}}
	r.Start()
	for range 2 {
		r.callAPI("POST", "definitions", file, http.StatusNoContent)
	}
	r.Crash()
	c := r.client()
	for _, i := range []int{0, queues / 2, queues - 1} {
		require.NoError(r.t, c.publish("amq.direct", fmt.Sprint(i, ".", bindings-1), 2))
	}
	r.requireDepth(queues, 1)
}

var (
	_ = define("ImportOfManyQueues", func(r *rig, s scale) { importTopology(r, s.of(mostQueues), 1) })
	_ = define("ImportOfManyBindings", func(r *rig, s scale) { importTopology(r, s.of(100), 1350) })
)
