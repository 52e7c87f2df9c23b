//nolint:bodyclose // returned.status closes each body, where the linter cannot see it.
package test

import (
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// returned is the result of a call, such as rabbit-hole's.
type returned[T any] struct {
	value T
	err   error
}

func of[T any](value T, err error) returned[T] { return returned[T]{value, err} }

func (o returned[T]) must(t *testing.T) T {
	t.Helper()
	require.NoError(t, o.err)
	return o.value
}

func (o returned[T]) status(t *testing.T, want int) {
	t.Helper()
	if response, ok := any(o.value).(*http.Response); ok && o.err == nil {
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode)
		return
	}
	require.ErrorContains(t, o.err, strconv.Itoa(want))
}

func TestRabbitHoleManagesTopology(t *testing.T) {
	b := start(t)
	c := b.web(guest).hole()
	const v, q, x = "a/b c", "jobs/ü?", "in.%"
	of(c.PutVhost(v, rabbithole.VhostSettings{Description: "shop", Tags: []string{"eu"}, DefaultQueueType: "quorum"})).status(t, 201)
	of(c.PutVhost(v, rabbithole.VhostSettings{Description: "the shop", Tags: []string{"eu", "pci"}})).status(t, 204)
	vhost := of(c.GetVhost(v)).must(t)
	assert.Equal(t, []any{"the shop", rabbithole.VhostTags{"eu", "pci"}, "quorum"}, []any{vhost.Description, vhost.Tags, vhost.DefaultQueueType})
	assert.Len(t, of(c.ListVhosts()).must(t), 2)

	settings := rabbithole.QueueSettings{Durable: true, Arguments: map[string]any{"x-max-length": 5}}
	of(c.DeclareQueue(v, q, settings)).status(t, 201)
	of(c.DeclareQueue(v, q, settings)).status(t, 204)
	of(c.DeclareQueue(v, q, rabbithole.QueueSettings{Durable: true})).status(t, 400)
	of(c.DeclareQueue("missing", q, settings)).status(t, 404)
	of(c.DeclareExchange(v, x, rabbithole.ExchangeSettings{Type: "topic", Durable: true})).status(t, 201)
	of(c.DeclareExchange(v, x, rabbithole.ExchangeSettings{Type: "direct", Durable: true})).status(t, 400)
	of(c.DeleteExchange(v, "amq.direct")).status(t, 401)

	bindings := []rabbithole.BindingInfo{
		{Source: x, Destination: q, DestinationType: "queue", RoutingKey: "a/~ #.*"},
		{Source: x, Destination: q, DestinationType: "queue", RoutingKey: "a/~ #.*", Arguments: map[string]any{"n": 1.5}},
		{Source: "amq.fanout", Destination: x, DestinationType: "exchange"},
	}
	for i := range bindings {
		made := of(c.DeclareBinding(v, bindings[i]))
		made.status(t, 201)
		// This is how the Terraform provider learns a binding's key.
		bindings[i].PropertiesKey = of(url.PathUnescape(path.Base(made.value.Header.Get("Location")))).must(t)
		if bindings[i].Vhost = v; bindings[i].Arguments == nil {
			bindings[i].Arguments = map[string]any{}
		}
	}
	assert.Equal(t, "a%2F%7E+%23.%2A", bindings[0].PropertiesKey)

	b.Crash()
	c = b.web(guest).hole()
	queue := of(c.GetQueue(v, q)).must(t)
	assert.Equal(t, []any{"quorum", true, 5.0}, []any{queue.Type, queue.Durable, queue.Arguments["x-max-length"]})
	assert.Equal(t, "topic", of(c.GetExchange(v, x)).must(t).Type)
	assert.Len(t, of(c.ListExchangesIn(v)).must(t), 8)
	assert.ElementsMatch(t, bindings[:2], of(c.ListQueueBindingsBetween(v, x, q)).must(t))
	assert.ElementsMatch(t, bindings[:2], of(c.ListExchangeBindingsWithSource(v, x)).must(t))
	assert.Equal(t, bindings[2:], of(c.ListExchangeBindingsWithDestination(v, x)).must(t))
	assert.Len(t, of(c.ListQueueBindings(v, q)).must(t), 3)
	assert.Len(t, of(c.ListBindings()).must(t), 4)
	exported := of(c.ListDefinitions()).must(t)
	assert.Len(t, *exported.Bindings, 3)

	for _, binding := range bindings {
		of(c.DeleteBinding(v, binding)).status(t, 204)
		of(c.DeleteBinding(v, binding)).status(t, 404)
	}
	definitions := b.web(guest).get("definitions")
	of(c.DeleteQueue(v, q)).status(t, 204)
	of(c.DeleteQueue(v, q)).status(t, 404)
	of(c.DeleteExchange(v, x)).status(t, 204)
	of(c.DeleteVhost(v)).status(t, 204)
	of(c.GetVhost(v)).status(t, 404)
	b.web(guest).change(http.MethodPost, "definitions", definitions)
	assert.Equal(t, "quorum", of(c.GetQueue(v, q)).must(t).Type)
}

