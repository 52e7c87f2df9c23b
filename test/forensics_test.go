package test

import (
	"encoding/csv"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/test/harness"
)

// hostile is a name that a terminal, a page and a spreadsheet would each act on.
const hostile = "=1+1;@x\x1b[2J<script>alert(1)</script>"

// stageIncident has a poison message, a consumer that dies, a purge and a crash.
func (b *broker) stageIncident() {
	ch := b.channel()
	ch.queue("dead", nil)
	ch.queue("jobs", deadLetterTo("dead", nil))
	ch.queue("mail", nil)
	order := messageWith("poison", amqp.Table{"x-tenant": "acme"})
	order.Body, order.ContentType, order.CorrelationId = []byte(`{"total":250}`), "application/json", "cart-1"
	ch.send("", "jobs", order)
	for _, label := range []string{"poison", "poison*"} {
		ch.must(ch.take("jobs", label).Nack(false, true))
	}
	ch.must(ch.take("jobs", "poison*").Reject(false))
	ch.fill("jobs", "orphan")
	doomed := b.channel()
	doomed.consume("jobs", "doomed", nil).expect("orphan")
	doomed.conn.die()
	ch.consume("jobs", "survivor", nil).expect("orphan*")
	ch.fill("mail", hostile)
	ch.must(errorOf(ch.QueuePurge("mail", false)))
	require.True(b.t, ch.offer("", "nowhere", true, message("stray")))
	ch.send("", "mail", amqp.Publishing{MessageId: "fleeting", Body: []byte{0xff, 0}})
	b.Kill()
}

func (b *broker) requireSays(command string, phrases ...string) {
	b.t.Helper()
	out := strings.Join(strings.Fields(b.MustRun(strings.Fields(command)...)), " ")
	assert.NotContains(b.t, out, "\x1b", command)
	for _, phrase := range phrases {
		assert.Contains(b.t, out, phrase, command)
	}
}

func TestAnIncidentIsExplained(t *testing.T) {
	b := start(t)
	b.stageIncident()
	explain := func() {
		b.requireSays("trace --correlation-id cart-1", "by guest at 127.0.0.1", "attempt 3", "from jobs (rejected)", "poison is Ready in dead.")
		b.requireSays("trace --message-id stray", "-> no queue", "returned to the publisher", "stray is in no queue.")
		b.requireSays("trace --message-id "+hostile, "It was purged from mail by guest")
		b.requireSays("show --message-id poison", `x-tenant = "acme"`, `"total": 250`, "application/json")
		b.requireSays("show --message-id fleeting --json", `"body_base64":"/wA="`)
		b.requireSays("top --limit 1", "poison jobs 2")
		b.requireSays("deliveries --consumer doomed", "orphan jobs doomed 1", "requeue (connection lost)")
		b.requireSays("consumers", "basic.get jobs 3 0 3 0 0", "doomed jobs 1 0 0 1 0")
		b.requireSays("postmortem", "/ jobs 0 1", "survivor jobs 1")
		require.Equal(t, "\xff\x00", b.MustRun("show", "--message-id", "fleeting", "--body"))
		require.Len(t, b.Log("--type", "publish", "--where", `body.total > 100 && headers["x-tenant"] == "acme"`), 1)
	}
	files, atCrash := b.files(""), b.State()
	explain()
	b.requireSays("trace --message-id orphan", "from doomed after", "orphan is Unacked in jobs, with survivor")
	b.requireSays("postmortem", "It has not been started since.")
	require.True(t, maps.Equal(files, b.files("")), "looking has changed the directory")

	b.Start()
	explain()
	b.requireSays("trace --message-id fleeting", "It was dropped by mail: it was transient")
	b.requireSays("postmortem", "jobs 1 0 no mail 0 1 no", "It closed 1 connection.")
	b.requireSays(fmt.Sprintf("state --at %d --queue jobs --messages", atCrash.Record), "unacked", "consumer=survivor")

	b.Crash()
	first := harness.DecodeLines[replay.Postmortem](t, b.MustRun("postmortem", "--json", "--at", fmt.Sprint(atCrash.Record+1)))[0]
	require.Equal(t, atCrash.Digest, first.Digest)
	require.Len(t, first.Crashes, 2)
	require.Equal(t, atCrash.Record, first.LastEvents[len(first.LastEvents)-1].Record)
	require.Equal(t, uint64(2), first.Timeline.Ready[len(first.Timeline.Ready)-1])
	b.requireSays("postmortem", "Nothing was Unacked.", fmt.Sprintf("for --at: %d.", atCrash.Record))

	path := filepath.Join(t.TempDir(), "crash.html")
	b.MustRun("postmortem", "--at", fmt.Sprint(atCrash.Record), "--html", path)
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(page), "&lt;script&gt;")
	assert.Contains(t, string(page), "<polyline")
	assert.NotRegexp(t, `<script|\x1b|src=|href=|ZgotmplZ`, string(page))

	for _, command := range []string{"log", "deliveries", "top", "consumers", "state", "state --queue dead --messages", "trace --message-id " + hostile} {
		rows, err := csv.NewReader(strings.NewReader(b.MustRun(append(strings.Fields(command), "--csv")...))).ReadAll()
		require.NoError(t, err)
		require.Greater(t, len(rows), 1, command)
		for _, cell := range slices.Concat(rows...) {
			require.NotRegexp(t, `(^|;)[=+@-]|\x1b`, cell, command)
		}
		if strings.HasPrefix(command, "trace") {
			require.Equal(t, `'=1+1;'@x\x1b[2J<script>alert(1)</script>`, rows[1][slices.Index(rows[0], "message_id")])
		}
	}
}

