//go:build differential

package differential

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
)

// policyChange sets a policy, or with no value deletes it.
type policyChange struct {
	// path is as in the API, with {vhost} for the virtual host.
	path, value string
}

func setPolicy(component, name, pattern, applyTo string, priority int, definition map[string]any) policyChange {
	value, _ := json.Marshal(map[string]any{"pattern": pattern, "apply-to": applyTo, "priority": priority, "definition": definition})
	return policyChange{component + "/{vhost}/" + placeholder + name, string(value)}
}

func (p policyChange) String() string { return strings.ReplaceAll(p.path+" "+p.value, placeholder, "") }

var policyComponents = []string{"policies", "operator-policies"}

// changingPolicy serializes changes, because RabbitMQ rewrites all of a virtual host's queues for each,
// and two at once can undo each other.
var changingPolicy sync.Mutex

// changePolicy records only whether the change was accepted, since Spoor's response also lists what a
// policy does not apply to.
func (c *client) changePolicy(p policyChange) error {
	changingPolicy.Lock()
	defer changingPolicy.Unlock()
	method := http.MethodDelete
	if p.value != "" {
		method = http.MethodPut
		c.policies = append(slices.DeleteFunc(c.policies, func(q policyChange) bool { return q.path == p.path }), p)
	}
	status, _, err := c.callAPI(method, p.path, p.value)
	c.seen = observation{"reply over HTTP": {fmt.Sprint(status / 100 * 100)}}
	return err
}

