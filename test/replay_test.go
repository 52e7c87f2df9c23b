package test

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// replayJob is a line of spoor replay list, and replayPlan the output of spoor replay.
type (
	replayJob struct {
		Name, State, Text    string
		Selected, Sent, Left int
	}
	replayPlan struct {
		Selected int
		Executed bool
		Outcome  *replayJob
	}
)

func (b *broker) replay(args ...string) (plan replayPlan) {
	b.t.Helper()
	require.NoError(b.t, json.Unmarshal([]byte(b.MustRun(append([]string{"replay", "--json"}, args...)...)), &plan))
	return plan
}

func (b *broker) replayJob(verb, name string) (job replayJob) {
	b.t.Helper()
	require.NoError(b.t, json.Unmarshal([]byte(b.MustRun("replay", verb, name, "--json")), &job))
	return job
}

func requireFailure(t *testing.T, r harness.Result, texts ...string) {
	t.Helper()
	require.Equal(t, 1, r.Status, r.Stderr)
	for _, text := range texts {
		require.Contains(t, r.Stderr, text)
	}
}

func TestReplayShowsAPlanAndThenSendsCopies(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.exchange("shop", "topic", nil)
	ch.boundQueue("orders", "shop", "order.*", nil)
	ch.queue("audit", nil)
	for _, id := range []string{"a", "b", "c"} {
		ch.send("shop", "order."+id, messageWith(id, amqp.Table{"vip": id == "b"}))
	}
	ch.must(ch.take("orders", "a").Ack(false))
	ch.must(ch.take("orders", "b").Ack(false))
	ch.sync()

	acked := []string{"--queue", "orders", "--type", "ack", "--to", "audit"}
	require.Equal(t, replayPlan{Selected: 2}, b.replay(acked...))
	ch.requireReady("audit", 0)
	require.Equal(t, replayPlan{2, true, &replayJob{Name: "redo", State: "finished", Selected: 2, Sent: 2}}, b.replay(append(acked, "--name", "redo", "--execute")...))
	first := ch.take("audit", "a")
	require.Equal(t, "shop order.a", first.Exchange+" "+first.RoutingKey)
	require.Equal(t, amqp.Table{"vip": false, "x-spoor-replay": "redo", "x-spoor-copy-of": int64(b.Log("--type", "publish")[0].Message)}, first.Headers)
	ch.requireHolds("audit", "b")

	ch.boundQueue("late", "shop", "#", nil)
	require.Equal(t, 1, b.replay("--queue", "orders", "--where", "headers.vip", "--to-original-exchange", "--execute").Outcome.Sent)
	ch.requireHolds("orders", "c b")
	ch.requireHolds("late", "b")
	require.Equal(t, replayPlan{}, b.replay("--message-id", "none", "--to", "audit", "--execute"))
}

func TestReplayOnAStoppedBrokerAndToAnother(t *testing.T) {
	b := start(t)
	other := &broker{Broker: harness.Start(t), t: t, library: b.library}
	there := other.channel()
	there.queue("imported", nil)
	ch := b.channel()
	ch.queue("orders", nil)
	ch.fill("orders", "a", "b")
	b.Kill()

	args := []string{"replay", "--to-url", "-", "--to", "imported", "--all", "--execute"}
	require.Contains(t, b.MustRunWithInput(other.URL()+"\n", args...), "finished: 2 of 2 messages sent")
	there.requireHolds("imported", "a b")
	wrong := b.Spawn(strings.Replace(other.URL(), ":guest", ":hunter2", 1), args...).Wait()
	requireFailure(t, wrong, "cannot log in", "password")
	require.NotContains(t, wrong.Stdout+wrong.Stderr, "hunter2")
	requireFailure(t, b.Run("replay", "--to-url", other.URL(), "--to", "orders"), `queue "orders" at amqp://guest@`, "declare it first")

	require.Equal(t, 2, b.replay("--all", "--to", "orders", "--execute").Outcome.Sent)
	b.Start()
	b.channel().requireHolds("orders", "a b a b")
}

// killDuringReplay kills the broker at random points of the replay "job", the
// first time with the command that waits for it, and then lets it finish.
func (b *broker) killDuringReplay(total int, args ...string) {
	b.t.Helper()
	random := seeded(b.t)
	command := b.Spawn("", append([]string{"replay", "--name", "job", "--rate", "1000", "--execute"}, args...)...)
	harness.Await(b.t, "the job to begin", func() bool { return command.Stdout() != "" })
	var sent []int
	for range rounds(6, 3) {
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		b.Kill()
		sent = append(sent, b.replayJob("status", "job").Sent)
		if r := command.Wait(); len(sent) == 1 && sent[0] < total {
			requireFailure(b.t, r, "spoor replay wait job")
		}
		b.Start()
	}
	b.t.Logf("killed with %v of %d sent", sent, total)
	require.IsNonDecreasing(b.t, sent)
	require.Equal(b.t, replayJob{Name: "job", State: "finished", Selected: total, Sent: total}, b.replayJob("wait", "job"))
}

func (b *broker) requireQueued(queue string, want []string) {
	b.t.Helper()
	ch := b.channel()
	ch.requireReady(queue, len(want))
	ch.prefetch(notificationRoom)
	c := ch.consume(queue, "reader", nil)
	for _, id := range want {
		d := c.expect(id)
		require.Equal(b.t, id, string(d.Body))
		ch.must(d.Ack(false))
	}
}