func TestRabbitHoleWatchesTraffic(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	c, ch := w.hole(), b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b", "c")
	ch.prefetch(1)
	ch.consume("jobs", "worker", nil).expect("a")

	q := of(c.GetQueue("/", "jobs")).must(t)
	assert.Equal(t, []int{3, 2, 1, 1}, []int{q.Messages, q.MessagesReady, q.MessagesUnacknowledged, q.Consumers})
	assert.Equal(t, []int64{3, 1}, []int64{q.MessageStats.Publish, q.MessageStats.DeliverGet})
	assert.Equal(t, "worker", (*q.ConsumerDetails)[0].ConsumerTag)
	overview := of(c.Overview()).must(t)
	assert.Equal(t, rabbithole.ObjectTotals{Consumers: 1, Queues: 1, Exchanges: 7, Connections: 1, Channels: 1}, overview.ObjectTotals)
	assert.Equal(t, 3, overview.QueueTotals.Messages)
	assert.Equal(t, 3, of(c.GetExchange("/", "amq.default")).must(t).PublishStats.PublishIn)
	harness.Await(t, "a rate", func() bool {
		ch.fill("jobs", "more")
		return of(c.GetQueue("/", "jobs")).must(t).MessageStats.PublishDetails.Rate > 0
	})

	connection := of(c.ListConnectionsOfUser("guest")).must(t)[0]
	assert.Equal(t, ch.conn.socket.LocalAddr().String()+" -> "+b.AMQP, connection.Name)
	details := of(c.GetConnection(connection.Name)).must(t)
	assert.Equal(t, 1, details.Channels)
	assert.NotEmpty(t, details.ClientProperties["product"])
	channel := of(c.GetChannel(of(c.ListChannels()).must(t)[0].Name)).must(t)
	assert.Equal(t, []any{1, 1, true}, []any{channel.PrefetchCount, channel.UnacknowledgedMessageCount, channel.UsesPublisherConfirms})
	assert.Equal(t, channel.Name, of(c.ListConsumersIn("/")).must(t)[0].ChannelDetails.Name)

	of(c.CloseConnection(connection.Name)).status(t, 204)
	ch.conn.requireForcedClose()
	other := b.connect(guest)
	of(c.CloseAllConnectionsOfUser("guest")).status(t, 204)
	other.requireForcedClose()
	assert.Empty(t, of(c.ListConnections()).must(t))
	of(c.DeleteQueue("/", "jobs", rabbithole.QueueDeleteOptions{IfEmpty: true})).status(t, 400)
	of(c.PurgeQueue("/", "jobs")).status(t, 204)
	assert.Zero(t, of(c.GetQueue("/", "jobs")).must(t).Messages)

	node := of(c.ListNodes()).must(t)[0]
	assert.Equal(t, strconv.Itoa(b.PID()), string(of(c.GetNode(node.Name)).must(t).OsPid))
	of(c.SetClusterName(rabbithole.ClusterName{Name: "prod"})).status(t, 204)
	assert.Equal(t, "prod", of(c.GetClusterName()).must(t).Name)
	assert.Equal(t, rabbithole.UserTags{"administrator"}, of(c.Whoami()).must(t).Tags)
	assert.Equal(t, "ok", of(c.HealthCheckAlarms()).must(t).Status)
	assert.Equal(t, "ok", of(c.HealthCheckProtocolListener(rabbithole.AMQP091)).must(t).Status)
	assert.Equal(t, "failed", of(c.HealthCheckProtocolListener(rabbithole.MQTT)).must(t).Status)
	assert.Equal(t, "ok", of(c.HealthCheckPortListener(uint(details.Port))).must(t).Status)
	assert.Equal(t, "failed", of(c.HealthCheckPortListener(1)).must(t).Status)
}

