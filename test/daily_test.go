package test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// manageTopology declares, lists and deletes one of everything, and returns the log's changes.
func manageTopology(t *testing.T, b *broker, run func(args ...string) string) []map[string]any {
	const queue = "jobs/ü ?"
	binding := []string{"shop", "--queue", queue, "--routing-key", "order.*", "--arg", "n=1", "--arg", `s="2"`}
	require.Equal(t, "Declared queue \"jobs/ü ?\".\n", run("queue", "declare", queue, "--type", "quorum", "--arg", "x-max-length=5"))
	require.Equal(t, "Declared exchange shop.\n", run("exchange", "declare", "shop", "--type", "topic"))
	run(append([]string{"binding", "declare"}, binding...)...)
	require.Contains(t, run("policy", "declare", "short", "--pattern", "^jobs", "--set", "message-ttl=60000", "--execute"), "In all: applies to 1.")
	require.Regexp(t, `jobs/ü \? +quorum +0 +0 +0 +0 +0 +short +durable\n$`, run("queue", "list"))
	require.Regexp(t, `^VHOST.*\n/ +shop +order\.\* +queue +jobs/ü \? +\{"n":1,"s":"2"\}\n$`, run("binding", "list", "--filter", "ORDER"))

	require.JSONEq(t, `{"vhost":"/","name":"shop","executed":false,"exchanges":1,"bindings":1,
		"queues":0,"consumers":0,"connections":0,"ready":0,"waiting":0,"parked":0,"delayed":0,"unacked":0}`, run("exchange", "delete", "shop", "--json"))
	require.Contains(t, run(append([]string{"binding", "delete", "--execute"}, binding...)...), "Deleted: 1 binding\n")
	require.Contains(t, run("policy", "delete", "short", "--execute"), "no longer applies to 1.")
	require.Contains(t, run("queue", "delete", queue, "--execute"), "Deleted: 1 queue\n")
	require.Empty(t, run("queue", "list", "--json"))

	var changes []map[string]any
	harness.Await(t, "the deletion to be in the log", func() bool {
		changes = harness.DecodeLines[map[string]any](t, b.MustRun("log", "--json", "--type", "queue-declare,bind,unbind,parameter-set,parameter-clear,queue-delete"))
		return len(changes) == 6
	})
	return changes
}

func TestTopologyCommandsWorkInEveryWayAndAreLogged(t *testing.T) {
	t.Parallel()
	requireOperator := func(t *testing.T, changes []map[string]any) {
		for _, e := range changes {
			require.NotEmpty(t, e["operator"], e)
		}
	}
	t.Run("stopped", func(t *testing.T) {
		b := start(t)
		b.Stop()
		requireOperator(t, manageTopology(t, b, b.MustRun))
		last := b.State().Record
		b.MustRun("exchange", "delete", "shop")
		b.MustRun("policy", "declare", "all", "--pattern", ".", "--set", "max-length=1")
		require.Contains(t, b.Run("queue", "purge", "missing", "--execute").Stderr, "no queue 'missing'")
		require.Contains(t, b.Run("connection", "list").Stderr, "the broker has stopped")
		require.Equal(t, last, b.State().Record, "plans and refusals leave the directory alone")
	})
	t.Run("server", func(t *testing.T) {
		b := start(t)
		for _, e := range manageTopology(t, b, b.enrol("ann", "policymaker", "/", "").run) {
			require.Contains(t, []any{e["user"], e["operator"]}, "ann", e)
		}
	})
	t.Run("follower", func(t *testing.T) {
		b := through(t, startCluster(t).Follower())
		requireOperator(t, manageTopology(t, b, b.MustRun))
	})
}