func TestAKilledReplayLeavesExactlyOneCopyOfEachMessageInOrder(t *testing.T) {
	b, ids := start(t), numbered("m", 1500)
	ch := b.channel()
	ch.queue("orders", nil)
	ch.queue("again", nil)
	ch.fill("orders", ids...)
	b.killDuringReplay(len(ids), "--queue", "orders", "--to", "again")
	b.requireQueued("again", ids)
	b.channel().requireReady("orders", len(ids))
}

func TestAKilledReplayMovesEachDeadLetterBackExactlyOnce(t *testing.T) {
	b, ids := start(t), numbered("m", 1000)
	ch := b.channel()
	ch.deadLetteringQueue("jobs", nil)
	ch.fill("jobs", ids...)
	last := ch.consume("jobs", "worker", nil).expect(strings.Join(ids, " "))
	ch.must(ch.Cancel("worker", false))
	ch.must(last.Nack(true, false))
	ch.awaitReady("dead", len(ids))
	b.killDuringReplay(len(ids), "--back-from", "dead")
	b.requireQueued("jobs", ids)
	b.channel().requireReady("dead", 0)
}

// stuckReplay begins the replay "stuck", which sends one of three messages and then waits for room.
func (b *broker) stuckReplay() *channel {
	b.t.Helper()
	ch := b.channel()
	ch.queue("orders", nil)
	ch.queue("narrow", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	ch.fill("orders", "a", "b", "c")
	require.Equal(b.t, replayPlan{Selected: 3, Executed: true}, b.replay("--queue", "orders", "--to", "narrow", "--name", "stuck", "--execute", "--detach"))
	ch.awaitReady("narrow", 1)
	return ch
}

func (b *broker) waitForStuckReplay() *harness.Process {
	b.t.Helper()
	p := b.Spawn("", "replay", "wait", "stuck")
	harness.Await(b.t, "word of the full queue", func() bool { return strings.Contains(p.Stderr(), `waiting: queue "narrow" is full`) })
	return p
}

func TestAReplayOutlastsItsCommandUntilItIsCancelled(t *testing.T) {
	b := start(t)
	b.stuckReplay()
	waiter := b.waitForStuckReplay()
	waiter.Signal(syscall.SIGINT)
	requireFailure(t, waiter.Wait(), "interrupted", "spoor replay cancel stuck")
	require.Subset(t, b.metrics(), map[string]float64{"spoor_replays": 1, "spoor_replay_messages_left": 2})
	requireFailure(t, b.Run("replay", "--all", "--to", "orders", "--name", "stuck", "--execute"), "choose another name")

	b.Stop()
	requireFailure(t, b.Run("replay", "wait", "stuck"), "resumes when it starts")
	cancelled := replayJob{Name: "stuck", State: "cancelled", Selected: 3, Sent: 1, Left: 2}
	require.Equal(t, cancelled, b.replayJob("cancel", "stuck"))
	b.Start()
	require.Equal(t, []replayJob{cancelled}, harness.DecodeLines[replayJob](t, b.MustRun("replay", "list", "--json")))
	requireFailure(t, b.Run("replay", "wait", "stuck"), "was cancelled")
	require.Subset(t, b.metrics(), map[string]float64{"spoor_replays": 0})
	b.channel().requireHolds("narrow", "a")
}

func TestReplayMistakesNameTheCauseAndTheRemedy(t *testing.T) {
	b := start(t)
	ch := b.stuckReplay()
	waiter := b.waitForStuckReplay()
	ch.must(errorOf(ch.QueueDelete("narrow", false, false, false)))
	requireFailure(t, waiter.Wait(), `failed: queue "narrow" in vhost "/" does not exist`, "repair the target")

	ch.exchange("gone", "fanout", nil)
	ch.send("gone", "", message("d"))
	ch.must(ch.ExchangeDelete("gone", false, false))
	for line, texts := range map[string][]string{
		"--to oders":                  {`queue "oders" in vhost "/" does not exist`, "declare it first"},
		"--to oders --all --execute":  {`queue "oders"`, "declare it first"},
		"--to orders --to-vhost none": {`vhost "none" does not exist`, "spoor vhost list"},
		"--to-original-exchange":      {`exchange "gone"`, "declare and bind it first"},
		"--back-from none":            {`queue "none"`, "spoor state lists"},
		"status none":                 {`no replay named "none"`, "spoor replay list"},
		"cancel stuck":                {`running replay named "stuck" does not exist`, "spoor replay list"},
	} {
		requireFailure(t, b.Run(strings.Fields("replay "+line)...), texts...)
	}
	require.Len(t, b.Log("--type", "replay-start"), 1)
}

func TestStorageMetrics(t *testing.T) {
	t.Parallel()
	b := &broker{Broker: harness.Start(t, "--max-size", "1GiB"), t: t, library: amqp091Library}
	b.MustRun("hold", "place", "audit")
	harness.Await(t, "the directory to be measured", func() bool { return b.metrics()["spoor_storage_bytes"] > 0 })
	samples := b.metrics()
	require.Subset(t, samples, map[string]float64{"spoor_storage_limit_bytes": 1 << 30, "spoor_holds": 1, "spoor_publishers_blocked": 0})
	require.Positive(t, samples["spoor_disk_free_bytes"])
	require.Positive(t, samples["spoor_history_seconds"])

	b.Stop()
	b.Start("--memory-limit", "1KiB")
	harness.Await(t, "publishers to be blocked", func() bool { return b.metrics()["spoor_publishers_blocked"] == 1 })
}
