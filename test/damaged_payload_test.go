package test

import (
	"bytes"
	"hash/crc32"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// ownChunk is a message so large that it shares its chunk with no other, in the archive too.
func ownChunk(id string) amqp.Publishing {
	return incompressible(id, int(crc32.ChecksumIEEE([]byte(id))), 70_000)
}

func (ch *channel) sendOwnChunks(exchange, key string, ids ...string) {
	ch.t.Helper()
	for _, id := range ids {
		ch.send(exchange, key, ownChunk(id))
	}
}

// flip damages a message made by ownChunk, or undoes the damage.
func (b *broker) flip(id string) { b.FlipBit(ownChunk(id).Body[:32]) }

// restartWithDamage flips the messages while the broker is stopped. The start reads the last two segments,
// so unless they are to be noticed there, the log first goes on for long enough.
func (b *broker) restartWithDamage(noticed bool, ids ...string) {
	b.t.Helper()
	for ch, i := b.channel(), 0; !noticed && i < 3; i++ {
		ch.send("", "nowhere", noisy("filler", 4<<20))
	}
	b.Stop()
	for _, id := range ids {
		b.flip(id)
	}
	b.Damaged = true
	b.Start("--scrub-rate", "off")
}

// awaitDamaged waits until just these messages of a queue are parked because of damage.
func (b *broker) awaitDamaged(queue, ids string) {
	b.t.Helper()
	harness.Await(b.t, ids+" to be parked in "+queue, func() bool {
		var parked []string
		for _, m := range harness.DecodeLines[struct {
			State, Reason string
			ID            string `json:"message_id"`
		}](b.t, b.MustRun("state", "--json", "--queue", queue, "--messages")) {
			if m.State == "parked" && m.Reason == "damaged" {
				parked = append(parked, m.ID)
			}
		}
		return strings.Join(parked, " ") == ids
	})
}

// The broker does not know of this damage until each kind of reader reaches it.
func TestADamagedPayloadCostsOnlyItsMessage(t *testing.T) {
	b := start(t)
	ch := b.channel()
	queues := []string{"consume", "auto", "get", "get-auto", "http", "rejected"}
	ch.queue("stream", stream(nil))
	ch.queue("dead", nil)
	var damaged []string
	for _, queue := range append(queues, "stream") {
		if queue == "rejected" {
			ch.queue(queue, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-length": 3})
		} else if queue != "stream" {
			ch.queue(queue, nil)
		}
		ch.fill(queue, "a")
		ch.sendOwnChunks("", queue, "bad-"+queue)
		ch.fill(queue, "c")
		damaged = append(damaged, "bad-"+queue)
	}
	b.restartWithDamage(false, damaged...)

	ch = b.channel()
	ch.prefetch(1)
	for _, c := range []consumer{ch.consume("consume", "one", nil), ch.consume("stream", "two", amqp.Table{"x-stream-offset": "first"})} {
		ch.must(c.expect("a").Ack(false))
		ch.must(c.expect("c").Ack(false))
	}
	ch.consumeAutoAck("auto", "three").expect("a c")
	ch.take("get", "a")
	ch.must(ch.take("get", "c").Ack(true))
	for _, want := range []string{"a", "c", ""} {
		d, _, err := ch.Get("get-auto", true)
		ch.must(err)
		require.Equal(t, want, d.MessageId)
	}
	got := b.web(guest).expect(http.StatusOK, "POST", "queues/%2F/http/get", `{"count":2,"ackmode":"ack_requeue_false","encoding":"auto"}`)
	require.Regexp(t, `(?s)"message_id":"a".*"message_id":"c"`, got)
	ch.fill("rejected", "d", "e", "f")
	ch.awaitHolds("dead", "a c")

	for _, queue := range append(queues, "stream") {
		b.awaitDamaged(queue, "bad-"+queue)
	}
	ch.fill("stream", "d")
	require.Equal(t, 7.0, b.metrics()["spoor_damaged_payloads"])
	require.Equal(t, 7.0, b.metrics()[`spoor_messages{state="parked"}`])
	require.Contains(t, b.web(guest).get("queues/%2F/auto"), `"messages_damaged":1`)
	require.Contains(t, b.MustRun("state"), "1 (1 damaged)")
	require.Contains(t, b.MustRun("trace", "--message-id", "bad-auto"), "is parked in auto, until its damaged payload is repaired")
	require.Equal(t, "damaged", b.requireLogged("bad-consume", "park").Reason)
	require.Equal(t, http.StatusOK, b.readiness())
	unpark := b.Run("queue", "unpark", "auto")
	require.Equal(t, 1, unpark.Status)
	require.Equal(t, "Returned 0 of 1 parked message to auto. Skipped 1 damaged message.\n", unpark.Stdout)
	require.Contains(t, b.Run("log", "--where", `text == "x"`).Stderr, "7 damaged on the disk")

	// Once the bytes are intact again, each message returns to its position, as new.
	b.Stop()
	for _, id := range damaged {
		b.flip(id)
	}
	b.Damaged = false
	b.deleteIndex()
	b.Start()
	ch = b.channel()
	for _, queue := range queues[:5] {
		ch.awaitReady(queue, 1)
		require.Equal(t, ownChunk("bad-"+queue).Body, ch.take(queue, "bad-"+queue).Body)
	}
	ch.awaitHolds("dead", "bad-rejected")
	ch.prefetch(9)
	ch.consume("stream", "", amqp.Table{"x-stream-offset": "first"}).expect("a bad-stream c d")
	require.Contains(t, b.MustRun("trace", "--message-id", "bad-auto"), "its payload has been repaired")
}

func TestNoTTLLimitOrDelayTakesADamagedMessage(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.delayingExchange("fanout")
	ch.boundQueue("released", "later", "", nil)
	for _, queue := range []string{"short", "other"} {
		ch.queue(queue, amqp.Table{"x-max-length": 2})
		ch.must(ch.QueueBind(queue, "", "amq.fanout", false, nil))
	}
	ch.sendOwnChunks("amq.fanout", "", "bad")
	ch.queue("mortal", nil)
	mortal, late := ownChunk("mortal"), ownChunk("late")
	mortal.Expiration, late.Headers = "3600000", amqp.Table{"x-delay": anHour}
	ch.send("", "mortal", mortal)
	ch.send("later", "", late)
	b.restartWithDamage(true, "bad", "mortal", "late")

	b.awaitDamaged("mortal", "mortal")
	ch = b.channel()
	ch.fill("short", "x", "y", "z")
	ch.requireHolds("short", "y z")
	b.awaitDamaged("short", "bad")
	b.awaitDamaged("other", "bad")
	ch.send("later", "", delayed("soon", 1))
	ch.awaitHolds("released", "soon")
	require.Contains(t, b.MustRun("trace", "--message-id", "late"), "is parked in exchange later")

	b.Crash()
	plan := b.Run("verify", "--salvage")
	require.Equal(t, 1, plan.Status)
	require.Contains(t, plan.Stdout, "This would discard 3 payloads and 4 queued messages.")
	b.requireVerifyNames("cannot be read")
	b.awaitDamaged("other", "bad")

	require.Contains(t, b.MustRun("verify", "--salvage", "--execute"), "Discarded 3 payloads and 4 queued messages.")
	b.Damaged = false
	b.MustRun("verify")
	b.awaitDamaged("other", "")
	require.Zero(t, b.metrics()["spoor_damaged_payloads"])
	require.Equal(t, "damaged", b.Log("--type", "drop", "--message-id", "late")[0].Reason)
}

func TestParkedMessagesCanBeDiscardedOnAStoppedBroker(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("events", stream(nil))
	ch.fill("events", "a")
	ch.sendOwnChunks("", "events", "bad")
	ch.fill("events", "c")
	b.restartWithDamage(true, "bad")
	b.awaitDamaged("events", "bad")
	b.Stop()
	require.Contains(t, b.MustRun("verify", "--salvage", "--execute"), "No longer queued")
	b.Damaged = false
	b.Start()
	ch = b.channel()
	ch.fill("events", "d")
	ch.prefetch(9)
	require.Equal(t, int64(3), ch.consume("events", "", amqp.Table{"x-stream-offset": "first"}).expect("a c d").Headers["x-stream-offset"])
}

func TestADamagedPasswordHashLocksOutOnlyItsUser(t *testing.T) {
	b := start(t)
	b.channel().queue("jobs", nil)
	b.Stop() // a running broker's last segment is longer than its blocks
	before := len(b.files("log")[b.segments()[0]])
	b.Start()
	ann := b.addUser("ann", "/")
	b.Stop()
	rewrite(t, b.segments()[0], func(s []byte) []byte {
		// The hash is the last thing in the block that names the user first.
		at := before + bytes.Index(s[before:], []byte("ann"))
		s[at+bytes.Index(s[at:], []byte("SPLB"))-8] ^= 1
		return s
	})
	b.Start()
	_, err := b.tryConnect(ann)
	require.Error(t, err)
	require.Contains(t, b.web(guest).get("users"), `"ann"`)
	left := b.Run("verify", "--salvage", "--execute")
	require.Equal(t, 1, left.Status)
	require.Contains(t, left.Stdout, "user ann cannot log in")

	b.web(guest).change("PUT", "users/ann", `{"password":"`+ann.password+`","tags":""}`)
	b.connect(ann)
	b.MustRun("verify", "--salvage", "--execute")
	b.MustRun("log")
}

func TestAReplaySkipsADamagedMessage(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.queue("again", nil)
	ch.sendOwnChunks("", "jobs", "a", "bad", "c")
	ch.drain("jobs")
	b.restartWithDamage(false, "bad")
	r := b.Run("replay", "--queue", "jobs", "--to", "again", "--execute")
	require.Equal(t, 1, r.Status, r.Stdout+r.Stderr)
	b.channel().awaitHolds("again", "a c")
	require.Equal(t, "damaged", b.Log("--type", "replay-skip")[0].Reason)
}

func TestBackupKeepsItsIntactCopyOfADamagedPayload(t *testing.T) {
	b, place := start(t), t.TempDir()
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.sendOwnChunks("", "jobs", "saved", "secret")
	ch.take("jobs", "saved")
	ch.must(ch.take("jobs", "secret").Ack(false))
	b.MustRun("backup", "--to", place)
	ch.sendOwnChunks("", "jobs", "lost", "later")
	b.restartWithDamage(true, "saved", "lost")
	// This merges the damaged segment into an archive file.
	b.MustRun("erase", "--message-id", "secret", "--execute")

	for range 2 {
		r := b.Run("backup", "--to", place, "--json")
		require.Equal(t, 1, r.Status, r.Stderr)
		require.Contains(t, r.Stdout, `"healed":1,"damaged":1`)
	}
	restored := restoredFrom(t, "--from", place)
	restored.Damaged = true
	ch = restored.channel()
	ch.awaitReady("jobs", 2)
	require.Equal(t, ownChunk("saved").Body, ch.take("jobs", "saved*").Body)
	ch.take("jobs", "later")
	restored.awaitDamaged("jobs", "lost")
}

func (b *broker) readiness() int {
	response, err := http.Get("http://" + b.HTTP + "/health/ready")
	require.NoError(b.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

// Retention cannot carry a queued message's record over if that is damaged, and not just its payload.
func TestHealthSaysWhenFailingRetentionBlocksPublishers(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-size", "128MiB"), t: t, library: amqp091Library}
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a-message-whose-record-decays")
	ch.send("", "nowhere", noisy("filler", 4<<20))
	b.Damaged = true
	b.FlipBit([]byte("a-message-whose-record"))

	go func() {
		for m, err := noisy("filler", 1<<20), error(nil); err == nil; {
			err = ch.Publish("", "nowhere", false, false, m)
		}
	}()
	harness.Await(t, "the health check to fail", func() bool { return b.readiness() == http.StatusServiceUnavailable })
	require.Contains(t, b.web(guest).expect(http.StatusServiceUnavailable, "GET", "health/checks/ready-to-serve-clients", ""), "retention is failing")
	b.Kill()
}