func TestAPurgeCanBeUndoneAgainAndAgain(t *testing.T) {
	b := start(t)
	const queue = "it's $HOME"
	ch := b.channel()
	ch.queue(queue, nil)
	ch.fill(queue, "earlier")
	ch.must(errorOf(ch.QueuePurge(queue, false)))
	ch.fill(queue, "held", "a", "b")
	held := ch.take(queue, "held")

	require.Equal(t, "Plan: purge queue \"it's $HOME\".\n  Messages removed: 2 (2 ready)\n  Unacked messages: 1 (they stay with their consumers)\n"+
		"This is only the plan. Add --execute to carry it out.\n", b.MustRun("queue", "purge", queue))
	ch.requireReady(queue, 2)
	paste := func(line string) {
		t.Helper()
		shell := exec.Command("sh", "-c", line)
		shell.Env = append(os.Environ(), "PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"))
		out, err := shell.CombinedOutput()
		require.NoError(t, err, "%s: %s", line, out)
	}
	for round, run := range []func(...string) string{b.MustRun, b.web(guest).run, b.MustRun} {
		lines := strings.Split(strings.TrimSpace(run("queue", "purge", queue, "--execute")), "\n")
		ch.requireReady(queue, 0)
		undo := lines[len(lines)-1]
		require.NotContains(t, undo, "guest:guest")
		paste(undo)
		paste(undo)
		ch.requireReady(queue, 2+round)
		ch.fill(queue, fmt.Sprint("new", round))
	}
	ch.must(held.Ack(false))
	ch.requireHolds(queue, "a b new0 new1 new2")

	// The console's way.
	w, path := b.web(guest), "queues/%2F/"+url.PathEscape(queue)+"/contents"
	ch.fill(queue, "c")
	w.expect(http.StatusBadRequest, http.MethodDelete, path+"?report=perhaps", "")
	report, filter := w.decode(w.expect(http.StatusOK, http.MethodDelete, path+"?report=true", "")), url.Values{}
	require.Equal(t, 1.0, report["messages"])
	for name, value := range report["undo"].(map[string]any) {
		filter.Set(name, value.(string))
	}
	to := filter.Get("to")
	filter.Del("to")
	w.operate(http.StatusOK, operation("run-replay", filter.Encode(), "to", to))
	ch.requireHolds(queue, "c")
	w.expect(http.StatusNoContent, http.MethodDelete, path, "")
}

func TestAPlanAfterACrashCountsTheUnackedMessagesAsRemoved(t *testing.T) {
	b := start(t)
	ch := b.tenant("shop", "plain")
	ch.fill("jobs", "ready")
	b.Kill()
	for _, command := range []string{"queue delete jobs --vhost shop", "queue purge jobs --vhost shop", "queue purge jobs --vhost shop --execute"} {
		output := b.MustRun(strings.Fields(command)...)
		require.Contains(t, output, "Messages removed: 2 (2 ready)", command)
		require.NotContains(t, output, "Unacked messages", command)
	}
}

func TestMessagesThatWaitToRetryAreCountedPurgedAndRestored(t *testing.T) {
	b := start(t)
	ch, w := b.channel(), b.web(guest)
	ch.queue("jobs", quorum(amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}))
	ch.fill("jobs", "failing", "ready")
	ch.must(ch.take("jobs", "failing").Nack(false, true))
	ch.sync()
	require.JSONEq(t, `{"queue_totals":{"messages":2,"messages_delayed":1}}`, w.get("overview?columns=queue_totals.messages,queue_totals.messages_delayed"))
	require.Contains(t, b.MustRun("vhost", "delete", "/", "--dry-run"), "Messages removed: 2 (1 ready, 1 waiting to retry)\n")
	purge := w.decode(b.MustRun("queue", "purge", "jobs", "--execute", "--json"))
	require.Equal(t, []any{2.0, 1.0}, []any{purge["messages"], purge["waiting"]})
	require.Zero(t, harness.Spawn(t, "", strings.Fields(purge["undo_command"].(string))[1:]...).Wait().Status)
	ch.requireHolds("jobs", "failing ready")
}

// namedChannel opens a channel on a connection that has a name.
func (b *broker) namedChannel(name string) *amqp.Channel {
	connection := of(amqp.DialConfig(b.URL(), amqp.Config{Properties: amqp.Table{"connection_name": name}})).must(b.t)
	b.t.Cleanup(func() { _ = connection.Close() })
	return of(connection.Channel()).must(b.t)
}

