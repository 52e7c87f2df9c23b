package test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// TestFeaturesInCombination has no model of what should be delivered. It mixes
// every feature at random, and requires that valid use is never refused and
// that the live state, the stored index and a fresh fold of the log agree.
func TestFeaturesInCombination(t *testing.T) {
	b := start(t)
	m := &mixture{random: seeded(t), arguments: map[string]amqp.Table{}}
	for range rounds(6, 2) {
		m.connect(b)
		for range 1000 {
			m.act()
		}
		b.MustRun("verify")
		if m.oneIn(2) {
			b.Kill()
		} else {
			b.Stop()
		}
		b.MustRun("verify")
		state := b.State()
		for _, q := range state.Queues {
			if q.Deleted { // its name now lists its successor
				continue
			}
			counts := map[string]int{}
			for _, listed := range b.Messages(q.Name) {
				counts[listed.State]++
			}
			require.Equal(t, [2]int{q.Ready, q.Unacked}, [2]int{counts["ready"], counts["unacked"]}, q.Name)
		}
		if m.oneIn(3) {
			b.deleteIndex()
			require.Equal(t, state, b.State())
		}
		b.Start()
	}
	require.NotEmpty(t, b.Log("--type", "deliver"))
}

// A checkpoint taken under load has open channels, unacked messages and
// running timers in it, which one taken at a clean stop has not.
func TestCrashAfterACheckpointUnderLoad(t *testing.T) {
	b := start(t)
	m := &mixture{random: seeded(t), arguments: map[string]amqp.Table{}}
	m.connect(b)
	holder := b.channel()
	holder.queue("jobs", nil)
	holder.fill("jobs", "a", "b", "c", "d")
	holder.prefetch(2)
	worker := holder.consume("jobs", "worker", nil)
	held := worker.expect("a b")

	tables := func() []string {
		paths, err := filepath.Glob(filepath.Join(b.Dir, "index", "*.sst"))
		require.NoError(t, err)
		return paths
	}
	atStart := tables()
	harness.Await(t, "a checkpoint", func() bool {
		for range 30 {
			m.act()
		}
		return !slices.Equal(tables(), atStart)
	})
	for range 300 {
		m.act()
	}
	holder.must(held.Ack(false))
	worker.expect("c")
	b.Kill()

	b.MustRun("verify")
	rebuilt := b.readOnlyCopy("log")
	require.Equal(t, rebuilt.State(), b.State())
	require.Equal(t, "a@worker/1/1 c@worker/1/3 d", b.listing("jobs"))
	b.Start()
	b.channel().requireHolds("jobs", "a* c* d")
}

var (
	mixedQueues    = []string{"q1", "q2", "q3", "q4"}
	mixedExchanges = []string{"", "amq.direct", "amq.headers", "later", "once"}
)

type mixture struct {
	random    *rand.Rand
	arguments map[string]amqp.Table // of each queue
	plain, tx *channel
	consumers int
}

func (m *mixture) oneIn(n int) bool { return m.random.IntN(n) == 0 }

func pick[T any](m *mixture, choices ...T) T { return choices[m.random.IntN(len(choices))] }

func (m *mixture) connect(b *broker) {
	m.plain = b.channel()
	m.tx = m.plain.transacted()
	m.plain.delayingExchange("direct")
	m.plain.exchange("once", "x-message-deduplication", amqp.Table{"x-cache-size": 3, "x-cache-ttl": 20})
	for _, name := range mixedQueues {
		if m.arguments[name] == nil {
			m.create(m.plain, name)
		}
	}
}

func (m *mixture) create(ch *channel, name string) {
	args := amqp.Table{}
	for _, feature := range []amqp.Table{
		quorum(nil),
		{"x-message-ttl": pick(m, 0, 5, 50)},
		{"x-max-length": pick(m, 0, 3, 20), "x-overflow": pick(m, "drop-head", "reject-publish", "reject-publish-dlx")},
		{"x-max-length-bytes": 40},
		{"x-max-priority": 3},
		{"x-delivery-limit": pick(m, 0, 2)},
		{"x-dead-letter-exchange": pick(m, mixedExchanges...)},
		deadLetterTo(pick(m, mixedQueues...), nil),
		retrying(pick(m, "all", "failed", "returned"), pick(m, 2, 30), nil),
		{"x-message-deduplication": true},
		{"x-deduplication-window": 10},
	} {
		if m.oneIn(3) {
			args = with(args, feature)
		}
	}
	if args["x-queue-type"] != nil && args["x-dead-letter-exchange"] != nil && m.oneIn(2) {
		args = with(args, amqp.Table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})
	}
	m.arguments[name] = args
	ch.queue(name, args)
	for _, exchange := range mixedExchanges[1:] {
		if !m.oneIn(3) {
			ch.must(ch.QueueBind(name, name, exchange, false, nil))
		}
	}
}

func (m *mixture) message() amqp.Publishing {
	key := strconv.Itoa(m.random.IntN(30))
	msg := keyed(key, key)
	msg.Priority, msg.DeliveryMode = uint8(m.random.IntN(7)), pick(m, amqp.Transient, amqp.Persistent)
	msg.Expiration = pick(m, "", "", "", "0", "3", "40")
	msg.Headers["x-delay"] = pick(m, 0, 2, 30)
	if m.oneIn(4) {
		msg.Headers[pick(m, "CC", "BCC")] = []any{pick(m, mixedQueues...)}
	}
	return msg
}

func (m *mixture) act() {
	slot := pick(m, &m.plain, &m.plain, &m.tx)
	ch, queue := *slot, pick(m, mixedQueues...)
	reopen := func() {
		if *slot = ch.conn.channel(); slot == &m.tx {
			m.tx.must(m.tx.Tx())
		}
	}
	switch n := m.random.IntN(100); {
	case n < 50:
		ch.must(ch.Publish(pick(m, mixedExchanges...), queue, m.oneIn(4), false, m.message()))
	case n < 70:
		d, ok, err := ch.Get(queue, false)
		ch.must(err)
		if ok && m.oneIn(2) {
			ch.must(d.Reject(m.oneIn(2)))
		}
	case n < 74:
		ch.must(ch.Ack(0, true))
	case n < 82:
		ch.must(ch.Nack(0, true, m.oneIn(2)))
	case n < 84:
		ch.must(ch.Recover(true))
	case n < 86:
		m.consumers++
		ch.prefetch(pick(m, 1, 5))
		ch.must(errorOf(ch.Consume(queue, strconv.Itoa(m.consumers), m.oneIn(8), false, false, false, nil)))
	case n < 88:
		ch.must(purging(queue)(ch))
	case n < 90:
		ch.must(deleting(queue, false, false)(ch))
		m.create(ch, queue)
	case n < 93:
		ch.must(ch.Close())
		reopen()
	case slot != &m.tx:
		ch.sync()
	case n < 95:
		ch.must(ch.TxRollback())
	default:
		if err := ch.TxCommit(); err != nil {
			requireReply(ch.t, err, 406, "is full")
			reopen()
		}
	}
}