func TestListsArePagedFilteredAndSorted(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	for _, name := range []string{"a1", "a2", "a3", "b1"} {
		ch.queue(name, nil)
	}
	ch.fill("a2", numbered("m", 10)...)
	ch.fill("b1", "x", "y")
	page := of(w.hole().PagedListQueuesWithParameters(url.Values{"page": {"2"}, "page_size": {"2"}, "name": {"A"}})).must(t)
	assert.Equal(t, []int{4, 3, 1, 2}, []int{page.TotalCount, page.FilteredCount, page.ItemCount, page.PageCount})
	assert.Equal(t, "a3", page.Items[0].Name)
	assert.JSONEq(t, `[{"name":"a2","message_stats":{"publish":10}},{"name":"b1","message_stats":{"publish":2}}]`,
		w.get("queues?sort=messages&sort_reverse=true&columns=name,message_stats.publish,nothing&name=a2|b&use_regex=true"))
	w.expect(400, "GET", "queues?page=2", "")
	w.expect(400, "GET", "queues?page=1&page_size=501", "")
	w.expect(400, "GET", "queues?name=(&use_regex=true", "")

	// KEDA's scaler asks this.
	items := w.decode(w.get("queues/%2F?page=1&use_regex=true&pagination=false&name=%5Ea2%24&page_size=100"))["items"].([]any)
	require.Len(t, items, 1)
	assert.Subset(t, items[0], map[string]any{"name": "a2", "messages": 10.0, "messages_ready": 10.0, "messages_unacknowledged": 0.0})
}

func TestWhatNServiceBusChecksAtItsStart(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	b.channel().queue("sales", amqp.Table{"x-queue-type": "quorum"})
	assert.Subset(t, w.decode(w.get("overview")), map[string]any{"rabbitmq_version": "4.2.0", "disable_stats": false})
	assert.Contains(t, of(w.hole().ListFeatureFlags()).must(t),
		rabbithole.FeatureFlag{Name: "stream_queue", Desc: "Streams, over AMQP 0-9-1", State: "enabled", Stability: "required", ProvidedBy: "spoor"})
	const columns = "queues/%2F/sales?columns=delivery_limit,effective_policy_definition,policy"
	assert.JSONEq(t, `{"delivery_limit":20,"effective_policy_definition":{},"policy":null}`, w.get(columns))
	w.expect(201, "PUT", "policies/%2F/nsb", `{"pattern":"sales","apply-to":"quorum_queues","definition":{"delivery-limit":-1},"priority":100}`)
	assert.JSONEq(t, `{"delivery_limit":"unlimited","effective_policy_definition":{"delivery-limit":-1},"policy":"nsb"}`, w.get(columns))
}