func TestBadQueriesReportCauseAndFix(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "twin", "twin")
	for _, c := range []struct {
		command       string
		status        int
		cause, remedy string
	}{
		{"trace --message-id nobody", 1, `message-id "nobody" does not exist`, "spoor log --type publish"},
		{"trace 1", 1, "that record is not a publish", "--message-id"},
		{"show 999999", 1, "the log ends at record", "spoor log"},
		{"trace order-7", 2, "not a message's number", "--message-id order-7"},
		{"trace", 2, "name the message", "--correlation-id"},
		{"show --message-id twin --body", 1, "several messages", "by its number"},
		{"state --at 999999", 1, "the log ends at record", "name an earlier one"},
		{"state --at 2001-01-01", 1, "before the log's first record", "name a later time"},
		{"state --at 2999-01-01", 1, "in the future", "add the date"},
		{"state --at 25:61", 2, "not a time of day", "23:59:59"},
		{"state --at 01/02/2026", 2, "ambiguous", "YYYY-MM-DD"},
		{"state --at 5 --queue jobs", 1, "does not exist at record 5", "queue-declare"},
		{"postmortem", 1, "every run has stopped cleanly", "state --at"},
		{"log --where body.total>", 2, "bad expression", "such as body.total > 100"},
		{"log --where colour==1", 2, "unknown name colour", "its names are"},
		{"log --where size", 2, "expected bool", "write a condition"},
		{"log --where body.total>1", 0, "could not be applied to any message", "body?.field"},
		{"log --csv --json", 2, "cannot be used together", "choose one"},
		{"top --by size", 2, "--by is size", "redeliveries or unacked"},
		{"top --limit 0", 1, "the limit is 0", "from 1 to"},
		{"deliveries --outcome lost", 2, "--outcome is lost", "requeue"},
		{"head", 2, "name the key", "keygen"},
		{"verify --head " + os.DevNull, 1, "is empty", "spoor head"},
		{"replay --queue jobs --to missing", 1, `"missing" in vhost "/" does not exist`, "declare it first"},
	} {
		r := b.Run(strings.Fields(c.command)...)
		assert.Equal(t, c.status, r.Status, c.command)
		assert.Contains(t, r.Stderr, c.cause, c.command)
		assert.Contains(t, r.Stderr, c.remedy, c.command)
	}
}

func TestSignedHeadDetectsARewrittenOrTruncatedLog(t *testing.T) {
	b := start(t)
	b.channel().queue("payments", nil)
	b.Stop()
	clone := func() *broker {
		c := &broker{Broker: harness.New(t), t: t, library: b.library}
		require.NoError(t, os.CopyFS(filepath.Join(c.Dir, "log"), os.DirFS(filepath.Join(b.Dir, "log"))))
		return c
	}
	// A forger can do no better than the broker itself, which computes every checksum and hash.
	forged, cut := clone(), clone()
	forged.Start()
	forged.channel().fill("payments", "pay-99")
	forged.channel().fill("payments", numbered("filler", 3)...)
	forged.Restart()
	forged.Restart()

	keys := t.TempDir()
	key, other, heads := filepath.Join(keys, "key"), filepath.Join(keys, "other"), filepath.Join(keys, "heads")
	b.MustRun("head", "keygen", key)
	b.MustRun("head", "keygen", other)
	early := b.MustRun("head", "--key", key)
	b.Start()
	b.channel().fill("payments", "pay-10")
	require.NoError(t, os.WriteFile(heads, []byte(early+b.MustRun("head", "--key", key)), 0o600))
	b.channel().fill("payments", "pay-20")
	b.requireSays("verify --head "+heads+" --public-key "+key+".pub", "agrees with 2 signed heads")

	for want, altered := range map[string]*broker{"have been rewritten": forged, "has been cut short": cut} {
		altered.MustRun("verify")
		r := altered.Run("verify", "--head", heads)
		assert.Equal(t, 1, r.Status, want)
		assert.Contains(t, r.Stdout, want)
	}
	r := b.Run("verify", "--head", heads, "--public-key", other+".pub")
	assert.Equal(t, 1, r.Status)
	assert.Contains(t, r.Stderr, "was not signed with the key")
}
