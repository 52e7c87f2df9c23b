//go:build examples && linux

package examples

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

func TestPublishResendsAfterACrashAndDoublesNothing(t *testing.T) {
	inEachLanguage(t, "publish", func(t *testing.T, command []string) {
		b := harness.Start(t)
		r := newRelay(t, b.AMQP)
		p := example(t, command, r.address, "250")
		harness.Receive(t, "a lost confirm", r.lost)
		r.crash(b)

		require.Zero(t, p.status())
		assert.Equal(t, []string{"confirmed 250"}, p.lines(1))
		assert.Equal(t, orders("", 1, 250), queued(b, "orders"))
		drops := b.Log("--type", "drop")
		require.NotEmpty(t, drops, "what was stored but not confirmed is sent again")
		for _, drop := range drops {
			assert.Equal(t, "duplicate", drop.Reason)
		}

		// Its queue is the one that the consumers' tests declare, and remembers the ids.
		publishOrders(t, b, 250)
		awaitQueue(t, b, "orders", 250, 0)
	})
}

func TestConsumeBooksEachOrderOnceThroughRedeliveryAndReplay(t *testing.T) {
	inEachLanguage(t, "consume", func(t *testing.T, command []string) {
		b, receipts := harness.Start(t), t.TempDir()
		publishOrders(t, b, 25)

		// With its acks lost, it gets no more than its prefetch.
		first := example(t, command, newRelay(t, b.AMQP).address, receipts)
		first.lines(10)
		awaitQueue(t, b, "orders", 15, 10)
		first.kill()
		assert.Equal(t, orders("booked ", 1, 10), first.lines(10))
		awaitQueue(t, b, "orders", 25, 0)

		second := example(t, command, b.AMQP, receipts)
		assert.Equal(t, append(orders("skipped ", 1, 10), orders("booked ", 11, 25)...), second.lines(25))
		awaitQueue(t, b, "orders", 0, 0)

		b.MustRun("replay", "--queue", "orders", "--type", "ack", "--to", "orders", "--execute")
		assert.Equal(t, orders("skipped ", 1, 25), second.lines(50)[25:])
		b.MustRun("publish", "--url", b.URL(), "--queue", "orders", "nameless")
		assert.Equal(t, []string{"rejected an order without an id"}, second.lines(51)[50:])
		awaitQueue(t, b, "orders", 0, 0)
		assert.ElementsMatch(t, orders("details of ", 1, 25), contents(t, receipts))

		b.Stop()
		assert.Equal(t, 1, second.status(), "a supervisor must hear that the connection is gone")
	})
}

func TestConsumeDoesNotAckWhatItCouldNotBook(t *testing.T) {
	inEachLanguage(t, "consume", func(t *testing.T, command []string) {
		b := harness.Start(t)
		publishOrders(t, b, 3)
		assert.Equal(t, 1, example(t, command, b.AMQP, filepath.Join(t.TempDir(), "missing")).status())
		assert.NotEmpty(t, b.Log("--type", "deliver"))
		awaitQueue(t, b, "orders", 3, 0)
	})
}

