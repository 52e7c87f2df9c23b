package test

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// These check the behaviour that test/tools and the differential test rely on, without running either.

func TestABindingIsFoundByItsKeyEscapedOnceOrTwice(t *testing.T) {
	w := start(t).web(guest)
	const between = "bindings/%2F/e/amq.topic/q/jobs"
	assert.JSONEq(t, "[]", w.get(between), "Ansible asks this of a queue that has gone")
	w.expect(201, "PUT", "queues/%2F/jobs", "")
	for key, forms := range map[string][]string{
		"x.*": {"x.*", "x.%2A", "x.%252A", "x.%252a"}, "#": {"%23", "%2523"}, "": {"~"}, "50%": {"50%25", "50%2525"},
		"a b": {"a%20b", "a+b", "a%2Bb"}, "a+b": {"a%252Bb"}, "a~b": {"a%257Eb"},
	} {
		for _, form := range forms {
			w.expect(201, "POST", between, fmt.Sprintf(`{"routing_key":%q}`, key))
			w.expect(201, "POST", between, fmt.Sprintf(`{"routing_key":%q,"arguments":{"a":1}}`, key))
			assert.Subset(t, w.decode(w.get(between+"/"+form)), map[string]any{"routing_key": key, "arguments": map[string]any{}})
			w.expect(204, "DELETE", between+"/"+form, "")
			w.expect(404, "DELETE", between+"/"+form, "")
		}
	}
	left := of(w.hole().ListQueueBindingsBetween("/", "amq.topic", "jobs")).must(t)
	require.Len(t, left, 7, "those with arguments")
	for _, binding := range left {
		w.expect(204, "DELETE", between+"/"+url.PathEscape(binding.PropertiesKey), "")
	}
}

func TestTypedClientsFindTheirFields(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("jobs", nil)
	ch.queue("jobs", nil)
	w.expect(201, "PUT", "global-parameters/cluster_tags", `{"value":{"region":"north"}}`)
	overview := b.enrol("ann", "management", "/", "").decode(b.web(login{"ann", "secret", ""}).get("overview"))
	assert.Subset(t, overview, map[string]any{
		"erlang_version": "", "erlang_full_version": "", "statistics_db_event_queue": 0.0, "cluster_tags": map[string]any{"region": "north"},
	})
	assert.Subset(t, overview["churn_rates"], map[string]any{
		"connection_created": 1.0, "connection_closed": 0.0, "channel_created": 1.0, "channel_closed": 0.0,
		"queue_declared": 2.0, "queue_created": 1.0, "queue_deleted": 0.0,
	})

	name := overview["node"].(string)
	node := w.decode(w.get("nodes/" + name))
	assert.Subset(t, node, map[string]any{"rates_mode": "basic", "enabled_plugins": []any{}, "mem_alarm": false})
	assert.Contains(t, node, "run_queue")
	for less, more := range map[string]string{"fd_used": "fd_total", "mem_used": "mem_limit", "proc_used": "proc_total", "disk_free_limit": "disk_free"} {
		assert.Positive(t, node[less], less)
		assert.Less(t, node[less], node[more], less)
	}
	memory := w.decode(w.get("nodes/" + name + "/memory"))["memory"].(map[string]any)
	assert.Equal(t, memory["total"].(map[string]any)["allocated"], memory["other_system"].(float64)+memory["allocated_unused"].(float64))

	assert.JSONEq(t, `[{"messages_unconfirmed":0}]`, w.get("channels?columns=messages_unconfirmed"))
	_, err := ch.conn.channel().QueueDeclare("own", false, false, true, false, nil)
	require.NoError(t, err)
	assert.JSONEq(t, `[{},{"owner_pid_details":{"name":"`+ch.conn.socket.LocalAddr().String()+" -> "+b.AMQP+`"}}]`, w.get("queues/detailed?columns=owner_pid_details.name"))
	w.expect(204, "PUT", "feature-flags/quorum_queue/enable", "")
	w.expect(400, "PUT", "feature-flags/khepri_db/enable", "")
}

