package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

type failureGroup struct {
	VHost, Queue, Kind, Cause, Source, Filter string
	Headers                                   json.RawMessage
	Count                                     int
}

func failureGroups(t *testing.T, jsonLines string) (lines []string) {
	t.Helper()
	for _, g := range harness.DecodeLines[failureGroup](t, jsonLines) {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(g.VHost, " ", g.Kind, " ", g.Cause, " ", g.Source, " ", string(g.Headers), " ", g.Count)), " "))
	}
	return lines
}

// rejectAll dead-letters a message with each value of the header error, from a queue into the queue dead.
func (ch *channel) rejectAll(queue string, errors ...any) {
	ch.queue("dead", nil)
	ch.queue(queue, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	ready := ch.inspect("dead").Messages
	for i, value := range errors {
		id := fmt.Sprint("m", ready+i)
		ch.send("", queue, messageWith(id, amqp.Table{"error": value}))
		ch.must(ch.take(queue, id).Reject(false))
	}
	ch.awaitReady("dead", ready+len(errors))
}

func TestFailuresAreGroupedAlikeEverywhere(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.rejectAll("orders", "Timeout", "Timeout", "Timeout", "it's $(bad) \x1b[2J", "it's $(bad) \x1b[2J")
	ch.rejectAll("odd '\x1b name", int32(5))
	ch.fill("dead", "plain")
	args := []string{"failures", "--queue", "dead", "--by", "source,header:error"}
	want := b.MustRun(append(args, "--json")...)
	require.Equal(t, []string{
		`/ failures orders {"error":"Timeout"} 3`, `/ failures orders {"error":"it's $(bad) \u001b[2J"} 2`,
		"/ failures odd '\x1b name {\"error\":5} 1", "/ not_failed none 1",
	}, failureGroups(t, want))
	require.Equal(t, want, b.web(guest).run(append(args, "--json")...))
	require.Len(t, b.web(guest).items("failures?queue=dead&by=source,header:error"), 4)
	require.Len(t, strings.Split(strings.TrimSpace(b.MustRun(append(args, "--csv")...)), "\n"), 5)

	// The filters that the text gives work in a shell, and those of the JSON over HTTP.
	text := b.MustRun(args...)
	require.NotContains(t, text, "\x1b")
	_, filters, _ := strings.Cut(text, "GROUP  FILTERS\n")
	for i, g := range harness.DecodeLines[failureGroup](t, want)[:3] {
		_, flags, _ := strings.Cut(strings.Split(filters, "\n")[i], " ")
		listed, err := exec.Command("bash", "-c", `"$0" state --data "$1" --messages --json `+flags, harness.Binary(t), b.Dir).Output()
		require.NoError(t, err, flags)
		require.Len(t, harness.DecodeLines[failureGroup](t, string(listed)), g.Count, flags)
		require.Len(t, b.web(guest).items("messages?"+g.Filter), g.Count, g.Filter)
	}

	ch.conn.close()
	b.Stop()
	require.Equal(t, want, b.MustRun(append(args, "--json")...))
	for says, args := range map[string][]string{
		"choose among cause": {"failures", "--by", "colour"}, "the causes are": {"failures", "--cause", "x"}, "takes numbers": {"log", "--message", "m1"},
		"does not exist": {"failures", "--queue", "deed"}, "add --messages": {"state", "--cause", "any"}, "--search is empty": {"log", "--search", ""},
	} {
		r := b.Run(args...)
		require.NotZero(t, r.Status, args)
		require.Contains(t, r.Stderr, says)
	}
}

func TestFailuresStayWithinAUsersRights(t *testing.T) {
	b := start(t)
	b.channel().rejectAll("orders", "Timeout")
	for _, vhost := range []string{"second", "secret"} {
		b.web(guest).change(http.MethodPut, "vhosts/"+vhost, "")
		b.connect(b.enrol("in-"+vhost, "", vhost, "").as).channel().rejectAll("in-"+vhost, "Timeout")
	}
	reader := b.enrol("reader", "management", "/", "history")
	reader.empower("second", "history,payloads")
	require.Equal(t, []string{"/ failures rejected orders 1", "second failures rejected in-second 1"}, failureGroups(t, reader.run("failures", "--json")))
	require.Equal(t, []string{"second failures rejected in-second 1"}, failureGroups(t, reader.run("failures", "--json", "--source", "in-second")))
	for _, path := range []string{
		"failures?vhost=secret", "failures?vhost=%2F&by=header:error", "failures?vhost=%2F&search=x", "messages?vhost=%2F&queue=dead&search=x",
		"events?vhost=%2F&search=x",
	} {
		reader.expect(http.StatusForbidden, http.MethodGet, "history/"+path, "")
	}
	hidden := reader.expect(http.StatusNotFound, http.MethodGet, "history/failures?source=in-secret", "")
	require.Equal(t, strings.ReplaceAll(hidden, "in-secret", "never"), reader.expect(http.StatusNotFound, http.MethodGet, "history/failures?source=never", ""))
	require.Empty(t, b.Log("--type", "read"))

	require.Equal(t, []string{`second failures {"error":"Timeout"} 1`}, failureGroups(t, reader.run("failures", "--json", "--by", "header:error")))
	require.Len(t, reader.items("messages?vhost=second&queue=dead&search=timeout"), 1)
	var reads []string
	for _, e := range harness.DecodeLines[struct{ VHost, Operator, Text string }](t, b.MustRun("log", "--type", "read", "--json")) {
		reads = append(reads, fmt.Sprint(e))
	}
	require.Equal(t, []string{"{second reader failures by header:error}", `{second reader search("timeout")}`}, reads)
}

func TestADamagedMessageIsAFailureWhoseHeadersCannotBeRead(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", ownChunk("bad"))
	ch.conn.close()
	b.restartWithDamage(true, "bad")
	b.awaitDamaged("jobs", "bad")
	require.Equal(t, []string{"/ failures damaged jobs 1"}, failureGroups(t, b.MustRun("failures", "--json")))
	require.Equal(t, []string{"/ unreadable damaged 1"}, failureGroups(t, b.MustRun("failures", "--json", "--by", "cause,header:error")))
}

func TestErasureAndPagingUnderstandDeadLetters(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.rejectAll("orders", "a", "b", "c")
	ch.send("", "orders", messageWith("alive", amqp.Table{"error": "a"}))
	ch.must(errorOf(ch.QueuePurge("orders", false)))
	ch.must(errorOf(ch.QueuePurge("dead", false)))

	const purged = "events?type=purge&cause=rejected"
	all := b.web(guest).items(purged)
	require.Len(t, all, 3)
	require.Equal(t, all[2:], b.web(guest).items(fmt.Sprintf("%s&after=%v.2", purged, all[0]["record"])))
	b.web(guest).expect(http.StatusBadRequest, http.MethodGet, "history/"+purged+"&after="+url.QueryEscape("7"), "")

	erased := harness.DecodeLines[struct{ Erased, Overlays int }](t,
		b.MustRun("erase", "--where", `headers["x-first-death-queue"] == "orders" && headers.error == "a"`, "--execute", "--json"))
	require.Equal(t, []struct{ Erased, Overlays int }{{1, 1}}, erased)
	require.Len(t, b.Log("--type", "publish", "--where", `headers.error == "a"`), 1)
}
