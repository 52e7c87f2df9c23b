package test

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestADeadLetterIsEditedResentAndErased(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("dead", nil)
	ch.queue("orders", deadLetterTo("dead", nil))
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, `{"total":"12,50"}`)
	require.NoError(t, w.Close())
	ch.send("", "orders", amqp.Publishing{MessageId: "bad", ContentEncoding: "gzip", DeliveryMode: amqp.Persistent, Body: packed.Bytes()})
	ch.fill("orders", "other")
	ch.must(ch.take("orders", "bad").Reject(false))
	ch.must(ch.take("orders", "other").Reject(false))
	ch.awaitReady("dead", 2)

	secret := rand.Text()
	body := `{"customer":"` + secret + `"}`
	edit := []string{"replay", "--back-from", "dead", "--body-file", "-", "--set-header", "who=a,b " + secret, "--name", "fix"}
	requireFailure(t, b.Spawn(body, append(edit, "--execute")...).Wait(), "exactly one message, and 2 match")
	edit = append(edit, "--message-id", "bad")
	require.Contains(t, b.MustRunWithInput(body, edit...), "compressed with gzip")
	ch.requireReady("dead", 2)

	// A stopped directory takes the edit too.
	b.Stop()
	b.MustRunWithInput(body, append(edit, "--execute")...)
	require.Contains(t, b.MustRun("replay", "status", "fix"), "0 acked, 0 died again, 1 still queued")
	b.Start()
	ch = b.channel()
	ch.requireReady("dead", 1)
	d := ch.take("orders", "bad")
	unpacked, err := gzip.NewReader(bytes.NewReader(d.Body))
	require.NoError(t, err)
	text, _ := io.ReadAll(unpacked)
	require.Equal(t, []any{body, "a,b " + secret}, []any{string(text), d.Headers["who"]})
	ch.must(d.Ack(false))
	ch.sync()
	require.Contains(t, b.MustRun("replay", "status", "fix", "--json"), `"outcomes":{"acked":1,"died":0,"queued":0,"removed":0}`)

	publishes := b.Log("--type", "publish", "--message-id", "bad")
	for _, p := range publishes {
		require.Regexp(t, fmt.Sprintf(`#%d.* edited by operator`, publishes[0].Message), b.MustRun("trace", fmt.Sprint(p.Message)))
	}
	require.NotContains(t, b.MustRun("log", "--json")+b.MustRun("replay", "list", "--json"), secret)
	require.True(t, holdsBytes(b.Dir, []byte(secret)))
	require.Contains(t, b.MustRun("erase", "--message", fmt.Sprint(publishes[0].Message), "--execute"), "1 edit of past replays")
	require.False(t, holdsBytes(b.Dir, []byte(secret)))
}

