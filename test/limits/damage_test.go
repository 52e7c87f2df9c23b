//go:build limits

package limits

import (
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/test/harness"
)

// doomedBody has a chunk of its own, and is incompressible.
var doomedBody = func() []byte {
	body := make([]byte, 70_000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(body)
	binary.BigEndian.PutUint64(body, 1<<40)
	return body
}()

func publishBody(exchange, key string, body []byte) []byte {
	return wire.AppendContent(on(1, &wire.BasicPublish{Exchange: exchange, RoutingKey: key}), 1, frameMax, persistent, body)
}

// churn writes the given number of MiB that no queue keeps.
func (r *rig) churn(mebibytes int) {
	r.t.Helper()
	c, body, random := r.client(), make([]byte, 1<<20), rand.NewChaCha8([32]byte{2})
	defer c.Close()
	for range mebibytes {
		_, _ = random.Read(body)
		require.NoError(r.t, c.do(publishBody("", "nowhere", body)))
	}
}

// restartDamaged flips a bit of doomedBody while the broker is stopped.
func (r *rig) restartDamaged(flags ...string) {
	r.Stop()
	r.FlipBit(doomedBody[:32])
	r.Damaged = true
	r.Start(flags...)
}

func (r *rig) awaitParked(messages int) {
	r.t.Helper()
	harness.Await(r.t, strconv.Itoa(messages)+" parked messages", func() bool {
		parked := 0
		for _, q := range r.State().Queues {
			parked += q.Parked
		}
		return parked == messages
	})
}

// giveUpDamage leaves a log that passes verify.
func (r *rig) giveUpDamage() {
	r.t.Helper()
	require.Equal(r.t, 1, r.Run("verify").Status)
	r.MustRun("verify", "--salvage", "--execute")
	r.awaitParked(0)
	r.Damaged = false
}

var _ = define("DamageAheadOfABacklog", func(r *rig, s scale) {
	messages := s.of(2_000_000)
	r.Start()
	c := r.client(&wire.QueueDeclare{Queue: "q", Durable: true})
	require.NoError(r.t, c.do(publishBody("", "q", doomedBody)))
	require.NoError(r.t, c.publish("", "q", messages))
	r.restartDamaged()

	c = r.client()
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: "q", NoAck: true})))
	require.NoError(r.t, c.receive(messages, inOrder(0)))
	r.awaitParked(1)
	r.Crash()
	r.awaitParked(1)
	r.giveUpDamage()
})

var _ = define("DamageInAFanOut", func(r *rig, s scale) {
	queues := s.of(10_000)
	r.Start()
	r.fanOut(queues, 0)
	c := r.client()
	require.NoError(r.t, c.do(publishBody("amq.fanout", "", doomedBody)))
	require.NoError(r.t, c.publish("amq.fanout", "", 20))
	r.churn(12)
	r.restartDamaged()

	r.holdOneOfEach(queues, false)
	r.awaitParked(queues)
	r.Stop()
	r.FlipBit(doomedBody[:32])
	r.Damaged = false
	r.Start()
	r.awaitParked(0)
	r.awaitReady(queueName(queues/2), 21)
})

var _ = define("DamageThatATTLReaches", func(r *rig, s scale) {
	messages := s.of(500_000)
	r.Start()
	c := r.client(&wire.QueueDeclare{Queue: "dead", Durable: true}, &wire.QueueDeclare{Queue: "q", Durable: true, Arguments: field.Table{
		{Name: "x-dead-letter-exchange", Value: ""}, {Name: "x-dead-letter-routing-key", Value: "dead"}, {Name: "x-message-ttl", Value: int32(0)},
	}})
	// A consumer keeps the message to be damaged unacked until the crash, after which it has long expired.
	holder := r.client()
	require.NoError(r.t, exchange[*wire.BasicConsumeOk](holder, on(1, &wire.BasicConsume{Queue: "q"})))
	require.NoError(r.t, c.do(publishBody("", "q", doomedBody)))
	require.NoError(r.t, holder.receive(1, nil))
	require.NoError(r.t, holder.do(on(1, &wire.BasicQos{PrefetchCount: 1, Global: true})))
	require.NoError(r.t, c.publish("", "q", messages))
	r.awaitReady("dead", messages)
	r.churn(12)
	r.Kill()
	r.FlipBit(doomedBody[:32])
	r.Damaged = true
	r.Start()

	r.awaitParked(1)
	require.NoError(r.t, r.client().publish("", "q", 1))
	r.awaitReady("dead", messages+1)
	r.giveUpDamage()
})

// Nothing reads the payload, whether it is queued or acked. The log is then filled several times over.
func damageThatNobodyReads(r *rig, s scale, key string) {
	flags := []string{"--max-size", "128MiB"}
	r.Start(flags...)
	c := r.client(&wire.QueueDeclare{Queue: "q", Durable: true})
	require.NoError(r.t, c.do(publishBody("", key, doomedBody)))
	r.churn(12)
	r.restartDamaged(flags...)

	r.churn(100 + s.of(1000))
	require.NotEmpty(r.t, r.Log("--type", "shorten"))
	require.Zero(r.t, r.metric("spoor_publishers_blocked"))
	ready, err := http.Get("http://" + r.HTTP + "/health/ready")
	require.NoError(r.t, err)
	require.NoError(r.t, ready.Body.Close())
	require.Equal(r.t, http.StatusOK, ready.StatusCode)
}

var _ = define("DamageInAnIdleQueue", func(r *rig, s scale) {
	damageThatNobodyReads(r, s, "q")
	r.awaitParked(1)
	r.giveUpDamage()
})

var _ = define("DamageInAnAckedPayload", func(r *rig, s scale) {
	damageThatNobodyReads(r, s, "nowhere")
	harness.Await(r.t, "retention to remove the damage", func() bool { return r.metric("spoor_damaged_payloads") == 0 })
	r.Damaged = false
})