func TestAStuckConsumerIsFoundAndItsConnectionClosed(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("orders", nil)
	for _, name := range []string{"worker 1", "worker 2", "frozen"} {
		worker := b.namedChannel(name)
		require.NoError(t, worker.Qos(10, 0, false))
		deliveries := of(worker.Consume("orders", "tag of "+name, false, false, false, false, nil)).must(t)
		go func() {
			for d := range deliveries {
				if name != "frozen" {
					_ = d.Ack(false)
				}
			}
		}()
	}
	ch.fill("orders", numbered("m", 60)...)
	w := b.web(guest)
	harness.Await(t, "the mark", func() bool { return w.get("consumers?filter=stuck") != "[]" })
	const figures = "&columns=messages_unacknowledged,stuck,message_stats.ack"
	for _, list := range []string{"consumers", "channels", "connections"} {
		require.JSONEq(t, `[{"messages_unacknowledged":10,"stuck":true,"message_stats":{"ack":0}}]`, w.get(list+"?filter=frozen"+figures), list)
		require.Equal(t, 2, strings.Count(w.get(list+"?filter=worker"+figures), `"stuck":false`), list)
	}
	require.Regexp(t, `\n\S+ +frozen +guest +/ +1 +1 +10 +0\.0 +\d+\.\d\ds +STUCK\n$`, b.MustRun("connection", "list"))
	require.Regexp(t, `^ADDRESS.*\n.* orders +tag of frozen +10 .* STUCK\n$`, w.run("connection", "list", "--consumers", "--filter", "stuck"))

	require.Contains(t, b.MustRun("connection", "close", "frozen"), "of user guest.\n  Unacked messages: 10 (they go back to their queues)\n  Ended: 1 connection, 1 consumer\n")
	require.Equal(t, 1, b.Run("connection", "close", "worker", "--execute").Status, "a part of a name is not enough")
	b.MustRun("connection", "close", "frozen", "--reason", "it is stuck", "--execute")
	harness.Await(t, "the others to finish its messages", func() bool { return strings.Contains(w.get("queues/%2F/orders"), `"messages":0`) })
	require.Regexp(t, `it is stuck.*operator=`, b.MustRun("log", "--type", "connection-close"))
}

func TestListsAreFilteredByWhatTheyShow(t *testing.T) {
	b := start(t)
	w := b.web(guest)
	w.change(http.MethodPut, "vhosts/billing", "")
	ann := b.enrol("ann", "policymaker", "billing", "")
	ann.change(http.MethodPut, "queues/billing/Invoices", `{"durable":true,"arguments":{"x-queue-type":"quorum"}}`)
	ann.change(http.MethodPost, "bindings/billing/e/amq.topic/q/Invoices", `{"routing_key":"paid.#"}`)
	ann.change(http.MethodPut, "policies/billing/short", `{"pattern":"^Inv","definition":{"max-length":9}}`)
	w.change(http.MethodPut, "queues/%2F/invoices-old", `{"durable":true}`)
	for query, want := range map[string]float64{
		"queues?filter=+invoices+": 2, "queues?filter=invoices&vhost=billing": 1, "queues?filter=quorum": 1, "queues?filter=short": 1,
		"queues?name=quorum": 0, "queues?vhost=bill": 0, "queues?filter=running": 0,
		"bindings?filter=paid.%23": 1, "bindings?filter=amq.topic": 1, "bindings?vhost=%2F": 1, "exchanges?filter=fanout&vhost=billing": 1,
		"users?filter=policymaker": 1, "users?vhost=%2F": 1, "users?filter=" + url.QueryEscape(quickHash[:12]): 0,
		"permissions?filter=ann": 1, "permissions?vhost=billing": 2, "vhosts?vhost=billing": 1, "policies?filter=max-length": 1, "policies?vhost=%2F": 0,
	} {
		require.Equal(t, want, w.decode(w.get(query + "&page=1"))["filtered_count"], query)
	}
	require.Equal(t, "[]", ann.get("queues?vhost=%2F"), "a filter does not widen what a user sees")
	w.expect(http.StatusBadRequest, http.MethodGet, "nodes?vhost=billing", "")
}

func TestAPlanIsRefusedAsItsRemovalWouldBe(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.queue("events", amqp.Table{"x-queue-type": "stream"})
	ch.must(errorOf(ch.QueueDeclare("own", false, false, true, false, nil)))
	ann := b.enrol("ann", "management", "/", "")
	b.web(guest).change(http.MethodPut, "permissions/%2F/ann", `{"configure":"^$","write":".*","read":"events|own"}`)
	for _, c := range []struct {
		as     webUser
		path   string
		status int
	}{
		{ann, "queues/%2F/jobs", 401}, {ann, "queues/%2F/jobs/contents", 401}, {ann, "queues/%2F/events/contents", 400}, {ann, "queues/%2F/own/contents", 400},
		{ann, "connections/username/guest", 401}, {b.web(guest), "exchanges/%2F/amq.topic", 401}, {b.web(guest), "exchanges/%2F/missing", 404},
		{b.web(guest), "policies/%2F/missing", 404}, {b.web(guest), "users/missing", 404}, {b.web(guest), "permissions/%2F/missing", 404},
	} {
		c.as.expect(c.status, http.MethodGet, "impact/"+c.path, "")
		c.as.expect(c.status, http.MethodDelete, c.path, "")
	}
}