func TestAnEditStaysWithinTheUsersRights(t *testing.T) {
	b := start(t)
	ch := b.channel()
	for _, queue := range []string{"dead", "orders", "admin"} {
		ch.queue(queue, nil)
	}
	ch.fill("orders", "m")
	for _, queue := range []string{"orders", "admin"} {
		ch.send("", "dead", messageWith("from-"+queue, amqp.Table{"x-death": []any{amqp.Table{"queue": queue, "reason": "rejected"}}}))
	}
	ann := b.enrol("ann", "management", "/", "")
	allow := func(powers string) {
		b.web(guest).change(http.MethodPut, "permissions/%2F/ann", `{"configure":"","write":"^orders$","read":"","powers":"`+powers+`"}`)
	}
	const edit = "verb=run-replay&filter=message_id%3Dm&set_header=a%3D1&operator=boss&to="

	allow("replay")
	require.Contains(t, ann.operate(http.StatusOK, "verb=run-replay&back_from=dead"), `"left_out":{"not_allowed":2}`)
	ann.operate(http.StatusForbidden, "verb=plan-replay&back_from=dead&set_header=a%3D1")
	allow("replay,payloads")
	ann.operate(http.StatusForbidden, edit+"orders")
	requireFailure(t, ann.runWithInput("", "replay", "--back-from", "dead", "--execute"), "1 matching message could not be sent")
	ch.requireHolds("dead", "from-admin")

	allow("replay,payloads,edit")
	require.Contains(t, ann.operate(http.StatusForbidden, edit+"admin"), "write access")
	require.Contains(t, ann.operate(http.StatusForbidden, edit+"orders&remove_from=orders"), "discard")
	allow("replay,payloads,edit,discard")
	ann.operate(http.StatusOK, edit+"orders&remove_from=orders")
	ch.take("orders", "from-orders")
	require.Equal(t, "ann", ch.take("orders", "m").Headers["x-spoor-edited-by"])
	ch.requireReady("orders", 0)
	ch.requireReady("admin", 0)

	// The largest edit fits a request, whatever its bytes.
	largest := []string{"replay", "--message-id", "m", "--to", "orders", "--body-file", "-", "--set-header", "a=" + strings.Repeat("&", 65_000), "--execute"}
	body := strings.Repeat("\xff", 512<<10)
	require.Contains(t, ann.runWithInput(body+"!", largest...).Stderr, "up to 512 KiB")
	require.Zero(t, ann.runWithInput(body, largest...).Status)
	require.Len(t, ch.take("orders", "m").Body, len(body))
}

func TestDeadLettersThatWereMovedInAreRetried(t *testing.T) {
	source, target := startPair(t)
	from, to := source.channel(), target.channel()
	for _, ch := range []*channel{from, to} {
		ch.queue("dead", nil)
		ch.queue("orders", deadLetterTo("dead", nil))
	}
	from.fill("orders", "m")
	from.must(from.take("orders", "m").Reject(false))
	from.awaitReady("dead", 1)
	require.Zero(t, spawnMove(source, target, "dead").Wait().Status)

	require.Contains(t, target.MustRun("replay", "--back-from", "dead", "--cause", "rejected", "--source", "orders", "--execute"), "only their publisher says")
	d := to.take("orders", "m")
	require.Equal(t, []string{"", "orders"}, []string{d.Exchange, d.RoutingKey})
	require.NotContains(t, d.Headers, "x-death")
	to.requireReady("dead", 0)
}

func TestAnEditCarriesOnAfterAFailover(t *testing.T) {
	c := startCluster(t)
	leader := c.AwaitStable()
	ch := through(t, leader).channel()
	ch.queue("orders", nil)
	ch.queue("again", amqp.Table{"x-max-length": 1})
	ch.fill("orders", "a", "b")
	leader.MustRun("replay", "--remove-from", "orders", "--to", "again", "--set-header", "n:int=7", "--name", "fix", "--execute", "--detach")
	ch.awaitReady("again", 1)
	ch.requireReady("orders", 1)

	leader.Kill()
	next := through(t, c.AwaitStable())
	ch = next.channel()
	worker := ch.consumeAutoAck("again", "worker")
	for _, id := range []string{"a", "b"} {
		require.Equal(t, int64(7), worker.expect(id).Headers["n"])
	}
	ch.requireReady("orders", 0)
	harness.Await(t, "both acks", func() bool {
		var job struct{ Outcomes struct{ Acked int } }
		require.NoError(t, json.Unmarshal([]byte(c.Follower().MustRun("replay", "status", "fix", "--json")), &job))
		return job.Outcomes.Acked == 2
	})
}

func TestAMoveThatLeavesAMessageWithItsConsumerFails(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("from", nil)
	ch.queue("to", nil)
	ch.fill("from", "held", "ready")
	ch.take("from", "held")

	result := b.Run("replay", "--remove-from", "from", "--to", "to", "--execute")
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stderr, "1 matching message could not be taken off the queue")
	ch.requireReady("to", 1)
}