func TestMemoryShortageRaisesNoDiskAlarm(t *testing.T) {
	t.Parallel()
	w := (&broker{Broker: harness.Start(t, "--memory-limit", "1000"), t: t}).web(guest)
	harness.Await(t, "the alarm", func() bool { status, _ := w.try("GET", "health/checks/alarms", ""); return status == 503 })
	assert.Regexp(t, `"alarms":\[\{"node":"[^"]*","resource":"memory"\}\]`, w.expect(503, "GET", "health/checks/local-alarms", ""))
	assert.JSONEq(t, `[{"mem_alarm":true,"disk_free_alarm":false,"mem_limit":800}]`, w.get("nodes?columns=mem_alarm,disk_free_alarm,mem_limit"))
}

func TestABrokerAtItsConnectionLimitIsNotReady(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-connections", "1"), t: t, library: amqp091Library}
	w, checks := b.web(guest), []string{"health/checks/ready-to-serve-clients", "health/checks/below-node-connection-limit"}
	for _, check := range checks {
		assert.JSONEq(t, `{"status":"ok"}`, w.get(check))
	}
	b.connect(guest)
	for _, check := range checks {
		assert.Contains(t, w.expect(503, "GET", check, ""), "limit of 1 connections")
	}
	w.get("health/checks/protocol-listener/AMQP091,http")
	assert.Contains(t, w.expect(503, "GET", "health/checks/protocol-listener/amqp,amqp10,mqtt", ""), `"missing":"amqp10,mqtt"`)
}

func TestCertificateCheckSeesReplacedFiles(t *testing.T) {
	s := startSecured(t)
	w := (&broker{Broker: s.Broker, t: t}).web(guest)
	const check = "health/checks/certificate-expiration/"
	w.get(check + "0/days")
	w.expect(400, "GET", check+"1/hours", "")
	w.expect(400, "GET", check+"-1/days", "")
	w.expect(503, "GET", check+"4000000000/years", "")

	next := issue(t, "second", s.authority)
	s.saveCertificate("cert.pem", next)
	s.saveKey(next)
	expired := w.decode(w.expect(503, "GET", check+"1/days", ""))["expired"].([]any)
	require.Len(t, expired, 2)
	own, authority := []any{next.Leaf.NotAfter.Format(time.DateTime)}, []any{s.authority.Leaf.NotAfter.Format(time.DateTime)}
	assert.Subset(t, expired[0], map[string]any{"protocol": "amqp/ssl", "certfile_expires_on": own, "cacertfile_expires_on": authority})
	assert.Subset(t, expired[1], map[string]any{"protocol": "https", "certfile_expires_on": own, "cacertfile_expires_on": []any{}})
}

func TestAQueuesTotalHasTheMessagesThatWaitToRetry(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("jobs", retrying("all", 3_600_000, nil))
	ch.fill("jobs", "a", "b")
	ch.must(ch.take("jobs", "a").Nack(false, true))
	ch.requireReady("jobs", 1)
	assert.JSONEq(t, `{"messages":2,"messages_ready":1,"messages_delayed":1}`, w.get("queues/%2F/jobs?columns=messages,messages_ready,messages_delayed"))
	assert.JSONEq(t, `{"queue_totals":{"messages":2}}`, w.get("overview?columns=queue_totals.messages"))
}

func TestAQueueListsOnlyItsOwnConsumersInTheOrderOfTheirClients(t *testing.T) {
	b := start(t)
	w, first, second := b.web(guest), b.channel(), b.channel()
	first.queue("jobs", nil)
	first.queue("other", nil)
	second.consume("jobs", "a", nil)
	for _, tag := range []string{"c", "gone", "b"} {
		first.consume("jobs", tag, nil)
	}
	first.consume("other", "elsewhere", nil)
	first.must(first.Cancel("gone", false))
	assert.JSONEq(t, `{"consumer_details":[{"consumer_tag":"b"},{"consumer_tag":"c"},{"consumer_tag":"a"}]}`,
		w.get("queues/%2F/jobs?columns=consumer_details.consumer_tag"))
}

