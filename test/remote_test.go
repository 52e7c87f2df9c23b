package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// tenant adds a virtual host whose queue jobs has taken two messages, of which "shared" is acked.
func (b *broker) tenant(vhost, body string) *channel {
	b.t.Helper()
	b.web(guest).change(http.MethodPut, "vhosts/"+vhost, "")
	ch := b.connect(login{"guest", "guest", vhost}).channel()
	ch.queue("jobs", nil)
	for _, id := range []string{"shared", body + "-id"} {
		m := message(id)
		m.Body = []byte(body)
		ch.send("", "jobs", m)
	}
	ch.must(ch.take("jobs", "shared").Ack(false))
	ch.take("jobs", body+"-id")
	return ch
}

// fields returns one field of each item.
func fields(items []map[string]any, name string) (all []any) {
	for _, item := range items {
		all = append(all, item[name])
	}
	return all
}

func TestQueriesOverHTTPMatchThoseOnTheDirectory(t *testing.T) {
	b := start(t)
	b.tenant("shop", "plain")
	b.Crash()
	w := b.web(guest)
	for _, args := range [][]string{
		{"log", "--type", "publish,ack,start"}, {"trace", "--message-id", "shared"}, {"state", "--queue", "jobs", "--messages"},
		{"postmortem"}, {"show", "--message-id", "shared"},
	} {
		assert.Equal(t, b.MustRun(append(args, "--json")...), w.run(append(args, "--json")...), args)
	}
	refused := b.web(login{"guest", "not-this", ""}).spawn("log").Wait()
	assert.Equal(t, 1, refused.Status)
	assert.Contains(t, refused.Stderr, "password is wrong")
	assert.NotContains(t, refused.Stderr, "not-this")
	assert.Equal(t, 2, b.Run("erase", "--server", "http://"+b.HTTP).Status)
}

func TestHistoryIsRestrictedToAUsersVirtualHosts(t *testing.T) {
	b := start(t)
	b.tenant("hidden", "classified")
	// This belongs to an earlier virtual host of the same name.
	b.tenant("shop", "classified")
	b.MustRunWithInput("secret", "user", "add", "classified", "--password-stdin")
	for _, vhost := range []string{"hidden", "shop"} {
		b.web(guest).change(http.MethodPut, "queues/"+vhost+"/classified", "{}")
	}
	earlier := b.State().Record
	b.web(guest).change(http.MethodDelete, "vhosts/shop", "")
	b.tenant("shop", "plain")
	ann := b.enrol("ann", "management", "shop", "")
	ann.empower("hidden", "")
	b.MustRun("user", "allow", "ann", "history,payloads,replay,erase", "--vhost", "shop")
	assert.Contains(t, b.MustRun("user", "list", "--json"), `"powers":{"shop":["history","payloads","replay","erase"]}`)
	// Now the earlier tenant's messages have events that are later than the new virtual host.
	b.web(guest).items("contents?message_id=classified-id")
	b.Crash()

	for _, path := range []string{
		"events?message_id=shared", "events?message_id=shared&where=true", "events?earlier=true",
		"events", "events?where=true", "events/follow?until=0s", "trace?message_id=shared", "contents?message_id=shared", "state", "messages?queue=jobs",
		"deliveries", "deliveries?since=1", "deliveries?since=1d", "top?by=unacked", "consumers", "postmortem",
	} {
		text := fmt.Sprint(ann.items(path))
		assert.Regexp(t, "shop|plain", text, path)
		assert.NotRegexp(t, "hidden|classified|type:(grant|user-add|start)", text, path)
	}
	assert.Len(t, ann.items("contents?message_id=shared"), 1)
	assert.Len(t, ann.items("events?type=publish"), 2)
	assert.Empty(t, ann.items("events?message_id=classified-id"))
	// A note quotes what an expression has failed on.
	assert.NotContains(t, ann.get("history/events?where=text+!=+'plain'+and+int(text)>0"), "classified")
	assert.Empty(t, ann.items(fmt.Sprint("state?at=", earlier))[0]["queues"])
	ann.expect(404, "GET", fmt.Sprint("history/messages?queue=jobs&at=", earlier), "")
	ann.expect(403, "GET", "history/events?vhost=hidden", "")
	for _, path := range []string{"history/trace?message_id=", "history/contents?message_id="} {
		assert.Equal(t, ann.expect(404, "GET", path+"never", ""), strings.Replace(ann.expect(404, "GET", path+"classified-id", ""), "classified-id", "never", 1))
	}
	// What exists only elsewhere, or did for the earlier tenant, looks the same as what never existed.
	for _, path := range []string{"events?queue=", "events?vhost=shop&queue=", "events?where=true&user=", "events?user=", "deliveries?queue=", "top?user="} {
		assert.Equal(t, ann.expect(404, "GET", "history/"+path+"never", ""),
			strings.Replace(ann.expect(404, "GET", "history/"+path+"classified", ""), "classified", "never", 1), path)
	}
	for _, verb := range [][]string{{"plan-erasure"}, {"plan-replay", "to", "jobs"}} {
		assert.Contains(t, ann.operate(404, operation(verb[0], "user=classified", verb[1:]...)), "in the history that you may read")
	}
	assert.Empty(t, ann.items("events?queue=jobs&type=nack"))
	assert.Empty(t, b.web(guest).items("events?queue=classified&user=classified"))
	assert.Contains(t, ann.operate(200, operation("plan-replay", "", "to", "jobs")), `"selected":2`)
	assert.Contains(t, ann.operate(200, operation("plan-erasure", "message_id=shared")), `"selected":1`)
	assert.Contains(t, ann.operate(200, operation("plan-erasure", "message_id=classified-id")), `"selected":0`)
	page := filepath.Join(t.TempDir(), "crash.html")
	ann.run("postmortem", "--html", page)
	assert.NotRegexp(t, "hidden|classified|NaN", string(of(os.ReadFile(page)).must(t)))

	// An administrator sees the broker's own events, and of virtual hosts no more than anyone else.
	root := b.enrol("root", "administrator", "shop", "")
	assert.Equal(t, []any{nil}, fields(root.items("events?type=recovery&type=publish"), "vhost"))
	assert.Contains(t, root.spawn("state").Wait().Stderr, "leaves out the vhosts")
	root.expect(403, "GET", "history/events?where=true", "")
}