func TestPublishAndGetOverHTTP(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("dead", nil)
	ch.queue("jobs", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-length": 2, "x-overflow": "reject-publish"})
	publish := func(key, payload, encoding string) returned[*rabbithole.PublishResult] {
		return of(w.hole().PublishToExchange("/", "amq.default", rabbithole.PublishOptions{
			RoutingKey: key, Payload: payload, PayloadEncoding: encoding,
			Properties: map[string]any{"message_id": payload, "delivery_mode": 2, "headers": map[string]any{"n": 1, "in": []any{"x"}}},
		}))
	}
	assert.False(t, publish("nowhere", "lost", "string").must(t).Routed)
	assert.True(t, publish("jobs", "hello", "string").must(t).Routed)
	assert.True(t, publish("jobs", "/wA=", "base64").must(t).Routed)
	publish("jobs", "one too many", "string").status(t, 400)

	b.Crash()
	take := func(queue, count, mode string) string {
		return w.expect(200, "POST", "queues/%2F/"+queue+"/get", `{"count":`+count+`,"ackmode":"`+mode+`","encoding":"auto","truncate":4}`)
	}
	both := w.decode(`{"all":` + take("jobs", "5", "ack_requeue_true") + `}`)["all"].([]any)
	require.Len(t, both, 2)
	assert.Subset(t, both[0], map[string]any{
		"payload": "hell", "payload_bytes": 5.0, "payload_encoding": "string", "redelivered": false, "routing_key": "jobs", "message_count": 1.0,
		"properties": map[string]any{"message_id": "hello", "delivery_mode": 2.0, "headers": map[string]any{"n": 1.0, "in": []any{"x"}}},
	})
	assert.Subset(t, both[1], map[string]any{"payload": "/wA=", "payload_encoding": "base64"})
	assert.Contains(t, take("jobs", `"1"`, "reject_requeue_false"), `"redelivered":true`)
	ch = b.channel()
	ch.awaitReady("dead", 1)
	assert.Contains(t, take("dead", "1", "ack_requeue_false"), `"x-death"`)
	assert.JSONEq(t, `[]`, take("dead", "1", "ack_requeue_false"))
	d := ch.take("jobs", "/wA=*")
	assert.Equal(t, []any{[]byte{255, 0}, int64(1)}, []any{d.Body, d.Headers["n"]})
}

func TestPoliciesApplyAtOnce(t *testing.T) {
	b := start(t)
	c, ch := b.web(guest).hole(), b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b", "c", "d", "e")
	policy := rabbithole.Policy{Vhost: "/", Name: "short", Pattern: "^jo", ApplyTo: "queues", Priority: 1, Definition: rabbithole.PolicyDefinition{"max-length": 4.0}}
	of(c.PutPolicy("/", "short", policy)).status(t, 201)
	ch.awaitReady("jobs", 4)
	of(c.PutPolicy("/", "outranked", rabbithole.Policy{Pattern: "", Definition: rabbithole.PolicyDefinition{"max-length": 1}})).status(t, 201)
	of(c.PutOperatorPolicy("/", "cap", rabbithole.OperatorPolicy{Pattern: ".", Definition: rabbithole.PolicyDefinition{"max-length": 3}})).status(t, 201)
	ch.awaitReady("jobs", 3)
	assert.Equal(t, "short", of(c.GetQueue("/", "jobs")).must(t).Policy)
	assert.Equal(t, &policy, of(c.GetPolicy("/", "short")).must(t))
	assert.Len(t, of(c.ListPolicies()).must(t), 2)
	assert.Len(t, of(c.ListOperatorPoliciesIn("/")).must(t), 1)
	of(c.PutPolicy("/", "bad", rabbithole.Policy{Pattern: ".", Definition: rabbithole.PolicyDefinition{"colour": "red"}})).status(t, 400)

	of(c.DeletePolicy("/", "short")).status(t, 204)
	ch.awaitReady("jobs", 1)
	of(c.DeletePolicy("/", "outranked")).status(t, 204)
	of(c.DeleteOperatorPolicy("/", "cap")).status(t, 204)
	ch.fill("jobs", "f", "g", "h")
	ch.requireHolds("jobs", "e f g h")

	of(c.PutGlobalParameter("owner", map[string]any{"team": "mq"})).status(t, 201)
	assert.Equal(t, map[string]any{"team": "mq"}, of(c.GetGlobalParameter("owner")).must(t).Value)
	of(c.DeleteGlobalParameter("owner")).status(t, 204)
	assert.Empty(t, of(c.ListGlobalParameters()).must(t))
	of(c.PutRuntimeParameter("shovel", "/", "s", map[string]any{"src-uri": "amqp://"})).status(t, 400)
}

func TestLimitsRejectOnlyNewObjects(t *testing.T) {
	b := start(t)
	c, ann := b.web(guest).hole(), b.enrol("ann", "", "/", "").as
	of(c.PutVhostLimits("/", rabbithole.VhostLimitsValues{"max-queues": 1, "max-connections": 2})).status(t, 204)
	of(c.PutUserLimits("ann", rabbithole.UserLimitsValues{"max-connections": 1})).status(t, 204)
	of(c.PutUserLimits("ann", rabbithole.UserLimitsValues{"max-queues": 1})).status(t, 400)
	assert.Equal(t, rabbithole.VhostLimitsValues{"max-queues": 1, "max-connections": 2}, of(c.GetVhostLimits("/")).must(t)[0].Value)
	assert.Equal(t, []rabbithole.UserLimitsInfo{{User: "ann", Value: rabbithole.UserLimitsValues{"max-connections": 1}}}, of(c.GetAllUserLimits()).must(t))
	assert.Equal(t, "vhost-limits", of(c.ListRuntimeParameters()).must(t)[0].Component)

	ch := b.connect(ann).channel()
	b.requireLoginRefused(ann, 530, "user connection limit (1)")
	b.connect(guest)
	b.requireLoginRefused(guest, 530, "connection limit (2)")
	ch.queue("one", nil)
	requireReply(t, ch.tryQueue("two", nil), 406, "queue limit")
	of(c.DeclareQueue("/", "two", rabbithole.QueueSettings{})).status(t, 400)

	of(c.DeleteVhostLimits("/", rabbithole.VhostLimits{"max-queues", "max-connections"})).status(t, 204)
	of(c.DeleteUserLimits("ann", rabbithole.UserLimits{"max-connections"})).status(t, 204)
	assert.Empty(t, of(c.GetAllVhostLimits()).must(t))
	b.connect(ann).channel().queue("two", nil)
}

func TestPermissionChangesApplyToOpenConnections(t *testing.T) {
	b := start(t)
	c := b.web(guest).hole()
	of(c.PutUser("ann", rabbithole.UserSettings{Password: "secret"})).status(t, 201)
	assert.Equal(t, "ann", of(c.ListUsersWithoutPermissions()).must(t)[0].Name)
	of(c.PutUser("ann", rabbithole.UserSettings{PasswordHash: quickHash})).status(t, 204)
	of(c.PutUser("ann", rabbithole.UserSettings{Tags: rabbithole.UserTags{"management", "x"}})).status(t, 204)
	user := of(c.GetUser("ann")).must(t)
	assert.Equal(t, []any{quickHash, rabbithole.UserTags{"management", "x"}}, []any{user.PasswordHash, user.Tags})
	all := rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"}
	of(c.UpdatePermissionsIn("/", "nobody", all)).status(t, 400)
	of(c.UpdatePermissionsIn("/", "ann", rabbithole.Permissions{Read: "("})).status(t, 400)
	of(c.UpdatePermissionsIn("/", "ann", all)).status(t, 201)

	ann := login{"ann", "secret", "/"}
	conn := b.connect(ann)
	ch := conn.channel()
	ch.boundQueue("jobs", "amq.topic", "#", nil)
	ch.send("amq.topic", "bob.news", message("before"))
	of(c.UpdateTopicPermissionsIn("/", "ann", rabbithole.TopicPermissions{Exchange: "amq.topic", Write: `^{username}\.`, Read: "^news$"})).status(t, 201)
	assert.Equal(t, "^news$", of(c.GetTopicPermissionsIn("/", "ann")).must(t)[0].Read)
	ch.send("amq.topic", "ann.news", message("own"))
	ch.must(ch.Publish("amq.topic", "bob.news", false, false, message("after")))
	requireReply(t, harness.Receive(t, "channel.close", ch.closed), 403, "topic 'bob.news'")
	requireReply(t, conn.channel().QueueBind("jobs", "secrets", "amq.topic", false, nil), 403, "topic 'secrets'")
	of(b.web(ann).hole().PublishToExchange("/", "amq.topic", rabbithole.PublishOptions{RoutingKey: "bob.news", PayloadEncoding: "string"})).status(t, 401)
	of(c.DeleteTopicPermissionsIn("/", "ann", "amq.topic")).status(t, 204)
	of(c.GetTopicPermissionsIn("/", "ann")).status(t, 404)

	ch = conn.channel()
	cancelled := ch.NotifyCancel(make(chan string, 1))
	ch.consume("jobs", "worker", nil).expect("before own")
	of(c.UpdatePermissionsIn("/", "ann", rabbithole.Permissions{Write: ".*"})).status(t, 204)
	assert.Equal(t, "worker", harness.Receive(t, "basic.cancel", cancelled))
	assert.Equal(t, []rabbithole.PermissionInfo{{User: "ann", Vhost: "/", Write: ".*"}}, of(c.ListPermissionsOf("ann")).must(t))
	of(c.ClearPermissionsIn("/", "ann")).status(t, 204)
	conn.requireForcedClose()
	of(c.PutUserWithoutPassword("ann", rabbithole.UserSettings{Tags: rabbithole.UserTags{"management"}})).status(t, 204)
	of(b.web(ann).hole().Whoami()).status(t, 401)
	of(c.DeleteUser("ann")).status(t, 204)
	assert.Len(t, of(c.ListUsers()).must(t), 1)
}

func TestUnauthenticatedAndCrossSiteRequestsAreRejected(t *testing.T) {
	b := start(t)
	w, ann := b.web(guest), b.enrol("ann", "administrator", "/", "")
	b.web(login{}).expect(401, "GET", "overview", "")
	b.web(login{"guest", "wrong", ""}).expect(401, "GET", "overview", "")
	for _, method := range []string{"GET", "PUT"} {
		ann.expect(403, method, "queues/%2F/q", "", "Sec-Fetch-Site", "cross-site")
		ann.expect(403, method, "queues/%2F/q", "", "Sec-Fetch-Site", "same-site")
		ann.expect(403, method, "queues/%2F/q", "", "Origin", "http://elsewhere.example")
		// To its browser, a page whose name has been pointed at 127.0.0.1 is of the same origin.
		w.expect(401, method, "queues/%2F/q", "", "Host", "elsewhere.example", "Sec-Fetch-Site", "same-origin")
		w.expect(401, method, "queues/%2F/q", "", "X-Forwarded-For", "192.0.2.1")
	}
	assert.JSONEq(t, "[]", w.get("queues"))
	ann.expect(201, "PUT", "queues/%2F/q", "", "Host", "mq.example", "Origin", "http://mq.example")
	w.expect(200, "GET", "queues/%2F/q", "", "Host", "localhost:15672")
}

func TestBadRequestsNameTheirCauseAndChangeNothing(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	w.expect(201, "PUT", "queues/%2F/q", "\ufeff{\"durable\":\"true\",\"arguments\":[]}\r\n")
	before, long := w.get("definitions"), strings.Repeat("n", 256)
	const publish, newQueue = "exchanges/%2F/amq.default/publish", `{"queues":[{"vhost":"/","name":"new"}]}`
	for _, r := range []struct {
		status                    int
		method, path, body, cause string
	}{
		{404, "GET", "nothing", "", "Not Found"},
		{405, "POST", "queues/%2F/q", "", "use GET or PUT or DELETE"},
		{400, "DELETE", "queues/%2F/%0A", "", "line break"},
		{400, "PUT", "queues/%2F/" + long, "", "255 bytes"},
		{400, "PUT", "queues/%2F/r", `{"durable":`, "JSON"},
		{400, "PUT", "queues/%2F/r", `{}{}`, "more follows"},
		{400, "PUT", "queues/%2F/r", `{"arguments":{"x-message-ttl":"soon"}}`, "x-message-ttl"},
		{400, "PUT", "queues/%2F/r", `{"arguments":{"a":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}}`, "nested"},
		{413, "PUT", "queues/%2F/r", strings.Repeat(" ", 1<<20+1), "up to 1048576 bytes"},
		{400, "PUT", "vhosts/v", `{"default_queue_type":"fast"}`, "default_queue_type"},
		{400, "PUT", "users/u", `{"password_hash":"!"}`, "password_hash"},
		{400, "PUT", "permissions/%2F/guest", `{"read":""}`, "configure"},
		{400, "PUT", "permissions/%2F/guest", `{"configure":"","write":"","read":"","powers":["all"]}`, "history, payloads"},
		{400, "PUT", "policies/%2F/p", `{"definition":{"max-length":1}}`, "pattern"},
		{400, "POST", "bindings/%2F/e/amq.direct/q/q", `{"routing_key":"` + long + `"}`, "255"},
		{400, "POST", publish, `{"routing_key":"q","payload":"!","payload_encoding":"base64"}`, "base64"},
		{400, "POST", publish, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":{"colour":1}}`, "colour"},
		{400, "POST", publish, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":{"user_id":"ann"}}`, "user_id"},
		{400, "POST", "queues/%2F/q/get", `{"count":1001,"ackmode":"ack_requeue_false","encoding":"auto"}`, "1000"},
		{400, "POST", "definitions", `{"queues":3}`, "queues"},
		{400, "POST", publish, `{"routing_key":"q","payload":"","payload_encoding":"string","properties":{"type":"` + long[1:] +
			`","headers":{"h":"` + strings.Repeat("h", 128<<10-100) + `"}}}`, "a frame has room"},
		{200, "POST", "definitions?dry_run=True", newQueue, `"executed":false`},
		{400, "POST", "definitions?dry_run", newQueue, "true or false"},
		{400, "POST", "definitions?dry-run=true", newQueue, "it takes dry_run"},
		{400, "DELETE", "queues/%2F/q?if_empty=true", "", "it takes if-empty"},
		{400, "GET", "history/events?message_id=", "", "is empty"},
		{400, "GET", "history/events?earlier=", "", "is empty"},
	} {
		assert.Contains(t, w.expect(r.status, r.method, r.path, r.body), r.cause)
	}
	assert.Equal(t, before, w.get("definitions"))
	b.channel().requireReady("q", 0)
}