func TestColumnsAndSortingReachIntoListsAndTables(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("a", amqp.Table{"x-max-length": 10})
	ch.queue("b", amqp.Table{"x-max-length": 9})
	ch.consume("a", "worker", nil)
	assert.JSONEq(t, `[{"arguments":{"x-max-length":9}},{"arguments":{"x-max-length":10}}]`,
		w.get("queues?sort=arguments.x-max-length&columns=arguments.x-max-length"))
	assert.JSONEq(t, `{"consumer_details":[{"consumer_tag":"worker"}]}`, w.get("queues/%2F/a?columns=consumer_details.consumer_tag"))
	assert.JSONEq(t, `{"name":"guest"}`, w.get("whoami?columns=name,name"+strings.Repeat(".x", 10_000)))
	assert.JSONEq(t, `{"messages":0}`, w.get("queues/%2F/a?disable_stats=true&columns=messages,messages_details,message_stats"))
}

func TestAProtectedVirtualHostIsNotDeleted(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	w.expect(201, "PUT", "vhosts/shop", `{"defaultqueuetype":"quorum"}`)
	unprotected := w.get("definitions")
	w.expect(204, "POST", "vhosts/shop/deletion/protection", "")
	protected := w.get("definitions")
	w.expect(204, "PUT", "vhosts/shop", `{"description":"d"}`)
	w.change("POST", "definitions", unprotected)

	b.Crash()
	w = b.web(guest)
	assert.JSONEq(t, `{"protected_from_deletion":true,"default_queue_type":"quorum"}`, w.get("vhosts/shop?columns=protected_from_deletion,default_queue_type"))
	w.expect(412, "DELETE", "vhosts/shop", "")
	refused := w.spawn("vhost", "delete", "shop").Wait()
	assert.Equal(t, 1, refused.Status)
	assert.Contains(t, refused.Stderr, "protected from deletion")
	w.expect(204, "DELETE", "vhosts/shop/deletion/protection", "")
	w.expect(204, "DELETE", "vhosts/shop", "")

	w.change("POST", "definitions", protected)
	w.expect(412, "DELETE", "vhosts/shop", "")
}

func TestOtherRequestFormsThatRabbitMQAccepts(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	require.NoError(t, form.WriteField("redirect", "/"))
	require.NoError(t, form.WriteField("file", `{"queues":[{"vhost":"/","name":"jobs","durable":true}]}`))
	require.NoError(t, form.Close())
	asUpload := []string{"Content-Type", form.FormDataContentType()}
	w.expect(400, "POST", "definitions", body.String()[:body.Len()-70], asUpload...)
	w.expect(404, "GET", "queues/%2F/jobs", "")
	w.expect(204, "POST", "all-configuration", body.String(), asUpload...)

	ch := b.channel()
	ch.fill("jobs", "a")
	assert.JSONEq(t, "[]", w.expect(200, "POST", "queues/%2F/jobs/get", `{"count":0,"ackmode":"ack_requeue_false","encoding":"auto"}`))
	ch.requireReady("jobs", 1)

	w.expect(204, "DELETE", "vhost-limits/%2F/max-queues", "")
	w.expect(400, "DELETE", "vhost-limits/%2F/max-queus", "")
	w.expect(404, "DELETE", "user-limits/nobody/max-channels", "")
	w.expect(404, "GET", "user-limits/nobody", "")
	w.expect(201, "PUT", "topic-permissions/%2F/guest", `{"exchange":"a","write":"","read":""}`)
	w.expect(204, "PUT", "topic-permissions/%2F/guest", `{"exchange":"b","write":"","read":""}`)
	assert.JSONEq(t, `[{"exchange":"b"}]`, w.get("topic-permissions/%2F/guest/b?columns=exchange"))
}