func TestMessagesOlderThanHistoryAreRestrictedToo(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-age", "1s"), t: t, library: amqp091Library}
	b.tenant("hidden", "classified")
	b.tenant("shop", "plain")
	ann, root := b.enrol("ann", "management", "shop", "history,payloads,erase"), b.enrol("root", "administrator", "/", "")
	harness.Await(t, "retention", func() bool { return len(b.Log("--type", "publish")) == 0 })

	assert.Contains(t, fields(ann.items("events?earlier=true"), "message_id"), "plain-id")
	assert.Contains(t, ann.operate(200, operation("plan-erasure", "message_id=plain-id")), `"selected":1`)
	assert.Contains(t, ann.operate(200, operation("plan-erasure", "message_id=classified-id")), `"selected":0`)
	for _, path := range []string{"events?earlier=true", "events?message_id=classified-id"} {
		assert.NotRegexp(t, "hidden|classified", fmt.Sprint(ann.items(path), root.items(path)), path)
	}
}

func TestEachUseOfPayloadsReplayAndErasureIsLoggedUnderItsUser(t *testing.T) {
	b := start(t)
	b.tenant("hidden", "classified")
	b.tenant("shop", "plain")
	ann := b.enrol("ann", "management", "shop", "history,payloads,replay,erase")
	assert.Equal(t, "plain", ann.run("show", "--message-id", "shared", "--body"))
	assert.Len(t, ann.items("events?type=publish&where=text+==+'plain'"), 2)
	assert.Contains(t, ann.operate(200, operation("run-replay", "message_id=plain-id", "to", "jobs", "name", "again", "operator", "bob")), `"sent":1`)
	assert.Equal(t, []any{nil, "text == 'plain'"}, fields(ann.items("events?type=read"), "text"))
	ann.operate(400, operation("erase", ""))
	ann.operate(400, operation("erase", "earlier=true"))
	ann.run("erase", "--message-id", "shared", "--where", `text != "someone"`, "--execute")

	used := b.web(guest).items("events?type=read&type=replay-start&type=erase-start")
	assert.Equal(t, []any{"read", "read", "replay-start", "read", "erase-start"}, fields(used, "type"))
	assert.Equal(t, []any{"ann", "ann", "ann", "ann", "ann"}, fields(used, "operator"))
	assert.Equal(t, []any{"shared", "erased"}, []any{used[0]["message_id"], used[1]["reason"]})
	assert.NotContains(t, fmt.Sprint(used), "someone")
	assert.Contains(t, ann.run("trace", "--message-id", "shared", "--json"), `"type":"read"`)
	assert.Equal(t, []any{nil, "erased"}, fields(b.web(guest).items("contents?message_id=shared"), "gone"))

	// Whoever chooses where copies go could read them there.
	ann.empower("shop", "replay")
	ann.operate(403, operation("plan-replay", "", "to", "jobs"))
	ann.operate(403, operation("plan-replay", "", "to_original_exchange", "true"))
	ann.operate(200, operation("plan-replay", "", "back_from", "jobs"))
	ann.empower("shop", "replay,payloads")
	ann.operate(403, operation("plan-replay", "vhost=shop", "to", "jobs", "to_vhost", "hidden"))
	ann.operate(403, operation("plan-replay", "vhost=hidden", "to", "jobs", "to_vhost", "shop"))
	ann.operate(403, operation("plan-replay", "", "to", "jobs", "to_url", b.URL()))

	b.web(guest).operate(200, operation("start-replay", "vhost=hidden", "to", "jobs", "all", "true", "name", "theirs", "rate", "1"))
	assert.NotContains(t, ann.operate(200, operation("list-replays", "")), "theirs")
	for _, verb := range []string{"show-replay", "await-replay", "cancel-replay"} {
		assert.Contains(t, ann.operate(400, operation(verb, "", "name", "theirs")), "there is no replay")
	}
}

func TestLogFollowEndsWhenItsPermissionIsRevoked(t *testing.T) {
	b := start(t)
	ch := b.tenant("shop", "plain")
	ann := b.enrol("ann", "management", "shop", "history")
	busy, idle := ann.spawn("log", "--follow", "--type", "publish"), ann.spawn("log", "--follow", "--message-id", "shared")
	ch.fill("jobs", "allowed")
	harness.Await(t, "the events", func() bool { return strings.Contains(busy.Stdout(), "allowed") && idle.Stdout() != "" })
	ann.empower("shop", "payloads")
	ch.fill("jobs", "too-late")
	for _, p := range []*harness.Process{busy, idle} {
		r := p.Wait()
		require.Equal(t, 1, r.Status)
		assert.Contains(t, r.Stderr, "needs history")
		assert.NotContains(t, r.Stdout, "too-late")
	}

	// An open --follow request does not delay a stop.
	last := b.web(guest).spawn("log", "--follow")
	harness.Await(t, "the events", func() bool { return last.Stdout() != "" })
	b.Stop()
	require.Equal(t, 1, last.Wait().Status)
}