func (c *client) callAPI(method, path, body string) (status int, answer []byte, err error) {
	fill := strings.NewReplacer(placeholder, c.prefix, "{vhost}", url.PathEscape(c.broker.Vhost)).Replace
	request, err := http.NewRequest(method, "http://"+c.management+"/api/"+fill(path), strings.NewReader(fill(body)))
	if err != nil {
		return 0, nil, err
	}
	request.SetBasicAuth(c.broker.Username, c.broker.Password)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

// policies changes overlapping policies under queues of both types, and shows their effect by what is dropped,
// refused and dead-lettered. A message is settled as soon as it is taken, since the exclusions know nothing of policies.
func (g *generator) policies() {
	g.queues, g.exchanges = names("q", 3), names("x", 2)
	sink := placeholder + "sink"
	g.add(&wire.QueueDeclare{Queue: sink, Durable: true})
	g.add(&wire.ExchangeDeclare{Exchange: g.exchanges[0], Type: "direct"})
	g.add(&wire.ExchangeDeclare{Exchange: g.exchanges[1], Type: "fanout"})
	g.add(&wire.QueueBind{Queue: sink, Exchange: g.exchanges[1]})
	g.mix(2, action{1, g.changePolicy})
	for _, name := range g.queues {
		kind := oneOf(g, "classic", "quorum")
		arguments := table("x-queue-type", kind)
		if g.oneIn(3) {
			arguments = append(arguments, oneOf(g, table("x-max-length", g.integer(2)), table("x-dead-letter-exchange", placeholder+"nowhere"))...)
		}
		// No policy makes a queue refuse (the differences policy-overflow and quorum-overflow).
		if kind == "classic" && g.oneIn(3) {
			arguments = arguments.With("x-overflow", oneOf(g, "reject-publish", "reject-publish-dlx"))
		}
		g.add(&wire.QueueDeclare{Queue: name, Durable: true, Arguments: arguments})
	}
	for id := range channelID(channelCount) {
		g.on(id, &wire.ConfirmSelect{})
	}
	g.mix(45, action{5, g.changePolicy}, action{20, func() { g.publish("", g.queue()) }}, action{3, func() { g.publish(g.exchanges[0], "") }}, action{12, func() {
		id := g.channel()
		g.on(id, &wire.BasicGet{Queue: g.queue()})
		g.sequence = append(g.sequence, operation{channel: id, unackedIndex: 1, method: &wire.BasicReject{Requeue: !g.oneIn(4)}})
	}})
	g.queues = append(g.queues, sink)
}

func (g *generator) changePolicy() {
	// Each name has a priority of its own (the difference policy-tie).
	rank, component := g.IntN(3), oneOf(g, "policies", "policies", "operator-policies")
	applyTo := oneOf(g, "all", "all", "queues", "queues", "classic_queues", "quorum_queues", "streams", "exchanges")
	keys := table("max-length", 1+g.IntN(3), "max-length", 1+g.IntN(3), "max-length-bytes", 20, "message-ttl", 3600000,
		"max-in-memory-length", 5, "target-group-size", 1, "queue-master-locator", "balanced", "queue-version", 2, "overflow", "drop-head")
	if applyTo != "classic_queues" { // The difference delivery-limit.
		keys = append(keys, table("delivery-limit", 0, "delivery-limit", 1)...)
	}
	if component == "policies" {
		keys = append(keys, table("dead-letter-exchange", g.exchanges[1], "dead-letter-exchange", g.exchanges[1], "alternate-exchange", g.exchanges[1],
			"queue-mode", "lazy", "max-age", "1D", "dead-letter-strategy", "at-most-once")...)
	}
	definition := map[string]any{}
	for range 1 + g.IntN(3) {
		key := oneOf(g, keys...)
		definition[key.Name] = key.Value
	}
	// No policy matches the sink, so it keeps all dead letters.
	pattern := "^" + placeholder + oneOf(g, "[qx]", "(?!sink)", "q", "q[01]$", `(?!q0|s)\w+`, `.*(?<=[12])`)
	p := setPolicy(component, fmt.Sprint("p", rank), pattern, applyTo, rank, definition)
	if g.oneIn(5) {
		p.value = ""
	}
	g.sequence = append(g.sequence, operation{method: barrier, policy: &p})
}

// policyKeys are all that RabbitMQ knows without plugins, each with a good value.
var policyKeys = map[string]any{
	"alternate-exchange": "x", "consumer-timeout": 3600000, "dead-letter-exchange": "x", "dead-letter-routing-key": "k",
	"dead-letter-strategy": "at-most-once", "delivery-limit": 2, "expires": 3600000, "initial-cluster-size": 1, "max-age": "1D",
	"max-in-memory-bytes": 2, "max-in-memory-length": 2, "max-length": 2, "max-length-bytes": 2, "message-ttl": 2, "overflow": "drop-head",
	"queue-leader-locator": "balanced", "queue-master-locator": "min-masters", "queue-mode": "lazy", "queue-version": 2,
	"stream-filter-size-bytes": 32, "stream-max-segment-size-bytes": 1000000, "target-group-size": 1,
}

// both runs play against each broker, and returns the two results.
func both[T any](t *testing.T, b brokers, play func(*client) T) (spoor, rabbit T) {
	s, r := b.clients()
	defer func() {
		assert.NoError(t, s.cleanUp())
		assert.NoError(t, r.cleanUp())
	}()
	return play(s), play(r)
}

// mustPlay sends a method, and returns the refusal if there is one.
func (c *client) mustPlay(t *testing.T, m wire.Method) string {
	require.NoError(t, c.play(operation{method: m}))
	return c.seen.refusal()
}

// acceptsPolicy reports whether the broker accepted the change.
func (c *client) acceptsPolicy(t *testing.T, p policyChange) bool {
	require.NoError(t, c.changePolicy(p))
	return c.seen["reply over HTTP"][0] == "200"
}

func TestPoliciesAreAsInRabbitMQ(t *testing.T) {
	b := findBrokers(t)
	t.Run("values", b.comparePolicyValues)
	t.Run("types", b.comparePolicySelection)
	t.Run("streams", b.compareStreamLimits)
}

func (b brokers) comparePolicyValues(t *testing.T) {
	keys := append(slices.Sorted(maps.Keys(policyKeys)), "ha-mode", "max-priority", "single-active-consumer", "queue-type")
	spoor, rabbit := both(t, b, func(c *client) map[string]bool {
		taken := map[string]bool{}
		for _, component := range policyComponents {
			for _, key := range keys {
				good := policyKeys[key]
				for _, v := range []any{good, fmt.Sprint(good), []any{good}, 0, -1, 300, int64(1e12), json.Number("2.0"), json.Number("100000000000000000000"), "0s", true, nil} {
					if _, isList := v.([]any); key == "consumer-timeout" && v == 0 || key == "max-age" && isList {
						continue // The difference checked-arguments.
					}
					p := setPolicy(component, "p", "^"+placeholder, "all", 0, map[string]any{key: v})
					taken[fmt.Sprintf("%s %s %#v", component, key, v)] = c.acceptsPolicy(t, p)
				}
			}
		}
		return taken
	})
	requireSame(t, spoor, rabbit)
}

func requireSame[T comparable](t *testing.T, spoor, rabbit map[string]T) {
	require.Len(t, spoor, len(rabbit))
	t.Logf("%d cases", len(rabbit))
	for _, name := range slices.Sorted(maps.Keys(rabbit)) {
		if spoor[name] != rabbit[name] {
			t.Errorf("%s: Spoor: %v; RabbitMQ: %v", name, spoor[name], rabbit[name])
		}
	}
}

var queueTypes = []string{"classic", "quorum", "stream"}

// comparePolicySelection asks which of two policies each type of queue gets, for each key in the higher one.
func (b brokers) comparePolicySelection(t *testing.T) {
	spoor, rabbit := both(t, b, func(c *client) map[string]string {
		chosen := map[string]string{}
		for _, kind := range queueTypes {
			require.Empty(t, c.mustPlay(t, &wire.QueueDeclare{Queue: placeholder + kind, Durable: true, Arguments: table("x-queue-type", kind)}))
		}
		for _, component := range policyComponents {
			require.True(t, c.acceptsPolicy(t, setPolicy(component, "next", "^"+placeholder, "queues", 0, map[string]any{"queue-version": 2})))
			for _, key := range slices.Sorted(maps.Keys(policyKeys)) {
				for _, applyTo := range []string{"all", "classic_queues", "quorum_queues", "streams"} {
					if key == "delivery-limit" && applyTo == "classic_queues" || // The difference delivery-limit.
						!c.acceptsPolicy(t, setPolicy(component, "first", "^"+placeholder, applyTo, 1, map[string]any{key: policyKeys[key]})) {
						continue
					}
					chosen[fmt.Sprint(component, " ", key, " ", applyTo)] = c.chosenPolicies(t)
				}
			}
		}
		return chosen
	})
	requireSame(t, spoor, rabbit)
	assert.Equal(t, "classic=next, quorum=first, stream=next, ", rabbit["policies delivery-limit all"])
}

// chosenPolicies lists each queue's policy and operator policy.
func (c *client) chosenPolicies(t *testing.T) (list string) {
	_, answer, err := c.callAPI(http.MethodGet, "queues/{vhost}?page=1&sort=name&disable_stats=true&name="+placeholder, "")
	require.NoError(t, err)
	var page struct {
		Items []struct {
			Name, Policy   string
			OperatorPolicy string `json:"operator_policy"`
		}
	}
	require.NoError(t, json.Unmarshal(answer, &page), string(answer))
	for _, q := range page.Items {
		list += q.Name + "=" + q.Policy + "," + q.OperatorPolicy + " "
	}
	return strings.ReplaceAll(list, c.prefix, "")
}

// compareStreamLimits fills streams beyond the limits of policies that are for all queues, but within one segment.
func (b brokers) compareStreamLimits(t *testing.T) {
	const messages = 20
	for _, c := range []struct {
		component  string
		definition map[string]any
	}{
		{"policies", map[string]any{"max-length-bytes": 100}},
		{"operator-policies", map[string]any{"max-length-bytes": 100}},
		{"policies", map[string]any{"max-length-bytes": 100, "max-length": 1, "stream-max-segment-size-bytes": 100}},
		{"policies", map[string]any{"max-age": "1s"}},
	} {
		spoor, rabbit := both(t, b, func(client *client) int {
			name := placeholder + "log"
			require.True(t, client.acceptsPolicy(t, setPolicy(c.component, "p", "^"+name, "queues", 0, c.definition)))
			client.mustPlay(t, &wire.QueueDeclare{Queue: name, Durable: true, Arguments: table("x-queue-type", "stream")})
			client.mustPlay(t, &wire.ConfirmSelect{})
			for i := range messages {
				if i == messages-1 && c.definition["max-age"] != nil {
					time.Sleep(1500 * time.Millisecond)
				}
				require.NoError(t, client.play(operation{method: &wire.BasicPublish{RoutingKey: name}, size: 100}))
			}
			client.mustPlay(t, &wire.BasicQos{PrefetchCount: 1})
			client.mustPlay(t, &wire.BasicConsume{Queue: name, ConsumerTag: "c", Arguments: table("x-stream-offset", "first")})
			for start := time.Now(); len(client.channels[0].unacked) == 0; require.NoError(t, client.observe()) {
				require.Less(t, time.Since(start), harness.Timeout)
			}
			var offset int
			_, text, _ := strings.Cut(client.channels[0].unacked[0].identity, "x-stream-offset:")
			_, err := fmt.Sscanf(text, "int64(%d)", &offset)
			require.NoError(t, err)
			return messages - offset
		})
		assert.Equal(t, []int{messages, messages}, []int{spoor, rabbit}, "what Spoor and RabbitMQ keep under %v", c)
	}
}