func TestRetryTriesAgainAndSetsAsideWhatNeverSucceeds(t *testing.T) {
	inEachLanguage(t, "retry", func(t *testing.T, command []string) {
		const hangUp = 0
		answers := map[string][]int{"fine": {200}, "flaky": {hangUp, 429, 204}, "wrong": {400}, "moved": {302}, "down": {503, 503, 503, 503}}
		var mu sync.Mutex
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			id := r.Header.Get("Idempotency-Key")
			body, _ := io.ReadAll(r.Body)
			assert.Equal(t, "news of "+id, string(body))
			if !assert.NotEmpty(t, answers[id], "one post too many of %q", id) {
				return
			}
			status := answers[id][0]
			if answers[id] = answers[id][1:]; status == hangUp {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		}))
		// On a connection that it has used before, an HTTP client may repeat a request by itself.
		server.Config.SetKeepAlivesEnabled(false)
		server.Start()
		t.Cleanup(server.Close)

		b := harness.Start(t)
		p := example(t, command, b.AMQP, server.URL)
		awaitQueue(t, b, "webhooks", 0, 0)
		for _, id := range []string{"fine", "wrong", "moved", "flaky", "down"} {
			b.MustRun("publish", "--url", b.URL(), "--queue", "webhooks", "--message-id", id, "news of "+id)
		}
		assert.ElementsMatch(t, []string{
			"posted fine", "refused wrong", "refused moved", "failed flaky", "failed flaky", "posted flaky",
			"failed down", "failed down", "failed down", "failed down",
		}, p.lines(10))
		awaitQueue(t, b, "webhooks", 0, 0)
		awaitQueue(t, b, "webhooks.dead", 3, 0)
		var deaths []string
		for _, e := range b.Log("--type", "dead-letter") {
			deaths = append(deaths, e.MessageID+" "+e.Reason)
		}
		assert.Equal(t, []string{"wrong rejected", "moved rejected", "down delivery_limit"}, deaths)
	})
}

func TestReplayReadsThePastFromAnOffset(t *testing.T) {
	inEachLanguage(t, "replay", func(t *testing.T, command []string) {
		const count = 120 // more than its prefetch
		var want []string
		for offset, id := range orders("", 1, count) {
			want = append(want, fmt.Sprint(offset, " ", id))
		}
		b := harness.Start(t)
		publishOrders(t, b, count)
		b.MustRun("consume", "--url", b.URL(), "--queue", "orders", "--count", strconv.Itoa(count))

		follower := example(t, command, b.AMQP, "0")
		awaitQueue(t, b, "orders.history", 0, 0)
		b.MustRun("replay", "--queue", "orders", "--type", "publish", "--to", "orders.history", "--execute")
		assert.Equal(t, want, follower.lines(count))
		assert.Equal(t, want[100:], example(t, command, b.AMQP, "100").lines(count-100))

		onChannel(t, b, func(ch *amqp.Channel) {
			_, err := ch.QueueDelete("orders.history", false, false, false)
			require.NoError(t, err)
		})
		assert.Equal(t, 1, follower.status(), "a supervisor must hear that the consumer was cancelled")
	})
}

// orders returns the ids from first to last, each after the prefix.
func orders(prefix string, first, last int) (ids []string) {
	for n := first; n <= last; n++ {
		ids = append(ids, fmt.Sprintf("%sorder-%d", prefix, n))
	}
	return ids
}

// publishOrders leaves what the publish example does.
func publishOrders(t *testing.T, b *harness.Broker, count int) {
	onChannel(t, b, func(ch *amqp.Channel) {
		_, err := ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-deduplication-window": 3_600_000})
		require.NoError(t, err)
		for _, id := range orders("", 1, count) {
			message := amqp.Publishing{MessageId: id, DeliveryMode: amqp.Persistent, Body: []byte("details of " + id)}
			require.NoError(t, ch.Publish("", "orders", false, false, message))
		}
	})
}

// onChannel returns once the broker has dealt with all that work has sent.
func onChannel(t *testing.T, b *harness.Broker, work func(*amqp.Channel)) {
	conn, err := amqp.Dial(b.URL())
	require.NoError(t, err)
	ch, err := conn.Channel()
	require.NoError(t, err)
	work(ch)
	require.NoError(t, conn.Close())
}

func queued(b *harness.Broker, queue string) (ids []string) {
	for _, m := range b.Messages(queue) {
		ids = append(ids, m.MessageID)
	}
	return ids
}

func awaitQueue(t *testing.T, b *harness.Broker, name string, ready, unacked int) {
	t.Helper()
	want := harness.Queue{Vhost: "/", Name: name, Ready: ready, Unacked: unacked}
	harness.Await(t, fmt.Sprintf("%+v", want), func() bool { return slices.Contains(b.State().Queues, want) })
}

func contents(t *testing.T, dir string) (texts []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	return texts
}
