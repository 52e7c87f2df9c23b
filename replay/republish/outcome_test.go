package republish

import (
	"math/rand/v2"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// outcomesOf also checks that a count from the start agrees with the one that continues.
func (r *rig) outcomesOf(job Job) Outcomes {
	r.t.Helper()
	fresh := job
	require.NoError(r.t, r.AddOutcomes(r.t.Context(), &job))
	require.NoError(r.t, AddOutcomesIn(r.t.Context(), &fresh, r.engine.Log(), r.lookups))
	require.Equal(r.t, fresh.Outcomes, job.Outcomes)
	return *job.Outcomes
}

func TestOutcomesAgreeWithWhatConsumersDid(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
	const n = 40
	r.deadLetterAll("orders", n)
	job, want := r.replay(Request{BackFrom: "dead"}), Outcomes{Queued: n}
	var held []amqp.Delivery
	for want.Queued > 0 {
		ready := want.Queued - uint64(len(held))
		switch step := rng.IntN(40); {
		case step == 0:
			_, err := r.ch.QueuePurge("orders", false)
			require.NoError(t, err)
			want.Queued, want.Removed = want.Queued-ready, want.Removed+ready
		case step < 4:
			// An ack in the dead-letter queue is no success.
			r.drain("dead")
		case step < 24 && ready > 0:
			held = append(held, r.get("orders"))
		case len(held) > 0:
			d, how := held[0], rng.IntN(3)
			switch held = held[1:]; how {
			case 0:
				require.NoError(t, d.Ack(false))
				want.Queued, want.Acked = want.Queued-1, want.Acked+1
			case 1:
				require.NoError(t, d.Reject(false))
				want.Queued, want.Died = want.Queued-1, want.Died+1
			default:
				require.NoError(t, d.Reject(true))
			}
		}
		r.depth("orders")
		require.Equal(t, want, r.outcomesOf(job))
	}
}

func TestOutcomesOfManyCopies(t *testing.T) {
	r := newRig(t)
	const n = maxLookups + 10
	r.deadLetterAll("orders", n)
	job := r.replay(Request{BackFrom: "dead"})
	require.NoError(t, r.get("orders").Reject(false))
	r.depth("orders")
	require.Equal(t, Outcomes{Died: 1, Queued: n - 1}, r.outcomesOf(job))
	r.drain("orders")
	require.Equal(t, Outcomes{Died: 1, Acked: n - 1}, r.outcomesOf(job))
}

func TestACopyThatComesBackThroughARetryQueueCanStillSucceed(t *testing.T) {
	r := newRig(t)
	to := func(queue string) amqp.Table {
		return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
	}
	r.declare("retry", to("orders"))
	r.declare("orders", to("retry"))
	r.fill("old", 1, nil)
	job := r.replay(Request{Filter: publishedTo("old"), Queue: "orders"})
	require.NoError(t, r.get("orders").Reject(false))
	waiting := r.get("retry")
	require.Equal(t, Outcomes{Died: 1}, r.outcomesOf(job))
	require.NoError(t, waiting.Reject(false))
	require.NoError(t, r.get("orders").Ack(false))
	r.depth("orders")
	require.Equal(t, Outcomes{Acked: 1}, r.outcomesOf(job))
}

func TestACopyInSeveralQueuesCountsOnce(t *testing.T) {
	r := newRig(t)
	r.route("a", "b")
	require.NoError(t, r.ch.QueueBind("b", "a", "shop", false, nil))
	r.publish("shop", "a", amqp.Publishing{})
	r.drain("a")
	r.drain("b")
	job := r.replay(Request{Filter: replay.Filter{Exchange: "shop"}, OriginalExchange: true})
	r.drain("a")
	require.Equal(t, Outcomes{Queued: 1}, r.outcomesOf(job))
	// The copy is transient.
	require.NoError(t, r.stop())
	require.NoError(t, r.start())
	require.Equal(t, Outcomes{Died: 1}, r.outcomesOf(job))
}
